"""What a model can produce under its prior, learnt from simulated moments, and the verdicts that follow.

First each moment must lie within the range of simulations of about the data's length. Then the rest must be jointly
typical: their density under a Gaussian mixture is ranked among held-out simulations. While it ranks too low, the
moment whose removal helps most is set aside, from among those that are unusual by themselves if there are any.
A measure of the series' size is never set aside, since the rest would then be fitted at the wrong scale.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from sbi_abm.diagnostics.bands import KNOTS, Bands
from sbi_abm.diagnostics.mixture import Mixture
from sbi_abm.diagnostics.verdict import Status, Verdict
from sbi_abm.files.sealed import Arrays, under, within
from sbi_abm.moments.pipeline import Moments
from sbi_abm.moments.scaling import Scaling, distinct

LEVEL = 0.005  # of the joint test
TAIL = 1e-4  # the chance of a simulated moment beyond either end of its range
FEWEST_ROWS = 1000  # below this no rank can reach LEVEL
MOST_ROWS = 300_000
RANGE_ROWS = 12_000  # the simulations nearest in length that set the range of each moment
RANK_ROWS = 3000  # and those among which the data are ranked
ROUNDING = 0.04  # how far data that were rounded may be from an identity
CONTRADICTION = 4.0  # standard deviations
STORED_STEP = 2.0**-11  # of held-out features, which then take two bytes each
LENGTH_STEPS = 24
UNIT_SLIPS = {
    100.0: "The values look 100 times too small: decimal returns, where percent returns are expected. "
    "Multiply them by 100, or state their kind when reading the file.",
    0.01: "The values look 100 times too large: basis points, or percent returns multiplied by 100 again. "
    "Divide them by 100, or state their kind when reading the file. A model of your own must return percent too.",
}
SCALE = "Its scale is beyond the prior."
CONFLICT = "Its measures of size are each in range, but not together, as when one extreme value inflates some."
PRICES = (
    "The series looks like prices, where percent returns are expected. Read it with sa.read_returns, as kind 'price'."
)


class Limits(NamedTuple):
    """Of each moment's feature, at one length. Each has the shape (moments,)."""

    lowest: np.ndarray  # that any simulation is likely to give
    low: np.ndarray  # the 0.5% point
    high: np.ndarray  # the 99.5% point
    highest: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray) -> "Limits":
        """The outer limits extend each tail as an exponential, so that a small bank does not raise false alarms."""
        ordered = np.sort(features, axis=0)
        in_tail = min(20, len(features) - 1)
        bottom = ordered[: in_tail + 1]
        top = ordered[-in_tail - 1 :]
        stretch = np.log(max(in_tail, 1) / (len(features) * TAIL))
        lowest = bottom[-1] - stretch * (bottom[-1] - bottom.mean(axis=0))
        highest = top[0] + stretch * (top.mean(axis=0) - top[0])
        low, high = np.quantile(ordered, [0.005, 0.995], axis=0)
        return cls(lowest, low, high, highest)


