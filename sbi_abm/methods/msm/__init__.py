"""The method of simulated moments."""

from sbi_abm.methods.msm.estimator import fit_msm

__all__ = ["fit_msm"]
