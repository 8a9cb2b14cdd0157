"""From the series that a user holds to a task's rows: columns by name, oldest first, with an input beside each."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.data import find_hole, period_of
from sbi_abm.errors import InputError
from sbi_abm.moments.series import as_frame, as_numbers, as_series, dated, is_bare
from sbi_abm.simulation.inputs import as_inputs
from sbi_abm.simulation.task import Task

CALENDAR_PERIODS = {"daily": "D", "weekly": "W", "monthly": "M", "quarterly": "Q", "yearly": "Y"}


def align(task: Task, given: Any) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The task's series as the columns of a frame, and its inputs on the same rows, if it takes any."""
    table = as_table_of_series(task, given)
    series = table[list(task.series)]
    series.attrs = getattr(given, "attrs", {})
    if task.model.inputs or "levels" in task.kinds.values():
        _check_no_hole(series.index)
    if not task.model.inputs:
        return series, None
    if task.inputs is None:
        if missing := [name for name in task.model.inputs if name not in table]:
            raise InputError(
                f"The model {task.model.name!r} needs the inputs {', '.join(missing)}. Give them to the task with "
                "inputs= (--inputs FILE), or as columns of the data."
            )
        return series, as_inputs(table, task.model)
    inputs = _on_rows_of(series.index, task.inputs)
    for name in table.columns.intersection(inputs.columns):
        if not np.allclose(table[name], inputs[name], rtol=1e-4, atol=1e-4 * inputs[name].std()):
            raise InputError(
                f"The data's column {name!r} differs from the task's input of that name. Leave it out of the data, or "
                "give it to the task with inputs=."
            )
    return series, inputs


def as_table_of_series(task: Task, given: Any) -> pd.DataFrame:
    """The task's series, then any of its inputs that came with them, oldest first."""
    names = task.series
    if isinstance(given, pd.DataFrame):
        given = dated(given)
    if len(names) == 1 and not isinstance(given, Mapping):
        is_one_column = not isinstance(given, pd.DataFrame) or given.shape[1] == 1
        if is_one_column or (names[0] in ("returns", "levels") and names[0] not in given):
            return as_series(given).to_frame(names[0])
    if isinstance(given, Mapping) or (isinstance(given, pd.DataFrame) and not is_bare(given)):
        return as_frame(given, names, optional=task.model.inputs)
    values = as_numbers(given)
    if values.ndim != 2 or values.shape[1] != len(names):
        raise InputError(f"Expected a column for each of {', '.join(names)}, but got shape {values.shape}.")
    return pd.DataFrame(values, getattr(given, "index", None) if isinstance(given, pd.DataFrame) else None, names)


def _check_no_hole(index: pd.Index) -> None:
    """Closing up a missing row would shift every later lag and input."""
    hole = None
    if isinstance(index, pd.DatetimeIndex):
        hole = find_hole(index)
    elif pd.api.types.is_integer_dtype(index) and len(index) > 2:
        steps = np.diff(index)
        usual = np.median(steps)
        # Labels that mostly jump about, as 19594, 19601 do for quarters, do not count rows.
        if 0 < np.mean(steps != usual) < 0.05 and usual == 1:
            first = (steps != usual).argmax()
            hole = f"The rows' numbers go from {index[first]} to {index[first + 1]}."
    if hole:
        raise InputError(
            f"{hole} A model of levels, or with inputs, needs every period. Fill the gap, fit one side of it, or if "
            "the rows do follow each other, drop their labels with reset_index(drop=True)."
        )


def _on_rows_of(index: pd.Index, inputs: pd.DataFrame) -> pd.DataFrame:
    """By date where both have dates, and otherwise row for row."""
    if not (isinstance(index, pd.DatetimeIndex) and isinstance(inputs.index, pd.DatetimeIndex)):
        if len(inputs) != len(index):
            raise InputError(
                f"The inputs have {len(inputs):,} rows and the data {len(index):,}. Give a row of inputs for each "
                "row of data, or dates to both."
            )
        return inputs.set_axis(index if isinstance(index, pd.DatetimeIndex) else pd.RangeIndex(len(index)))
    if index.equals(inputs.index):
        return inputs
    period = period_of(index)
    if period_of(inputs.index) != period:
        raise InputError(
            f"The data are {period}, but the inputs are {period_of(inputs.index)}. Bring the inputs to the data's "
            "period, with a mean or a last value as your model requires."
        )
    wanted, offered = (_periods(dates, period) for dates in (index, inputs.index))
    if offered.has_duplicates:
        raise InputError(f"The inputs have several rows for {offered[offered.duplicated()][0]}. Keep one.")
    rows = offered.get_indexer(wanted)
    if (rows < 0).any():
        raise InputError(
            f"The inputs do not cover the data: they have no row for {wanted[rows < 0][0]} ({(rows < 0).sum():,} "
            "missing in all). Give inputs for every period, or fit a shorter one."
        )
    return inputs.iloc[rows].set_axis(index)


def _periods(dates: pd.DatetimeIndex, period: str) -> pd.Index:
    """One source dates a quarter by its first day and another by its last."""
    if period in CALENDAR_PERIODS:
        return dates.tz_localize(None).to_period(CALENDAR_PERIODS[period])
    return dates if dates.tz is None else dates.tz_convert(None)
