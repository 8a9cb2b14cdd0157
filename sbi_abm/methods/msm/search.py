"""Minimising a rugged, noisy distance: many Levenberg-Marquardt descents at once, in the prior's unit cube.

Slopes are taken over steps wide enough to move the moments by a couple of standard deviations. Small steps would
measure the bumps that a finite number of paths leaves in the surface, and not the surface.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import lsq_linear

from sbi_abm.methods.cube import cell_widths, snapped
from sbi_abm.methods.distance import root
from sbi_abm.methods.problem import Problem
from sbi_abm.methods.simulator import Simulator
from sbi_abm.models.priors import Prior

WIDEST_STEP = 0.15
STEP_IN_DEVIATIONS = 2.0
DAMPINGS = np.array([0.03, 1.0, 30.0])  # tried side by side, around each descent's own
MOST_STARTS = 24
MOST_ITERATIONS = 8


@dataclass(frozen=True)
class Surface:
    """The distance over the unit cube, on common shocks.

    Attributes:
        problem: Gives the data and the moments in use.
        simulator: Runs the paths.
        weights: W.
        noise: The covariance of one path's moments.
    """

    problem: Problem
    simulator: Simulator
    weights: np.ndarray
    noise: np.ndarray

    def residuals(self, points: np.ndarray, paths: int) -> np.ndarray:
        """Mean simulated less observed moments, for all of the task's. Where most paths fail, NaN."""
        theta = self.problem.prior.from_unit(points.reshape(-1, points.shape[-1]))
        moments = self.simulator.common_moments(theta, paths).reshape(*points.shape[:-1], paths, -1)
        finite = np.isfinite(moments).sum(axis=-2)
        return np.nansum(moments, axis=-2) / np.where(2 * finite > paths, finite, np.nan) - self.problem.values

    def sides(self, points: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """A step down and a step up each axis: (2, points, axes, parameters)."""
        prior = self.problem.prior
        steps = np.maximum(steps, cell_widths(prior))  # an integer moves by at least one
        moves = steps[:, :, None] * np.eye(len(prior))
        return snapped(prior, np.clip(points[:, None] + np.stack([-moves, moves]), 0, 1))

    def slopes(self, points: np.ndarray, centres: np.ndarray, steps: np.ndarray, paths: int) -> np.ndarray:
        """Central differences, (points, moments, parameters); one-sided at a bound, or beside a failing region."""
        sides = self.sides(points, steps)
        values = self.residuals(sides, paths)
        works = np.isfinite(values[..., self.problem.used]).all(axis=-1)
        below, above = np.where(works[..., None], values, centres[:, None])
        low, high = np.where(works, np.einsum("snii->sni", sides), points)
        return np.nan_to_num((above - below) / np.maximum(high - low, 1e-12)[..., None]).swapaxes(1, 2)

    def steps_for(self, slopes: np.ndarray) -> np.ndarray:
        """The step along each axis that moves the moments by STEP_IN_DEVIATIONS; shape (points, parameters)."""
        steepness = np.linalg.norm(root(self.noise, inverse=True) @ slopes, axis=-2)
        return np.clip(STEP_IN_DEVIATIONS / (steepness + 1e-300), 1e-6, WIDEST_STEP)


@dataclass(frozen=True)
class Minima:
    """Where the descents ended, lowest first.

    Attributes:
        points: In the unit cube, (descents, parameters).
        steps: The widths over which to take slopes there.
        slopes: The last that were taken, (descents, moments in use, parameters).
        history: After each iteration, the simulations so far and the lowest distance.
    """

    points: np.ndarray
    steps: np.ndarray
    slopes: np.ndarray
    history: list[tuple[int, float]]


def cost(parameters: int, iterations: int) -> int:
    """Evaluations in one descent."""
    return 1 + iterations * (2 * parameters + len(DAMPINGS))


def search(surface: Surface, ranked: np.ndarray, allowance: int) -> Minima:
    """Descends from as many of the `ranked` points as `allowance` paths pay for."""
    parameters = ranked.shape[1]
    iterations = int(np.clip((allowance - 1) // (cost(parameters, 1) - 1), 1, MOST_ITERATIONS))
    affordable = max(1, allowance // cost(parameters, iterations))
    starts = ranked[: int(np.clip(affordable // 4, 1, MOST_STARTS))]
    paths = min(affordable // len(starts), 50)
    return descend(surface, starts, np.full(starts.shape, WIDEST_STEP), paths, iterations)


def descend(surface: Surface, points: np.ndarray, steps: np.ndarray, paths: int, iterations: int) -> Minima:
    """Levenberg-Marquardt descents (Marquardt 1963), side by side.

    Args:
        surface: The distance.
        points: Where they start, shape (descents, parameters).
        steps: The first widths over which to take slopes, in the same shape.
        paths: Behind each evaluation.
        iterations: Of each descent.
    """
    prior = surface.problem.prior
    used = surface.problem.used
    unit = np.trace(surface.weights @ surface.noise) / len(surface.noise) or 1.0  # so that damping is relative to noise
    whiten = root(surface.weights / unit)

    def objective(residuals: np.ndarray) -> np.ndarray:
        return np.nan_to_num(((residuals[..., used] @ whiten.T) ** 2).sum(axis=-1), nan=np.inf, posinf=np.inf)

    residuals = surface.residuals(points, paths)
    damping = np.full(len(points), 30.0)
    rows = np.arange(len(points))
    history = []
    for _ in range(iterations):
        slopes = surface.slopes(points, residuals, steps, paths)[:, used]
        whitened = whiten @ slopes
        misses = np.nan_to_num(residuals[:, used]) @ whiten.T
        dampings = np.outer(damping, DAMPINGS)
        trials = np.array([[_step(prior, points[i], whitened[i], misses[i], one) for one in dampings[i]] for i in rows])
        tried = surface.residuals(trials, paths)
        best = objective(tried).argmin(axis=1)
        better = objective(tried[rows, best]) < objective(residuals)
        points = np.where(better[:, None], trials[rows, best], points)
        residuals = np.where(better[:, None], tried[rows, best], residuals)
        damping = np.maximum(damping * np.where(better, np.sqrt(DAMPINGS[best]), DAMPINGS[-1]), 1.0)
        steps = np.maximum(surface.steps_for(slopes), steps / 3)
        history.append((surface.simulator.spent, objective(residuals).min() * unit))
    order = np.argsort(objective(residuals))
    return Minima(points[order], steps[order], slopes[order], history)


def _step(prior: Prior, point: np.ndarray, slopes: np.ndarray, residuals: np.ndarray, damping: float) -> np.ndarray:
    """The point after one damped Gauss-Newton step that stays in the cube."""

    def solve(residuals: np.ndarray, free: np.ndarray) -> np.ndarray:
        design = np.vstack([slopes[:, free], np.sqrt(damping) * np.eye(free.sum())])
        target = np.concatenate([-residuals, np.zeros(free.sum())])
        move = lsq_linear(design, target, (-point[free], 1 - point[free]), method="bvls").x
        return np.clip(point[free] + move, 0, 1)

    moved = snapped(prior, solve(residuals, np.ones(len(point), bool)))
    whole = prior.discrete
    if whole.any() and not whole.all():  # rounding changed the integers' move, so the others must make up for it
        moved[~whole] = solve(residuals + slopes[:, whole] @ (moved - point)[whole], ~whole)
    return moved
