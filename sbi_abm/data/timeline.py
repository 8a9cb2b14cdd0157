"""Which columns say when each row is."""

import re
from typing import NamedTuple

import numpy as np

from sbi_abm.data import dates
from sbi_abm.data.headings import DATE, STEP, is_known, words
from sbi_abm.data.numbers import is_number
from sbi_abm.data.numeric_dates import SECONDS_TO_1980, from_numbers
from sbi_abm.data.pace import is_dated, runs_one_way
from sbi_abm.data.table import Table
from sbi_abm.errors import InputError

YEAR = re.compile(r"(?<!\d)(?:1[6-9]|20)\d\d(?!\d)")
MANGLED = re.compile(r"\d\d?[.,]?[0-3]\d[.,]?(?:19|20)\d\d?|#+")  # by a spreadsheet, as 21.052021 or ######
TIME_OF_DAY = re.compile(dates.CLOCK + dates.ZONE)


class Timeline(NamedTuple):
    columns: tuple[int, ...]  # those that it is made of, such as a date and a time of day
    when: np.ndarray  # each row's time or step, or NaT or NaN


def find_timelines(table: Table, dayfirst: bool | None) -> list[Timeline]:
    """The table's timeline, if it has one, and those of assets pasted beside it with dates of their own."""
    if len(table.columns) == 1:
        return []
    names = [words(name) for name in table.names]
    filled = [column for column in table.columns if table.samples[column]]
    spelled = [column for column in filled if _is_spelled_as_dates(table, column)]
    if not spelled and "year" in names and ("month" in names or "quarter" in names):
        return [_from_parts(table, names)]
    # "Data" is Polish for date, but English for anything.
    named = [column for column in filled if re.fullmatch(DATE, names[column]) and names[column] != "data"]
    if not spelled and not named:
        return _under_unknown_name(table, dayfirst)

    both = [column for column in spelled if column in named]
    first = (both or spelled or named)[0]
    stems = [name.strip(" 0123456789") for name in names]  # pandas calls a second "Date" "Date.1"
    twins = [column for column in spelled if column > first and stems[column] == stems[first]]
    return [_with_clock(table, column, _times(table, column, dayfirst)) for column in [first, *twins]]


def is_row_label(table: Table, column: int) -> bool:
    """pandas and R number the rows in a first column with no name. That says nothing of order: it survives sorting."""
    name = table.names[column]
    if name.startswith("Unnamed: "):
        return True
    if name or column > 0 or len(table.columns) == 1:
        return False
    counts = table.samples[0][:1] in (["0"], ["1"]) and table.mostly(0, str.isdecimal)
    return any(table.names) or counts


def _is_spelled_as_dates(table: Table, column: int) -> bool:
    is_amount = table.fields[column] and table.mostly(column, is_number)  # 20110305 may be a volume
    return not is_amount and table.mostly(column, dates.is_date)


def _from_parts(table: Table, names: list[str]) -> Timeline:
    """From columns for the year and the quarter, or for the year, the month and perhaps the day."""
    columns = {part: names.index(part) for part in ("year", "quarter", "month", "day") if part in names}
    text = {part: table.cells[column].astype("string").str.removesuffix(".0") for part, column in columns.items()}
    if "month" in text:
        spelled = text["year"] + " " + text["month"] + " " + text.get("day", "1")
    else:
        spelled = text["year"] + " Q" + text["quarter"].str.strip("Qq ")
    return Timeline(tuple(columns.values()), dates.from_text(spelled, None))


def _times(table: Table, column: int, dayfirst: bool | None) -> np.ndarray:
    """From a column that its name or its spelling gives away."""
    cells = table.cells[column]
    if is_dated(cells):
        local = cells.dt.tz_localize(None).to_numpy(dates.UNIT)
        if cells.dt.tz is None:
            return local
        return dates.local_or_utc(local, utc=cells.dt.tz_convert(None).to_numpy(dates.UNIT))
    if not table.mostly(column, is_number):
        return dates.from_text(cells, dayfirst)
    values = table.numbers(column)
    times = from_numbers(values, dayfirst)
    if times is not None:
        return times
    # The time starts again for each simulated path. Under the name of a date, such numbers may be 31.01 and 1.02.
    may_restart = words(table.names[column]) == "time"
    if not runs_one_way(values, 0.8 if may_restart else 1):
        raise _unreadable(table, column)
    return values


