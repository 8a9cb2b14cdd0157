"""Whether single precision loses what a step computes, tried over whole paths.

Each trial path runs three times on the same shocks: exactly, in double precision; freely, in single precision; and
guided, in single precision but starting each period from the exact state. Precision is lost where the free path strays
from the exact one, and chaos is not the reason. Chaos needs many periods, so it shows in neither of these:

- The guided path keeps missing the change of some variable, by an amount that matters beside its usual change.
- A state variable that the guided path kept missing sticks for good before the free path strays, as a share does once
  it is rounded to one.
"""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher

from sbi_abm.kernels import lanes
from sbi_abm.kernels.compiler import cached
from sbi_abm.kernels.jit import jit
from sbi_abm.kernels.lanes import LANES, TILE, draw_shocks, start_lanes, zeros

TOLERATED = 0.02  # an error, as a share of a period's change
# Misses are tallied as in Page's (1954) CUSUM, which grows once a fifth of the periods are missed. One alone, as when
# rounding tips a comparison, raises no alarm.
MISS = 4.0
HIT = -1.0
ALARM = 30.0
MOST_PERIODS = 4_000_000  # of all trial paths together, so that very long paths are few

# What is tracked of each variable in each lane: its last values, then what the verdict reads.
LAST_EXACT, LAST_FREE, TALLY, TOTAL_CHANGE, WORST_MISS, WORST_GAP, MOVED_AT, CLOSE_UNTIL = range(8)
TRACKED = 8

# Bound for each model when `_compare` is compiled.
in_single: Any = None
in_double: Any = None
PARAMETERS = STATES = SHOCKS = KEPT = 0


@dataclass(frozen=True)
class Trial:
    """The paths to try. The first rows of `theta` matter most, and `judged` are the outputs that must be right."""

    theta: np.ndarray
    initial: Sequence[float]
    inputs: np.ndarray
    burn_in: int
    length: int
    judged: list[int]


def is_lost(function: Callable, sizes: lanes.Sizes, trial: Trial) -> bool:
    """Whether the step needs double precision for any row of the trial."""
    loops = {"in_single": lanes.loop(function, sizes, False), "in_double": lanes.loop(function, sizes, True)}
    compare = cached(_compare, **loops, **sizes.constants(True))
    table = types.float64[:, ::1]
    compare.compile((table, types.float64[::1], types.uint64[::1], table, types.int64, types.int64))
    return _any_lost(compare, pickle.dumps(trial))


