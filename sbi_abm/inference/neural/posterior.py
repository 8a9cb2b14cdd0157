"""A trained posterior: train once, query many times.

Its networks see theta as normal scores under the prior, so no draw can leave the prior and none is ever rejected.
For the same reason they never complain of an absurd observation: `fit` asks for the verdict first.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sbi_abm.diagnostics.reach import Reach
from sbi_abm.errors import InputError, whole_number
from sbi_abm.files.sealed import PathLike
from sbi_abm.inference.fit import Fit
from sbi_abm.inference.neural.network import Architecture, seeded
from sbi_abm.inference.problem import DRAWS, Problem, check_length_served
from sbi_abm.moments.observed import length_of
from sbi_abm.moments.pipeline import as_table
from sbi_abm.moments.scaling import Scaling
from sbi_abm.simulation import seeding
from sbi_abm.simulation.runner import require_memory
from sbi_abm.simulation.task import Task

BATCH = 8192  # draws in one pass through the network: few enough to stay in cache
LARGEST_FEATURE = 10.0


def encode(task: Task, scaling: Scaling, moments: np.ndarray, lengths: np.ndarray) -> Tensor:
    """The scaled moments, and the place of each length in the task's range."""
    shortest, longest = np.log(task.lengths)
    place = (np.log(lengths) - (shortest + longest) / 2) * 3 / max(longest - shortest, 1e-9)
    features = np.clip(np.nan_to_num(scaling(moments)), -LARGEST_FEATURE, LARGEST_FEATURE)
    return torch.as_tensor(np.column_stack([features, place * (longest > shortest)]), dtype=torch.float32)


