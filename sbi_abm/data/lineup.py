"""Series -> one frame whose rows line up. A lag counts rows, so no row may be missing among levels."""

import numpy as np
import pandas as pd
from pandas.tseries.holiday import USFederalHolidayCalendar

from sbi_abm.data.headings import PRICED, parse_heading
from sbi_abm.data.kinds import LEVELS
from sbi_abm.data.pace import find_hole, period_of, show
from sbi_abm.data.series import Reading
from sbi_abm.errors import InputError

SHIFTS = (
    "Closing the gap would shift every later row: fill it in, or choose a period by start= and end= (--start, --end)."
)


def line_up(readings: dict[str, Reading]) -> pd.DataFrame:
    """The rows that all the series have, under their dates or numbered from 0."""
    if len({reading.dated for reading in readings.values()}) > 1:
        raise InputError("Some of the series have dates and some have none, so they cannot be lined up.")
    frame = pd.concat({name: reading.rows.value for name, reading in readings.items()}, axis=1, join="inner")
    if frame.empty:
        raise InputError("It holds too few values." if len(readings) == 1 else "The series have no row in common.")
    if len(readings) > 1 or any(reading.kind in LEVELS for reading in readings.values()):
        for name, reading in readings.items():
            _check_filled(name, reading, frame.index)
        if any(reading.kind in LEVELS for reading in readings.values()) and (hole := find_hole(frame.index)):
            raise InputError(f"{hole} {SHIFTS}")
    return frame.rename_axis("date") if frame.index.dtype.kind == "M" else frame.reset_index(drop=True)


def _check_filled(name: str, reading: Reading, index: pd.Index) -> None:
    empty = reading.empty[(index[0] < reading.empty.index) & (reading.empty.index < index[-1])]
    if len(empty) and period_of(index) == "daily":
        empty = empty[~_holidays(reading, empty)]
    if len(empty):
        date = f" ({show(empty.index[0])})" * reading.dated
        raise InputError(f"Row {empty.iloc[0]}{date} has no value for {name!r}. {SHIFTS}")


def _holidays(reading: Reading, empty: pd.Series) -> np.ndarray:
    """A mask of the rows with no number at all, in a table of prices or one that leaves well-known holidays empty."""
    table = reading.asset.table
    days = reading.empty.index
    closed = days.isin(USFederalHolidayCalendar().holidays(days.min(), days.max())).any() or any(days.day_of_week > 4)
    market = closed or any(parse_heading(name).field in PRICED for name in table.names)
    others = [np.nan_to_num(table.numbers(column, empty.to_numpy())) for column in reading.asset.beside]
    return np.full(len(empty), market) & ~np.any(others, axis=0)
