"""From the series that a user holds to a task's rows: columns by name, oldest first, with an input beside each."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sbi_abm.data.pace import period_of
from sbi_abm.errors import InputError
from sbi_abm.moments.series import TableLike, as_frame, as_numbers, as_series, is_bare
from sbi_abm.simulation.inputs import as_inputs
from sbi_abm.simulation.labels import REORDERED, check_consecutive, counts_periods, labelled
from sbi_abm.simulation.task import Task

CALENDAR_PERIODS = {"daily": "D", "weekly": "W", "monthly": "M", "quarterly": "Q", "yearly": "Y"}


def align(task: Task, given: TableLike) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The task's series as the columns of a frame, and its inputs on the same rows, if it takes any."""
    table = as_table_of_series(task, given)
    series = table[list(task.series)]
    if needs_every_period(task):
        check_consecutive(series.index)
    if not task.model.inputs:
        return series, None
    if task.inputs is None:
        if missing := [name for name in task.model.inputs if name not in table]:
            raise InputError(
                f"The model {task.model.name!r} needs the inputs {', '.join(missing)}. Give them to the task with "
                "inputs= (--inputs FILE), or as columns of the data."
            )
        return series, as_inputs(table, task.model)
    has_its_own = set(task.model.inputs) <= set(table) and not isinstance(table.index, pd.DatetimeIndex)
    inputs = _on_rows_of(series, task.inputs[: len(table)] if has_its_own else task.inputs)
    for name in table.columns.intersection(inputs.columns):
        if not np.allclose(table[name], inputs[name], rtol=1e-4, atol=1e-4 * inputs[name].std()):
            raise InputError(
                f"The data's column {name!r} differs from the task's input of that name. Leave it out of the data, or "
                "give it to the task with inputs=."
            )
    return series, inputs


def needs_every_period(task: Task) -> bool:
    """Returns may skip a day without a word; levels and inputs may not."""
    return bool(task.model.inputs) or "levels" in task.kinds.values()


def as_table_of_series(task: Task, given: TableLike) -> pd.DataFrame:
    """The task's series, then any of its inputs that came with them, oldest first."""
    if isinstance(given, Mapping):
        given = {name: labelled(one) if isinstance(one, pd.Series) else one for name, one in given.items()}
    elif isinstance(given, pd.DataFrame | pd.Series):
        given = labelled(given, (*task.series, *task.model.inputs))
    table = _columns(task, given)
    table.attrs = getattr(given, "attrs", {})
    return table


def _columns(task: Task, given: TableLike) -> pd.DataFrame:
    names = task.series
    if len(names) == 1 and not isinstance(given, Mapping):
        headings = list(given) if isinstance(given, pd.DataFrame) else [getattr(given, "name", None)]
        other_series = {*task.model.outputs, *task.model.inputs} - {names[0], "returns"}
        if len(headings) == 1 and headings[0] in other_series:
            raise InputError(f"The data hold only {headings[0]!r}, where {names[0]!r} is needed.")
        if len(headings) == 1 or (names[0] in ("returns", "levels") and names[0] not in headings):
            return as_series(given).to_frame(names[0])
    if isinstance(given, Mapping) or (isinstance(given, pd.DataFrame) and not is_bare(given)):
        return as_frame(given, names, optional=task.model.inputs)
    values = as_numbers(given)
    if values.ndim != 2 or values.shape[1] != len(names):
        raise InputError(f"Expected a column for each of {', '.join(names)}, but got shape {values.shape}.")
    return pd.DataFrame(values, given.index if isinstance(given, pd.DataFrame) else None, names)


def _on_rows_of(series: pd.DataFrame, inputs: pd.DataFrame) -> pd.DataFrame:
    """By date, year or step where both have them, and otherwise row for row."""
    index = series.index
    if isinstance(index, pd.DatetimeIndex) and isinstance(inputs.index, pd.DatetimeIndex):
        return _by_date(index, inputs)
    if counts_periods(index) and counts_periods(inputs.index):
        return _by_label(index, inputs.index, inputs)
    if len(inputs) != len(index):
        raise InputError(
            f"The inputs have {len(inputs):,} rows and the data {len(index):,}. Give a row of inputs for each row of "
            "data, or dates to both."
        )
    if series.attrs.get(REORDERED) or inputs.attrs.get(REORDERED):
        raise InputError(
            "Of the data and the inputs only one has dates, and it was not oldest first, so the order of the other is "
            "unknown. Give dates to both."
        )
    return inputs.set_axis(index)


def _by_date(index: pd.DatetimeIndex, inputs: pd.DataFrame) -> pd.DataFrame:
    if index.equals(inputs.index):
        return inputs
    period = period_of(index)
    if period_of(inputs.index) != period:
        raise InputError(
            f"The data are {period}, but the inputs are {period_of(inputs.index)}. Bring the inputs to the data's "
            "period, with a mean or a last value as your model requires."
        )
    return _by_label(_periods(index, period), _periods(inputs.index, period), inputs).set_axis(index)


def _by_label(wanted: pd.Index, offered: pd.Index, inputs: pd.DataFrame) -> pd.DataFrame:
    if offered.has_duplicates:
        raise InputError(f"The inputs have several rows for {offered[offered.duplicated()][0]}. Keep one.")
    rows = offered.get_indexer(wanted)
    if (rows < 0).any():
        raise InputError(
            f"The inputs do not cover the data: they have no row for {wanted[rows < 0][0]} ({(rows < 0).sum():,} "
            "missing in all). Give inputs for every period, or fit a shorter one."
        )
    return inputs.iloc[rows]


def _periods(dates: pd.DatetimeIndex, period: str) -> pd.Index:
    """One source dates a quarter by its first day and another by its last."""
    if period in CALENDAR_PERIODS:
        return dates.tz_localize(None).to_period(CALENDAR_PERIODS[period])
    return dates if dates.tz is None else dates.tz_convert(None)