def masked(features: Tensor, hidden: Tensor) -> Tensor:
    """The network's input: hidden moments become zero, and the mask follows."""
    return torch.cat([features[:, :-1] * ~hidden, features[:, -1:], hidden], dim=1)


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    task: Task
    architecture: Architecture
    networks: tuple[Any, ...]  # more than one is an ensemble, weighted equally
    reach: Reach
    masking: bool
    fingerprint: np.ndarray | None
    training: dict  # how it was trained, and how it did on held-out rows
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        gain = self.training.get("information_gain", np.nan)
        return f"Posterior({self.task.model.name!r}, length={self.task.length}, information gain {gain:.2f} nats)"

    def sample(
        self, moments: Any, n: int = 1000, seed: int = 0, *, length: Any = None, without: Iterable[str] = ()
    ) -> np.ndarray:
        """An array (rows, n, parameters), with no verdict. A row with a NaN among its moments gets NaN draws."""
        return self.draw(*self._query(moments, length, without), whole_number("n", n), seed)

    def log_prob(self, theta: Any, moments: Any, *, length: Any = None, without: Iterable[str] = ()) -> np.ndarray:
        """The log density over theta itself, row by row; one row of either serves every row of the other."""
        prior = self.task.prior
        theta, query = as_table("theta", theta, list(prior)), self._query(moments, length, without)
        inputs, usable = self._inputs(*query)
        if len({len(theta), len(inputs)} - {1}) > 1:
            raise InputError(
                f"theta has {len(theta):,} rows and moments has {len(inputs):,}. Give equally many, or one."
            )
        rows = max(len(theta), len(inputs))
        scores = prior.to_normal(np.nan_to_num(theta))
        targets = torch.as_tensor(scores, dtype=torch.float32).expand(rows, -1)
        with torch.inference_mode():
            pairs = list(zip(targets.split(BATCH), inputs.expand(rows, -1).split(BATCH), strict=True))
            each = torch.stack([torch.cat([-network.loss(*pair) for pair in pairs]) for network in self.networks])
        over_scores = each.logsumexp(dim=0).numpy() - np.log(len(self.networks))
        jacobian = prior.log_prob(theta) + (scores**2 + np.log(2 * np.pi)).sum(axis=1) / 2
        return np.where(usable & ~np.isnan(theta).any(axis=1), over_scores + jacobian, np.nan)

    def fit(
        self, returns: Any, without: Iterable[str] = (), seed: int = 0, *, strict: bool = False, draws: int = DRAWS
    ) -> Fit:
        """The verdict on one series and, unless that is "rejected", its posterior given the moments within reach."""
        check_length_served(self.task, length_of(returns), "posterior")
        problem = Problem(self.task, returns, without=without, strict=strict or not self.masking, seed=seed)
        problem.judge(self.reach)
        return self.answer(problem, draws=draws, simulations=self.training["rows"])

    def answer(self, problem: Problem, method: str = "npe", draws: int = DRAWS, **fields: Any) -> Fit:
        """Finishes a problem whose verdict has been taken."""

        def respond(moments: np.ndarray) -> np.ndarray:
            query = moments[None], np.array([problem.observed.length]), problem.used[None]
            with seeded(0, threads=1):  # too little work to share, and numpy's threads are still spinning
                return self.draw(*query, whole_number("draws", draws), problem.seed)[0]

        problem.notes += [note for note in self.notes if note not in problem.notes]
        fields = {
            "details": {
                "estimator": self.architecture.estimator,
                "information_gain": self.training["information_gain"],
            },
            "tables": {"history": pd.DataFrame(self.training["history"])},
        } | fields
        chosen = None if problem.rejected else respond(problem.values)
        return problem.finish(method, chosen, respond=respond, learnt=self, **fields)

    def fit_many(
        self, frame: Any, window: int | None = None, step: int | str | None = None, **options: Any
    ) -> pd.DataFrame:
        """A row for each asset, or for each rolling window of each. Options: without, strict, seed, level."""
        from sbi_abm.inference.neural.many import fit_many

        return fit_many(self, frame, window, step, **options)

    def save(self, path: PathLike) -> None:
        from sbi_abm.inference.neural.checkpoint import save

        save(self, path)

    def to_sbi(self, length: int | None = None) -> Any:
        """An sbi `DirectPosterior` over theta given raw moments, for sbi's own diagnostics and plots."""
        from sbi_abm.inference.neural.bridge import to_sbi

        return to_sbi(self, int(self._lengths(length, 1)[0]))

    def draw(self, moments: np.ndarray, lengths: np.ndarray, used: np.ndarray, n: int, seed: int) -> np.ndarray:
        """`sample` on checked arrays, with a mask for each row. Adding rows changes no earlier row's draws."""
        require_memory(len(moments) * n * len(self.task.prior) * 8, f"{len(moments) * n:,} draws")
        inputs, usable = self._inputs(moments, lengths, used)
        together = int(np.clip(BATCH // n, 1, 64))
        padded = torch.nn.functional.pad(inputs, (0, 0, 0, -len(inputs) % together))  # same shapes, same rounding
        draws = np.empty((len(padded), n, len(self.task.prior)))
        passes = max(len(self.networks), -(-n // BATCH))
        passes += -passes % len(self.networks)
        with seeded(seeding.integer(seed, "draws")), torch.inference_mode():
            for start in range(0, len(padded), together):
                for turn in range(min(passes, n)):
                    place = draws[start : start + together, turn::passes]
                    network = self.networks[turn % len(self.networks)]
                    scores = network.sample((place.shape[1],), padded[start : start + together])
                    place[:] = self.task.prior.from_normal(scores.numpy().swapaxes(0, 1))
        draws[: len(inputs)][~usable] = np.nan
        return draws[: len(inputs)]

    def _query(self, moments: Any, length: Any, without: Iterable[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        used, names = self.task.moments.mask(without), np.array(self.task.moments.names, object)
        if isinstance(moments, pd.DataFrame | pd.Series | dict):
            given = as_table("moments", moments, list(names[used]))
            values = np.zeros((len(given), len(names)))
            values[:, used] = given
        else:
            values = as_table("moments", moments, list(names))
        return values, self._lengths(length, len(values)), np.tile(used, (len(values), 1))

    def _lengths(self, length: Any, rows: int) -> np.ndarray:
        if length is None and isinstance(self.task.length, tuple):
            raise InputError(
                f"This posterior serves the lengths {self.task.length}. Give the series' own with length=."
            )
        lengths = np.atleast_1d(self.task.length if length is None else length)
        if lengths.shape not in ((1,), (rows,)) or not np.isfinite(lengths).all():
            raise InputError(f"length must be one number, or one for each of the {rows:,} rows of moments.")
        check_length_served(self.task, lengths, "posterior")
        return np.broadcast_to(lengths, rows)

    def _inputs(self, moments: np.ndarray, lengths: np.ndarray, used: np.ndarray) -> tuple[Tensor, np.ndarray]:
        if not (self.masking or used.all()):
            raise InputError("This posterior was trained with masking=False, so it needs every one of its moments.")
        features = encode(self.task, self.reach.scaling, moments, lengths)
        return masked(features, torch.as_tensor(~used)), (np.isfinite(moments) | ~used).all(axis=1)
