"""An emulator of the moments: a Gaussian process over the prior's unit cube, made to be right near the data."""

from dataclasses import dataclass

import numpy as np

from sbi_abm.errors import whole_number
from sbi_abm.methods.distance import distance, inverse
from sbi_abm.methods.problem import Problem
from sbi_abm.methods.surrogate.process import Process
from sbi_abm.moments.covariance import covariance
from sbi_abm.moments.scaling import Scaling
from sbi_abm.simulation import seeding
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.task import Task

MOST_ROWS = 600  # a process costs the cube of its rows
OUTLINE = 150  # the first rows, from the prior, stay however far they are: they rule out the rest of it
LATEST = 100  # rows that measure the noise near the minimum
FURTHEST = 3.0  # rows this much further from the data than the nearest are exploded paths; they say only "not here"


@dataclass(frozen=True, eq=False)
class Emulator:
    task: Task  # with the moments that are emulated
    scaling: Scaling  # centred on the data
    process: Process
    weights: np.ndarray  # the inverse covariance of the outputs where the search last looked
    survival: Process | None  # for the chance that a path neither fails nor explodes, where some did

    @classmethod
    def fit(cls, problem: Problem, points: np.ndarray, moments: np.ndarray, earlier: "Emulator | None") -> "Emulator":
        """Goes on from the `earlier` emulator, whose opinion of each point says how much it matters."""
        scaling = Scaling(*(part[problem.used] for part in vars(problem.survey.reach.scaling).values()))
        scaling = scaling.about(problem.values[problem.used], 2.0)
        features = scaling(moments[:, problem.used])
        furthest = abs(features).max(axis=1)
        ran = furthest <= FURTHEST + np.nanmin(furthest)
        survival = None
        if not ran.all():
            some = slice(None, None, -(-len(points) // MOST_ROWS))
            survival = Process.fit(points[some], ran[some, None] - 0.5, start=earlier.survival if earlier else None)
        points, features = points[ran], features[ran]
        # Far from the data the emulator need only be roughly right. A row's own miss would reward lucky noise.
        misses = ((earlier.process.predict(points)[0] if earlier else 10 * features) ** 2).mean(axis=1)
        kept = np.argsort(misses * (np.arange(len(misses)) >= OUTLINE))[:MOST_ROWS]
        roughness = np.maximum(misses[kept] / max(2, np.quantile(misses[kept], 0.2)), 1)
        process = Process.fit(points[kept], features[kept], roughness, earlier.process if earlier else None)
        errors = features[-LATEST:] @ process.rotation - process.predict(points[-LATEST:])[0]
        weights = inverse(covariance(errors))
        return cls(
            problem.task.replace(moments=problem.task.moments.only(problem.names)), scaling, process, weights, survival
        )

    def chance_of_running(self, points: np.ndarray) -> np.ndarray:
        if self.survival is None:
            return np.ones(len(points))
        stretched = 1.25 * self.survival.means(points)[:, 0]  # since a process ripples at a cliff
        return np.clip(0.5 + stretched, 1e-9, 1)

    def distance(self, points: np.ndarray, caution: float = 1.0) -> np.ndarray:
        """The emulator's uncertainty adds to it, `caution` times over. Once gives the distance's expectation."""
        means, variances = self.process.predict(points)
        doubt = caution * variances @ np.diag(self.weights) - 2 * np.log(self.chance_of_running(points))
        return distance(means, 0, self.weights) + doubt

    def log_likelihood(self, points: np.ndarray, moments: np.ndarray | None = None) -> np.ndarray:
        """ABC on the emulator as its tolerance goes to zero: the density of emulated moments at the data's.

        Other `moments` may stand in for the data's, if they lie near.
        """
        means, variances = self.process.predict(points)
        if moments is not None:
            means = means - self.scaling(moments) @ self.process.rotation
        surprise = (means**2 / (1 + variances) + np.log1p(variances)).sum(axis=1)
        return np.log(self.chance_of_running(points)) - surprise / 2

    def bank(self, n: int, seed: int = 0) -> Bank:
        """Emulated rows to train on. They are accurate only near the data that the emulator was built for."""
        rng = seeding.generator(seed, "emulated bank")
        points = rng.random((whole_number("n", n), len(self.task.prior)))
        pieces = [self._emulate(piece, rng) for piece in np.array_split(points, -(-len(points) // 2000))]
        return Bank.from_arrays(self.task, self.task.prior.from_unit(points), moments=np.concatenate(pieces))

    def _emulate(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        means, variances = self.process.predict(points)
        features = rng.normal(means, np.sqrt(1 + variances)) @ np.linalg.inv(self.process.rotation)
        moments = self.scaling.inverse(np.clip(features, -FURTHEST, FURTHEST))
        moments[rng.random(len(points)) > self.chance_of_running(points)] = np.nan
        return moments
