"""Series as a user holds them in Python, as numbers from oldest to newest."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError
from sbi_abm.moments.precision import CONSTANT


def as_numbers(values: Any) -> np.ndarray:
    try:
        is_paths = isinstance(values, np.ndarray) and values.dtype == np.float32 and values.ndim == 2
        return values if is_paths else np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected numbers, but {error}. To read a file, use sa.read_returns.") from error


def as_series(data: Any) -> pd.Series:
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
        if index.inferred_type in ("date", "datetime") or (
            index.inferred_type == "string" and index.str.contains("-").all()
        ):
            return pd.to_datetime(index, format="ISO8601")
    return index
