"""Cells -> times. The spelling is decided from the whole column, never cell by cell."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sbi_abm.data.table import TEXT
from sbi_abm.errors import InputError

WEEKDAY = r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +"
CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
ZONE = r"(?:Z|[A-Z]{2,4})?(?:[-+]\d\d(?::?\d\d)?)?(?: [A-Za-z_/]+)?"
_DAY = (
    r"\d{1,4}(?:[-/]\d{1,2}[-/]|\. ?\d{1,2}\. ?)(?:\d{1,2}|\d{4})\.?|\d{4}[-/M]\d\d?|\d\d?/\d{4}"
    r"|\d{4}[年년] ?\d\d?[月월] ?\d\d?[日일]|(?:\d\d?(?:st|nd|rd|th)?[-/. ]*|\d{4}[-/ ])[^\W\d]{3,9}[-/., ]*\d{1,4}"
    r"|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/. ]+(?:\d\d?(?:st|nd|rd|th)?[-/, ]+)?\d{2,4}"
    r"|\d{4}[- ]?(?:Q\d|W\d\d)|Q\d[-/ ]?\d{4}|\d\d?[ _]\d\d?[ _]\d{4}|\d{4}[ _]\d\d[ _]\d\d"
    r"|(?:1[6-9]|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"
)
_DATE = re.compile(rf"(?:{_DAY})(?:(?:T|,? +)(?:{CLOCK}|\d{{6}}) ?{ZONE})?")
# Once every separator is a hyphen, these read one way only.
FORMATS = ("%Y-%m-%d", "%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%d-%b-%y", "%b-%d-%y", "%Y-%m", "%m-%Y", "%b-%Y", "%b-%y")
WEEK = "%G-w%V-%u"
ORDERS = {"day": ("%d-%m-%Y", "%d-%m-%y"), "month": ("%m-%d-%Y", "%m-%d-%y"), "year": ("%y-%m-%d",)}
UNIT = "datetime64[us]"


def is_date(cell: str) -> bool:
    """Whether the cell has the shape of a date. It may still name a day that does not exist."""
    return len(cell) < 64 and bool(_DATE.fullmatch(re.sub(WEEKDAY, "", cell)))


def from_times(cells: pd.Series) -> np.ndarray:
    if cells.dt.tz is None:
        return cells.to_numpy(dtype=UNIT)
    return _local_or_utc(cells.dt.tz_localize(None).to_numpy(dtype=UNIT), cells.dt.tz_convert(None).to_numpy(UNIT))


def _local_or_utc(local: np.ndarray, utc: np.ndarray) -> np.ndarray:
    """Daily data keep their own calendar. Within a day only UTC stays in order when the clocks go back."""
    times = pd.unique(local[~np.isnat(local)])
    return local if len(pd.unique(times.astype("datetime64[D]"))) == len(times) else utc


def from_text(cells: pd.Series, dayfirst: bool | None) -> np.ndarray:
    """NaT where a cell is no date. Days, clock times and zones repeat, so each distinct one is parsed once."""
    text = pc.utf8_trim_whitespace(pa.array(cells).fill_null(""))
    try:
        return np.asarray(pc.cast(pc.if_else(pc.equal(text, ""), None, text), pa.timestamp("us")))
    except pa.ArrowInvalid:  # not plain ISO throughout
        parts = pc.extract_regex(text, rf"(?s)^(?P<day>.*?)(?:(?:T|,? +)(?P<clock>(?:{CLOCK}|\d{{6}}) ?{ZONE}))?$")
    day, clock = (pd.Series(pc.struct_field(parts, name), dtype=TEXT) for name in ("day", "clock"))
    codes, unique = pd.factorize(day)
    days = _days(pd.Series(unique), dayfirst).to_numpy(dtype=UNIT)[codes]
    codes, unique = pd.factorize(clock)
    time, offset = _clock(pd.Series(unique))
    local = days + time[codes]
    return _local_or_utc(local, local - offset[codes]) if offset.any() else local


def _clock(text: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The time since midnight, and the zone's offset."""
    pattern = r"^(\d\d?):?(\d\d):?(\d\d(?:\.\d+)?)? ?(?:([AaPp])[Mm])?[A-Z ]*(?:([-+])(\d\d):?(\d\d)?)?"
    parts = text.str.extract(pattern).fillna("")
    hour, minute, second, zone_hour, zone_minute = (parts[i].replace("", "0").astype(float) for i in (0, 1, 2, 5, 6))
    half = parts[3].str.upper().to_numpy(dtype=str)
    hours = np.where(half == "", hour, hour % 12 + 12 * (half == "P"))
    offset = np.where(parts[4] == "-", -1, 1) * (zone_hour * 3600 + zone_minute * 60)
    time = (hours * 3600 + minute * 60 + second).where((hour <= 24) & (minute < 60) & (second < 61))
    return np.round(np.asarray(time) * 1e6).astype("timedelta64[us]"), np.asarray(offset).astype("timedelta64[s]")


