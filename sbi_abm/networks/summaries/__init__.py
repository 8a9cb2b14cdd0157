"""Summaries that are learnt from simulations, with no knowledge of the model."""
