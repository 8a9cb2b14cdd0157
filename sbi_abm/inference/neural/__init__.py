"""Everything that trains or runs a network. Importing any module here loads torch and sbi."""
