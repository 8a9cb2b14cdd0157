"""An emulator of the moments: a Gaussian process over the prior's unit cube, made to be right near the data."""

from dataclasses import dataclass

import numpy as np

from sbi_abm.errors import whole_number
from sbi_abm.kernels import seeding
from sbi_abm.methods.cube import snapped
from sbi_abm.methods.distance import distance, inverse
from sbi_abm.methods.problem import Problem
from sbi_abm.methods.surrogate.likelihood import Residuals
from sbi_abm.methods.surrogate.process import Process
from sbi_abm.moments.covariance import covariance
from sbi_abm.moments.scaling import Scaling
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.task import Task

MOST_ROWS = 600  # a process costs the cube of its rows
OUTLINE = 150  # the first rows, from the prior, stay however far they are: they rule out the rest of it
LATEST = 100  # rows that measure the noise near the minimum
FURTHEST = 3.0  # rows this much further from the data than the nearest are exploded paths; they say only "not here"


@dataclass(frozen=True, eq=False)
class Emulator:
    """A stand-in for the simulator near one set of data.

    Attributes:
        task: With the moments that are emulated.
        scaling: Turns those into features that are zero at the data.
        process: From the unit cube to the features.
        weights: The inverse covariance of the process's outputs where the search last looked.
        survival: For the chance that a path neither fails nor explodes, where some did.
    """

    task: Task
    scaling: Scaling
    process: Process
    weights: np.ndarray
    survival: Process | None

    @classmethod
    def fit(cls, problem: Problem, points: np.ndarray, moments: np.ndarray, earlier: "Emulator | None") -> "Emulator":
        """From the moments in use. The `earlier` emulator's opinion of each point says how much it matters."""
        scaling = Scaling(*(part[problem.used] for part in vars(problem.survey.reach.scaling).values()))
        scaling = scaling.about(problem.values[problem.used], 2.0)
        features = scaling(moments)
        furthest = abs(features).max(axis=1)
        ran = furthest <= FURTHEST + np.nanmin(furthest)
        survival = None
        if not ran.all():
            some = slice(None, None, -(-len(points) // MOST_ROWS))
            survival = Process.fit(points[some], ran[some, None] - 0.5, start=earlier.survival if earlier else None)
        points = points[ran]
        features = features[ran]
        # Far from the data the emulator need only be roughly right. A row's own miss would reward lucky noise.
        misses = ((earlier.predict(points)[0] if earlier else 10 * features) ** 2).mean(axis=1)
        kept = np.argsort(misses * (np.arange(len(misses)) >= OUTLINE))[:MOST_ROWS]
        roughness = np.maximum(misses[kept] / max(2, np.quantile(misses[kept], 0.2)), 1)
        process = Process.fit(points[kept], features[kept], roughness, earlier.process if earlier else None)
        errors = features[-LATEST:] @ process.rotation - process.predict(points[-LATEST:])[0]
        task = problem.task.replace(moments=problem.task.moments.only(problem.names))
        return cls(task, scaling, process, inverse(covariance(errors)), survival)

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The process's outputs, which are zero at the data, and its variance about them."""
        return self.process.predict(snapped(self.task.prior, points))

    def outputs(self, moments: np.ndarray) -> np.ndarray:
        return self.scaling(moments) @ self.process.rotation

    def chance_of_running(self, points: np.ndarray) -> np.ndarray:
        if self.survival is None:
            return np.ones(len(points))
        share = self.survival.means(snapped(self.task.prior, points))[:, 0]
        return np.clip(0.5 + 1.25 * share, 1e-9, 1)  # stretched, since a process ripples at a cliff

    def distance(self, points: np.ndarray, caution: float = 1.0) -> np.ndarray:
        """The emulator's uncertainty adds to it, `caution` times over. Once gives the distance's expectation."""
        means, variances = self.predict(points)
        doubt = caution * variances @ np.diag(self.weights) - 2 * np.log(self.chance_of_running(points))
        return distance(means, 0, self.weights) + doubt

    def log_likelihood(self, points: np.ndarray, moments: np.ndarray, widening: float) -> np.ndarray:
        """The density of emulated moments at these, which must lie near the data's, with variances so much wider."""
        means, variances = self.predict(points)
        residuals = Residuals.of(self.outputs(moments) - means, variances)
        return np.log(self.chance_of_running(points)) + residuals.log_likelihood(widening)

    def cross_residuals(self, points: np.ndarray, moments: np.ndarray) -> Residuals:
        """Of each run's moments against every run's point: (runs, points)."""
        means, variances = self.predict(points)
        return Residuals.of(self.outputs(moments)[:, None] - means, variances)

    def bank(self, n: int, seed: int = 0) -> Bank:
        """Emulated rows to train on. They are accurate only near the data that the emulator was built for."""
        rng = seeding.generator(seed, "emulated bank")
        points = rng.random((whole_number("n", n), len(self.task.prior)))
        pieces = [self._emulate(piece, rng) for piece in np.array_split(points, -(-len(points) // 2000))]
        return Bank.from_arrays(self.task, self.task.prior.from_unit(points), moments=np.concatenate(pieces))

    def _emulate(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        means, variances = self.predict(points)
        features = rng.normal(means, np.sqrt(1 + variances)) @ np.linalg.inv(self.process.rotation)
        moments = self.scaling.inverse(np.clip(features, -FURTHEST, FURTHEST))
        moments[rng.random(len(points)) > self.chance_of_running(points)] = np.nan
        return moments
