"""Standard errors and the J-test, as functions of arrays: G is the slopes and S one path's covariance."""

import numpy as np
from scipy.linalg import null_space, orth

from sbi_abm.methods.distance import root
from sbi_abm.moments.covariance import covariance

# The precision left to a direction that no moment sees: a standard deviation of twice the prior's width. With none,
# the slightest noise in the slopes would carry that direction's infinite variance into every parameter.
VAGUE = 0.25
FEWEST_NULL_PATHS = 40  # a rank among fewer cannot tell 5% from 10%


def sensitivity(slopes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(G'WG)^-1 G'W: how each estimate moves with each observed moment (Andrews, Gentzkow and Shapiro 2017)."""
    half = root(weights)
    return np.linalg.pinv(half @ slopes, rcond=1e-9) @ half


def precision(slopes: np.ndarray, weights: np.ndarray, noise: np.ndarray, paths: int) -> np.ndarray:
    """The inverse of the sandwich (1 + 1/paths) (G'WG)^-1 G'WSWG (G'WG)^-1.

    Written as a projection it needs no inverse, so a flat direction gets no precision, and never a zero variance.
    """
    half = root(noise, inverse=True)
    seen = orth(np.linalg.solve(half.T, weights @ slopes)).T @ half @ slopes
    return seen.T @ seen / (1 + 1 / paths) + VAGUE * np.eye(slopes.shape[1])


def j_test(observed: np.ndarray, slopes: np.ndarray, simulated: np.ndarray) -> dict[str, float]:
    """Hansen's (1982) test, on the combinations of moments that no move of the free parameters changes.

    The p-value is the data's rank among the simulations, since moments such as kurtosis are far from normal. For that
    rank the data count towards the mean and covariance as each simulation does, so that noise in those favours neither.

    Args:
        observed: The data's moments.
        slopes: (moments, free parameters).
        simulated: Rows of moments of fresh paths from the fitted model.

    Returns:
        The degrees of freedom and, where there are any, the statistic. The p-value only where the rows are enough.
    """
    rows = np.vstack([observed, simulated])
    scale = rows.std(axis=0) + 1e-300
    combinations = rows / scale @ null_space(slopes.T / scale)
    freedom = combinations.shape[1]
    if not freedom or len(simulated) < 2:
        return {"j_degrees_of_freedom": freedom}
    statistic = _mahalanobis(combinations[0], combinations[1:]) / (1 + 1 / len(simulated))
    test = {"j_statistic": float(statistic), "j_degrees_of_freedom": freedom}
    if len(simulated) < FEWEST_NULL_PATHS:
        return test
    distances = _mahalanobis(combinations, combinations)
    return test | {"j_p_value": float(np.mean(distances >= distances[0]))}


def _mahalanobis(rows: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Squared, from the mean of `sample` and under its covariance."""
    return (((rows - sample.mean(axis=0)) @ root(covariance(sample), inverse=True).T) ** 2).sum(axis=-1)
