"""Neural posterior estimation: train once, query many times. Importing any module here loads torch."""
