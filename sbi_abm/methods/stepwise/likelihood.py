"""A learnt likelihood of whole series, and the posteriors that follow from it. Theta is held as normal scores."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.special import ndtr

from sbi_abm.files.sealed import Arrays, under, within
from sbi_abm.methods.tempering import temper
from sbi_abm.networks.isolation import seeded
from sbi_abm.networks.network import weights_of
from sbi_abm.networks.next_step import transition
from sbi_abm.networks.next_step.past import Past

MOVES = 6
SURVEYED, NEIGHBOURS = 4000, 12  # simulations that tell where paths fail: in all, and around any one theta


@dataclass(frozen=True, eq=False)
class Normal:
    """A normal distribution of scores: the prior itself, or a part of it."""

    mean: np.ndarray
    factor: np.ndarray

    @classmethod
    def prior(cls, parameters: int) -> "Normal":
        return cls(np.zeros(parameters), np.eye(parameters))

    @classmethod
    def around(cls, scores: np.ndarray, widening: float) -> "Normal":
        """So many times as wide as these draws, but in no direction wider than the prior."""
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(scores.T)))
        return cls(scores.mean(axis=0), (axes * np.sqrt(np.clip(widening**2 * variances, 1e-10, 1))).T)

    def __call__(self, standard: np.ndarray) -> np.ndarray:
        return self.mean + standard @ self.factor

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self(rng.standard_normal((n, len(self.mean))))


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The chance that a path survives, times the density of each of its steps given that it does."""

    past: Past
    estimator: Any
    surveyed: np.ndarray  # draws from the prior, as its quantiles
    failed: np.ndarray  # whether each one's path did

    def sample(self, series: np.ndarray, prior: Normal, particles: int, rng: np.random.Generator) -> np.ndarray:
        summed = transition.summed(self.estimator, *self.past(series[None])[:2])

        def log_likelihood(standard: np.ndarray) -> np.ndarray:
            unit = ndtr(prior(standard))
            return summed(transition.encode(unit)) + self.log_survival(unit)

        return prior(temper(log_likelihood, len(prior.mean), particles, MOVES, rng))

    def log_survival(self, unit: np.ndarray) -> np.ndarray:
        """Where every path fails the network has learnt nothing, and might say anything."""
        if not self.failed.any():
            return np.zeros(len(unit))
        with np.errstate(divide="ignore"):
            return np.log1p(-self.failed[self._tree.query(unit, NEIGHBOURS, eps=1)[1]].mean(axis=1))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.surveyed)

    def probe(self) -> np.ndarray:
        """Log likelihoods of a made-up series, by which a loaded network shows that it still computes the same."""
        series = self.past.start * self.past.levels + self.past.size * np.sin(np.arange(20))
        return transition.summed(self.estimator, *self.past(series[None])[:2])(transition.encode(self.surveyed[:8]))

    def to_record(self) -> tuple[dict, Arrays]:
        arrays = {"surveyed": self.surveyed, "failed": self.failed}
        return asdict(self.past), arrays | under("network", weights_of(self.estimator))

    @classmethod
    def from_record(cls, header: dict, arrays: Arrays) -> "Likelihood":
        past = Past(**header)
        with seeded(0):
            estimator = transition.build(arrays["surveyed"].shape[1], past.features)
        estimator.load_state_dict({name: torch.tensor(array) for name, array in within("network", arrays).items()})
        return cls(past, estimator.eval(), arrays["surveyed"], arrays["failed"])
