"""Blemishes: what happens to returns between the market and the user's file. They belong to no model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from sbi_abm.kernels import seeding
from sbi_abm.kernels.compiler import cached
from sbi_abm.kernels.jit import jit
from sbi_abm.kernels.maths import exp, log_of_positive
from sbi_abm.kernels.random import uniform_pair

f32 = np.float32
# For each: the share of training paths that have it, and the ends of its log-uniform strength.
DRIFT = (0.3, 0.02, 0.5)
WILD = (0.2, 6.0, 40.0)
CRASH = (1.0, 8.0, 35.0)  # half of the wild days have a size in percent, however calm the market is
HOLIDAYS = (0.2, 0.0005, 0.08)
TICK = (0.17, 0.03, 3.0)
STALE = (0.17, 0.005, 0.4)
SECOND_WILD_DAY = 0.3
WILDEST = 200.0  # standard deviations
MOST_ZEROS = 0.9  # a tick that would leave more is not applied, since moments would be undefined
FINE = 1e5  # ticks in a price, beyond which rounding changes nothing

PLAN = np.dtype(
    [
        ("key", np.uint32),  # fixes the days
        ("drift", float),  # in standard deviations
        ("wild", float, 2),  # in standard deviations, signed
        ("crash", float, 2),  # in percent, in place of those where above zero
        ("in_turmoil", bool),  # whether the first falls on the day of the largest move
        ("holidays", float),
        ("tick", float),  # in percent
        ("tick_is_fixed", bool),  # in money, and not in percent of the price
        ("stale", float),
    ]
)


@dataclass(frozen=True)
class Blemishes:
    """Blemishes for some rows of every path.

    Attributes:
        rows: Those that hold returns.
        zero_shares: None for blemishes at random, as in training. Otherwise, for each row, the share of days with no
            move that some data have: each path then gets as many, by one of the three causes.
    """

    rows: tuple[int, ...]
    zero_shares: tuple[float, ...] | None = None

    def plans(self, keys: np.ndarray) -> np.ndarray:
        """The blemishes that each path's key draws for each row: an array of PLAN (paths, rows)."""
        return np.column_stack([_at_random(seeding.uniforms_of(keys, f"blemishes {row}", 16)) for row in self.rows])

    def spares(self, keys: np.ndarray) -> np.ndarray:
        """For each key, whether its path is left clean."""
        plans = self.plans(keys)
        strengths = [plans["drift"], plans["wild"][..., 0], plans["holidays"], plans["tick"], plans["stale"]]
        return ~np.any(strengths, axis=(0, 2))

    def apply(self, paths: np.ndarray, plans: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The paths (n, rows, longest) as measured."""
        paths = np.require(paths, requirements=["C", "W"])
        lengths = np.require(lengths, np.int64, ["C", "W"])
        for place, row in enumerate(self.rows):
            own = np.ascontiguousarray(plans[:, place])
            if self.zero_shares is not None:
                own = _with_zeros(own["key"], paths[:, row, : lengths.min()], self.zero_shares[place])
            _compiled()(paths, row, lengths, own)
        return paths


def _strength(unit: np.ndarray, share: float, low: float, high: float) -> np.ndarray:
    """Zero for all but `share` of the uniform numbers."""
    return np.where(unit < share, low * (high / low) ** np.minimum(unit / share, 1), 0)


def _at_random(unit: np.ndarray) -> np.ndarray:
    plans = np.zeros(len(unit), PLAN)
    plans["key"] = unit[:, -1] * 2**32
    plans["drift"] = _strength(unit[:, 0], *DRIFT) * np.sign(unit[:, 1] - 0.3)
    plans["wild"][:, 0] = _strength(unit[:, 2], *WILD)
    plans["wild"][:, 1] = _strength(unit[:, 3], SECOND_WILD_DAY, *WILD[1:]) * (unit[:, 2] < WILD[0])
    plans["wild"] *= np.sign(unit[:, 4:6] - 0.65)  # more often falls
    plans["crash"] = _strength(unit[:, 6:8], *CRASH) * (unit[:, 8:9] < 0.5)
    plans["in_turmoil"] = unit[:, 9] < 0.3
    plans["holidays"] = _strength(unit[:, 10], *HOLIDAYS)
    plans["tick"] = _strength(unit[:, 11], *TICK)
    plans["tick_is_fixed"] = unit[:, 12] < 0.7
    plans["stale"] = _strength(unit[:, 13], *STALE)
    return plans


def _with_zeros(keys: np.ndarray, paths: np.ndarray, wanted: float) -> np.ndarray:
    plans = np.zeros(len(keys), PLAN)
    plans["key"] = keys
    own = (paths == 0).mean(axis=1)
    lacking = np.clip((wanted - own) / np.maximum(1 - own, 1e-9), 0, MOST_ZEROS)
    cause = keys % 3
    plans["stale"] = lacking * (cause == 0)
    plans["holidays"] = lacking * (cause == 1)
    # About the tick that hides this share of the moves of a fat-tailed series.
    plans["tick"] = 2.5 * lacking / np.sqrt(1 - lacking) * np.nan_to_num(abs(paths).mean(axis=1)) * (cause == 2)
    return plans


@cache
def _compiled() -> Callable:
    return cached(_blemish_each)


def _blemish_each(paths: np.ndarray, row: int, lengths: np.ndarray, plans: np.ndarray) -> None:
    work = np.empty((2, paths.shape[2] + 1), f32)
    for path in range(len(paths)):
        x = paths[path, row][: lengths[path]]
        plan = plans[path]
        if plan.drift != 0 or plan.wild[0] != 0:
            _add_drift_and_wild_days(x, plan)
        if plan.holidays > 0:
            for t in range(len(x)):
                x[t] *= uniform_pair(plan.key, t + 1)[0] > f32(2 * plan.holidays - 1)
        if plan.tick > 0:
            _round_to_a_tick(x, plan, work[0][: len(x) + 1], work[1][: len(x)])
        if plan.stale > 0:
            owed = 0.0
            for t in range(len(x)):
                owed += x[t]
                x[t] = owed * (uniform_pair(plan.key, t + 1)[1] > f32(2 * plan.stale - 1))
                owed -= x[t]
                owed = 0.0 if x[t] != 0 else owed


@jit
def _add_drift_and_wild_days(x: np.ndarray, plan: np.recarray) -> None:
    squares = 0.0
    for t in range(len(x)):
        squares += np.float64(x[t]) ** 2
    sd = np.sqrt(squares / len(x))
    for t in range(len(x)):
        x[t] += plan.drift * sd
    places = uniform_pair(plan.key, 0)
    for i in range(2):
        if plan.wild[i] != 0:
            day = np.abs(x).argmax() if i == 0 and plan.in_turmoil else int((places[i] + 1) / 2 * len(x))
            size = min(plan.crash[i], WILDEST * sd) if plan.crash[i] > 0 else abs(plan.wild[i]) * sd
            x[day] = np.sign(plan.wild[i]) * max(size, abs(x[day])) + 0 * x[day]  # a failed path stays so


@jit
def _round_to_a_tick(x: np.ndarray, plan: np.recarray, ticks: np.ndarray, rounded: np.ndarray) -> None:
    log_price = 0.0
    for t in range(len(x) + 1):
        ticks[t] = log_price
        log_price += x[t] if t < len(x) else 0.0
    if plan.tick_is_fixed:
        for t in range(len(ticks)):
            ticks[t] = max(np.rint(f32(100 / plan.tick) * exp(min(ticks[t] / f32(100), f32(30)))), f32(1))
        for t in range(len(x)):
            rounded[t] = f32(100) * log_of_positive(ticks[t + 1] / ticks[t]) * f32(ticks[t + 1] != ticks[t])
            rounded[t] = x[t] if ticks[t] > f32(FINE) else rounded[t]
    else:
        for t in range(len(x)):
            rounded[t] = (np.rint(ticks[t + 1] / plan.tick) - np.rint(ticks[t] / plan.tick)) * plan.tick
    if np.isfinite(log_price) and np.count_nonzero(rounded) > (1 - MOST_ZEROS) * len(x):
        for t in range(len(x)):
            x[t] = rounded[t]
