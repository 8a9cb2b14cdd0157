"""Named statistics of a series, sets of them, and the one pipeline that computes them for real and simulated data."""
