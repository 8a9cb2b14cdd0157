"""Which columns say when each row is, and the rows that a period selects."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.data import dates
from sbi_abm.data.headings import is_known, names_dates, names_steps, parse_heading, words
from sbi_abm.data.numbers import is_missing, is_number, parse_numbers, parse_sample
from sbi_abm.data.serials import from_numbers
from sbi_abm.data.table import TEXT, Table
from sbi_abm.errors import InputError

YEAR = re.compile(r"(?<!\d)(?:1[6-9]|20)\d\d(?!\d)")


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
    labels = []
    for column in [*(i for i in shaped if i in named), *shaped, *named, *steps]:
        if timeline := _timeline(table, column, dayfirst, certain=column in shaped or column in named):
            if not timeline.dated and keys[column] in ("", "index"):  # row labels yield to any other sign of time
                labels = [timeline]
                continue
            stem = keys[column].rstrip(" 0123456789")
            twins = [i for i in shaped if i > column and keys[i].rstrip(" 0123456789") == stem]
            return [timeline, *filter(None, (_timeline(table, i, dayfirst, certain=True) for i in twins))]
    # No name and no spelling gave the times away. Taking the rows as oldest first could flip every sign.
    unknown = [i for i in everything if not is_known(table.names[i]) and not keys[i].startswith("unnamed ")]
    unknown = [i for i in unknown if not labels or i not in labels[0].columns]
    for column in unknown:
        if timeline := _by_behaviour(table, column, dayfirst):
            return [timeline]
    for column in unknown:
        if _may_run_backwards(table.samples[column]):
            raise InputError(
                f"Column {table.heading(column)!r}, with cells such as {table.samples[column][0]!r}, seems to say "
                "when each row is, and the rows may not be oldest first. Write it as 2020-01-31, or as numbers "
                "under the name 'step'; or put the oldest row first and delete the column."
            )
    return labels


def _is_steady(values: np.ndarray, share: float) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    return bool(steps.any() and abs(np.sign(steps).sum()) >= share * np.count_nonzero(steps))


def _by_behaviour(table: Table, column: int, dayfirst: bool | None) -> Timeline | None:
    """Numbers under any name are times if they make past dates that run one way, at a calendar's pace."""
    sample = parse_sample(table.samples[column])
    sample = sample[~np.isnan(sample)]
    if len(sample) < 5 or sample.min() < 0 or sample.max() < 1600 or ((sample % 1).any() and not _is_steady(sample, 1)):
        return None
    values = parse_numbers(table.cells[column])[0]
    try:
        times = from_numbers(values, dayfirst)
    except InputError:  # no order of day and month stands out, so nothing says that these are dates
        return None
    if times is None:
        return None
    known = times[~np.isnat(times)]
    gaps = np.abs(np.diff(known.astype(float)))
    gaps, epoch = gaps[gaps > 0], sample.min() > 3e8
    if not _is_steady(known.astype(float), 0.9) or known.max() > np.datetime64("now") + np.timedelta64(366, "D"):
        return None
    regular = np.median(np.abs(gaps / np.median(gaps) - 1)) < 0.05
    return _with_clock(table, column, times) if regular or (epoch and np.ptp(sample) < sample.min()) else None


def _may_run_backwards(sample: list[str]) -> bool:
    """Whether the cells are a countdown, or labels with a year in them that do not plainly run forwards."""
    cells = [cell for cell in sample if re.search(r"\d", cell)]
    if len(cells) < 3 or 2 * len(cells) < len(sample):
        return False
    if _mostly(cells, is_number):
        values = parse_sample(cells)
        steps = np.diff(values)
        falling = len(steps) >= 10 and (steps < 0).all() and not (steps % 1).any()
        return bool(falling and (np.ptp(steps) <= 1 or values.min() >= 10_000))
    if _mostly(cells, YEAR.search):
        cells = [cell for cell in cells if YEAR.search(cell)]
        years = [YEAR.findall(cell)[0] for cell in cells]
        if years[0] != years[-1]:
            return years != sorted(years)
    keys = [[int(number) for number in re.findall(r"\d{1,18}", cell)] for cell in cells]
    return keys != sorted(keys) and (_mostly(cells, YEAR.search) or keys == sorted(keys, reverse=True))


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
    steady = _is_steady(known, 0.8)
    if not certain and not (steady and (not (known % 1).any() or known.min() > 20_000)):
        return None
    counts = names_steps(table.names[column]) and words(table.names[column]) != "year" and known.max() < 1e5
    times = None if counts else from_numbers(values, dayfirst)
    if times is not None:
        return _with_clock(table, column, times)
    if len(known) > 1 and known.min() >= 10_000 and np.ptp(known) and not steady:
        raise InputError(
            f"Column {table.heading(column)!r} holds numbers such as {known[0]:.0f}, which are neither dates nor "
            "steps in order. Write them as 2020-01-31."
        )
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
