"""Series that have been read -> one frame of the rows that they share, with the words for what was read."""

import numpy as np
import pandas as pd
from pandas.tseries.holiday import USFederalHolidayCalendar

from sbi_abm.data.headings import PRICED
from sbi_abm.data.kinds import LEVELS
from sbi_abm.data.pace import find_hole, period_of, show
from sbi_abm.data.series import OTHER_PERIOD, Reading
from sbi_abm.errors import InputError

REMEDY = f"Closing the gap would shift every later row: fill it in, delete a blank line, or {OTHER_PERIOD}."
WEEKEND = {5, 6}


def line_up(by_name: dict[str, Reading]) -> pd.DataFrame:
    """A column for each reading, on the dates, steps or rows that all of them have."""
    readings = list(by_name.values())
    frame = pd.concat({name: reading.rows.value for name, reading in by_name.items()}, axis=1, join="inner")
    if frame.empty and len(readings) == 1:
        raise InputError(f"It holds too few values for {readings[0].asset.place}.")
    if frame.empty:
        raise InputError("The series have no row in common.")
    period = period_of(frame.index)

    # Only one asset's returns may bridge a gap.
    has_levels = any(reading.kind in LEVELS for reading in readings)
    if has_levels or len(readings) > 1:
        for reading in readings:
            _refuse_gaps(reading, readings, frame.index, period)
    if has_levels and (hole := find_hole(frame.index)):
        raise InputError(f"{hole} {REMEDY}")

    last = readings[-1]
    frame.attrs = {
        "read": "\n".join(_account(reading, frame.index, period) for reading in readings),
        "reordered": not last.rows.row.is_monotonic_increasing,
    }
    if last.asset.time_column is None:
        return frame.reset_index(drop=True)
    if period:
        return frame.rename_axis("date")
    return frame.set_axis(frame.index.astype(int).rename("step"))


def _refuse_gaps(reading: Reading, readings: list[Reading], shared: pd.Index, period: str) -> None:
    """Between the first and the last of the shared rows, it must have every value, and the others each of its rows."""
    between = slice(shared[0], shared[-1])
    empty = reading.empty.sort_index().loc[between]
    if len(empty) and period == "daily" and _leaves_holidays_empty(reading):
        empty = empty[_hold_any_number(reading, empty.to_numpy())]
    reading.refuse(empty, f"so its value is missing. {REMEDY}")
    rows = reading.rows.row.loc[between]
    for other in readings:
        if other is not reading:  # in stacks or sheets, each has dates of its own
            unmatched = rows[~rows.index.isin(other.asset.when)]
            reading.refuse(unmatched, f"but {other.asset.place} has no row. {REMEDY}")


def _leaves_holidays_empty(reading: Reading) -> bool:
    """Whether the table is a market's: it holds prices, or has empty rows for weekends or known holidays."""
    days = reading.empty.index
    holidays = USFederalHolidayCalendar().holidays(days.min(), days.max())
    has_prices = any(field in PRICED for field in reading.table.fields)
    return has_prices or WEEKEND.issubset(days.day_of_week) or days.isin(holidays).any()


def _hold_any_number(reading: Reading, rows: np.ndarray) -> np.ndarray:
    """A mask of the rows in which some column has a number other than zero."""
    table = reading.table
    numbers = [table.numbers(column, rows) for column in table.columns if column != reading.asset.time_column]
    return np.count_nonzero(np.nan_to_num(numbers), axis=0) > 0


def _account(reading: Reading, index: pd.Index, period: str) -> str:
    """A line on what was read, and another on what was done to it, if anything was."""
    kind = f"{reading.kind} (inferred)" if reading.inferred else reading.kind
    count = f"{len(index):,} {period}".strip()
    noun = "values" if reading.kind in LEVELS else "returns"
    span = f"{show(index[0])} to {show(index[-1])}" if period else "no dates"
    account = f"Read {reading.asset.place} of {reading.asset.origin} as {kind}: {count} {noun}, {span}."
    if reading.notes:
        account += "\n" + "; ".join(reading.notes).capitalize() + "."
    return account
