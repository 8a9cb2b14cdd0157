"""More rows for a small bank, where its moments are a straight line in the parameters plus a noise that never changes.

Such a likelihood (Wood, 2010) takes few rows to learn, while its posterior, cut off by the prior's bounds, takes many.
A network that trains on rows drawn from it is one more rival, and the bank's held-out rows judge it like the others.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc, ndtr

LARGEST_BANK = 10_000
ROWS = 30_000
ROWS_A_MOMENT = 20  # with fewer, the noise is too roughly known
LEVEL = 1e-3  # of the test that the line and its noise suffice


def emulated_rows(
    scores: np.ndarray, features: np.ndarray, flat: Sequence[int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """Fresh scores from the prior, with features like those given; None if no line describes these."""
    if not ROWS_A_MOMENT * max(scores.shape[1], features.shape[1]) <= len(scores) <= LARGEST_BANK:
        return None
    moments = np.sinh(features, dtype=float)
    regressors = _regressors(scores, flat)
    slopes = np.linalg.lstsq(regressors, moments)[0]
    residuals = moments - regressors @ slopes
    if _depend_on_theta(residuals[:, np.ptp(features, axis=0) > 0], scores):
        return None
    new = rng.standard_normal((ROWS, scores.shape[1]))
    covariance = residuals.T @ residuals / (len(scores) - len(slopes))
    noise = rng.multivariate_normal(np.zeros(len(covariance)), covariance, ROWS)
    return new.astype(np.float32), np.arcsinh(_regressors(new, flat) @ slopes + noise).astype(np.float32)


def _regressors(scores: np.ndarray, flat: Sequence[int]) -> np.ndarray:
    """A constant and the prior's quantiles; where that is not flat, the normal scores too."""
    return np.column_stack([np.ones(len(scores)), ndtr(scores), np.delete(scores, flat, axis=1)])


def _depend_on_theta(residuals: np.ndarray, scores: np.ndarray) -> bool:
    """Whether a quadratic in theta explains any of the residuals, or of their sizes (Breusch and Pagan, 1979)."""
    quantiles = np.column_stack([np.ones(len(scores)), ndtr(scores)])
    first, second = np.triu_indices(quantiles.shape[1])
    basis = np.linalg.qr(quantiles[:, first] * quantiles[:, second])[0]
    targets = np.hstack([residuals, abs(residuals)])
    targets = (targets - targets.mean(axis=0)) / targets.std(axis=0)
    p_values = chdtrc(basis.shape[1] - 1, np.square(basis.T @ targets).sum(axis=0))
    return bool(p_values.min() < LEVEL / len(p_values))
