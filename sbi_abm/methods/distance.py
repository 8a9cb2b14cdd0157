"""The distance of simulated moments: (m_sim - m_real)' W (m_sim - m_real)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sbi_abm.errors import InputError
from sbi_abm.moments.series import as_numbers


def distance(simulated: ArrayLike, observed: ArrayLike | Mapping = 0.0, weights: ArrayLike | None = None) -> np.ndarray:
    """The distance that the method of simulated moments minimises: (m_sim - m_real)' W (m_sim - m_real).

    Args:
        simulated: Moments, shape (moments,), or rows of them, shape (n, moments).
        observed: The data's, shape (moments,). Where both have names, they are matched by name.
        weights: W, shape (moments, moments), or its diagonal. By default the identity.

    Returns:
        One number, or one for each row.

    Example:
        >>> sa.distance([[1, 2], [0, 4]], observed=[0, 0], weights=[1, 0.5])
        array([3., 8.])
    """
    if isinstance(simulated, pd.Series | pd.DataFrame) and isinstance(observed, pd.Series | pd.DataFrame | Mapping):
        observed = [observed[name] for name in simulated.keys()]  # noqa: SIM118 (a Series iterates over its values)
    simulated, observed = np.atleast_1d(as_numbers(simulated)), as_numbers(observed)
    if observed.shape[-1:] not in ((), simulated.shape[-1:]):
        raise InputError(f"There are {simulated.shape[-1]} simulated moments, but {observed.shape[-1]} observed ones.")
    residuals = simulated - observed
    return np.einsum("...i,ij,...j->...", residuals, weight_matrix(weights, residuals.shape[-1]), residuals)[()]


def weight_matrix(weights: ArrayLike | None, size: int) -> np.ndarray:
    """A symmetric W, shape (size, size), from a matrix, from a diagonal, or the identity from None."""
    matrix = np.eye(size) if weights is None else as_numbers(weights)
    matrix = np.diag(matrix) if matrix.ndim == 1 else matrix
    if matrix.shape != (size, size) or not np.isfinite(matrix).all():
        raise InputError(f"weights must be a finite {size} by {size} matrix, but its shape is {matrix.shape}.")
    return (matrix + matrix.T) / 2


def root(matrix: np.ndarray, inverse: bool = False) -> np.ndarray:
    """R with R'R equal to the matrix, or to its inverse. It works on correlations, so units do no harm."""
    scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1.0))
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    if values[0] < -1e-8:
        raise InputError("weights must be positive semi-definite, or a miss could lower the distance.")
    if inverse:
        return vectors.T / np.sqrt(np.maximum(values, 1e-10))[:, None] / scale
    return vectors.T * np.sqrt(np.maximum(values, 0))[:, None] * scale


def inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a covariance, and finite even where that is singular."""
    half = root(matrix, inverse=True)
    return half.T @ half


@dataclass(frozen=True)
class Evaluation:
    """The distance at one point, on paths that played no part in choosing it."""

    distance: float
    error: float  # Monte Carlo
    residuals: np.ndarray
    shares: np.ndarray  # each moment's part of the distance; with correlated moments a part can be negative


def evaluate(simulated: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> Evaluation:
    """The distance from the mean of `simulated` (paths, moments) to `observed`, with its error by the delta method."""
    simulated = simulated[np.isfinite(simulated).all(axis=1)]
    if len(simulated) < 2:
        raise InputError("Nearly every simulation at the best fit failed. Narrow the prior, or raise budget=.")
    noise = weights @ np.atleast_2d(np.cov(simulated.T)) / len(simulated)
    residuals = simulated.mean(axis=0) - observed
    weighted = weights @ residuals
    total = float(distance(residuals, 0, weights))
    error = np.sqrt(4 * residuals @ noise @ weighted + 2 * np.trace(noise @ noise))
    return Evaluation(total, float(error), residuals, residuals * weighted / max(total, 1e-300))
