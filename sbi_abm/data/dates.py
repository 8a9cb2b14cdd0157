"""Text -> times. The spelling is decided from the whole column, never cell by cell."""

import calendar
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sbi_abm.data.headings import words
from sbi_abm.data.months import is_month, month_numbers
from sbi_abm.errors import InputError

CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
ZONE = r" ?(?:Z|[A-Z]{2,4})?(?P<offset>[-+]\d\d(?::?\d\d)?)?(?: [A-Za-z_/]+)?"
STAMP = rf"(?s)^(?P<day>.*?)(?:(?:T|,? +)(?P<clock>{CLOCK}|\d{{6}}){ZONE})?$"
IN_DIGITS = (
    r"\d{1,4}(?:[-/]\d\d?[-/]|\. ?\d\d?\. ?)(?:\d\d?|\d{4})\.?|\d{4}[-/M]\d\d?|\d\d?/\d{4}"
    r"|\d{4}(?:[^-.,\d]+\d\d?){2}\D*"
    r"|\d\d?[ _]\d\d?[ _]\d{4}|\d{4}[-: ]?(?:Q\d|W\d\d)|Q\d[-/ ]?\d{4}|(?:1[6-9]|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"
)
MONTH = r"[^\W\d]{3,}"
# From a day's words and numbers, parted by spaces, to what FORMATS and ORDERS read.
REWRITES = {
    r"^(?:mon|tue|wed|thu|fri|sat|sun)\w* | (?:st|nd|rd|th|er|de|m|r|г|年|月|日|년|월|일)\b": "",  # noqa: RUF001
    r"^(\d{4})(\d\d)(\d\d)$": r"\1 \2 \3",
    r"^(\d{4} w \d\d)$": r"\1 1",
    r"^(q \d) (\d{4})$": r"\2 \1",
    **{f" q {quarter}$": f" {3 * quarter - 2}" for quarter in range(1, 5)},
}
FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%G w %V %u")
FORMATS_OF_MONTHS = ("%Y %m", "%m %Y", "%b %Y", "%Y %b", "%b %y")
ORDERS = {"day": ("%d %m %Y", "%d %m %y"), "month": ("%m %d %Y", "%m %d %y"), "year": ("%y %m %d",)}
UNIT = "datetime64[us]"


def _plain(day: str) -> str:
    text = " ".join(re.findall(r"\d+|[^\d ]+", words(day)))
    for pattern, replacement in REWRITES.items():
        text = re.sub(pattern, replacement, text)
    return text


def is_date(cell: str) -> bool:
    """Whether the cell has the shape of a date. It may still name a day that does not exist."""
    if len(cell) > 64 or not (stamp := re.match(STAMP, cell)):
        return False
    if re.fullmatch(rf"(?:[MTWFS]\w+\.?,? )?(?:{IN_DIGITS})", stamp["day"]):
        return True
    worded = re.search(MONTH, cell) and re.fullmatch(rf"(?:\d+ )?({MONTH})(?: \d\d?)? \d\d+", _plain(stamp["day"]))
    return bool(worded and is_month(worded[1]))


def local_or_utc(local: np.ndarray, utc: np.ndarray) -> np.ndarray:
    """Daily data keep their own calendar. Within a day only UTC stays in order when the clocks go back."""
    times = pd.unique(local[~np.isnat(local)])
    return local if len(pd.unique(times.astype("datetime64[D]"))) == len(times) else utc


def from_text(cells: pd.Series, dayfirst: bool | None) -> np.ndarray:
    """NaT where a cell is no date. Days and clock times repeat, so each distinct one is parsed once."""
    text = pc.utf8_trim_whitespace(pa.array(cells).fill_null(""))
    try:
        return np.asarray(pc.cast(pc.if_else(pc.equal(text, ""), None, text), pa.timestamp("us")))
    except pa.ArrowInvalid:  # not plain ISO throughout
        parts = pa.table({"": pc.extract_regex(text, STAMP)}).flatten().to_pandas()
    codes, days = pd.factorize(parts[".day"])
    clock = parts[".clock"].replace("", "00:00")
    local = _days(pd.Series(days), dayfirst).to_numpy(dtype=UNIT)[codes] + since_midnight(clock)
    zoned = (parts[".offset"] != "").any()
    return local_or_utc(local, local + since_midnight("00:00" + parts[".offset"])) if zoned else local


def since_midnight(clocks: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(clocks, use_na_sentinel=False)
    times = pd.to_datetime("1970-01-01 " + distinct, format="mixed", errors="coerce", utc=True)
    return (times.tz_localize(None).to_numpy(dtype=UNIT) - np.datetime64("1970-01-01"))[codes]


def _days(cells: pd.Series, dayfirst: bool | None) -> pd.Series:
    text = cells.map(_plain)
    months = month_numbers(set(text[text.str.fullmatch(r"(\d+ )?\S+( \d+)+")].str.findall(MONTH).explode().dropna()))
    english = {name: calendar.month_abbr[month] for name, month in months.items()}
    text = text.str.replace(MONTH, lambda word: english.get(word[0], word[0]), regex=True)
    open_order = text.str.fullmatch(r"\d\d? \d\d? \d\d(?:\d\d)?")
    days = by_formats(text.mask(open_order), FORMATS + FORMATS_OF_MONTHS)
    if open_order.any():
        days = days.fillna(_best_order(text.where(open_order), dayfirst, example=cells[open_order].iloc[0]))
    # Only their order shows that "May 21" is a month, or that a spreadsheet has not turned some dates around.
    doubtful = text.str.fullmatch(r"[A-Z]\w\w \d\d") | (open_order & days[~open_order].notna().any())
    if doubtful.any() and not _in_order(days):
        raise InputError(
            f"Dates such as {cells[doubtful].iloc[0]!r} are out of order. They may lack their year, or a spreadsheet "
            "may have swapped day and month in some. Export them again, as 2020-01-31."
        )
    return days


def by_formats(text: pd.Series, formats: tuple[str, ...]) -> pd.Series:
    """Each cell by the first format that it fits."""
    days = pd.Series(pd.NaT, index=text.index, dtype=UNIT)
    for spelling in formats:
        found = pd.to_datetime(text[days.isna()].dropna(), format=spelling, errors="coerce").astype(UNIT)
        if "%y" in spelling:  # data are not from the future
            found = found.mask(found > pd.Timestamp.now() + pd.Timedelta(days=2), found - pd.DateOffset(years=100))
        days = days.fillna(found)
    return days


def _in_order(days: pd.Series) -> bool:
    steps = days.dropna().diff().dt.days
    return min((steps > 0).sum(), (steps < 0).sum()) <= 0.01 * len(steps)


def _best_order(text: pd.Series, dayfirst: bool | None, example: str) -> pd.Series:
    """The order of day and month that makes the most dates, then puts them in sequence, then spaces them evenly."""
    if dayfirst is not None:
        return by_formats(text, ORDERS["day" if dayfirst else "month"])

    def score(days: pd.Series) -> tuple[int, bool, bool]:
        gaps = days.dropna().sort_values().diff()
        return days.count(), _in_order(days), gaps.max() <= 20 * gaps.median()

    readings = {order: by_formats(text, formats) for order, formats in ORDERS.items()}
    best = max(readings.values(), key=score)
    if score(readings["day"]) == score(readings["month"]) == score(best) and not best.equals(readings["month"]):
        raise InputError(
            f"Dates such as {example!r} can be day first or month first, and the column does not settle it. "
            "Give dayfirst=True (--dayfirst) or dayfirst=False (--monthfirst)."
        )
    return best