@lru_cache(maxsize=16)
def _any_lost(compare: Dispatcher, trial_bytes: bytes) -> bool:
    """A fit asks the same question many times, so the trial comes in a form that a cache can hold."""
    trial = pickle.loads(trial_bytes)
    count = min(len(trial.theta), max(8, MOST_PERIODS // (trial.burn_in + trial.length)))
    rows = np.arange(count, dtype=np.uint64)
    return any(_lost(compare, trial, rows[start : start + LANES]) for start in range(0, count, LANES))


def _lost(compare: Dispatcher, trial: Trial, rows: np.ndarray) -> bool:
    theta = np.array(trial.theta[rows], order="C")
    inputs = np.array(trial.inputs, float, order="C")
    try:
        tracked = compare(theta, np.array(trial.initial), rows, inputs, trial.burn_in, trial.length)
    except (Exception, SystemExit):  # the real run reports it, should it come to these values
        return len(rows) > 1 and any(_lost(compare, trial, row) for row in rows[:, None])
    outputs, states = (one.reshape(TRACKED, -1, LANES)[:, :, : len(rows)] for one in tracked)
    return bool(_verdicts(outputs[:, trial.judged], states, trial.length).any())


def _verdicts(outputs: np.ndarray, states: np.ndarray, periods: int) -> np.ndarray:
    """For each row, from arrays (tracked, variables, rows)."""
    variables = np.concatenate([outputs, states], axis=1)

    def matters(tracked: np.ndarray, error: int) -> np.ndarray:
        return (tracked[TOTAL_CHANGE] > 0) & (tracked[error] > TOLERATED * tracked[TOTAL_CHANGE] / periods)

    strayed = matters(outputs, WORST_GAP).any(axis=0)
    missed = matters(variables, WORST_MISS).any(axis=0)
    stuck_first = states[MOVED_AT] < outputs[CLOSE_UNTIL].min(axis=0)
    stuck = (stuck_first & (states[WORST_MISS] > 0) & matters(states, WORST_GAP)).any(axis=0)
    finite = np.isfinite(outputs[LAST_FREE]).any(axis=0)  # any other path is run again anyway
    return finite & strayed & (missed | stuck)


def _compare(
    theta: np.ndarray, initial: np.ndarray, keys: np.ndarray, inputs: np.ndarray, burn_in: int, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Runs the three paths of each key, and returns what was tracked of the outputs and of the state."""
    words, exact = start_lanes(theta, initial, keys, np.float64)
    _, free = start_lanes(theta, initial, keys, np.float32)
    _, guided = start_lanes(theta, initial, keys, np.float32)
    shocks = zeros(TILE * SHOCKS, np.float64)
    single_shocks = zeros(SHOCKS, np.float32)
    single_inputs = inputs.astype(np.float32)
    exact_outputs = zeros(KEPT, np.float64)
    free_outputs = zeros(KEPT, np.float32)
    guided_outputs = zeros(KEPT, np.float32)
    of_outputs = np.zeros((TRACKED, KEPT * LANES))
    of_states = np.zeros((TRACKED, STATES * LANES))
    state = PARAMETERS * LANES  # where the state starts, after the parameters

    for period in range(burn_in + length):
        if period % TILE == 0:
            draw_shocks(words, shocks)
        exact_shocks = shocks[period % TILE * SHOCKS * LANES :]
        for i in range(SHOCKS * LANES):
            single_shocks[i] = exact_shocks[i]
        for i in range(state, len(exact)):
            guided[i] = exact[i]
        in_double(exact, exact_shocks, inputs, exact_outputs, period - burn_in, 1, len(keys))
        for memory, outputs in ((free, free_outputs), (guided, guided_outputs)):
            in_single(memory, single_shocks, single_inputs, outputs, period - burn_in, 1, len(keys))
        _track(of_outputs, exact_outputs, free_outputs, guided_outputs, period)
        _track(of_states, exact[state:], free[state:], guided[state:], period)
        if period == burn_in - 1:  # a climb from the initial state would dwarf the changes that are observed
            for tracked in (of_outputs, of_states):
                tracked[TOTAL_CHANGE] = 0
                tracked[WORST_GAP] = 0
    return of_outputs, of_states


@jit
def _track(tracked: np.ndarray, exact: np.ndarray, free: np.ndarray, guided: np.ndarray, period: int) -> None:
    """Brings what is tracked of each variable up to date with its three values in this period."""
    for i in range(len(exact)):
        change = abs(exact[i] - tracked[LAST_EXACT, i]) if period else 0.0
        miss = abs(guided[i] - exact[i])
        gap = abs(free[i] - exact[i])
        is_miss = 0 < TOLERATED * change < miss
        tracked[TALLY, i] = max(0.0, tracked[TALLY, i] + (MISS if is_miss else HIT if change else 0.0))
        if is_miss and tracked[TALLY, i] > ALARM:
            tracked[WORST_MISS, i] = max(tracked[WORST_MISS, i], miss)
        tracked[TOTAL_CHANGE, i] += change
        tracked[WORST_GAP, i] = max(tracked[WORST_GAP, i], gap)
        if free[i] != tracked[LAST_FREE, i]:
            tracked[MOVED_AT, i] = period
        if tracked[WORST_GAP, i] * period <= TOLERATED * tracked[TOTAL_CHANGE, i] or not tracked[TOTAL_CHANGE, i]:
            tracked[CLOSE_UNTIL, i] = period
        tracked[LAST_EXACT, i] = exact[i]
        tracked[LAST_FREE, i] = free[i]
