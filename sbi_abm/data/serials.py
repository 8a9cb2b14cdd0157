"""Numbers -> times: compact dates, years with a fraction, spreadsheet serials and epoch times."""

import numpy as np
import pandas as pd

from sbi_abm.data.dates import ORDERS, UNIT, coalesce, from_text
from sbi_abm.data.table import TEXT

COMPACT = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def from_numbers(values: np.ndarray, dayfirst: bool | None) -> np.ndarray | None:
    """None for numbers that only count steps."""
    known = values[~np.isnan(values)]
    if not len(known):
        return None
    low, high, middle = known.min(), known.max(), np.median(known)
    digits, whole = len(str(int(middle))), not (known % 1).any()
    if digits in COMPACT and low >= 1600 and 1600 <= middle // 10 ** (digits - 4) < 2100 and whole:
        codes, text = _distinct(values)
        times = coalesce(text.where(text.str.len() == digits), (COMPACT[digits],)).to_numpy(dtype=UNIT)[codes]
        if (~np.isnat(times)).sum() > 0.9 * len(known):
            return times
    if whole and low > 100 and high < 1e8 and _is_compact(known):
        codes, text = _distinct(values)
        return from_text(_hyphenated(text, high), dayfirst)[codes]
    if low >= 1600 and high < 2100:
        return _from_years(values)
    if low >= 1000 and 10_000 < middle < 80_000:
        return _after("1899-12-30", np.round(values * 86_400) * 1e6)
    if max(high, -low) < 1e8:
        return None
    # Seconds since 1970, or thousandths of them and so on. From 1980 on each value shows its own unit.
    power = np.floor(np.log10(np.maximum(np.abs(values), 1e7) / 1e7) / 3)
    seconds = values / 1000**power
    if np.nanmin(seconds) < 3e8:
        power = np.nanmax(power)
    return _after("1970-01-01", values * 1000.0 ** (2 - power))


def _distinct(values: np.ndarray) -> tuple[np.ndarray, pd.Series]:
    codes, unique = pd.factorize(values, use_na_sentinel=False)
    return codes, pd.Series(unique).astype("Int64").astype(TEXT)


def _hyphenated(text: pd.Series, high: float) -> pd.Series:
    """31012020 as 31-01-2020. A spreadsheet drops the leading zeros."""
    return text.str.zfill(6 if high < 1e6 else 8).str.replace(r"^(\d\d)(\d\d)", r"\1-\2-", regex=True)


def _is_compact(known: np.ndarray) -> bool:
    """Whether some order of day, month and year makes dates of the numbers. A count runs through a 32nd day."""
    unique = np.unique(known)
    serial = unique[-1] < 1e5  # as short as serials, they can only be years 00 to 09 in front
    if (serial and len(unique) < 50) or np.count_nonzero(np.diff(unique) == 1) > 0.98 * len(unique):
        return False
    text = _hyphenated(_distinct(unique[:: 1 + len(unique) // 500])[1], unique[-1])
    orders = [ORDERS["year"]] if serial else ORDERS.values()
    return any(coalesce(text, formats).notna().mean() > 0.9 for formats in orders)


def _from_years(values: np.ndarray) -> np.ndarray:
    """1950.01 is January where every fraction is a month's number, and otherwise a share of the year."""
    years, share = np.divmod(values, 1)
    start = (years - 1970).astype("timedelta64[Y]") + np.datetime64("1970")
    months = np.round(100 * share, 6)
    if np.isin(months[~np.isnan(months)], range(1, 13)).all():
        return (start + (months - 1).astype("timedelta64[M]")).astype(UNIT)
    days = share * ((start + np.timedelta64(1, "Y")).astype(UNIT) - start.astype(UNIT)).astype(float) / 86_400e6
    daily = len(np.unique(366 * years + np.round(days))) == len(np.unique(values))
    return start.astype(UNIT) + np.round((np.round(days) if daily else days) * 86_400).astype("timedelta64[s]")


def _after(origin: str, microseconds: np.ndarray) -> np.ndarray:
    within = np.where(np.abs(microseconds) < 1e17, np.round(microseconds), np.nan)
    return np.datetime64(origin, "us") + within.astype("timedelta64[us]")
