"""A likelihood learnt one observation at a time."""

from sbi_abm.methods.stepwise.method import fit_stepwise, load_stepwise

__all__ = ["fit_stepwise", "load_stepwise"]
