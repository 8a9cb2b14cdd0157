"""A learnt likelihood of whole series. Theta is held as normal scores, in which the prior is standard normal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtr, ndtri

from sbi_abm.files.sealed import Arrays
from sbi_abm.models.priors import Prior
from sbi_abm.networks.next_step.learnt import NextStep

NEIGHBOURS = 12  # simulations that tell whether paths fail around any one theta


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The chance that a path survives, times the density of each of its steps given that it does.

    Attributes:
        next_step: The network.
        surveyed: Where paths were simulated, as the prior's quantiles.
        failed: Whether each of them did.
    """

    next_step: NextStep
    surveyed: np.ndarray
    failed: np.ndarray

    def given(self, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The log likelihood of one series' `rows`, as a function of rows of scores."""
        of_steps = self.next_step.log_likelihood(rows)
        return lambda scores: of_steps(scores) + self.log_survival(scores)

    def log_survival(self, scores: np.ndarray) -> np.ndarray:
        """Where every path fails the network has learnt nothing, and might say anything."""
        if not self.failed.any():
            return np.zeros(len(scores))
        _, nearest = self._tree.query(ndtr(scores), NEIGHBOURS, eps=1)
        with np.errstate(divide="ignore"):
            return np.log1p(-self.failed[nearest].mean(axis=1))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.surveyed)

    def probe(self) -> np.ndarray:
        """Log likelihoods of made-up series, by which a loaded network shows that it still computes the same."""
        past = self.next_step.past
        waves = [
            (scale.start or 0) * scale.levels + scale.size * np.sin(np.arange(20) + phase)
            for phase, scale in enumerate(past.series + past.inputs)
        ]
        path, inputs = np.split(np.array(waves), [len(past.series)])
        return self.next_step.log_likelihood(past(path[None], inputs)[0])(ndtri(self.surveyed[:8]))

    def to_record(self) -> tuple[dict, Arrays]:
        header, arrays = self.next_step.to_record()
        return header, arrays | {"surveyed": self.surveyed, "failed": self.failed}

    @classmethod
    def from_record(cls, prior: Prior, header: dict, arrays: Arrays) -> "Likelihood":
        return cls(NextStep.from_record(prior, header, arrays), arrays["surveyed"], arrays["failed"])
