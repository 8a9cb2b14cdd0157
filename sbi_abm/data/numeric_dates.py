"""Numbers -> times: years with a fraction, dates run together, spreadsheet serials and epoch times."""

import numpy as np
import pandas as pd

from sbi_abm.data.dates import DAY_FIRST, MONTH_FIRST, UNIT, YEAR_FIRST, by_formats, from_text

FORMAT_BY_DIGITS = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
SPREADSHEET_DAY_ZERO = np.datetime64("1899-12-30", "us")
SECONDS_TO_1980 = 3e8  # from 1970, roughly


def from_numbers(values: np.ndarray, dayfirst: bool | None) -> np.ndarray | None:
    """The times that the values stand for, or None if they only count."""
    distinct = np.unique(values[~np.isnan(values)])
    low = distinct[0]
    middle = distinct[len(distinct) // 2]
    high = distinct[-1]
    if low >= 1600 and high < 2100:
        return _from_years(values)
    if not (distinct % 1).any() and low > 100 and high < 1e14:
        text = pd.Series(values).astype("int64[pyarrow]").astype("string")
        times = _with_full_year_first(text, digits=len(str(int(middle))))
        if times is None:
            times = _in_any_order(text, distinct, dayfirst)
        if times is not None:
            return times
    if low >= 1000 and 10_000 < middle < 80_000:
        return SPREADSHEET_DAY_ZERO + np.round(values * 86_400).astype("timedelta64[s]")
    if max(high, -low) >= 1e8:
        return _from_epoch(values)
    return None


def _from_years(values: np.ndarray) -> np.ndarray:
    """1950.01 is January where every fraction is a month's number, and otherwise a share of the year."""
    years, fraction = np.divmod(values, 1)
    new_year = np.datetime64("1970") + (years - 1970).astype("timedelta64[Y]")
    as_month_number = np.round(100 * fraction - 1, 6)
    as_twelfths = np.round(12 * fraction, 1)
    for months in as_month_number, as_twelfths:
        if np.isin(months[~np.isnan(months)], range(12)).all():
            return (new_year + months.astype("timedelta64[M]")).astype(UNIT)
    days_in_year = np.where(years % 4 == 0, 366, 365)
    return new_year.astype(UNIT) + np.round(fraction * days_in_year).astype("timedelta64[D]")


def _with_full_year_first(text: pd.Series, digits: int) -> np.ndarray | None:
    """From 202001, 20200131 and the like, if nearly all are such."""
    if digits not in FORMAT_BY_DIGITS:
        return None
    times = by_formats(text, [FORMAT_BY_DIGITS[digits]])
    plausible = times.between("1600", "2100")
    return times.to_numpy() if plausible.sum() > 0.9 * text.count() else None


def _in_any_order(text: pd.Series, distinct: np.ndarray, dayfirst: bool | None) -> np.ndarray | None:
    """From 31012020 or 200131, less any leading zeros, if nearly all are such."""
    high = distinct[-1]
    if high - distinct[0] < len(distinct):  # they skip nothing, so they count
        return None
    if high >= 1e5:
        orders = [DAY_FIRST, MONTH_FIRST, YEAR_FIRST]
    elif len(distinct) >= 50:  # as short as serials, it takes many to tell, and the year must lead
        orders = [YEAR_FIRST]
    else:
        return None
    padded = text.str.zfill(6 if high < 1e6 else 8)
    spaced = padded.str.replace(r"^(\d\d)(\d\d)", r"\1 \2 ", regex=True)
    sample = spaced.dropna()[:500]
    if any(by_formats(sample, formats).notna().mean() > 0.9 for formats in orders):
        return from_text(spaced, dayfirst)
    return None


def _from_epoch(values: np.ndarray) -> np.ndarray:
    """From seconds since 1970, or thousandths of them and so on."""
    digits_to_spare = np.log10(np.maximum(np.abs(values), 1e7) / 1e7)
    per_second = 1000 ** np.floor(digits_to_spare / 3)
    if np.nanmin(values / per_second) <= SECONDS_TO_1980:  # only later values each show their own unit
        per_second = np.nanmax(per_second)
    return np.round(values * (1e6 / per_second)).astype(UNIT)
