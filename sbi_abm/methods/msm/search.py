"""Minimising a rugged, noisy distance: many Levenberg-Marquardt descents at once, in the prior's unit cube.

Slopes are taken over steps wide enough to move the moments by a couple of standard deviations. Small steps would
measure the bumps that a finite number of paths leaves in the surface, and not the surface.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import lsq_linear

from sbi_abm.methods.distance import root
from sbi_abm.methods.problem import Problem
from sbi_abm.methods.simulator import Simulator

WIDEST_STEP, STEP_IN_DEVIATIONS = 0.15, 2.0
DAMPINGS = np.array([0.03, 1.0, 30.0])  # tried side by side, around each descent's own


@dataclass(frozen=True)
class Surface:
    problem: Problem
    simulator: Simulator
    weights: np.ndarray
    noise: np.ndarray  # the covariance of one path's moments

    def residuals(self, points: np.ndarray, paths: int) -> np.ndarray:
        """Mean simulated less observed moments. Every point gets the same shocks; where most paths fail, NaN."""
        problem, theta = self.problem, self.problem.prior.from_unit(points.reshape(-1, points.shape[-1]))
        moments = self.simulator.common_moments(theta, paths)[..., problem.used]
        moments = moments.reshape(*points.shape[:-1], paths, -1)
        finite = np.isfinite(moments).sum(axis=-2)
        return np.nansum(moments, axis=-2) / np.where(2 * finite > paths, finite, np.nan) - problem.values[problem.used]

    def slopes(self, points: np.ndarray, centres: np.ndarray, steps: np.ndarray, paths: int) -> np.ndarray:
        """Central differences, (points, moments, parameters); one-sided at a bound, or beside a failing region."""
        moves = steps[:, :, None] * np.eye(points.shape[1])
        sides = np.clip(points[:, None] + np.stack([-moves, moves]), 0, 1)
        values = self.residuals(sides, paths)
        works = np.isfinite(values).all(axis=-1)
        values = np.where(works[..., None], values, centres[:, None])
        places = np.where(works, np.einsum("snii->sni", sides), points)
        return np.nan_to_num((values[1] - values[0]) / np.maximum(places[1] - places[0], 1e-12)[..., None]).swapaxes(
            1, 2
        )

    def steps_for(self, slopes: np.ndarray) -> np.ndarray:
        steepness = np.linalg.norm(root(self.noise, inverse=True) @ slopes, axis=-2)
        return np.clip(STEP_IN_DEVIATIONS / (steepness + 1e-300), 1e-6, WIDEST_STEP)


@dataclass(frozen=True)
class Descents:
    """Best first."""

    points: np.ndarray
    steps: np.ndarray
    history: list[tuple[int, float]]  # simulations so far, and the lowest distance


def cost(parameters: int, iterations: int) -> int:
    """Evaluations in one descent."""
    return 1 + iterations * (2 * parameters + len(DAMPINGS))


def descend(surface: Surface, points: np.ndarray, steps: np.ndarray, paths: int, iterations: int) -> Descents:
    unit = np.trace(surface.weights @ surface.noise) / len(surface.noise) or 1.0  # so that damping is relative to noise
    whiten = root(surface.weights / unit)

    def height(residuals: np.ndarray) -> np.ndarray:
        return np.nan_to_num(((residuals @ whiten.T) ** 2).sum(axis=-1), nan=np.inf, posinf=np.inf)

    residuals, damping, rows, history = (
        surface.residuals(points, paths),
        np.full(len(points), 30.0),
        np.arange(len(points)),
        [],
    )
    for _ in range(iterations):
        slopes = surface.slopes(points, residuals, steps, paths)
        problems = zip(points, whiten @ slopes, np.nan_to_num(residuals) @ whiten.T, damping, strict=True)
        trials = np.array([[_step(x, g, r, own * factor) for factor in DAMPINGS] for x, g, r, own in problems])
        tried = surface.residuals(trials, paths)
        best = height(tried).argmin(axis=1)
        better = height(tried[rows, best]) < height(residuals)
        points = np.where(better[:, None], trials[rows, best], points)
        residuals = np.where(better[:, None], tried[rows, best], residuals)
        damping = np.maximum(damping * np.where(better, np.sqrt(DAMPINGS[best]), DAMPINGS[-1]), 1.0)
        steps = np.maximum(surface.steps_for(slopes), steps / 3)
        history.append((surface.simulator.spent, height(residuals).min() * unit))
    order = np.argsort(height(residuals))
    return Descents(points[order], steps[order], history)


def _step(point: np.ndarray, slopes: np.ndarray, residuals: np.ndarray, damping: float) -> np.ndarray:
    design = np.vstack([slopes, np.sqrt(damping) * np.eye(len(point))])
    target = np.concatenate([-residuals, np.zeros(len(point))])
    return np.clip(point + lsq_linear(design, target, (-point, 1 - point), method="bvls").x, 0, 1)
