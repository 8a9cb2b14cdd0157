"""Series as a user holds them in Python, as numbers from oldest to newest."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sbi_abm.errors import InputError
from sbi_abm.moments.definition import LEARNED
from sbi_abm.moments.precision import CONSTANT

SeriesLike: TypeAlias = pd.Series | pd.DataFrame | ArrayLike  # one series as a user holds it; a frame has one column
TableLike: TypeAlias = SeriesLike | Mapping[str, SeriesLike]  # one column or several, by name or by position


def as_numbers(values: TableLike) -> np.ndarray:
    """In double precision, but for simulated paths, which need no copy."""
    if isinstance(values, np.ndarray) and values.dtype == np.float32 and values.ndim == 2:
        return values
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected numbers, but {error}. To read a file, use sa.read_returns.") from error


def as_series(data: SeriesLike) -> pd.Series:
    if isinstance(data, pd.DataFrame) and data.shape[1] == 1:
        data = data.iloc[:, 0]
    values = as_numbers(data)
    if values.ndim != 1:
        raise InputError(f"Expected one series, but got shape {values.shape}. Pick a column, or use fit_many.")
    if not isinstance(data, pd.Series):
        return pd.Series(values)
    series = data.astype(float).set_axis(as_dates(data.index))
    if not isinstance(series.index, pd.DatetimeIndex):
        return series
    if series.index.has_duplicates and not series.index.is_monotonic_increasing:  # in order, they are trades of a day
        raise InputError("The series repeats dates out of order, as stacked assets do. Pick one, or use fit_many.")
    return series.sort_index(kind="stable")


def as_frame(data: pd.DataFrame | Mapping, names: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """The columns of these names in this order, then those of `optional` that are there, oldest row first."""
    if missing := [name for name in names if name not in data]:
        raise InputError(
            f"The data have no column {', '.join(map(repr, missing))}, only {', '.join(map(str, data))}. "
            f"Name a column for each of {', '.join(names)}."
        )
    columns = {name: as_series(data[name]) for name in (*names, *optional) if name in data}
    first = columns[names[0]]
    if not all(column.index.equals(first.index) for column in columns.values()):
        raise InputError(f"The series {', '.join(columns)} differ in length or dates. Give them the same rows.")
    return pd.DataFrame({name: column.to_numpy() for name, column in columns.items()}, first.index)


def as_table(what: str, table: TableLike, names: list[str]) -> np.ndarray:
    """A new array (rows, names), from columns by name where they have names and otherwise by position."""
    if isinstance(table, pd.DataFrame | pd.Series | dict):
        if missing := [name for name in names if name not in table]:
            if missing[0].startswith(f"{LEARNED}_"):
                raise InputError(f"{what} were not learnt with this posterior's. Make them with its own `task`.")
            raise InputError(f"{what} lacks {', '.join(missing)}. Give every one of {', '.join(names)}.")
        table = np.column_stack([as_numbers(table[name]) for name in names])
    values = np.array(as_numbers(table), float, ndmin=2)
    if values.shape[1:] != (len(names),) or not len(values):
        raise InputError(f"{what} needs a column for each of {', '.join(names)}, but has shape {values.shape}.")
    return values


def is_bare(frame: pd.DataFrame) -> bool:
    """Whether the frame is only an array, with neither dates nor names."""
    return pd.api.types.is_integer_dtype(frame.index) and pd.api.types.is_integer_dtype(frame.columns)


def check_series(series: pd.Series, subject: str) -> None:
    """Refuses real data that have gaps or do not vary. `subject` begins the sentence."""
    values = series.to_numpy()
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        where = series.index[bad[0]] if isinstance(series.index, pd.DatetimeIndex) else f"position {bad[0]}"
        raise InputError(
            f"{subject} has {len(bad):,} NaN or infinite values, the first at {where}. "
            "Read prices with sa.read_returns, which bridges gaps. Fill in levels, or fit a period that has none."
        )
    if np.ptp(values) <= CONSTANT * abs(values[0]):
        raise InputError(f"{subject} is constant. Check the column chosen.")


def as_dates(index: pd.Index) -> pd.Index:
    """As a DatetimeIndex where the labels are plainly dates, and otherwise as they are."""
    if isinstance(index, pd.MultiIndex):
        varying = [level for level in range(index.nlevels) if index.get_level_values(level).nunique() > 1]
        if len(varying) > 1:
            raise InputError("The series has several index levels, as stacked assets do. Unstack it, and use fit_many.")
        index = index.get_level_values(varying[0] if varying else -1)
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    with suppress(ValueError, TypeError):  # other labels say nothing of the order
        may_be_iso = index.inferred_type == "string" and index.str.contains("-").all()
        if may_be_iso or index.inferred_type in ("date", "datetime"):
            return pd.to_datetime(index, format="ISO8601")
    return index
