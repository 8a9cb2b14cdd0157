"""The choice of W. It decides the estimate, and has no say in the intervals or the J-test."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sbi_abm.errors import InputError, unknown, whole_number
from sbi_abm.methods.distance import inverse, root, weight_matrix
from sbi_abm.methods.problem import Problem
from sbi_abm.moments.covariance import bootstrap, covariance
from sbi_abm.moments.series import as_numbers
from sbi_abm.results.findings import Finding

WEIGHTS = ("efficient", "bootstrap", "diagonal", "identity")
RESAMPLES = 2000
NOTABLE_SHRINKAGE = 0.2


@dataclass(frozen=True, eq=False)
class Weighting:
    """A rule for W, over the moments in use.

    Attributes:
        name: One of WEIGHTS, or "own".
        floor: A little noise for each moment, or one with none of its own would get an infinite weight.
        matrix: W, where it is given outright.
        resampled: The moments of bootstrapped series, where W comes from those.
    """

    name: str
    floor: np.ndarray
    matrix: np.ndarray | None = None
    resampled: np.ndarray | None = None

    @classmethod
    def chosen(cls, problem: Problem, weights: str | ArrayLike, block: int | None) -> "Weighting":
        """The rule that `fit_msm` was asked for."""
        bank = problem.survey.bank
        low, high = np.quantile(bank.moments.to_numpy(float)[~bank.failed][:, problem.used], [0.1, 0.9], axis=0)
        floor = np.diag((1e-4 * (high - low)) ** 2)
        if not isinstance(weights, str):
            return cls("own", floor, _own_matrix(problem, weights))
        if weights not in WEIGHTS:
            raise unknown("weights", weights, WEIGHTS)
        if weights == "bootstrap":
            return cls(weights, floor, resampled=_resample(problem, block))
        return cls(weights, floor, np.eye(len(floor)) if weights == "identity" else None)

    def noise(self, rows: np.ndarray) -> np.ndarray:
        """The covariance of these rows of moments, made safe to invert."""
        return covariance(rows) + self.floor

    def weights(self, simulated: np.ndarray) -> np.ndarray:
        """W, given rows of moments from one point."""
        if self.matrix is not None:
            return self.matrix
        noise = self.noise(simulated if self.resampled is None else self.resampled)
        return inverse(np.diag(np.diag(noise)) if self.name == "diagonal" else noise)

    def shrinkage(self, simulated: np.ndarray) -> float:
        """The largest share of its weight that any combination of moments lost when W was made safe."""
        if self.name not in ("efficient", "bootstrap"):
            return 0.0
        rows = simulated if self.resampled is None else self.resampled
        whitened = rows @ root(self.weights(simulated)).T
        return float(np.clip(1 - np.linalg.eigvalsh(np.atleast_2d(np.cov(whitened.T)))[0], 0, 1))


def shrinkage_findings(shrinkage: float) -> list[Finding]:
    if shrinkage < NOTABLE_SHRINKAGE:
        return []
    text = (
        f"The moments' covariance is ill-conditioned, so W was shrunk: one combination of them lost {shrinkage:.0%} of "
        "its weight. Raise budget=, or leave out moments that nearly restate others."
    )
    return [Finding("weights", "note", text)]


def _own_matrix(problem: Problem, weights: ArrayLike) -> np.ndarray:
    """The user's W may be labelled, or cover the moments in use, those wanted, or all the task's."""
    names = list(problem.names)
    if isinstance(weights, pd.DataFrame | pd.Series) and set(names) <= set(weights.index):
        weights = weights.loc[names, names] if weights.ndim == 2 else weights[names]
    size = np.shape(as_numbers(weights))[:1]
    everything = np.ones_like(problem.used)
    covered = next((mask for mask in (problem.used, problem.wanted) if size == (mask.sum(),)), everything)
    matrix = weight_matrix(weights, covered.sum())
    root(matrix)  # refuses one that is not positive semi-definite
    return matrix[np.ix_(problem.used[covered], problem.used[covered])]


def _resample(problem: Problem, block: int | None) -> np.ndarray:
    frame = problem.data.frame
    if frame is None:
        raise InputError("Bootstrap weights need the series, and not only its moments. Use weights='efficient'.")
    block = min(250, len(frame) // 20 + 1) if block is None else whole_number("block", block)
    rows = bootstrap(problem.task.moments, frame.to_numpy(), block, RESAMPLES, problem.rng("bootstrap"))
    rows = rows[:, problem.used]
    return rows[np.isfinite(rows).all(axis=1)]
