"""Surrogate search on a Gaussian-process emulator."""

from sbi_abm.methods.surrogate.search import fit_surrogate

__all__ = ["fit_surrogate"]
