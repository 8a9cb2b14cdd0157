"""The prior's unit cube, in which the searches move. Each value of an integer parameter has a cell of its axis."""

import numpy as np

from sbi_abm.models.priors import Prior


def cell_widths(prior: Prior) -> np.ndarray:
    """For each parameter; zero for a continuous one."""
    return np.where(prior.discrete, 1 / (prior.high - prior.low + 1), 0)


def snapped(prior: Prior, points: np.ndarray) -> np.ndarray:
    """The points with every integer in the middle of its cell, so that equal parameters are equal points."""
    if not prior.discrete.any():
        return points
    return np.where(prior.discrete, prior.to_unit(prior.from_unit(points)), points)
