"""The rows that follow a fit's data, from what a user holds: later values to test on, and the inputs of a scenario."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.data.pace import gaps_of, period_of, show
from sbi_abm.errors import InputError
from sbi_abm.simulation.aligning import align, as_table_of_series, needs_every_period
from sbi_abm.simulation.inputs import InputsLike, as_inputs
from sbi_abm.simulation.labels import check_consecutive, counts_periods
from sbi_abm.simulation.task import Task

ENOUGH_ROWS = 20  # to tell their period or their units
OTHER_UNITS = 25.0  # times the data's typical size
LONG_GAP = 2.0  # times the longest in the data


def later_rows(
    task: Task, data: pd.DataFrame, later: Any, inputs: InputsLike | None
) -> tuple[pd.DataFrame, np.ndarray]:
    """The series after the data, and their inputs. Rows that belong to the data's own period are skipped."""
    table = as_table_of_series(task, later)
    new = _is_new(table[list(task.series)], data)
    if not new.any():
        raise InputError(
            "None of these rows follows the fitted data. A backtest needs rows that the fit has not seen, so fit the "
            "earlier part of your series and give the rest here."
        )
    rows = table.loc[new, list(task.series)]
    if needs_every_period(task):
        check_consecutive(rows.index)
    for name, column in rows.items():
        if len(bad := column.index[~np.isfinite(column)]):
            raise InputError(f"The later {name} has {len(bad):,} NaN or infinite values, the first at {show(bad[0])}.")
        _check_units(column, data[name], task.kinds[name])
    _check_follows(rows.index, data.index, needs_every_period(task))
    return rows, _later_inputs(task, table, new, inputs)


def scenario(task: Task, inputs: InputsLike | None, horizon: int) -> np.ndarray:
    """The inputs (horizon, inputs) of the periods after the data."""
    if inputs is None and not task.model.inputs:
        return np.empty((horizon, 0))
    if inputs is None:
        raise InputError(
            f"The model {task.model.name!r} needs the future values of {', '.join(task.model.inputs)}. Give them with "
            "inputs= (--scenario FILE), a row for each period ahead."
        )
    if isinstance(inputs, Mapping) and all(np.ndim(value) == 0 for value in inputs.values()):
        inputs = {name: np.full(horizon, value) for name, value in inputs.items()}
    given = as_inputs(inputs, task.model)
    past = task.inputs
    assert past is not None
    if times := _times(given.index, past.index):
        given = given[times[0] > times[1][-1]]
    elif len(given) > len(past) and np.array_equal(given[: len(past)], past):
        given = given[len(past) :]
    future = given[:horizon]
    if len(future) < horizon:
        raise InputError(
            f"The inputs have {len(future):,} rows after the data, which do not cover a horizon of {horizon:,}. Give "
            "a row for each period ahead, or a shorter horizon."
        )
    _check_follows(future.index, past.index, strictly=True)
    middle, span = (past.max() + past.min()) / 2, past.max() - past.min()
    if beyond := list(future.columns[((future - middle).abs() > 0.75 * span).any()]):
        warnings.warn(
            f"The future values of {', '.join(beyond)} go far beyond those of the data. The network has neither "
            "learnt nor been checked there, so the forecast is an extrapolation.",
            stacklevel=4,
        )
    return future.to_numpy()


def _later_inputs(task: Task, table: pd.DataFrame, new: np.ndarray, inputs: InputsLike | None) -> np.ndarray:
    """For the `new` rows of the table, from its own columns or from `inputs`."""
    if inputs is None:
        if missing := [name for name in task.model.inputs if name not in table]:
            raise InputError(f"The later rows need their inputs {', '.join(missing)}, as columns or with inputs=.")
        return as_inputs(table[new], task.model).to_numpy() if task.model.inputs else np.empty((new.sum(), 0))
    given = as_inputs(inputs, task.model)
    if len(given) == len(table) and _times(given.index, table.index) is None:
        return given[new].to_numpy()
    if min(new.sum(), len(given)) == 1:  # too few to tell their period
        return scenario(task, given, new.sum())
    return np.asarray(align(task.replace(length=2, inputs=given), table[new])[1])


def _times(index: pd.Index, other: pd.Index) -> tuple[pd.Index, pd.Index] | None:
    """Both, where they can be compared: as dates on the local clock, or as years or steps."""
    if isinstance(index, pd.DatetimeIndex) and isinstance(other, pd.DatetimeIndex):
        return index.tz_localize(None), other.tz_localize(None)
    if counts_periods(index) and counts_periods(other) and index.name == other.name:
        return index, other
    return None


def _is_new(rows: pd.DataFrame, data: pd.DataFrame) -> np.ndarray:
    """By their labels or, without any, by whether they begin with a stretch of the data."""
    if times := _times(rows.index, data.index):
        return np.asarray(times[0] > times[1][-1])
    values, past = rows.to_numpy(), data.to_numpy()
    least = min(len(past), ENOUGH_ROWS)
    for start in np.flatnonzero((past[: len(past) - least + 1] == values[:1]).all(axis=1)) if len(values) else ():
        overlap = past[start : start + len(values)]
        if len(overlap) >= least and np.array_equal(overlap, values[: len(overlap)]):
            return np.arange(len(values)) >= len(overlap)
    return np.ones(len(values), bool)


def _check_follows(index: pd.Index, past: pd.Index, strictly: bool) -> None:
    if (times := _times(index, past)) is None:
        return
    later, earlier = times
    if isinstance(later, pd.DatetimeIndex):
        if len(later) >= ENOUGH_ROWS and period_of(later) != period_of(earlier):
            raise InputError(f"The fitted data are {period_of(earlier)}, but these rows are {period_of(later)}.")
        longest = gaps_of(earlier).max() * (1.5 if strictly else LONG_GAP)
        has_gap = gaps_of(earlier[-1:].append(later[:1]))[0] > longest
    else:
        has_gap = later[0] - earlier[-1] > np.diff(earlier).max()
    gap = f"The data end at {show(earlier[-1])}, but the next row is that of {show(later[0])}."
    if has_gap and strictly:
        raise InputError(f"{gap} A model of levels, or with inputs, needs the periods between.")
    if has_gap:
        warnings.warn(f"{gap} It is taken to follow them at once.", stacklevel=5)


def _check_units(later: pd.Series, data: pd.Series, kind: str) -> None:
    if kind != "returns" or np.count_nonzero(later) < ENOUGH_ROWS:
        return
    ratio = later[later != 0].abs().median() / data[data != 0].abs().median()
    if not 1 / OTHER_UNITS < ratio < OTHER_UNITS:
        raise InputError(
            f"The later {later.name} are typically {ratio:.3g} times as large as the fitted ones. Give returns in the "
            "same units, and not prices."
        )
