"""Learned summaries as the moment pipeline calls them, and as a file holds them."""

import hashlib
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sbi_abm.files.sealed import under, within
from sbi_abm.models.priors import Prior
from sbi_abm.moments.definition import Layout
from sbi_abm.moments.pipeline import Moments
from sbi_abm.moments.scaling import Scaling
from sbi_abm.networks.network import weights_of
from sbi_abm.networks.next_step.learnt import NextStep
from sbi_abm.networks.summaries.choice import Choice
from sbi_abm.networks.summaries.compression import Compressor
from sbi_abm.networks.summaries.scoring import posterior_modes

LARGEST_FEATURE = 10.0


def is_finite(paths: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each of the paths (n, rows, longest), up to its length and in single precision."""
    beyond = np.arange(paths.shape[2]) >= lengths[:, None, None]
    return np.all(beyond | (abs(paths) < np.finfo(np.float32).max), axis=(1, 2)).astype(bool)


def in_logs(paths: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """Paths (n, rows, length) with the `logged` series in logs, and zero in place of whatever is not finite."""
    paths = paths.astype(float)
    with np.errstate(all="ignore"):
        paths[:, np.flatnonzero(logged)] = np.log(paths[:, np.flatnonzero(logged)])
    return np.nan_to_num(paths, copy=False, nan=0, posinf=0, neginf=0)


def features_of(scaling: Scaling, statistics: np.ndarray) -> np.ndarray:
    """The compressor's input. The last of the `statistics` is the series' length."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(scaling(statistics)).clip(-LARGEST_FEATURE, LARGEST_FEATURE).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Summaries:
    """A function from paths to a few numbers for each parameter.

    Attributes:
        choice: Which numbers it gives.
        logged: For each series, whether it is read in logs, as a price is.
        statistics: General statistics of such series.
        scaling: Puts those and the length on a common scale.
        compressor: Turns them into two numbers for each parameter.
        next_step: The likelihood whose mode gives one more for each; None if that added nothing.
        rows: How many simulations all this was learnt from.
        seen: The sum of the parameters of each one that a posterior should not train on again.
    """

    choice: Choice
    logged: np.ndarray
    statistics: Moments
    scaling: Scaling
    compressor: Compressor
    next_step: NextStep | None
    rows: int
    seen: np.ndarray

    @cached_property
    def names(self) -> tuple[str, ...]:
        """They hold a digest of the weights, so that one training's summaries are never taken for another's."""
        weights = self.compressor.exit.weight.detach().numpy()
        count = (
            len(self.choice.picked)
            + len(weights) * self.choice.compressed
            + len(weights) // 2 * (self.next_step is not None)
        )
        digest = hashlib.sha256(weights.tobytes()).hexdigest()[:4]
        return tuple(f"learned_{digest}_{number}" for number in range(1, count + 1))

    def __call__(self, paths: np.ndarray, lengths: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """As a `Measure`. A key is the place of a summary."""
        values = np.full((len(paths), len(self.names)), np.nan)
        if (finite := is_finite(paths, lengths)).any():
            values[finite] = self._of_finite(in_logs(paths[finite], self.logged), lengths[finite])
        return values[:, keys[:, 0]]

    def _of_finite(self, paths: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        statistics = np.column_stack([self.statistics.compute(paths, lengths), lengths])
        features = features_of(self.scaling, statistics)
        if self.choice.picked:
            return np.sinh(features[:, self.choice.picked])  # straight again
        compressed = self.compressor.compress(features)
        parts = [compressed]
        if self.next_step is not None:
            series, inputs = np.split(paths, [len(self.logged)], axis=1)
            start = compressed[:, : len(self.next_step.prior)]
            parts.append(posterior_modes(self.next_step, series, lengths, inputs[0], start, self.choice.rounds)[-1])
        return np.hstack(parts)

    def has_seen(self, theta: np.ndarray) -> np.ndarray:
        """For each row of theta, whether it is that of a path on which these summaries are too good."""
        return np.isin(np.ascontiguousarray(theta).sum(axis=1), self.seen)

    def to_record(self) -> dict:
        """Plain values and arrays."""
        record: dict = {
            "choice": asdict(self.choice),
            "logged": self.logged,
            "statistics": list(self.statistics.names),
            "scaling": vars(self.scaling),
            "seen": self.seen,
            "rows": self.rows,
            "arrays": under("compressor", weights_of(self.compressor)),
        }
        if self.next_step is not None:
            header, arrays = self.next_step.to_record()
            record["arrays"] |= under("next_step", arrays)
            record |= {"next_step": header, "prior": self.next_step.prior.to_record()}
        return record

    @classmethod
    def from_record(cls, record: dict, layout: Layout) -> "Summaries":
        next_step = None
        if "next_step" in record:
            prior = Prior.from_record(record["prior"])
            next_step = NextStep.from_record(prior, record["next_step"], within("next_step", record["arrays"]))
        kinds = dict(zip(layout.series, layout.kinds, strict=True))
        return cls(
            choice=Choice(**record["choice"] | {"picked": tuple(record["choice"]["picked"])}),
            logged=record["logged"],
            statistics=Moments(record["statistics"], kinds, pd.DataFrame(columns=layout.inputs)),
            scaling=Scaling(**record["scaling"]),
            compressor=Compressor.restore(within("compressor", record["arrays"])),
            seen=record["seen"],
            next_step=next_step,
            rows=record["rows"],
        )