@dataclass(frozen=True, eq=False)
class Reach:
    """A moment's feature is its value under `scaling`, and a step is a place in `grid`."""

    moments: Moments
    scaling: Scaling
    grid: np.ndarray  # log lengths
    limits: np.ndarray  # (grid, 4, moments): the `Limits` at each step
    mixture: Mixture | None  # over the features and, last, log length where it varies
    held_out: np.ndarray  # rows in the mixture's columns
    informative: np.ndarray  # False for a moment that is constant or restates others, which no fit uses
    _references: dict = field(default_factory=dict, repr=False)

    @classmethod
    def fit(cls, moments: Moments, values: np.ndarray, lengths: np.ndarray) -> "Reach":
        """From finite rows, drawn from the prior."""
        values = values[:MOST_ROWS]
        log_lengths = np.log(lengths[:MOST_ROWS].astype(float))
        scaling = Scaling.fit(values)
        informative = distinct(values, moments)
        rows = scaling(values)
        varies = np.ptp(log_lengths) > 0
        grid = np.linspace(log_lengths.min(), log_lengths.max(), LENGTH_STEPS if varies else 1)
        limits = np.stack([Limits.of(rows[_nearest(log_lengths, point, RANGE_ROWS)]) for point in grid])
        facts = int(moments.is_fact.sum())
        if not facts or len(rows) < max(FEWEST_ROWS, 20 * facts):
            return cls(moments, scaling, grid, limits, None, rows[:0], informative)

        # It takes more of everything to span a range of lengths.
        most_held = 6 * RANK_ROWS if varies else RANK_ROWS
        most_fitted = 60_000 if varies else 12_000
        most_components = 32 if varies else 16
        if varies:
            rows = np.column_stack([rows, log_lengths])
        held = min(int(0.4 * len(rows)), most_held)
        fitted = rows[held : held + most_fitted].copy()
        fitted[:, np.flatnonzero(~moments.is_fact)] = 0  # they are never judged, and must not shape the components
        rows_a_component = 4 * (facts + varies) ** 2 + 100
        components = int(np.clip(len(fitted) // rows_a_component, 1, most_components))
        mixture = Mixture.fit(fitted, components)
        held_out = np.rint(rows[:held] / STORED_STEP) * STORED_STEP
        return cls(moments, scaling, grid, limits, mixture, held_out.astype(np.float32), informative)

    def to_arrays(self) -> Arrays:
        own = {"grid": self.grid, "limits": self.limits, "informative": self.informative}
        steps = self.held_out / STORED_STEP
        own["held_out"] = steps.astype(np.int16) if abs(steps).max(initial=0) < 2**15 else self.held_out
        mixture = vars(self.mixture) if self.mixture else {}
        return own | under("scaling", vars(self.scaling)) | under("mixture", mixture)

    @classmethod
    def from_arrays(cls, moments: Moments, arrays: Arrays) -> "Reach":
        mixture = Mixture(**parts) if (parts := within("mixture", arrays)) else None
        scaling = Scaling(**within("scaling", arrays))
        informative = arrays.get("informative", moments.mask())  # format 1 refused a bank with any other
        held_out = arrays["held_out"]
        held_out = held_out * np.float32(STORED_STEP) if held_out.dtype == np.int16 else held_out
        return cls(moments, scaling, arrays["grid"], arrays["limits"], mixture, held_out, informative)

    def examples(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The moments and lengths of up to `n` held-out simulations; a bank too small for a verdict has none."""
        rows = self.held_out[:n].astype(float)
        log_lengths = rows[:, -1] if len(self.grid) > 1 else np.full(len(rows), self.grid[0])
        return self.scaling.inverse(rows[:, : len(self.moments)]), np.rint(np.exp(log_lengths)).astype(np.int32)

    def bands(self, values: np.ndarray, length: int, kept: np.ndarray) -> Bands:
        """What the prior gives for each moment at this length.

        Where a moment that is not `kept` is in range by itself, its band is the one that goes with the kept `values`.
        """
        limits = self._limits_at(length)
        features = self.scaling(values)
        centres = (limits.low + limits.high) / 2
        spreads = (limits.high - limits.low) / (2 * 2.576)  # those limits hold 99%
        in_range = self.is_usual(values, length) & self.moments.is_fact
        if self.mixture is not None:
            row = self._rows(features[None], length)[0]
            given = np.concatenate([np.flatnonzero(kept & in_range), np.arange(len(kept), len(row))])
            for column in np.flatnonzero(~kept & in_range).tolist():
                centres[column], spreads[column] = self.mixture.conditional(column, given, row[given])
        return Bands(self.scaling.inverse(centres + KNOTS[:, None] * spreads), RANGE_ROWS)

    def is_usual(self, values: np.ndarray, length: int) -> np.ndarray:
        """For each moment, whether it lies by itself within the middle 99% of the prior's simulations."""
        limits = self._limits_at(length)
        features = self.scaling(values)
        return (limits.low <= features) & (features <= limits.high)

    def is_beyond(self, values: np.ndarray, length: int) -> np.ndarray:
        """For each moment, whether it lies by itself farther out than any simulation is likely to."""
        limits = self._limits_at(length)
        features = self.scaling(values)
        return (features < limits.lowest) | (features > limits.highest)

    def judge(
        self,
        values: np.ndarray,
        length: int,
        wanted: np.ndarray,
        strict: bool = False,
        persistence: np.ndarray | None = None,
    ) -> list[Verdict]:
        """A verdict for each row of moments, on those `wanted`. For returns, `persistence` is their acf_1."""
        wanted = wanted & self.moments.is_fact
        if not wanted.any():
            return [Verdict("unchecked")] * len(values)
        redundant = wanted & ~self.informative
        wanted = wanted & self.informative
        step = self._step(length)
        features = self.scaling(values)
        rows = self._rows(features, length)
        limits = self._limits_at(length)
        kept = wanted & (limits.lowest <= features) & (features <= limits.highest)
        p_values = self.typicality(values, length, wanted)
        verdicts = []
        for i, p_value in enumerate(p_values.tolist()):
            verdict = Verdict("consistent", (), p_value)
            if p_value < LEVEL:
                verdict = self._set_aside(rows[i], step, wanted, kept[i], strict)
                if persistence is not None and (cause := self._unit_slip(values[i], length, wanted, persistence[i])):
                    verdict = Verdict("rejected", verdict.failed or self._names(wanted), verdict.p_value, cause)
            if redundant.any() and (broken := self._contradicted(values[i], length, wanted, redundant)):
                status: Status = "rejected" if strict or verdict.status == "rejected" else "partial"
                verdict = replace(verdict, status=status, failed=(*verdict.failed, *broken))
            verdicts.append(verdict)
        return verdicts

    def typicality(self, values: np.ndarray, length: int, wanted: np.ndarray) -> np.ndarray:
        """For each row of moments, the share of simulations that are less typical. Below LEVEL it is out of reach."""
        wanted = wanted & self.moments.is_fact & self.informative
        usable = np.isfinite(values) & ~self.is_beyond(values, length)
        in_range = usable[:, wanted].all(axis=1)
        p_values = np.zeros(len(values))
        if self.mixture and in_range.any():
            rows = self._rows(self.scaling(values[in_range]), length)
            p_values[in_range] = self._p_values(rows, self._step(length), wanted)
        return p_values

    def _contradicted(
        self, values: np.ndarray, length: int, kept: np.ndarray, redundant: np.ndarray
    ) -> tuple[str, ...]:
        """The moments that the model fixes, alone or given the kept ones, at another value than the data's."""
        bands = self.bands(values, length, kept)
        expected = bands.quantiles[len(KNOTS) // 2]
        beyond_rounding = abs(values - expected) > ROUNDING * np.maximum(abs(expected), 1)
        return self._names(redundant & beyond_rounding & ~(abs(bands.misses(values)) < CONTRADICTION))

    def _step(self, length: int) -> int:
        return int(abs(self.grid - np.log(length)).argmin())

    def _limits_at(self, length: int) -> Limits:
        return Limits(*self.limits[self._step(length)])

    def _rows(self, features: np.ndarray, length: int) -> np.ndarray:
        """In the mixture's columns."""
        return np.column_stack([features, np.full(len(features), np.log(length))])[:, : self.held_out.shape[1]]

    def _set_aside(self, row: np.ndarray, step: int, wanted: np.ndarray, kept: np.ndarray, strict: bool) -> Verdict:
        """The verdict on a row that is out of reach. `kept` are those of the `wanted` moments that are in range."""
        scale = wanted & (self.moments.dimensions > 0)
        if (scale & ~kept).any():
            return Verdict("rejected", self._names(wanted & ~kept), None, SCALE)
        if self.mixture is None:
            return Verdict("unchecked")
        features = row[: len(kept)]
        lowest, low, high, highest = Limits(*self.limits[step])
        unusual = (features < low) | (features > high)
        # A moment this far out is reached only in a rare regime, which the moments set aside may be ruling out.
        not_far_out = ((lowest + low) / 2 <= features) & (features <= (high + highest) / 2)
        kept = kept & (scale | not_far_out)
        most = min(wanted.sum() // 3, max(4, wanted.sum() // 10))  # that may be set aside

        def p_value(subset: np.ndarray) -> float:
            return float(self._p_values(row[None], step, subset)[0]) if subset.any() else 0.0

        removed = []
        while (wanted & ~kept).sum() <= most and p_value(kept) < LEVEL and (kept & ~scale).any():
            margins = np.full(len(kept), -np.inf)
            margins[kept] = self._margins(row, step, kept)
            suspects = kept & ~scale
            if (suspects & unusual).any():  # blame one that is odd by itself before one that only fails to match it
                suspects &= unusual
            worst = np.where(suspects, margins, -np.inf).argmax()
            kept[worst] = False
            removed.append(worst)
        for moment in reversed(removed[:-1]):  # a later choice may have made an earlier one needless
            kept[moment] = True
            if p_value(kept) < LEVEL:
                kept[moment] = False

        failed = self._names(wanted & ~kept)
        p_kept = p_value(kept)
        if p_kept < LEVEL and scale.any() and p_value(scale) < LEVEL:
            cause = SCALE if (scale & unusual).any() else CONFLICT
            return Verdict("rejected", self._names(scale), p_value(scale), cause)
        if strict or len(failed) > most or p_kept < LEVEL:
            return Verdict("rejected", failed, p_kept)
        return Verdict("partial", failed, p_kept, set_aside=failed)

    def _unit_slip(self, values: np.ndarray, length: int, wanted: np.ndarray, persistence: float) -> str:
        if persistence > 0.9:
            return PRICES
        beyond = self.is_beyond(values, length) & wanted & self._sizes_of_returns
        # A small bank cannot tell the edge of the prior from beyond it.
        return self.wrong_units(values, length, wanted) if self.mixture is not None or beyond.any() else ""

    def wrong_units(self, values: np.ndarray, length: int, wanted: np.ndarray) -> str:
        """For returns of an unusual size: the slip of units that would explain it, if any."""
        scale = wanted & self._sizes_of_returns

        def usual(factor: float) -> bool:
            return bool(self.is_usual(values * factor**self.moments.dimensions, length)[scale].any())

        if usual(1.0):
            return ""
        return next((cause for factor, cause in UNIT_SLIPS.items() if usual(factor)), "")

    @property
    def _sizes_of_returns(self) -> np.ndarray:
        kinds = self.moments.kinds
        of_returns = [{kinds[one] for one in self.moments.series_of(name)} == {"returns"} for name in self.moments]
        return (self.moments.dimensions > 0) & of_returns

    def _names(self, chosen: np.ndarray) -> tuple[str, ...]:
        return tuple(name for name, flag in zip(self.moments.names, chosen, strict=True) if flag)

    def _p_values(self, rows: np.ndarray, step: int, kept: np.ndarray) -> np.ndarray:
        reference, trend = self._reference(step, kept, without_each=False)
        scores = self._scores(rows, kept, without_each=False) - trend * (rows[:, -1:] - self.grid[step])
        return (1 + np.searchsorted(reference[:, 0], scores[:, 0])) / (1 + len(reference))

    def _margins(self, row: np.ndarray, step: int, kept: np.ndarray) -> np.ndarray:
        """How far above the test's threshold the row would be without each kept moment."""
        (thresholds,), _ = self._reference(step, kept, without_each=True)
        return self._scores(row[None], kept, without_each=True)[0] - thresholds

    def _scores(self, rows: np.ndarray, kept: np.ndarray, without_each: bool) -> np.ndarray:
        """The log density of the kept moments given the length."""
        assert self.mixture is not None
        length = np.arange(len(kept), rows.shape[1])
        columns = np.concatenate([np.flatnonzero(kept), length])
        mixture = self.mixture.only(columns)
        given = self.mixture.only(length).log_density(rows[:, length])[:, None]
        if without_each:
            return mixture.log_density_without_each(rows[:, columns])[:, : kept.sum()] - given
        return mixture.log_density(rows[:, columns])[:, None] - given

    def _reference(self, step: int, kept: np.ndarray, without_each: bool) -> tuple[np.ndarray, np.ndarray]:
        """Held-out scores, sorted, and their slope in log length; without each moment, only the threshold is kept."""
        key = (step, kept.tobytes(), without_each)
        if key not in self._references:
            varies = len(self.grid) > 1
            near = _nearest(self.held_out[:, -1], self.grid[step], RANK_ROWS) if varies else slice(None)
            rows = self.held_out[near].astype(float)
            scores = self._scores(rows, kept, without_each)
            offsets = rows[:, -1] - self.grid[step]
            # Longer series have tighter moments, and at the ends of the range all neighbours lie to one side.
            trend = np.polyfit(offsets, scores, 1)[0] if varies else np.zeros(scores.shape[1])
            scores = np.sort(scores - trend * offsets[:, None], axis=0)
            if without_each:
                scores = scores[[int(LEVEL * len(scores))]]
            self._references[key] = scores, trend
        return self._references[key]


def _nearest(log_lengths: np.ndarray, point: float, count: int) -> np.ndarray:
    return np.argsort(abs(log_lengths - point), kind="stable")[:count]