def _days(original: pd.Series, dayfirst: bool | None) -> pd.Series:
    text = original.str.replace(WEEKDAY, "", regex=True).str.lower()
    for pattern, replacement in (
        (r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"),
        (r"^(\d{4})m", r"\1-"),
        (r"^(\d{4})[- ]?w(\d\d)$", r"\1-w\2-1"),
        (r"^(q\d)[-/ ]?(\d{4})$", r"\2\1"),
        *((rf"^(\d{{4}})[- ]?q{quarter}$", rf"\1-{3 * quarter}") for quarter in range(1, 5)),
        (r"(\d)(?:st|nd|rd|th)\b", r"\1"),
        (r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", r"-\1-"),
        (r"[^0-9a-z]+", "-"),
    ):
        text = text.str.replace(pattern, replacement, regex=True)
    text = text.str.strip("-")
    open_order = text.str.fullmatch(r"\d\d?-\d\d?-\d\d(?:\d\d)?").to_numpy(dtype=bool)
    days = coalesce(text.mask(open_order), (*FORMATS, WEEK))
    if not open_order.any():
        return days
    orders = list(ORDERS) if dayfirst is None else ["day" if dayfirst else "month"]
    readings = {order: days.fillna(coalesce(text.where(open_order), ORDERS[order])) for order in orders}
    example = original[open_order].iloc[0]
    best = _best_reading(readings, example)
    if days.notna().any() and not _in_order(best):
        raise InputError(
            f"Dates such as {example!r} are mixed with ones such as {original[days.notna()].iloc[0]!r}, and out of "
            "order. A spreadsheet may have swapped day and month in some. Export the data again."
        )
    return best


def coalesce(text: pd.Series, formats: tuple[str, ...]) -> pd.Series:
    days = pd.Series(pd.NaT, index=text.index, dtype=UNIT)
    for spelling in formats:
        left = text[days.isna() & text.notna()]
        found = pd.to_datetime(left, format=spelling, errors="coerce").astype(UNIT)
        if "%y" in spelling:  # prices are not from the future
            found = found.mask(found > pd.Timestamp.now() + pd.Timedelta(days=2), found - pd.DateOffset(years=100))
        days = days.fillna(found)
    return days


def _in_order(days: pd.Series) -> bool:
    steps = days.dropna().diff().dt.days
    return min((steps > 0).sum(), (steps < 0).sum()) <= 0.01 * len(steps)


def _is_even(days: pd.Series) -> bool:
    gaps = days.dropna().sort_values().diff()
    return bool(gaps.max() <= 20 * gaps.median())


def _best_reading(readings: dict[str, pd.Series], example: str) -> pd.Series:
    """The order of day and month that makes the most dates, then puts them in sequence, then spaces them evenly."""
    scores = {order: (days.notna().sum(), _in_order(days), _is_even(days)) for order, days in readings.items()}
    best = [order for order, score in scores.items() if score == max(scores.values())]
    if {"day", "month"} <= set(best) and not readings["day"].equals(readings["month"]):
        raise InputError(
            f"Dates such as {example!r} can be day first or month first, and the column does not settle it. "
            "Give dayfirst=True (--dayfirst) or dayfirst=False (--monthfirst)."
        )
    return readings[best[0]]
