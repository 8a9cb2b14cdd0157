"""The density of the next observation of a series, given theta and its past."""
