"""Auxiliary models: simple regressions, fitted to each series, whose results serve as moments.

An auxiliary model need not be true. It is fitted to real and simulated series alike, and only has to respond to theta.
This is indirect inference (Gourieroux, Monfort and Renault 1993).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from sbi_abm.kernels.compiler import cached
from sbi_abm.kernels.jit import jit
from sbi_abm.moments.statistics import ABSOLUTE, _dot, _mean

f32 = np.float32
u64 = np.uint64
WORK_ROWS = 16
DAYS = 4  # to a block; fitting to blocks loses little, and does a quarter of the work
fit_one: Any = None  # bound for each auxiliary model when `_fit_each` is compiled


@dataclass(frozen=True)
class Auxiliary:
    """An auxiliary model.

    Attributes:
        fit: `fit(x, size, work, out)` takes a series, its mean absolute value and rows of scratch, and fills `out`.
        meanings: By the name of each result, in the order of `out`.
        shortest: The fewest periods that it can be fitted to.
    """

    fit: Callable
    meanings: dict[str, str]
    shortest: int

    def __call__(self, paths: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The results (paths, moments) for the first `lengths` values of each row of `paths`."""
        results = np.full((len(paths), len(self.meanings)), np.nan)
        _compiled(self.fit)(paths, lengths, results)
        return results


@cache
def _compiled(fit: Callable) -> Callable:
    return cached(_fit_each, fit_one=fit)


def _fit_each(paths: np.ndarray, lengths: np.ndarray, results: np.ndarray) -> None:
    work = np.empty((WORK_ROWS, (paths.shape[1] // 32 * 2 + 3) * 16), f32)  # each row an odd number of cache lines
    for row in range(len(paths)):
        x = paths[row][: lengths[row]]
        size = _mean(x, ABSOLUTE, 1.0)
        if 1e-30 < size < 1e30:
            fit_one(x, size, work, results[row])


@jit
def ewma(mean: f32, value: f32, span: int) -> f32:
    """An exponentially weighted mean over about `span` values, after one more."""
    return mean * f32(1 - 1 / span) + value * f32(1 / span)


@jit
def blocks(x: np.ndarray, size: float, work: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each block of days, in units of `size`: the means of r, |r|, r^2, and r times the r before.

    They lie in the last four rows of `work`.
    """
    n = (len(x) - 1) // DAYS
    unit = f32(1 / size)
    days = x[len(x) - 1 - n * DAYS :]
    moves = work[12][:n]
    sizes = work[13][:n]
    squares = work[14][:n]
    products = work[15][:n]
    for i in range(n):
        t = u64(DAYS * i)  # the day before the block
        r0 = days[t] * unit
        r1 = days[t + u64(1)] * unit
        r2 = days[t + u64(2)] * unit
        r3 = days[t + u64(3)] * unit
        r4 = days[t + u64(4)] * unit
        moves[i] = (r1 + r2 + r3 + r4) / f32(DAYS)
        sizes[i] = (abs(r1) + abs(r2) + abs(r3) + abs(r4)) / f32(DAYS)
        squares[i] = (r1 * r1 + r2 * r2 + r3 * r3 + r4 * r4) / f32(DAYS)
        products[i] = (r0 * r1 + r1 * r2 + r2 * r3 + r3 * r4) / f32(DAYS)
    return moves, sizes, squares, products


@jit
def regress(work: np.ndarray, n: int, ridge: float, slopes: np.ndarray) -> float:
    """Ridge regression of the first row of `work` on the rows after it.

    Args:
        work: The response, then a regressor for each slope.
        n: How many values of each row count.
        ridge: The penalty on squared slopes.
        slopes: Is filled with the coefficients.

    Returns:
        The residual standard deviation.
    """
    k = len(slopes)
    gram = np.empty((k + 1, k + 1))
    for i in range(k + 1):
        for j in range(i, k + 1):
            gram[i, j] = gram[j, i] = _dot(work[i][:n], work[j][:n], 0)
    for i in range(1, k + 1):
        gram[i, i] += ridge + 1e-5 * gram[i, i]  # float32 sums cannot resolve more
    for pivot in range(1, k + 1):  # Gauss-Jordan, which leaves the residual sum of squares in the corner
        for i in range(k + 1):
            factor = gram[i, pivot] / gram[pivot, pivot] if i != pivot else 0.0
            for j in range(k + 1):
                gram[i, j] -= factor * gram[pivot, j]
    for i in range(k):
        slopes[i] = gram[i + 1, 0] / gram[i + 1, i + 1]
    return np.sqrt(max(gram[0, 0], 0.0) / n)
