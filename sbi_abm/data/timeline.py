"""Which columns say when each row is."""

import re

import numpy as np

from sbi_abm.data import dates
from sbi_abm.data.headings import DATE, STEP, is_known, words
from sbi_abm.data.numbers import is_number
from sbi_abm.data.pace import runs_one_way
from sbi_abm.data.table import Table
from sbi_abm.errors import InputError

YEAR = re.compile(r"(?<!\d)(?:1[6-9]|20)\d\d(?!\d)")
MANGLED = re.compile(r"\d\d?[.,]?[0-3]\d[.,]?(?:19|20)\d\d?|#+")  # by a spreadsheet, as 21.052021 or ######
Timelines = dict[tuple[int, ...], np.ndarray]  # by the columns that make it: each row's time or step, or NaT or NaN


def find_timelines(table: Table, dayfirst: bool | None) -> Timelines:
    """The table's timeline, if it has one, and those of assets pasted beside it with dates of their own."""
    keys = [words(name) for name in table.names]
    columns = [i for i, sample in enumerate(table.samples) if sample and len(keys) > 1]
    amounts = [i for i in columns if table.fields[i] and table.mostly(i, is_number)]  # 20110305 may be a volume
    shaped = [i for i in columns if i not in amounts and table.mostly(i, dates.is_date)]
    named = [i for i in columns if re.fullmatch(DATE, keys[i]) and keys[i] != "data"]  # Polish for date
    if not shaped and "year" in keys and {"month", "quarter"} & set(keys):
        return _from_parts(table, keys)
    if shaped or named:
        first = ([i for i in shaped if i in named] or shaped or named)[0]
        twins = [i for i in shaped if i > first and keys[i].strip(" 0123456789") == keys[first].strip(" 0123456789")]
        return dict(_with_clock(table, i, _times(table, i, dayfirst)) for i in [first, *twins])
    # No name and no spelling gave the times away. Taking the rows as oldest first could flip every sign.
    unknown = [i for i in columns if len(table.samples[i]) > 2 and not is_known(table.names[i])]
    for column in sorted(unknown, key=lambda i: keys[i] == "index"):
        if table.mostly(column, is_number) and (times := _by_behaviour(table, column, dayfirst)) is not None:
            return {(column,): times}
    for column in unknown:
        if not is_row_label(table, column) and _may_run_backwards(table, column):
            raise _unreadable(table, column)
    return {}


def is_row_label(table: Table, column: int) -> bool:
    """pandas and R number the rows in a first column with no name. That says nothing of order: it survives sorting."""
    name = table.names[column]
    counts = len(table.names) > 1 and table.samples[0][:1] in (["0"], ["1"]) and table.mostly(0, str.isdecimal)
    return name.startswith("Unnamed: ") or (column == 0 and not name and (any(table.names) or counts))


def _unreadable(table: Table, column: int) -> InputError:
    return InputError(
        f"Column {table.heading(column)!r} holds cells such as {table.samples[column][0]!r}, which are neither dates "
        "nor steps in order. Write the dates as 2020-01-31, or number the rows, oldest first, under the name 'step'."
    )


def _times(table: Table, column: int, dayfirst: bool | None) -> np.ndarray:
    """From a column that its name or its spelling gives away."""
    cells = table.cells[column]
    if cells.dtype.kind == "M":
        return dates.local_or_utc(cells.dt.tz_localize(None).to_numpy(dates.UNIT), cells.values.astype(dates.UNIT))
    if not table.mostly(column, is_number):
        return dates.from_text(cells, dayfirst)
    steps = table.numbers(column)
    times = dates.from_numbers(steps, dayfirst)
    # The time starts again for each simulated path. Under the name of a date, such numbers may be 31.01 and 1.02.
    if times is None and not runs_one_way(steps, 0.8 if words(table.names[column]) == "time" else 1):
        raise _unreadable(table, column)
    return steps if times is None else times


def _by_behaviour(table: Table, column: int, dayfirst: bool | None) -> np.ndarray | None:
    """Numbers are steps under a name such as t, and times if they make past dates at a calendar's pace."""
    values = table.numbers(column)
    whole = not np.nansum(values % 1)
    if re.fullmatch(STEP, table.names[column]) and np.nanmax(values) < 1e5:
        return values if whole and runs_one_way(values, 0.8) else None
    times = dates.from_numbers(values, dayfirst) if whole or runs_one_way(values, 1) else None
    if times is None or not runs_one_way(times, 0.9) or np.nanmax(times) > np.datetime64("2100"):
        return None
    gaps = np.diff(np.unique(times[~np.isnat(times)])).astype(float)
    ticks = np.nanmin(values) > max(3e8, np.nanmax(values) / 2) and whole  # epoch times come at any pace
    return times if ticks or np.median(np.abs(gaps / np.median(gaps) - 1)) < 0.01 else None


def _may_run_backwards(table: Table, column: int) -> bool:
    """Whether the cells are a countdown, pieces of dates, or labels with numbers that do not plainly run forwards."""
    cells = table.samples[column]
    if table.mostly(column, MANGLED.fullmatch):
        return True
    if table.mostly(column, is_number):
        steps = np.diff(table.numbers(column))
        regular = not (steps % 1).any() and (np.ptp(steps) <= 1 or len(cells[-1]) > 4)
        years = not table.names[column] and table.mostly(column, YEAR.fullmatch) and np.mean(steps == 0) > 0.5
        return bool(years or (len(steps) > 9 and (steps < 0).all() and regular))
    keys = [[int(number) for number in YEAR.findall(cell) + re.findall(r"\d{1,18}", cell)] for cell in cells]
    return len(set(cells)) > min(len(cells), 20) / 2 and keys != sorted(keys)


def _with_clock(table: Table, column: int, times: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
    """Add the time of day, where it has the next column to itself."""
    after = min(column + 1, len(table.names) - 1)
    digits = after > column and words(table.names[after]) == "time" and table.mostly(after, str.isdecimal)
    if not table.samples[after] or not (digits or table.mostly(after, re.compile(dates.CLOCK + dates.ZONE).fullmatch)):
        return (column,), times
    clock = table.cells[after].astype("string").str.extract(f"({dates.CLOCK}|[0-9]+)")[0]
    clock = clock.str.zfill(4 if clock.str.len().max() <= 4 else 6)
    return (column, after), times.astype("datetime64[D]") + dates.since_midnight(clock)


def _from_parts(table: Table, keys: list[str]) -> Timelines:
    columns = {part: keys.index(part) for part in ("year", "quarter", "month", "day") if part in keys}
    text = {part: table.cells[i].astype("string").str.removesuffix(".0") for part, i in columns.items()}
    rest = text["month"] + " " + text.get("day", "1") if "month" in text else "Q" + text["quarter"].str.strip("Qq ")
    return {tuple(columns.values()): dates.from_text(text["year"] + " " + rest, None)}
