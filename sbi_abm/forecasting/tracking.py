"""A particle filter that keeps a fit's parameters up to date, one row at a time.

The particles start as the fit's draws. Each row reweighs them by Bayes's rule, under the network's likelihood. Now and
then they are resampled and moved a little (Liu and West, 2001), as if the parameters drifted slowly about the fit.
Without that, a long run would leave a single draw, and a market that had changed would leave a wrong one.

The filter can start within long data, since moments leave out much of what those say of the next step. That counts
some rows twice, but never so many that the particles end narrower than an exact posterior: drift widens them more.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sbi_abm.forecasting.ahead import in_pieces
from sbi_abm.networks.next_step.learnt import NextStep, Prediction

PARTICLES = 256
STRETCH = 64  # rows between moves
DRIFT_TIME = 4000  # rows, over which the parameters forget where they were
DRIFT_WIDTH = 2.0  # how far they roam in the long run, in posterior standard deviations
HELD = 0.99  # the share of the draws within the region that they never leave
UNREAD = 500  # of the data's first rows: DRIFT_TIME / (2 DRIFT_WIDTH^2), beyond which drift outweighs counting twice


@dataclass(frozen=True, eq=False)
class Stretch:
    """Some successive rows, each predicted from those before it."""

    values: np.ndarray  # (series, rows)
    by_particle: list[Prediction]  # of each series, given those before it in the same row
    theta: np.ndarray  # the particles, encoded
    log_weights: np.ndarray  # (particles, rows), before each row
    following: np.ndarray  # the particles after the last row, as normal scores

    @property
    def predictions(self) -> list[Prediction]:
        return [one.pooled(self.log_weights) for one in self.by_particle]


@dataclass(frozen=True, eq=False)
class Tracker:
    """The filter of one fit.

    Attributes:
        next_step: The network.
        scores: The fit's draws, as normal scores.
        encode: Turns such scores into the network's theta.
    """

    next_step: NextStep
    scores: np.ndarray
    encode: Callable[[np.ndarray], np.ndarray]

    def at_the_end(self, path: np.ndarray, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Equally weighted particles after the fitted data (1, series, length). For short data, the draws."""
        length = path.shape[2]
        particles = self.scores
        read = STRETCH * (np.clip(length - UNREAD, 0, DRIFT_TIME) // STRETCH)
        for stretch in self.through(particles, path, inputs, length - read, rng):
            particles = stretch.following
        return particles

    def through(
        self, particles: np.ndarray, path: np.ndarray, inputs: np.ndarray, start: int, rng: np.random.Generator
    ) -> Iterator[Stretch]:
        """Takes the particles through the path (1, series, length) from the row `start` on."""
        particles = particles[np.resize(rng.permutation(len(particles)), PARTICLES)]
        for recalls, values in in_pieces(self.next_step, path, inputs, start, STRETCH):
            theta = self.encode(particles)
            observed = values[0].T
            each = [self.next_step.predict(theta, recalls, values, index) for index in range(len(observed))]
            log_likelihoods = np.sum([one.log_density(own) for one, own in zip(each, observed, strict=True)], axis=0)
            evidence = np.insert(np.nan_to_num(log_likelihoods), 0, 0, axis=1).cumsum(axis=1)
            evidence -= evidence.max(axis=0)
            particles = self._moved(particles[resampled(evidence[:, -1], PARTICLES, rng)], rng)
            yield Stretch(observed, each, theta, evidence[:, :-1], particles)

    def _moved(self, particles: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A step of an autoregression, whose shocks are the fit's own draws and so have their correlations."""
        centre, precision, radius = self._region
        persistence = np.exp(-STRETCH / DRIFT_TIME)
        shocks = DRIFT_WIDTH * (rng.choice(self.scores, len(particles)) - centre)
        offsets = persistence * (particles - centre) + np.sqrt(1 - persistence**2) * shocks
        return centre + offsets * radius / np.maximum(_distances(offsets, precision), radius)[:, None]

    @cached_property
    def _region(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The centre, precision matrix and radius of the ellipsoid that holds the draws, and so the particles.

        A model that misses the data's dynamics would pull them far from the fit, to where the network is unchecked.
        """
        centre = self.scores.mean(axis=0)
        offsets = self.scores - centre
        precision = np.linalg.pinv(offsets.T @ offsets / len(offsets), hermitian=True)
        return centre, precision, max(np.quantile(_distances(offsets, precision), HELD), 1.0)


def _distances(offsets: np.ndarray, precision: np.ndarray) -> np.ndarray:
    return np.sqrt(abs((offsets @ precision * offsets).sum(axis=1)))


def resampled(log_weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The places of so many particles, by systematic resampling."""
    cumulative = np.exp(log_weights).cumsum()
    return cumulative[:-1].searchsorted((np.arange(count) + rng.random()) / count * cumulative[-1])
