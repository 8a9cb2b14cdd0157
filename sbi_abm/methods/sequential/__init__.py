"""Rounds of neural posterior estimation that close in on one series."""

from sbi_abm.methods.sequential.method import fit_sequential

__all__ = ["fit_sequential"]
