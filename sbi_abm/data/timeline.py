"""Which columns say when each row is."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbi_abm.data import dates
from sbi_abm.data.headings import is_known, names_dates, parse_heading, words
from sbi_abm.data.numbers import is_number
from sbi_abm.data.serials import from_numbers
from sbi_abm.data.table import TEXT, Table
from sbi_abm.errors import InputError

STEPS = ("t", "step", "tick", "period", "day", "week", "month", "quarter", "index", "obs", "iteration")
YEAR = re.compile(r"(?<!\d)(?:1[6-9]|20)\d\d(?!\d)")
MANGLED = re.compile(r"\d\d?[.,]?[0-3]\d[.,]?(?:19|20)\d\d?")  # 21.052021: a date that was taken for a number


@dataclass(frozen=True)
class Timeline:
    columns: tuple[int, ...]  # the date's column first, then any that complete it
    when: np.ndarray  # by row: a time, or a step's number; NaT or NaN where the row has none


def find_timelines(table: Table, dayfirst: bool | None) -> list[Timeline]:
    """The table's timeline, if it has one, and those of assets pasted beside it with dates of their own."""
    keys = [words(name) for name in table.names]
    filled = [i for i, sample in enumerate(table.samples) if sample and len(keys) > 1]
    # A volume of 20,110,305 only looks like a date.
    amounts = {i for i in filled if parse_heading(table.names[i]).field and table.mostly(i, is_number)}
    shaped = [i for i in filled if i not in amounts and table.mostly(i, dates.is_date)]
    named = [i for i in filled if names_dates(keys[i]) and (keys[i] != "data" or i in shaped)]  # Polish for date
    if not shaped and "year" in keys and {"month", "quarter"} & set(keys):
        return [_from_parts(table, keys)]
    if candidates := [i for i in shaped if i in named] + shaped + named:
        stem = keys[candidates[0]].rstrip(" 0123456789")
        twins = [i for i in shaped if i > candidates[0] and keys[i].rstrip(" 0123456789") == stem]
        return [_timeline(table, i, dayfirst) for i in [candidates[0], *twins]]
    # No name and no spelling gave the times away. Taking the rows as oldest first could flip every sign.
    unknown = [i for i in filled if not is_known(table.names[i])]
    for column in sorted(unknown, key=lambda i: keys[i] == "index"):
        if timeline := table.mostly(column, is_number) and _by_behaviour(table, column, dayfirst):
            return [timeline]
    for column in unknown:
        if not is_row_label(table, column) and _may_run_backwards(table, column):
            raise InputError(
                f"Column {table.heading(column)!r}, with cells such as {table.samples[column][0]!r}, seems to say "
                "when each row is, and the rows may not be oldest first. Write the dates as 2020-01-31, or as "
                "numbers under the name 'step'; or put the oldest row first and delete the column."
            )
    return []


def is_row_label(table: Table, column: int) -> bool:
    """pandas and R number the rows in a first column with no name. That says nothing of order: it survives sorting."""
    name = table.names[column]
    counts = all(map(str.isdecimal, table.samples[column])) and table.samples[column][:1] in (["0"], ["1"])
    unnamed = column == 0 and not name and (any(table.names) or (counts and len(table.names) > 1))
    return unnamed or name.startswith("Unnamed: ")


def _runs_one_way(values: np.ndarray, share: float) -> bool:
    steps = np.diff(values[~pd.isna(values)].astype(float))
    return bool(steps.any() and abs(np.sign(steps).sum()) >= share * np.count_nonzero(steps))


def _timeline(table: Table, column: int, dayfirst: bool | None) -> Timeline:
    """From a column that its name or its spelling gives away."""
    cells = table.cells[column]
    if cells.dtype.kind == "M":
        local = cells.dt.tz_localize(None).to_numpy(dtype=dates.UNIT)
        times = dates.local_or_utc(local, cells.dt.tz_convert(None).to_numpy(dates.UNIT)) if cells.dt.tz else local
    elif table.mostly(column, re.compile(dates.CLOCK).fullmatch):
        raise InputError(f"Column {table.heading(column)!r} has times of day but no dates. Add a column of dates.")
    elif not table.mostly(column, is_number):
        times = dates.from_text(cells.astype(TEXT), dayfirst)
    elif (times := from_numbers(table.numbers(column), dayfirst)) is None:
        steps = table.numbers(column)
        # The steps of stacked paths start again. Under the name of a date, such numbers may be 31.01 and 1.02.
        if not _runs_one_way(steps, 0.8 if words(table.names[column]) == "time" else 1):
            raise InputError(
                f"Column {table.heading(column)!r} holds numbers such as {table.samples[column][0]}, which are "
                "neither dates nor steps in order. Write the dates as 2020-01-31."
            )
        return Timeline((column,), steps)
    return _with_clock(table, column, times)


