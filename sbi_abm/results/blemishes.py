"""Which blemishes the data show: where their signs lie beyond those of the fitted model's own paths.

A fit that allows for them is checked as if they were not there. Its fresh paths get as many days with no move as the
data have, and the data lose their drift and their wild days. For any other fit, a blemish is a misfit.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from sbi_abm.diagnostics.bands import Bands
from sbi_abm.moments.pipeline import Moments
from sbi_abm.results.findings import Finding
from sbi_abm.results.tables import cell
from sbi_abm.simulation.observed import Data
from sbi_abm.simulation.task import Task

KIND = "blemish"
STRENGTHS = ("blemish_drift", "blemish_largest", "blemish_zeros")  # the signs that say how bad each is
# Anything less moves an estimate by a small part of its error. Sizes are in mean absolute returns.
LEAST_ZEROS = 0.01
LEAST_DRIFT = 0.1
LEAST_WILD = 7.5
CATCHING_UP = 1.18  # a move after a stale day is about 1.4 times the usual
FEW_SMALL = 0.08  # unrounded returns have a tenth of very small moves, or more
CLEAR_MISS = 3.0  # standard deviations
ALONE = 1.5  # times the next largest move
TAIL = 1.9  # from the median of a maximum to its 84% point is one such step, and so many more reach its 99% point
REMEDY = "This fit does not allow for that. NPE with the default moments does."


def allows(task: Task, used: Iterable[str]) -> bool:
    """Whether a fit of this task on these moments allows for blemishes."""
    return task.blemishes and set(compress(task.moments.names, task.moments.is_sign)) <= set(used)


def zero_shares(task: Task, used: Iterable[str], moments: Mapping[str, float]) -> tuple[float, ...]:
    """For each series of returns, the share of days with no move that the fresh paths of such a fit should have."""
    if not allows(task, used):
        return ()
    return tuple(float(moments[_name(task.moments, "blemish_zeros", series)]) for series in task.moments.layout.returns)


class Dated(NamedTuple):
    """The data's series."""

    values: np.ndarray  # (series, length)
    index: pd.Index
    start: int = 0  # where in `index` they begin

    @classmethod
    def of(cls, data: Data) -> "Dated | None":
        return None if data.frame is None else cls(data.paths[0], data.frame.index)


@dataclass(frozen=True, eq=False)
class Examined:
    findings: list[Finding]
    facts: np.ndarray  # the data's, without the blemishes that the fit allows for


def examine(facts: Moments, observed: np.ndarray, bands: Bands | None, data: Dated | None, allowed: bool) -> Examined:
    """Looks for blemishes in each series of returns.

    Args:
        facts: With the signs among them.
        observed: The data's value of each.
        bands: Of each, over fresh paths from the fit.
        data: The series, if the fit has them.
        allowed: Whether the fit allows for blemishes.
    """
    if bands is None or data is None or not facts.is_sign.any():
        return Examined([], observed)
    path = data.values.copy()
    findings = []
    for series in facts.layout.returns:
        signs = _Signs(facts, series, observed, bands)
        returns = path[facts.layout.series.index(series)]
        found = [*_days_with_no_move(signs, allowed), *_wild_days(signs, returns, data), *_drift(signs, returns)]
        for brief, description in found:
            opening = "The data show" if facts.layout.is_single else f"The series {series} shows"
            if allowed:
                findings.append(Finding(KIND, "note", f"{opening} {description}. The fit allows for that."))
            else:
                findings.append(Finding(KIND, "misfit", f"{opening} {description}. {REMEDY}", f"the data show {brief}"))
    if not allowed or np.array_equal(path, data.values):
        return Examined(findings, observed)
    return Examined(findings, np.where(facts.is_fact, facts.compute(path[None])[0], observed))


def _name(facts: Moments, moment: str, series: str) -> str:
    return moment if facts.layout.is_single else f"{moment}[{series}]"


@dataclass(frozen=True, eq=False)
class _Signs:
    """Those of one series, in the data and in the fit's paths."""

    facts: Moments
    series: str
    observed: np.ndarray
    bands: Bands

    def place(self, sign: str) -> int:
        return self.facts.names.index(_name(self.facts, f"blemish_{sign}", self.series))

    def __getitem__(self, sign: str) -> float:
        return float(self.observed[self.place(sign)])

    def quantiles(self, sign: str) -> np.ndarray:
        return self.bands.quantiles[:, self.place(sign)]

    def miss(self, moment: str) -> float:
        """Of any of the series' moments, in standard deviations."""
        return float(self.bands.misses(self.observed)[self.facts.names.index(_name(self.facts, moment, self.series))])

    def is_wild(self, sign: str) -> bool:
        """Whether a maximum lies beyond the model's 99% point, with a tail that falls as a power."""
        median, high, highest = self.quantiles(sign)[2:]
        return self[sign] > max(high * (high / median) ** TAIL, highest * (highest / median) ** 0.25)


def _days_with_no_move(signs: _Signs, allowed: bool) -> list[tuple[str, str]]:
    share = signs["zeros"]
    own = 0 if allowed else np.nan_to_num(signs.quantiles("zeros")[-1])  # none, unless simulations show some
    if not share - own > LEAST_ZEROS:
        return []
    causes = []
    if signs["after_zero"] > CATCHING_UP:
        causes.append("stale prices")
    if signs["small"] < FEW_SMALL:
        causes.append("rounding to a tick")
    cause = " and ".join(causes) or "filled holidays"
    return [(cause, f"no move on {share:.1%} of days, most like {cause}")]


def _wild_days(signs: _Signs, returns: np.ndarray, data: Dated) -> list[tuple[str, str]]:
    """It takes them out of `returns`."""
    stands_alone = signs["largest"] > ALONE * signs["second"]
    spoils_the_shape = stands_alone and max(abs(signs.miss("skewness")), signs.miss("kurtosis")) > CLEAR_MISS
    if not (signs["largest"] > LEAST_WILD and (spoils_the_shape or signs.is_wild("largest") or signs.is_wild("leap"))):
        return []
    count = 1 + (signs["second"] > LEAST_WILD and signs.is_wild("second"))
    days = np.sort(np.argsort(-abs(returns))[:count])
    index = data.index[data.start :]
    dated = isinstance(index, pd.DatetimeIndex)
    listed = " and ".join(f"{cell(index[day]) if dated else f'position {day}'} ({returns[day]:+.1f}%)" for day in days)
    returns[days] = np.median(returns)
    brief = "a wild day" if count == 1 else "two wild days"
    return [(brief, f"{brief} beyond the model's own, {listed}")]


def _drift(signs: _Signs, returns: np.ndarray) -> list[tuple[str, str]]:
    """It takes that out of `returns`."""
    excess = signs["drift"] - signs.quantiles("drift")[2]
    if not (abs(excess) > LEAST_DRIFT and abs(signs.miss("blemish_drift")) > CLEAR_MISS):
        return []
    drift = excess * abs(returns).mean()
    moved = returns != 0
    returns[moved] -= drift / moved.mean()
    return [("a drift", f"a drift of {drift:+.2g}% a period, which the model lacks")]
