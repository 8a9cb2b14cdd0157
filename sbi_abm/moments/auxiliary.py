"""Auxiliary models: simple regressions, fitted to each series, whose results serve as moments.

An auxiliary model need not be true. It is fitted to real and simulated series alike, and only has to respond to theta.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from sbi_abm.kernels.compiler import cached
from sbi_abm.kernels.jit import jit
from sbi_abm.moments.statistics import ABSOLUTE, _dot, _transform

f32, u64 = np.float32, np.uint64
WORK_ROWS = 16
DAYS = 4  # to a block; fitting to blocks loses little, and does a quarter of the work
fit_one: Any = None  # bound for each auxiliary model when `_fit_each` is compiled


@dataclass(frozen=True)
class Auxiliary:
    """`fit(x, size, work, out)` takes a series, its mean absolute value and rows of scratch, and fills `out`."""

    fit: Callable
    meanings: dict[str, str]  # by the name of each result, in the order of `out`
    shortest: int

    def __call__(self, paths: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        results = np.full((len(paths), len(self.meanings)), np.nan)
        _compiled(self.fit)(paths, lengths, results)
        return results


@cache
def _compiled(fit: Callable) -> Callable:
    return cached(_fit_each, fit_one=fit)


def _fit_each(paths: np.ndarray, lengths: np.ndarray, results: np.ndarray) -> None:
    work = np.empty((WORK_ROWS, (paths.shape[1] // 32 * 2 + 3) * 16), np.float32)
    for row in range(len(paths)):
        x = paths[row][: lengths[row]]
        size = _transform(x, ABSOLUTE, 1.0, 0.0, work[0][: len(x)])
        if 1e-30 < size < 1e30:
            fit_one(x, size, work, results[row])


@jit
def blocks(x: np.ndarray, size: float, work: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each block of days, in units of `size`: the means of r, |r|, r^2, and r times the r before."""
    n, unit = (len(x) - 1) // DAYS, f32(1 / size)
    days = x[len(x) - 1 - n * DAYS :]
    moves, sizes, squares, products = work[12][:n], work[13][:n], work[14][:n], work[15][:n]
    for i in range(n):
        t = u64(DAYS * i)
        before, a, b = days[t] * unit, days[t + u64(1)] * unit, days[t + u64(2)] * unit
        c, d = days[t + u64(3)] * unit, days[t + u64(4)] * unit
        moves[i], sizes[i] = (a + b + c + d) / f32(DAYS), (abs(a) + abs(b) + abs(c) + abs(d)) / f32(DAYS)
        squares[i] = (a * a + b * b + c * c + d * d) / f32(DAYS)
        products[i] = (before * a + a * b + b * c + c * d) / f32(DAYS)
    return moves, sizes, squares, products


@jit
def regress(work: np.ndarray, n: int, ridge: float, slopes: np.ndarray) -> float:
    """Least squares of the first `n` values of row 0 on the next rows, one for each slope. Returns the residual sd."""
    k = len(slopes)
    system = np.empty((k + 1, k + 1))
    for i in range(k + 1):
        for j in range(i, k + 1):
            system[i, j] = system[j, i] = _dot(work[i][:n], work[j][:n], 0)
    for i in range(1, k + 1):
        system[i, i] += ridge + 1e-5 * system[i, i]  # float32 sums cannot resolve more
    for pivot in range(1, k + 1):  # Gauss-Jordan, which leaves the residual sum of squares in the corner
        for i in range(k + 1):
            factor = system[i, pivot] / system[pivot, pivot] if i != pivot else 0.0
            for j in range(k + 1):
                system[i, j] -= factor * system[pivot, j]
    for i in range(k):
        slopes[i] = system[i + 1, 0] / system[i + 1, i + 1]
    return np.sqrt(max(system[0, 0], 0.0) / n)