def _by_behaviour(table: Table, column: int, dayfirst: bool | None) -> Timeline | None:
    """Numbers are steps under a name such as t, and times if they make past dates at a calendar's pace."""
    values = table.numbers(column)
    known = values[~np.isnan(values)]
    whole = not (known % 1).any()
    if words(table.names[column]) in STEPS and table.names[column] != "T" and known.max() < 1e5:  # T is a ticker
        return Timeline((column,), values) if whole and _runs_one_way(known, 0.8) else None
    if len(known) < 5 or known.max() < 1600 or not (whole or _runs_one_way(known, 1)):
        return None
    times = from_numbers(values, dayfirst)
    if times is None or not _runs_one_way(times, 0.9) or np.nanmax(times) > np.datetime64("now", "Y") + 20:
        return None
    gaps = np.abs(np.diff(np.unique(times[~np.isnat(times)]))).astype(float)
    regular = np.median(np.abs(gaps / np.median(gaps) - 1)) < 0.05
    ticks = known.min() > max(3e8, np.ptp(known))  # epoch times come at any pace
    return _with_clock(table, column, times) if regular or ticks else None


def _may_run_backwards(table: Table, column: int) -> bool:
    """Whether the cells are a countdown, pieces of dates, or labels with numbers that do not plainly run forwards."""
    cells = table.samples[column]
    if len(cells) < 3:
        return False
    if table.mostly(column, is_number):
        values = table.numbers(column)
        countdown = len(cells) > 10 and values[0] > values[-1] and _runs_one_way(values, 1) and not (values % 1).any()
        parts = not table.names[column] and table.mostly(column, YEAR.fullmatch) and len(set(cells)) < len(cells) / 3
        return countdown or parts or table.mostly(column, MANGLED.fullmatch)
    years = [found[0] for cell in cells if (found := YEAR.search(cell))]
    if len(set(years)) > 1:
        return years != sorted(years)
    numbers = [list(map(int, runs)) for cell in cells if (runs := re.findall(r"\d{1,18}", cell))]
    too_narrow = table.mostly(column, re.compile("#+").fullmatch)  # as a spreadsheet shows dates that do not fit
    return too_narrow or (numbers != sorted(numbers) and 2 * len(set(map(tuple, numbers))) > min(len(cells), 20))


def _with_clock(table: Table, column: int, times: np.ndarray) -> Timeline:
    """Add the time of day, where it has the next column to itself."""
    after = column + 1
    if after == len(table.names):
        return Timeline((column,), times)
    clock = table.cells[after]
    if words(table.names[after]) == "time" and table.mostly(after, re.compile(r"\d{1,6}").fullmatch):
        clock = clock.astype(TEXT).str.strip().str.zfill(4 if np.nanmax(table.numbers(after)) < 2400 else 6)
    elif not table.mostly(after, re.compile(dates.CLOCK + dates.ZONE).fullmatch):
        return Timeline((column,), times)
    return Timeline((column, after), times.astype("datetime64[D]") + dates.since_midnight(clock.astype(TEXT)))


def _from_parts(table: Table, keys: list[str]) -> Timeline:
    columns = {part: keys.index(part) for part in ("year", "quarter", "month", "day") if part in keys}
    text = {part: table.cells[i].astype(TEXT).str.strip().str.removesuffix(".0") for part, i in columns.items()}
    if "month" in text:
        days = text["year"] + " " + text["month"] + " " + text.get("day", "1")
    else:
        days = text["year"] + " Q" + text["quarter"].str.lstrip("Qq")
    return Timeline(tuple(columns.values()), dates.from_text(days, None))
