"""What the labels of a user's rows say of their order: dates, years or steps, or nothing."""

from typing import TypeVar

import numpy as np
import pandas as pd

from sbi_abm.data import dates
from sbi_abm.data.pace import find_hole
from sbi_abm.errors import InputError
from sbi_abm.moments.series import as_dates

Table = TypeVar("Table", pd.DataFrame, pd.Series)
COUNTERS = ("year", "t", "step", "tick", "time", "period")  # names of columns that number the rows
REORDERED = "reordered"  # in `attrs`, where rows came in another order than oldest first


def labelled(table: Table, series: tuple[str, ...] = ()) -> Table:
    """On its dates, years or steps, where its index or one column that is not among `series` holds them."""
    if isinstance(table, pd.DataFrame) and pd.api.types.is_integer_dtype(table.index):
        others = [name for name in table.columns.unique() if name not in series]
        timed = [name for name in others if _holds_dates(table[name])]
        timed = timed or [name for name in others if str(name).lower() in COUNTERS and _counts(table[name])]
        table = table.set_index(timed[0]) if len(timed) == 1 else table
    index = as_dates(table.index)
    if index.inferred_type == "string" and _holds_dates(index):
        try:
            index = pd.DatetimeIndex(dates.from_text(index.to_series(), None))
        except InputError:
            raise InputError(f"Labels such as {index[0]!r} can be read in two ways. Use pd.to_datetime.") from None
    if counts_periods(index) and index[0] > index[-1]:
        raise InputError(
            f"The rows run backwards, from {index[0]} to {index[-1]}. Put them in order with sort_index()."
        )
    table = table.set_axis(index)
    if isinstance(index, pd.DatetimeIndex) and not index.is_monotonic_increasing:
        table.attrs = table.attrs | {REORDERED: True}
    return table


def counts_periods(index: pd.Index) -> bool:
    """Whether these are years or steps. Other whole numbers only say where a row once stood."""
    if not (pd.api.types.is_integer_dtype(index) and len(index)):
        return False
    return str(index.name).lower() in COUNTERS or 1600 <= index.min() <= index.max() <= 2100


def check_consecutive(index: pd.Index) -> None:
    """Closing up a missing row, or keeping a repeated one, would shift every later lag and input."""
    fault = None
    if isinstance(index, pd.DatetimeIndex):
        fault = f"{index[index.duplicated()][0]} has two rows." if index.has_duplicates else find_hole(index)
    elif pd.api.types.is_integer_dtype(index) and len(index) > 2 and index.min() < 10_000:  # not 19594 for a quarter
        steps = abs(np.diff(index))
        if np.median(steps) == 1 and (steps != 1).any():
            first = (steps != 1).argmax()
            fault = f"The rows' numbers go from {index[first]} to {index[first + 1]}."
    if fault:
        raise InputError(
            f"{fault} A model of levels, or with inputs, needs each period once. Mend that, fit one side of it, or if "
            "the rows do follow each other, drop their labels with reset_index(drop=True)."
        )


def _holds_dates(values: pd.Series | pd.Index) -> bool:
    if values.ndim != 1 or not len(values) or pd.api.types.is_numeric_dtype(values):
        return False
    labels = pd.Index(values)
    if isinstance(as_dates(labels), pd.DatetimeIndex):
        return True
    return labels.inferred_type == "string" and all(dates.is_date(str(label)) for label in labels[:20])


def _counts(column: pd.Series) -> bool:
    return column.ndim == 1 and pd.api.types.is_integer_dtype(column) and column.is_unique
