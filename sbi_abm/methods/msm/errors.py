"""The asymptotics of simulated moments, as functions of arrays: G is the slopes and S one path's covariance."""

import numpy as np
from scipy.linalg import orth
from scipy.special import chdtrc, ndtr, ndtri

from sbi_abm.methods.distance import root

# The precision left to a direction that no moment sees: a standard deviation of twice the prior's width. With none,
# the slightest noise in the slopes would carry that direction's infinite variance into every parameter.
VAGUE = 0.25


def sensitivity(slopes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(G'WG)^-1 G'W: how each estimate moves with each observed moment (Andrews, Gentzkow and Shapiro)."""
    half = root(weights)
    return np.linalg.pinv(half @ slopes, rcond=1e-9) @ half


def precision(slopes: np.ndarray, weights: np.ndarray, noise: np.ndarray, paths: int) -> np.ndarray:
    """The inverse of the sandwich (1 + 1/paths) (G'WG)^-1 G'WSWG (G'WG)^-1.

    Written as a projection it needs no inverse, so a flat direction gets no precision, and never a zero variance.
    """
    half = root(noise, inverse=True)
    seen = orth(np.linalg.solve(half.T, weights @ slopes)).T @ half @ slopes
    return seen.T @ seen / (1 + 1 / paths) + VAGUE * np.eye(slopes.shape[1])


def j_test(residuals: np.ndarray, slopes: np.ndarray, noise: np.ndarray, fresh: np.ndarray) -> dict[str, float]:
    """Hansen's test on the part of the residuals that no move of the free parameters removes, so any W will do.

    Moments such as kurtosis are far from normal, so given enough `fresh` paths, they supply the null distribution.
    """
    half = root(noise, inverse=True)
    basis = orth(half @ slopes) if slopes.size else np.zeros((len(noise), 0))
    leftover, freedom = half - basis @ basis.T @ half, len(noise) - basis.shape[1]
    if not freedom:
        return {"j_degrees_of_freedom": 0}
    statistic = ((leftover @ residuals) ** 2).sum() / (1 + 1 / len(fresh))
    null = (((fresh - fresh.mean(axis=0)) @ leftover.T) ** 2).sum(axis=1)
    p_value = (1 + (null >= statistic).sum()) / (1 + len(null)) if len(null) >= 200 else chdtrc(freedom, statistic)
    return {"j_statistic": float(statistic), "j_degrees_of_freedom": freedom, "j_p_value": float(p_value)}


def normal_in_cube(centre: np.ndarray, precision: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Draws of a normal cut to the unit cube, by Gibbs moves along its own axes and the cube's, in n chains at once."""
    directions = np.vstack([np.linalg.eigh(precision)[1].T, np.eye(len(centre))])
    points = np.tile(centre, (n, 1))
    for direction in np.tile(directions[::-1], (25, 1)):
        curvature, moving = direction @ precision @ direction, abs(direction) > 1e-12
        mean, scale = (centre - points) @ precision @ direction / curvature, curvature**-0.5
        walls = np.stack([-points[:, moving], 1 - points[:, moving]]) / direction[moving]
        low, high = walls.min(axis=0).max(axis=1), walls.max(axis=0).min(axis=1)
        quantiles = ndtr((low - mean) / scale), ndtr((high - mean) / scale)
        move = mean + scale * ndtri(quantiles[0] + rng.random(n) * (quantiles[1] - quantiles[0]))
        points = np.clip(points + np.clip(move, low, high)[:, None] * direction, 0, 1)
    return points
