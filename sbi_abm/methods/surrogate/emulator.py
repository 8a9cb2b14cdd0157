"""An emulator of the moments: a Gaussian process over the prior's unit cube, made to be right near the data.

It gives a synthetic likelihood (Meeds and Welling 2014). A few hundred runs measure the noise of dozens of moments only
roughly, and that noise changes with the parameters, so the likelihood is Student's t, and its variances are widened
until it is no surer of the parameters behind new runs than it should be: temperature scaling (Guo and others 2017).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from sbi_abm.errors import whole_number
from sbi_abm.kernels import seeding
from sbi_abm.methods.cube import snapped
from sbi_abm.methods.problem import Problem
from sbi_abm.moments.covariance import covariance
from sbi_abm.moments.scaling import Scaling
from sbi_abm.networks.gaussian_process import GaussianProcess
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.task import Task

MOST_ROWS = 800  # a process costs the cube of its rows, so only the latest are kept
FURTHEST = 3.0  # rows this much further from the data than the nearest are exploded paths; they say only "not here"
NEAR_SHARE = 0.4  # of the rows, which count as near the data
FREEDOM = 10  # of Student's t
FIRST_WIDENING = 2.0  # until there are unseen runs to measure it on
WIDEST = 30.0


@dataclass(frozen=True, eq=False)
class Emulator:
    """A stand-in for the simulator near one set of data.

    Attributes:
        task: With the moments that are emulated.
        scaling: Turns those into features that are zero at the data.
        points: The runs that it learnt from, in the unit cube: (rows, parameters).
        features: Theirs, (rows, moments).
        relative_noise: One for the runs near the data, and more for those that need only be roughly matched.
        rotation: Features times this are outputs, which are uncorrelated in their signal and in their noise.
        process: From points to outputs.
        survival: For the chance that a path neither fails nor explodes, where some did.
        widening: The factor on the process's variances.
    """

    task: Task
    scaling: Scaling
    points: np.ndarray
    features: np.ndarray
    relative_noise: np.ndarray
    rotation: np.ndarray
    process: GaussianProcess
    survival: GaussianProcess | None
    widening: float

    @classmethod
    def fit(cls, problem: Problem, points: np.ndarray, moments: np.ndarray, earlier: "Emulator | None") -> "Emulator":
        """From points (rows, parameters) and the moments in use. The `earlier` emulator says which are near."""
        scaling = Scaling(*(part[problem.used] for part in vars(problem.survey.reach.scaling).values()))
        scaling = scaling.about(problem.values[problem.used], 2.0)
        features = scaling(moments)
        furthest = abs(features).max(axis=1)
        ran = furthest <= FURTHEST + np.nanmin(furthest)
        survival = None if ran.all() else GaussianProcess.fit(points[-MOST_ROWS:], ran[-MOST_ROWS:, None], steps=8)
        points = points[ran][-MOST_ROWS:]
        features = features[ran][-MOST_ROWS:]

        relative_noise = np.ones(len(points))
        rotation = np.eye(features.shape[1])
        if earlier:
            # By the expected moments, since a row's own would reward lucky noise.
            misses = (earlier.process.predict(points)[0] ** 2 / earlier.process.noise.numpy()).mean(axis=1)
            relative_noise = np.maximum(misses / max(2, np.quantile(misses, NEAR_SHARE)), 1)
            rotation = earlier.rotation
        outputs = features @ rotation
        spread = covariance(outputs) + 1e-12 * np.eye(len(rotation))
        rough = GaussianProcess.fit(points, outputs, relative_noise, earlier.process if earlier else None, steps=5)
        noise = covariance(rough.residuals() / np.sqrt(relative_noise)[:, None])
        rotation = rotation @ eigh(spread, noise + 1e-9 * spread)[1]
        process = GaussianProcess.fit(points, features @ rotation, relative_noise, rough)
        task = problem.task.replace(moments=problem.task.moments.only(problem.names))
        widening = earlier.widening if earlier else FIRST_WIDENING
        return cls(task, scaling, points, features, relative_noise, rotation, process, survival, widening)

    def distances(self, points: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The squared Mahalanobis distances of moments (..., moments) from each point's, and the log determinants."""
        means, variances = self.process.predict(snapped(self.task.prior, points))
        residuals = self.scaling(moments) @ self.rotation - means
        return (residuals**2 / variances).sum(axis=-1), np.log(variances).sum(axis=-1)

    def log_likelihood(self, points: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """Of moments near the data's at each point, up to a constant."""
        distances, log_determinants = self.distances(points, moments)
        distances /= self.widening
        deviance = (FREEDOM + len(self.rotation)) * np.log1p(distances / FREEDOM) + log_determinants
        return np.log(self.chance_of_running(points)) - deviance / 2

    def widened_for(self, points: np.ndarray, moments: np.ndarray) -> "Emulator":
        """With the widening, at least one, that best matches each of these unseen runs to its own point."""
        ran = abs(self.scaling(moments)).max(axis=1) < FURTHEST
        if not ran.any():
            return replace(self, widening=1.0)

        def loss(log_widening: float) -> float:
            widened = replace(self, widening=np.exp(log_widening))
            every_pair = widened.log_likelihood(points[ran], moments[ran, None])
            prior = log_widening**2 / 2  # where the runs say little, this keeps the factor at one
            return prior - np.trace(log_softmax(every_pair, axis=1))

        best = minimize_scalar(loss, bounds=(0, np.log(WIDEST)), options={"xatol": 0.05})
        return replace(self, widening=float(np.exp(best.x)))

    def chance_of_running(self, points: np.ndarray) -> np.ndarray:
        if self.survival is None:
            return np.ones(len(points))
        share = self.survival.predict(snapped(self.task.prior, points))[0][:, 0]
        return np.clip(0.5 + 1.25 * (share - 0.5), 1e-9, 1)  # stretched, since a process ripples at a cliff

    def bank(self, n: int, seed: int = 0) -> Bank:
        """Emulated rows to train on. They are accurate only near the data that the emulator was built for.

        Args:
            n: The number of rows, whose parameters are drawn from the prior.
            seed: The same seed gives the same rows.

        Returns:
            A bank of the moments that the fit used. Rows fail about where the model's paths did.
        """
        rng = seeding.generator(seed, "emulated bank")
        points = rng.random((whole_number("n", n), len(self.task.prior)))
        pieces = [self._emulate(piece, rng) for piece in np.array_split(points, -(-len(points) // 2000))]
        return Bank.from_arrays(self.task, self.task.prior.from_unit(points), moments=np.concatenate(pieces))

    def _emulate(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        means, variances = self.process.predict(snapped(self.task.prior, points))
        features = rng.normal(means, np.sqrt(self.widening * variances)) @ np.linalg.inv(self.rotation)
        moments = self.scaling.inverse(np.clip(features, -FURTHEST, FURTHEST))
        moments[rng.random(len(points)) > self.chance_of_running(points)] = np.nan
        return moments
