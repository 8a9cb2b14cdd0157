"""A trained network in the task's own terms: draws and densities of theta, given raw moments.

The network sees theta as normal scores under the prior, so no draw can leave the prior and none is ever rejected.
For the same reason it never complains of an absurd observation: a fit asks for the verdict first.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from sbi_abm.diagnostics.reach import Reach
from sbi_abm.errors import InputError, whole_number
from sbi_abm.kernels import seeding
from sbi_abm.memory import require_memory
from sbi_abm.methods.survey import Survey
from sbi_abm.moments.series import TableLike, as_table
from sbi_abm.networks.density import Density
from sbi_abm.results.findings import Finding
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.observed import check_length_served
from sbi_abm.simulation.task import Task

LARGEST_FEATURE = 10.0
EXAMPLES = 1000  # rows that stand in for the bank, which a checkpoint does not hold


def encode(task: Task, reach: Reach, moments: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The network's features: the scaled moments that are fitted, and the place of each length in the task's range."""
    shortest, longest = np.log(task.lengths)
    place = (np.log(lengths) - (shortest + longest) / 2) * 3 / max(longest - shortest, 1e-9)
    features = np.clip(np.nan_to_num(reach.scaling(moments)) * reach.informative, -LARGEST_FEATURE, LARGEST_FEATURE)
    return np.column_stack([features[:, task.fitted], place * (longest > shortest)]).astype(np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Sampler:
    """A network with both transforms around it.

    Attributes:
        task: What it was trained on.
        density: The network, or an ensemble.
        reach: The moments that the task can produce.
        found: What training showed, which every fit repeats.
        only_for: The one set of moments that it serves, if it was trained under a prior cut down to suit them.
    """

    task: Task
    density: Density
    reach: Reach
    found: tuple[Finding, ...] = ()
    only_for: np.ndarray | None = None

    def sample(
        self,
        moments: TableLike,
        n: int = 1000,
        seed: int = 0,
        *,
        length: ArrayLike | None = None,
        without: Iterable[str] = (),
    ) -> np.ndarray:
        """Posterior draws, with no verdict.

        Args:
            moments: One row of moments or many, by name or in the task's order.
            n: Draws for each row.
            seed: The same seed gives the same draws, yet those for different moments are independent.
            length: Of the series, or of each; needed where the network serves a range of lengths.
            without: Moments to leave out.

        Returns:
            An array (rows, n, parameters). A row with a NaN among its moments gets NaN draws.
        """
        values, lengths, used = self._query(moments, length, without)
        draws = self.draw(values, lengths, used, whole_number("n", n), seed)
        # Two calls with one seed start from the same noise. Putting each row in an order of its own unpairs them.
        for row, observed, chosen in zip(draws, values, used, strict=True):
            order = np.random.default_rng(seeding.mixed(seed, observed[chosen])).permutation(len(row))
            row[:] = row.take(order, axis=0)
        return draws

    def log_prob(
        self,
        theta: TableLike,
        moments: TableLike,
        *,
        length: ArrayLike | None = None,
        without: Iterable[str] = (),
        points: int = 32,
    ) -> np.ndarray:
        """The log posterior density of theta itself, row by row. One row of either serves every row of the other.

        Args:
            theta: One row of parameters or many, by name or in the prior's order.
            moments: As for `sample`, like `length` and `without`.
            points: At which the cell of an integer parameter is evaluated, to find its mass.

        Returns:
            An array (rows,).
        """
        prior = self.task.prior
        theta = as_table("theta", theta, list(prior))
        features, hidden, usable = self._inputs(*self._query(moments, length, without))
        if len({len(theta), len(features)} - {1}) > 1:
            raise InputError(
                f"theta has {len(theta):,} rows and moments has {len(features):,}. Give equally many, or one."
            )
        # The mass of an integer is the mean, over its cell, of the posterior's ratio to the prior.
        rng = seeding.generator(0, "within cells")
        log_ratios = []
        for _ in range(points if prior.discrete.any() else 1):
            scores = prior.to_normal(np.nan_to_num(theta), rng if points > 1 else None)
            log_normal = -(scores**2 + np.log(2 * np.pi)).sum(axis=1) / 2
            log_ratios.append(self.density.log_prob(scores, features, hidden) - log_normal)
        density = prior.log_prob(theta) + logsumexp(log_ratios, axis=0) - np.log(len(log_ratios))
        return np.where(usable & ~np.isnan(theta).any(axis=1), density, np.nan)

    def scores(
        self, moments: np.ndarray, lengths: np.ndarray, used: np.ndarray, n: int, seed: int, **options: bool
    ) -> np.ndarray:
        """Draws of normal scores for checked arrays, with a mask for each row. Adding rows changes no earlier row's."""
        require_memory(len(moments) * n * len(self.task.prior) * 12, f"{len(moments) * n:,} draws")
        features, hidden, usable = self._inputs(moments, lengths, used)
        scores = self.density.sample(features, hidden, n, seed, **options)
        scores[~usable] = np.nan
        return scores

    def draw(
        self, moments: np.ndarray, lengths: np.ndarray, used: np.ndarray, n: int, seed: int, blurred: bool = False
    ) -> np.ndarray:
        """The same draws as theta."""
        scores = self.scores(moments, lengths, used, n, seed, blurred=blurred)
        draws = np.empty(scores.shape)
        together = max(1, 10_000 // n)  # rows whose temporary arrays stay in cache
        for start in range(0, len(draws), together):
            draws[start : start + together] = self.task.prior.from_normal(scores[start : start + together])
        return draws

    @cached_property
    def survey(self) -> Survey:
        """The prior as training saw it. Held-out moments, each with one posterior draw, are a sample of the bank."""
        moments, lengths = self.reach.examples(EXAMPLES)
        scores = self.scores(moments, lengths, np.ones(moments.shape, bool), 1, seed=0)[:, 0]
        theta = pd.DataFrame(self.task.prior.from_normal(scores), columns=list(self.task.prior))
        bank = Bank(self.task, theta, pd.DataFrame(moments, columns=self.task.moments.names), lengths)
        return Survey(self.reach, bank, self.found, learnt=self, can_set_aside=self.density.masking)

    def check_serves(self, moments: np.ndarray) -> None:
        if self.only_for is not None and not np.allclose(moments, self.only_for, rtol=1e-4, atol=0):
            raise InputError(
                "This posterior was trained for one series, under a prior cut down to suit it, so it would be wrong "
                "for any other. Fit the other series afresh, or train on the whole prior with sa.train."
            )

    def _query(
        self, moments: TableLike, length: ArrayLike | None, without: Iterable[str]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        used = self.task.moments.mask(without) & self.task.fitted
        names = np.array(self.task.moments.names, object)
        if isinstance(moments, pd.DataFrame | pd.Series | dict):
            given = as_table("moments", moments, list(names[used]))
            values = np.zeros((len(given), len(names)))
            values[:, used] = given
        else:
            values = as_table("moments", moments, list(names))
        self.check_serves(values)
        return values, self._lengths(length, len(values)), np.tile(used, (len(values), 1))

    def _lengths(self, length: ArrayLike | None, rows: int) -> np.ndarray:
        if length is None and isinstance(self.task.length, tuple):
            raise InputError(
                f"This posterior serves the lengths {self.task.length}. Give the series' own with length=."
            )
        lengths = np.atleast_1d(self.task.lengths[0] if length is None else length)
        if lengths.shape not in ((1,), (rows,)) or not np.isfinite(lengths).all():
            raise InputError(f"length must be one number, or one for each of the {rows:,} rows of moments.")
        check_length_served(self.task, lengths, "posterior")
        return np.broadcast_to(lengths, rows)

    def _inputs(
        self, moments: np.ndarray, lengths: np.ndarray, used: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features, the moments that are hidden, and whether each row has all the others."""
        fitted = self.task.fitted
        hidden = (~used & self.reach.informative)[:, fitted]
        if hidden.any() and not self.density.masking:
            how = "masking=False" if self.task.moments.summaries is None else "learned summaries"
            raise InputError(f"This posterior was trained with {how}, so it needs every one of its moments.")
        usable = (np.isfinite(moments) | ~used)[:, fitted].all(axis=1)
        return encode(self.task, self.reach, moments, lengths), hidden, usable
