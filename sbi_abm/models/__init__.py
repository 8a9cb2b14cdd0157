"""Priors, the two decorators, and one file for each built-in model."""
