"""The surrogate: a posterior from Gaussian processes of a few hundred runs."""

from sbi_abm.methods.surrogate.search import fit_surrogate

__all__ = ["fit_surrogate"]
