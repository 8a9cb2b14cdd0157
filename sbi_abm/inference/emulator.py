"""A Gaussian-process emulator of the moments, as a function of the prior's unit cube.

The moments' noise is strongly correlated, and the distance lives in their differences. So the emulator works on
combinations in which the noise is white and the signal uncorrelated, with one process for each.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cho_solve, eigh
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from sbi_abm.errors import whole_number
from sbi_abm.inference.problem import Problem
from sbi_abm.moments.covariance import covariance
from sbi_abm.moments.scaling import Scaling
from sbi_abm.simulation import seeding
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.task import Task

MOST_ROWS, TUNING_ROWS = 700, 200  # a process costs the cube of its rows
FURTHEST = 3.0  # features beyond this from the data's are exploded paths; they say only "not here"
SLACK = 0.05  # far from the data the emulator need be right only to this share of the miss


@dataclass(frozen=True, eq=False)
class Emulator:
    task: Task  # with the moments that are emulated
    scaling: Scaling  # centred on the data
    rotation: np.ndarray  # features times this, are the outputs
    processes: list[GaussianProcessRegressor]
    survival: Any  # a process for the chance that a path does not fail, where some did
    noise: np.ndarray  # of the features near the data, from leave-one-out errors

    @classmethod
    def fit(cls, problem: Problem, points: np.ndarray, moments: np.ndarray, noise: np.ndarray | None) -> "Emulator":
        """`noise` is the previous emulator's, if there was one."""
        finite, rng = np.isfinite(moments[:, 0]), problem.rng(f"emulator {len(points)}")
        survival = None if finite.all() else _process(points[-MOST_ROWS:], finite[-MOST_ROWS:] - 0.5, 1e-3, rng)
        scaling = Scaling(*(part[problem.used] for part in vars(problem.reach.scaling).values()))
        scaling = scaling.about(problem.values[problem.used], 2.0)
        features = np.clip(scaling(moments[finite][:, problem.used]), -FURTHEST, FURTHEST)
        noise = 0.003 * np.eye(len(scaling.median)) if noise is None else noise
        rotation = eigh(covariance(features), noise)[1]
        misses = np.linalg.norm(features @ rotation, axis=1)
        kept = np.argsort(misses)[:MOST_ROWS]
        outputs, slack = (features[kept] @ rotation).T, (SLACK * misses[kept]) ** 2
        processes = [_process(points[finite][kept], output, slack, rng) for output in outputs]
        left_out = np.column_stack([_left_out_errors(process) for process in processes]) @ np.linalg.inv(rotation)
        noise = covariance(left_out[np.argsort(-kept)[: max(len(kept) // 4, 6 * len(noise))]]) + 1e-8 * np.eye(len(scaling.median))
        chosen = [{name: f} if (f := problem.task.moments.functions.get(name)) else name for name in problem.names]
        return cls(problem.task.replace(moments=chosen), scaling, rotation, processes, survival, noise)

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outputs' means, and their variances: the simulator's noise plus the emulator's own uncertainty."""
        means, deviations = np.array([process.predict(points, return_std=True) for process in self.processes]).swapaxes(0, 1)
        return means.T, deviations.T**2

    @property
    def simulator_variances(self) -> np.ndarray:
        return np.array([process.kernel_.k2.noise_level for process in self.processes])

    def chance_of_running(self, points: np.ndarray) -> np.ndarray:
        if self.survival is None:
            return np.ones(len(points))
        return np.clip(0.5 + 1.25 * self.survival.predict(points), 1e-9, 1)  # stretched, as a process ripples at a cliff

    def log_likelihood(self, scores: np.ndarray) -> np.ndarray:
        """ABC on the emulator as its tolerance goes to zero: the density of emulated moments at the data's."""
        points = self.task.prior.to_unit(self.task.prior.from_normal(scores))
        means, variances = self.predict(points)
        return np.log(self.chance_of_running(points)) - (means**2 / variances + np.log(variances)).sum(axis=1) / 2

    def bank(self, n: int, seed: int = 0) -> Bank:
        """Emulated rows to train on. They are accurate near the data that the emulator was built for, and only there."""
        rng = seeding.generator(seed, "emulated bank")
        points = rng.random((whole_number("n", n), len(self.task.prior)))
        parts = [self.predict(piece) for piece in np.array_split(points, -(-len(points) // 2000))]
        means, variances = (np.concatenate(part) for part in zip(*parts, strict=True))
        outputs = rng.normal(means, np.sqrt(variances))
        moments = self.scaling.inverse(outputs @ np.linalg.inv(self.rotation))
        moments[rng.random(len(points)) > self.chance_of_running(points)] = np.nan
        return Bank.from_arrays(self.task, self.task.prior.from_unit(points), moments=moments)


def _process(points: np.ndarray, values: np.ndarray, slack: Any, rng: np.random.Generator) -> GaussianProcessRegressor:
    """Tuned on a subset, then conditioned on every row."""
    size, slack = np.mean(values**2) + 1e-6, np.broadcast_to(slack, len(values))
    signal = ConstantKernel(size, (1e-3 * size, 1e3 * size)) * Matern(np.full(points.shape[1], 1.0), (0.03, 30), nu=2.5)
    kernel = signal + WhiteKernel(min(1.0, size / 10), (1e-7 * size, 10 * size))
    some = rng.permutation(len(values))[:TUNING_ROWS]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # a scale at its bound is a flat direction
        tuned = GaussianProcessRegressor(kernel, alpha=slack[some] + 1e-8 * size, optimizer=_briefly).fit(points[some], values[some])
    return GaussianProcessRegressor(tuned.kernel_, alpha=slack + 1e-8 * size, optimizer=None).fit(points, values)


def _briefly(objective: Any, start: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, float]:
    result = minimize(objective, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"maxfun": 25, "ftol": 1e-4})
    return result.x, result.fun


def _left_out_errors(process: GaussianProcessRegressor) -> np.ndarray:
    return process.alpha_ / np.diag(cho_solve((process.L_, True), np.eye(len(process.L_))))
