"""Numbers -> times: compact dates, years with a fraction, spreadsheet serials and epoch times."""

import numpy as np
import pandas as pd

from sbi_abm.data.dates import ORDERS, UNIT, by_formats, from_text
from sbi_abm.data.table import TEXT

YEAR_FIRST = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def from_numbers(values: np.ndarray, dayfirst: bool | None) -> np.ndarray | None:
    """None for numbers that only count steps."""
    known = np.unique(values[~np.isnan(values)])
    low, middle, high = known[[0, len(known) // 2, -1]]
    digits = len(str(int(middle)))
    if not (known % 1).any() and low > 100 and high < 1e14:
        if digits in YEAR_FIRST and low >= 1600 and 1600 <= middle // 10 ** (digits - 4) < 2100:
            times = by_formats(_as_text(values), (YEAR_FIRST[digits],))
            if times[~np.isnan(values)].notna().mean() > 0.9:
                return times.to_numpy()
        if high < 1e8 and _is_compact(known):
            return from_text(_spaced(values), dayfirst)
    if low >= 1600 and high < 2100:
        return _from_years(values)
    if low >= 1000 and 10_000 < middle < 80_000:
        return _after("1899-12-30", seconds=np.round(values * 86_400))
    if max(high, -low) < 1e8:
        return None
    # Seconds since 1970, or thousandths of them and so on. From 1980 on each value shows its own unit.
    per_second = 1000 ** np.floor(np.log10(np.maximum(np.abs(values), 1e7) / 1e7) / 3)
    return _after(
        "1970-01-01", values / (per_second if np.nanmin(values / per_second) > 3e8 else np.nanmax(per_second))
    )


def _as_text(values: np.ndarray) -> pd.Series:
    return pd.Series(values).astype("int64[pyarrow]").astype(TEXT)


def _spaced(values: np.ndarray) -> pd.Series:
    """31012020 as 31 01 2020. A spreadsheet drops the leading zeros."""
    text = _as_text(values).str.zfill(6 if np.nanmax(values) < 1e6 else 8)
    return text.str.replace(r"^(\d\d)(\d\d)", r"\1 \2 ", regex=True)


def _is_compact(known: np.ndarray) -> bool:
    """Whether some order of day, month and year makes dates of the numbers. A count runs through a 32nd day."""
    short = known[-1] < 1e5  # as short as serials, they can only be years 00 to 09 in front
    if (short and len(known) < 50) or np.count_nonzero(np.diff(known) == 1) > 0.98 * len(known):
        return False
    orders = [ORDERS["year"]] if short else ORDERS.values()
    return any(by_formats(_spaced(known[-500:]), formats).notna().mean() > 0.9 for formats in orders)


def _from_years(values: np.ndarray) -> np.ndarray:
    """1950.01 is January where every fraction is a month's number, and otherwise a share of the year."""
    years, share = np.divmod(values, 1)
    start = np.datetime64("1970") + (years - 1970).astype("timedelta64[Y]")
    for months in np.round(100 * share - 1, 6), np.round(12 * share, 1):
        if np.isin(months[~np.isnan(months)], range(12)).all():
            return (start + months.astype("timedelta64[M]")).astype(UNIT)
    days = np.round(share * (365 + (years % 4 == 0)))
    return start.astype(UNIT) + days.astype("timedelta64[D]")


def _after(origin: str, seconds: np.ndarray) -> np.ndarray:
    microseconds = np.where(np.abs(seconds) < 1e11, np.round(1e6 * seconds), np.nan)
    return np.datetime64(origin, "us") + microseconds.astype("timedelta64[us]")
