"""A module for each method, and `run`, the one function that takes any of them from data to a `Fit`."""
