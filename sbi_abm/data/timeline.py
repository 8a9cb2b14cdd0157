"""Which columns say when each row is, and the rows that a period selects."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.data import dates
from sbi_abm.data.headings import names_dates, names_steps, parse_heading, words
from sbi_abm.data.numbers import is_missing, is_number, parse_numbers
from sbi_abm.data.table import TEXT, Table
from sbi_abm.errors import InputError

FREQUENCIES = {"daily": (0.9, 4), "weekly": (5, 9), "monthly": (27, 33), "quarterly": (88, 94), "yearly": (360, 370)}


@dataclass(frozen=True)
class Timeline:
    columns: tuple[int, ...]  # the date's column first, then any that complete it
    when: np.ndarray  # by row: a time, or a step's number; NaT or NaN where the row has none

    @property
    def dated(self) -> bool:
        return self.when.dtype.kind == "M"


def _mostly(sample: list[str], test: Callable[[str], object]) -> bool:
    cells = [cell for cell in sample if not is_missing(cell)]
    return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)


def find_timelines(table: Table, dayfirst: bool | None) -> list[Timeline]:
    """The table's timeline, if it has one, and those of assets pasted beside it with dates of their own."""
    everything = range(len(table.names))
    if len(everything) == 1:
        return []
    keys = [words(name) for name in table.names]
    shaped = [i for i in everything if _mostly(table.samples[i], dates.is_date) and not _is_amount(table, i)]
    named = [i for i in everything if names_dates(table.names[i]) and any(table.samples[i])]
    named = [i for i in named if keys[i] != "data" or i in shaped]  # Polish for date, and English for anything
    if not shaped and {"year", "month"} <= set(keys):
        return [_from_parts(table, {part: keys.index(part) for part in ("year", "month", "day") if part in keys})]
    steps = [i for i in everything if names_steps(table.names[i]) or (i == 0 and not keys[0])]
    for column in [*(i for i in shaped if i in named), *shaped, *named, *steps]:
        if timeline := _timeline(table, column, dayfirst, certain=column in shaped or column in named):
            stem = keys[column].rstrip(" 0123456789")
            twins = [i for i in shaped if i > column and keys[i].rstrip(" 0123456789") == stem]
            return [timeline, *filter(None, (_timeline(table, i, dayfirst, certain=True) for i in twins))]
    return []


def _is_amount(table: Table, column: int) -> bool:
    """A volume of 20,110,305 only looks like a date."""
    return bool(parse_heading(table.names[column]).field) and _mostly(table.samples[column], is_number)


def _timeline(table: Table, column: int, dayfirst: bool | None, certain: bool) -> Timeline | None:
    cells = table.cells[column]
    if cells.dtype.kind == "M":
        return _with_clock(table, column, dates.from_times(cells))
    if not _mostly(table.samples[column], is_number):
        if _mostly(table.samples[column], re.compile(dates.CLOCK).fullmatch):
            raise InputError(f"Column {table.heading(column)!r} has times of day but no dates. Add a column of dates.")
        return _with_clock(table, column, dates.from_text(cells.astype(TEXT), dayfirst)) if certain else None
    values = parse_numbers(cells)[0]
    known = values[~np.isnan(values)]
    steps = np.diff(known)
    steady = steps.any() and abs(np.sign(steps).sum()) >= 0.8 * np.count_nonzero(steps)
    if not certain and not (steady and (not (known % 1).any() or known.min() > 20_000)):
        return None
    counts = names_steps(table.names[column]) and words(table.names[column]) != "year" and known.max() < 1e5
    times = None if counts else dates.from_numbers(values)
    if times is not None:
        return _with_clock(table, column, times)
    # Unnamed row labels say nothing of order: they survive sorting.
    return Timeline((column,), values if table.names[column] else np.where(np.isnan(values), np.nan, cells.index))


def _with_clock(table: Table, column: int, times: np.ndarray) -> Timeline:
    """Add the time of day, where it has the next column to itself."""
    after = column + 1
    if after < len(table.names):
        clock = table.cells[after]
        digits = words(table.names[after]) == "time" and _mostly(table.samples[after], re.compile(r"\d{1,6}").fullmatch)
        if digits or _mostly(table.samples[after], re.compile(f"{dates.CLOCK} ?{dates.ZONE}").fullmatch):
            clock = clock.astype(TEXT).str.strip()
            if digits:
                clock = clock.str.zfill(4 if clock.str.len().max() <= 4 else 6).str.pad(6, "right", "0")
            since = dates.from_text("1970-01-01 " + clock, None) - np.datetime64("1970-01-01")
            return Timeline((column, after), times.astype("datetime64[D]") + since)
    return Timeline((column,), times)


def _from_parts(table: Table, columns: dict[str, int]) -> Timeline:
    parts = {"day": "1"} | {part: table.cells[i].astype(TEXT).str.strip() for part, i in columns.items()}
    text = parts["year"] + "-" + parts["month"] + "-" + parts["day"]
    return Timeline(tuple(columns.values()), dates.from_text(text, None))


def parse_bound(name: str, value: Any) -> np.datetime64 | None:
    """The first instant of `start`, or the last of `end`, so that end="2020" takes in all of that year."""
    if value is None:
        return None
    text = str(value).strip()
    try:
        if not re.match(r"\d{4}|.*[A-Za-z]{3}", text):  # 01/02/2020 is ambiguous
            raise ValueError(text)
        period = pd.Period(text.removesuffix(" 00:00:00") if not isinstance(value, str) else text)
        return np.datetime64((period.start_time if name == "start" else period.end_time).floor("us"), "us")
    except (ValueError, AttributeError) as error:
        raise InputError(f"{name}= (--{name}) must be a date such as 2020-01-31 or 2020, not {value!r}.") from error


def show(when: Any) -> str:
    return str(pd.Timestamp(when)).removesuffix(" 00:00:00") if isinstance(when, np.datetime64) else f"step {when:g}"


def spacing(when: np.ndarray) -> float:
    """The usual number of days between rows, taken as one where there are no dates."""
    return float(np.median(np.diff(when) / np.timedelta64(1, "D"))) if when.dtype.kind == "M" and len(when) > 1 else 1


def frequency(days: float) -> str:
    if name := next((name for name, (low, high) in FREQUENCIES.items() if low <= days <= high), None):
        return name
    units = (("day", 1), ("hour", 24), ("minute", 1440), ("second", 86_400))
    unit, count = next(((unit, days * per_day) for unit, per_day in units if days * per_day > 0.999), (None, 0))
    return f"{count:.3g}-{unit}" if unit else "sub-second"
