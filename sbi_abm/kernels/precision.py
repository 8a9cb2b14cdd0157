"""Whether single precision loses what a step computes, tried over whole paths.

Each trial path runs three times on the same shocks: exactly, in double precision; freely, in single precision; and
guided, in single precision but starting each period from the exact state. Precision is lost where both of these hold:

- The free path leaves the exact one. Chaos does that too, from rounding that is harmless.
- The guided path keeps getting the change of some variable wrong, which chaos cannot do within one period. Alone that
  is harmless too, as for a variable that has come to rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pickle import dumps, loads
from typing import Any

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher

from sbi_abm.kernels import lanes
from sbi_abm.kernels.compiler import cached
from sbi_abm.kernels.jit import inline
from sbi_abm.kernels.lanes import LANES, TILE, draw_shocks, start_lanes, zeros

TOLERATED = 0.02  # an error, as a share of a period's change
# A tally of wrong changes, which each right one lowers by one: Page's (1954) CUSUM. It grows once a fifth are wrong.
WRONG_COUNTS = 4.0
ALARM = 30.0
MOST_PERIODS = 4_000_000  # of all trial paths together, so that very long paths are few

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
    return _any_lost(compare, dumps(trial))


@lru_cache(maxsize=16)
def _any_lost(compare: Dispatcher, trial_bytes: bytes) -> bool:
    """A fit asks the same question many times, so the trial comes in a form that a cache can hold."""
    trial = loads(trial_bytes)
    theta = trial.theta[: max(8, MOST_PERIODS // (trial.burn_in + trial.length))]
    rows = np.arange(len(theta), dtype=np.uint64)
    return any(_lost(compare, trial, rows[start : start + LANES]) for start in range(0, len(rows), LANES))


def _lost(compare: Dispatcher, trial: Trial, rows: np.ndarray) -> bool:
    theta = np.array(trial.theta[rows], order="C")
    inputs = np.array(trial.inputs, float, order="C")
    try:
        strayed, wrong = compare(theta, np.array(trial.initial), rows, inputs, trial.burn_in, trial.length)
    except (Exception, SystemExit):  # the real run reports it, should it come to these values
        return len(rows) > 1 and any(_lost(compare, trial, row) for row in rows[:, None])
    return bool((strayed[trial.judged].any(axis=0) & wrong.any(axis=0))[: len(rows)].any())


def _compare(
    theta: np.ndarray, initial: np.ndarray, keys: np.ndarray, inputs: np.ndarray, burn_in: int, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """By lane: whether each output of the free path strayed, and whether each guided state or output kept erring."""
    words, exact = start_lanes(theta, initial, keys, np.float64)
    _, free = start_lanes(theta, initial, keys, np.float32)
    _, guided = start_lanes(theta, initial, keys, np.float32)
    shocks = zeros(TILE * SHOCKS, np.float64)
    single_shocks = zeros(SHOCKS, np.float32)
    single_inputs = inputs.astype(np.float32)
    exact_outputs = zeros(KEPT, np.float64)
    free_outputs = zeros(KEPT, np.float32)
    guided_outputs = zeros(KEPT, np.float32)
    # A row for each output and then, where they have them, for each state variable.
    previous = zeros(KEPT + STATES, np.float64)
    tally = zeros(KEPT + STATES, np.float64)
    wrong = zeros(KEPT + STATES, np.bool_)
    recent_error = zeros(KEPT, np.float64)
    worst_error = zeros(KEPT, np.float64)
    total_change = zeros(KEPT, np.float64)
    first_state = PARAMETERS * LANES

    for time in range(-burn_in, length):
        period = (time + burn_in) % TILE
        if period == 0:
            draw_shocks(words, shocks)
        exact_shocks = shocks[period * SHOCKS * LANES :]
        for i in range(SHOCKS * LANES):
            single_shocks[i] = exact_shocks[i]
        for i in range(first_state, len(exact)):
            guided[i] = exact[i]
        in_double(exact, exact_shocks, inputs, exact_outputs, time, 1, len(keys))
        for memory, outputs in ((free, free_outputs), (guided, guided_outputs)):
            in_single(memory, single_shocks, single_inputs, outputs, time, 1, len(keys))

        if time > 0:
            for i in range(KEPT * LANES):
                total_change[i] += abs(exact_outputs[i] - previous[i])
                recent_error[i] += (abs(free_outputs[i] - exact_outputs[i]) - recent_error[i]) / TILE
                worst_error[i] = max(worst_error[i], recent_error[i])
        _tally(exact_outputs, guided_outputs, previous, tally, wrong)
        after = KEPT * LANES
        _tally(exact[first_state:], guided[first_state:], previous[after:], tally[after:], wrong[after:])

    # An output that is not finite needs no verdict, since its path is run again anyway. Nor does a constant one.
    strayed = zeros(KEPT, np.bool_)
    for i in range(KEPT * LANES):
        usual_change = total_change[i] / max(length - 1, 1)
        strayed[i] = np.isfinite(recent_error[i]) and 0 < TOLERATED * usual_change < worst_error[i]
    return strayed.reshape(KEPT, LANES), wrong.reshape(KEPT + STATES, LANES)


@inline
def _tally(exact: np.ndarray, guided: np.ndarray, previous: np.ndarray, tally: np.ndarray, wrong: np.ndarray) -> None:
    for i in range(len(exact)):
        change = abs(exact[i] - previous[i])
        missed = abs(guided[i] - exact[i]) > TOLERATED * change
        tally[i] = max(0.0, tally[i] + (0.0 if change == 0 else WRONG_COUNTS if missed else -1.0))
        wrong[i] |= tally[i] > ALARM
        previous[i] = exact[i]