def _with_clock(table: Table, column: int, times: np.ndarray) -> Timeline:
    """Adds the time of day, where it has the next column to itself."""
    after = column + 1
    if after not in table.columns or not _holds_clock(table, after):
        return Timeline((column,), times)
    clock = table.cells[after].astype("string").str.extract(f"({dates.CLOCK}|[0-9]+)")[0]
    has_seconds = clock.str.len().max() > 4
    clock = clock.str.zfill(6 if has_seconds else 4)  # 930 is 0930
    return Timeline((column, after), times.astype("datetime64[D]") + dates.since_midnight(clock))


def _holds_clock(table: Table, column: int) -> bool:
    if not table.samples[column]:
        return False
    in_digits = words(table.names[column]) == "time" and table.mostly(column, str.isdecimal)
    return in_digits or table.mostly(column, TIME_OF_DAY.fullmatch)


def _under_unknown_name(table: Table, dayfirst: bool | None) -> list[Timeline]:
    """The timeline that no name and no spelling gave away, if numbers behave as one."""
    unknown = [
        column for column in table.columns if len(table.samples[column]) > 2 and not is_known(table.names[column])
    ]
    index_last = sorted(unknown, key=lambda column: words(table.names[column]) == "index")
    for column in index_last:
        if table.mostly(column, is_number) and (when := _by_behaviour(table, column, dayfirst)) is not None:
            return [Timeline((column,), when)]
    # With none, the rows count as oldest first. If they are not, that flips every sign.
    for column in unknown:
        if not is_row_label(table, column) and _may_run_backwards(table, column):
            raise _unreadable(table, column)
    return []


def _by_behaviour(table: Table, column: int, dayfirst: bool | None) -> np.ndarray | None:
    """Numbers are steps under a name such as t, and times if they make past dates at a calendar's pace."""
    values = table.numbers(column)
    whole = not np.nansum(values % 1)
    if re.fullmatch(STEP, table.names[column]) and np.nanmax(values) < 1e5:
        return values if whole and runs_one_way(values, 0.8) else None
    if not whole and not runs_one_way(values, 1):
        return None
    times = from_numbers(values, dayfirst)
    if times is None or not runs_one_way(times, 0.9) or np.nanmax(times) > np.datetime64("2100"):
        return None
    is_epoch = whole and np.nanmin(values) > max(SECONDS_TO_1980, np.nanmax(values) / 2)  # ticks come at any pace
    return times if is_epoch or _keeps_pace(times) else None


def _keeps_pace(times: np.ndarray) -> bool:
    """Whether most gaps are within 1% of the usual one."""
    gaps = np.diff(np.unique(times[~np.isnat(times)])).astype(float)
    return bool(np.median(np.abs(gaps / np.median(gaps) - 1)) < 0.01)


def _may_run_backwards(table: Table, column: int) -> bool:
    """Whether the cells are a countdown, pieces of dates, or labels with numbers that do not plainly run forwards."""
    cells = table.samples[column]
    if table.mostly(column, MANGLED.fullmatch):
        return True
    if table.mostly(column, is_number):
        steps = np.diff(table.numbers(column))
        repeats = np.mean(steps == 0) > 0.5
        stray_years = repeats and not table.names[column] and table.mostly(column, YEAR.fullmatch)
        return stray_years or _counts_down(steps, digits=len(cells[-1]))
    labels_vary = len(set(cells)) > min(len(cells), 20) / 2
    numbers = [_numbers_in(cell) for cell in cells]
    return labels_vary and numbers != sorted(numbers)


def _counts_down(steps: np.ndarray, digits: int) -> bool:
    """Whether whole numbers fall all the way: evenly, or as long ones that may be dates in some code."""
    if len(steps) < 10 or (steps % 1).any() or not (steps < 0).all():
        return False
    return bool(np.ptp(steps) <= 1) or digits > 4


def _numbers_in(label: str) -> list[int]:
    """The year first, so that "day 9 of 2019" sorts before "day 1 of 2020"."""
    return [int(number) for number in YEAR.findall(label) + re.findall(r"\d{1,18}", label)]


def _unreadable(table: Table, column: int) -> InputError:
    return InputError(
        f"Column {table.heading(column)!r} holds cells such as {table.samples[column][0]!r}, which are neither dates "
        "nor steps in order. Write the dates as 2020-01-31, or number the rows, oldest first, under the name 'step'."
    )
