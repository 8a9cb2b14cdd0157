"""Figures, on matplotlib. Each function returns its axes and changes no global setting.

`axes` may be axes of your own, as many as the figure has panels; an empty figure or subfigure, which is filled
without pyplot; or None, for a new pyplot figure.
"""

from sbi_abm.reporting.plots.corner import posterior
from sbi_abm.reporting.plots.forecasts import fan, hidden
from sbi_abm.reporting.plots.many import rolling
from sbi_abm.reporting.plots.objective import convergence, loss_surface
from sbi_abm.reporting.plots.predictive import bands, facts, paths
from sbi_abm.reporting.plots.studies import calibration, ranking

__all__ = [
    "bands",
    "calibration",
    "convergence",
    "facts",
    "fan",
    "hidden",
    "loss_surface",
    "paths",
    "posterior",
    "ranking",
    "rolling",
]
