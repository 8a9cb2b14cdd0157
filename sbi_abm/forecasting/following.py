"""The rows that follow a fit's data, from what a user holds: later values to test on, and the inputs of a scenario."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from sbi_abm.data.pace import gaps_of, period_of, show
from sbi_abm.errors import InputError
from sbi_abm.simulation.aligning import CALENDAR_PERIODS, align, as_table_of_series, needs_every_period
from sbi_abm.simulation.inputs import InputsLike, as_inputs
from sbi_abm.simulation.labels import check_consecutive, counts_periods
from sbi_abm.simulation.observed import DataLike
from sbi_abm.simulation.task import Task

ENOUGH_ROWS = 20  # to tell their units
FEWEST_DATES = 5  # to tell their period
MOST_REPEATS = 0.1  # the share of the rows, in data that count as continuous
FAR = 0.75  # from the middle of a range, in its widths
OTHER_UNITS = 25.0  # times the data's typical size
LONG_GAP = 2.0  # times the longest in the data


def later_rows(
    task: Task, data: pd.DataFrame, later: DataLike, inputs: InputsLike | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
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


def scenario(task: Task, inputs: InputsLike | None, horizon: int) -> pd.DataFrame:
    """The inputs of the periods after the data."""
    if inputs is None and not task.model.inputs:
        return pd.DataFrame(index=range(horizon))
    if inputs is None:
        raise InputError(
            f"The model {task.model.name!r} needs the future values of {', '.join(task.model.inputs)}. Give them with "
            "inputs= (--scenario FILE), a row for each period ahead."
        )
    given = _as_inputs(task, inputs, horizon)
    past = task.inputs
    assert past is not None
    if times := _times(given.index, past.index):
        given = given[times[0] > times[1][-1]]
    elif np.array_equal(given[: len(past)], past):
        given = given[len(past) :]
    future = given[:horizon]
    if len(future) < horizon:
        raise InputError(
            f"The inputs have {len(future):,} rows after the data, which do not cover a horizon of {horizon:,}. Give "
            "a row for each period ahead, or a shorter horizon."
        )
    _check_follows(given.index[: max(horizon, FEWEST_DATES)], past.index, strictly=True)
    return future


def warn_if_far(table: pd.DataFrame, extent: np.ndarray, whose: str) -> None:
    """Of values well outside the `extent` (2, columns) that the network knows."""
    is_far = (table - extent.mean(axis=0)).abs() > FAR * (extent[1] - extent[0])
    for name in table.columns[is_far.any()]:
        low, high = extent[:, table.columns.get_loc(name)]
        warnings.warn(
            f"Some values of {name}, such as {table[name][is_far[name]].iloc[0]:.4g}, go far beyond {whose} "
            f"({low:.4g} to {high:.4g}). Check their units. The network has neither learnt nor been checked there, so "
            "what follows them is an extrapolation.",
            stacklevel=5,
        )


def _as_inputs(task: Task, inputs: InputsLike, length: int) -> pd.DataFrame:
    """An input that is given as one value is held."""
    if isinstance(inputs, Mapping) and all(np.ndim(value) == 0 for value in inputs.values()):
        inputs = {name: np.full(length, value) for name, value in inputs.items()}
    return as_inputs(inputs, task.model)


def _later_inputs(task: Task, table: pd.DataFrame, new: np.ndarray, inputs: InputsLike | None) -> pd.DataFrame:
    """For the `new` rows of the table, from its own columns or from `inputs`."""
    if inputs is None:
        if missing := [name for name in task.model.inputs if name not in table]:
            raise InputError(f"The later rows need their inputs {', '.join(missing)}, as columns or with inputs=.")
        return as_inputs(table[new], task.model) if task.model.inputs else table.loc[new, []]
    given = _as_inputs(task, inputs, len(table))
    if _times(given.index, table.index) is None:
        if len(given) == len(table):
            return given[new]
    elif min(new.sum(), len(given)) > 1:  # enough to tell their period
        return align(task.replace(length=2, inputs=given), table[new])[1]
    return scenario(task, given, new.sum())


def _times(index: pd.Index, other: pd.Index) -> tuple[pd.Index, pd.Index] | None:
    """Both, where they can be compared: as years or steps, or as dates on the local clock.

    One source dates a quarter by its first day and another by its last, so dates go to the start of `other`'s periods.
    """
    if isinstance(index, pd.DatetimeIndex) and isinstance(other, pd.DatetimeIndex):
        index, other = index.tz_localize(None), other.tz_localize(None)
        unit = CALENDAR_PERIODS.get(period_of(other))
        if unit and other.to_period(unit).is_unique:
            return index.to_period(unit).start_time, other.to_period(unit).start_time
        return index, other
    if counts_periods(index) and counts_periods(other) and index.name == other.name:
        return index, other
    return None


def _is_new(rows: pd.DataFrame, data: pd.DataFrame) -> np.ndarray:
    """By their labels or, without any, by whether they begin with a stretch of the data."""
    if times := _times(rows.index, data.index):
        return np.asarray(times[0] > times[1][-1])
    values, past = rows.to_numpy(), data.to_numpy()
    is_repeated = data.duplicated(keep=False).to_numpy()
    is_telling = ~is_repeated & (is_repeated.mean() < MOST_REPEATS)  # such a row does not come again by chance
    for start in np.flatnonzero((past == values[:1]).all(axis=1)) if len(values) else ():
        overlap = past[start : start + len(values)]
        is_enough = len(overlap) >= min(len(past), ENOUGH_ROWS) or is_telling[start : start + len(values)].any()
        if is_enough and np.array_equal(overlap, values[: len(overlap)]):
            return np.arange(len(values)) >= len(overlap)
    return np.ones(len(values), bool)


def _check_follows(index: pd.Index, past: pd.Index, strictly: bool) -> None:
    if (times := _times(index, past)) is None:
        return
    later, earlier = times
    if isinstance(index, pd.DatetimeIndex) and len(index) >= FEWEST_DATES:
        theirs, ours = (period_of(dates.tz_localize(None)) for dates in (index, past))
        if theirs != ours:
            raise InputError(f"The fitted data are {ours}, but these rows are {theirs}.")
    longest = gaps_of(earlier).max() * (1.5 if strictly else LONG_GAP)
    if gaps_of(earlier[-1:].append(later[:1]))[0] > longest:
        gap = f"The data end at {show(past[-1])}, but the next row is that of {show(index[0])}."
        if strictly:
            raise InputError(f"{gap} A model of levels, or with inputs, needs the periods between.")
        warnings.warn(f"{gap} It is taken to follow them at once.", stacklevel=5)
    if strictly:
        check_consecutive(earlier.append(later))


def _check_units(later: pd.Series, data: pd.Series, kind: str) -> None:
    if kind != "returns" or np.count_nonzero(later) < ENOUGH_ROWS:
        return
    ratio = later[later != 0].abs().median() / data[data != 0].abs().median()
    if data.min() < 0 < later.min() and later.diff().abs().median() < later.median() / 10:
        raise InputError(f"The later {later.name} look like prices. Give returns, as for the fit.")
    if not 1 / OTHER_UNITS < ratio < OTHER_UNITS:
        raise InputError(
            f"The later {later.name} are typically {ratio:.3g} times as large as the fitted ones. Give them in the "
            "same units."
        )
