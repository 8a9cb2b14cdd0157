"""Text -> times. The spelling and the language are decided from the whole column, never cell by cell."""

import calendar
import re
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from babel import Locale

from sbi_abm.data.headings import words
from sbi_abm.data.pace import runs_one_way
from sbi_abm.errors import InputError

UNIT = "datetime64[us]"
IN_SEQUENCE = 0.98  # the share of steps that go one way in a column of dates that is read rightly
LANGUAGES = "en af az bg ca cs da de el es et fi fr hr hu id is it lt lv ms nb nl pl pt ro ru sk sl sq sr sv tr uk"

CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"  # 9:30, 09:30:00.5 or 9:30 PM
ZONE = r" ?(?:Z|[A-Z]{2,4})?(?P<offset>[-+]\d\d(?::?\d\d)?)?(?: [A-Za-z_/]+)?"  # Z, GMT+01:00 or -05 America/New_York
STAMP = rf"(?s)^(?P<day>.*?)(?:(?:T|,? +)(?P<clock>{CLOCK}|\d{{6}}){ZONE})?$"  # a day, perhaps with a time of day

WEEKDAY = r"[MTWFS]\w+\.?,? "
DAY_IN_DIGITS = "|".join(
    [
        r"\d{1,4}(?:[-/_ ]\d\d?[-/_ ]|\. ?\d\d?\. ?)(?:\d\d?|\d{4})\.?",  # 2020-01-31, 1/31/20, 31. 1. 2020
        r"\d{4}(?:[^-.,\d]+\d\d?){2}\D*",  # 2020年1月31日
        r"\d{4}[-/M]\d\d?",  # 2020-01
        r"\d\d?/\d{4}",  # 1/2020
        r"\d{4}[-: ]?(?:Q\d|W\d\d)",  # 2020Q1, 2020-W05
        r"Q\d[-/ ]?\d{4}",  # Q1 2020
        r"(?:1[6-9]|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d",  # 20200131
    ]
)

# A day's plain form is its words and numbers, parted by spaces, after these rewrites. All below reads that form.
REWRITES = {
    r"^(?:mon|tue|wed|thu|fri|sat|sun)\w* ": "",
    r" (?:st|nd|rd|th|er|de|m|r|\u0433|年|月|日|년|월|일)\b": "",  # as in "1st" and "31 de enero"
    r"^(\d{4})(\d\d)(\d\d)$": r"\1 \2 \3",
    r"^(\d{4} w \d\d)$": r"\1 1",  # a week begins on Monday
    r"^(q \d) (\d{4})$": r"\2 \1",
    " q 1$": " 1",  # and a quarter with its first month
    " q 2$": " 4",
    " q 3$": " 7",
    " q 4$": " 10",
}
DAY_IN_WORDS = r"(?:\d+ )?(?P<month>[^\W\d]{3,})(?: \d\d?)? \d+"  # 31 jan 2020, jan 31 2020, jan 2020
FORMATS = (
    *("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"),  # days
    *("%G w %V %u", "%Y %m", "%m %Y", "%b %Y", "%b %y"),  # weeks and months
)
OPEN_ORDER = r"\d\d? \d\d? \d\d(?:\d\d)?"  # 01 02 2020, which any of the next three may read
DAY_FIRST = ("%d %m %Y", "%d %m %y")
MONTH_FIRST = ("%m %d %Y", "%m %d %y")
YEAR_FIRST = ("%y %m %d",)


def is_date(cell: str) -> bool:
    """Whether the cell has the shape of a date. It may still name a day that does not exist."""
    day = re.sub(STAMP, r"\g<day>", cell[:64])
    if re.fullmatch(f"(?:{WEEKDAY})?(?:{DAY_IN_DIGITS})", day):
        return True
    if not re.search(r"[^\W\d]{3}", day):  # most cells are numbers, and what follows is slow
        return False
    worded = re.fullmatch(DAY_IN_WORDS, _plain(day))
    return worded is not None and any(_month(worded["month"], language) for language in LANGUAGES.split())


def from_text(cells: pd.Series, dayfirst: bool | None) -> np.ndarray:
    """The times, with NaT where a cell is no date."""
    text = pc.utf8_trim_whitespace(pa.array(cells).fill_null(""))
    try:
        filled = pc.if_else(pc.equal(text, ""), None, text)
        return np.asarray(pc.cast(filled, pa.timestamp("us")))
    except pa.ArrowInvalid:  # not plain ISO throughout
        stamps = pa.table({"stamp": pc.extract_regex(text, STAMP)}).flatten().to_pandas()
    codes, distinct = pd.factorize(stamps["stamp.day"])  # days repeat, so each is parsed once
    days = _days(pd.Series(distinct), dayfirst).to_numpy()[codes]
    local = days + since_midnight(stamps["stamp.clock"].replace("", "00:00"))
    utc = local + since_midnight("00:00" + stamps["stamp.offset"])
    return local_or_utc(local, utc)


def local_or_utc(local: np.ndarray, utc: np.ndarray) -> np.ndarray:
    """Daily data keep their own calendar. Within a day only UTC stays in order when the clocks go back."""
    times = pd.unique(local[~np.isnat(local)])
    days = pd.unique(times.astype("datetime64[D]"))
    return local if len(days) == len(times) else utc


def since_midnight(clocks: pd.Series) -> np.ndarray:
    """Times of day, such as "9:30 PM", as spans of time."""
    codes, distinct = pd.factorize(clocks, use_na_sentinel=False)
    times = pd.to_datetime("1970-01-01 " + distinct, format="mixed", errors="coerce", utc=True)
    spans = times.tz_localize(None).to_numpy(dtype=UNIT) - np.datetime64("1970-01-01")
    return spans[codes]


def by_formats(text: pd.Series, formats: Sequence[str]) -> pd.Series:
    """Each cell by the first of the formats that it fits, or NaT."""
    days = pd.Series(pd.NaT, index=text.index, dtype=UNIT)
    for spelling in formats:
        unread = text[days.isna()].dropna()
        found = pd.to_datetime(unread, format=spelling, errors="coerce").astype(UNIT)
        if "%y" in spelling:  # a year of two digits lies in the past
            in_future = found > pd.Timestamp.now() + pd.Timedelta(days=2)
            found = found.mask(in_future, found - pd.DateOffset(years=100))
        days = days.fillna(found)
    return days


def _days(cells: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Dates with no time of day, in any spelling."""
    text = _in_english(cells.map(_plain))
    open_order = text.str.fullmatch(OPEN_ORDER)
    days = by_formats(text.mask(open_order), FORMATS)

    doubtful = text.str.fullmatch(r"[A-Z]\w\w \d\d")  # "May 21" is a month, or a day with no year
    if days.notna().any():  # spellings are mixed where a spreadsheet has turned some dates around
        doubtful |= open_order
    if open_order.any():
        days = days.fillna(_in_best_order(text.where(open_order), dayfirst, example=cells[open_order].iloc[0]))
    if doubtful.any() and not runs_one_way(days.to_numpy(), IN_SEQUENCE):
        example = cells[doubtful].iloc[0]
        raise InputError(f"Dates such as {example!r} have no year, or swapped day and month. Mend them.")
    return days


def _in_best_order(text: pd.Series, dayfirst: bool | None, example: str) -> pd.Series:
    """Dates such as 01 02 2020, with day, month and year in the order that is given or that fits best."""
    if dayfirst is not None:
        return by_formats(text, DAY_FIRST if dayfirst else MONTH_FIRST)
    month_first = by_formats(text, MONTH_FIRST)
    best = max(by_formats(text, DAY_FIRST), month_first, by_formats(text, YEAR_FIRST), key=_merit)
    if _merit(month_first) == _merit(best) and not month_first.equals(best):
        raise InputError(f"Is {example!r} day first? Give dayfirst=True (--dayfirst) or False (--monthfirst).")
    return best


def _merit(days: pd.Series) -> tuple[int, bool, bool]:
    """The best reading makes the most dates, then puts them in sequence, then spaces them evenly."""
    gaps = days.dropna().sort_values().diff()
    in_sequence = runs_one_way(days.to_numpy(), IN_SEQUENCE)
    evenly_spaced = gaps.max() <= 20 * gaps.median()
    return days.count(), in_sequence, evenly_spaced


def _plain(day: str) -> str:
    """The day's plain form: "Mon, 1st Feb. 2020" is "1 feb 2020"."""
    text = " ".join(re.findall(r"\d+|[^\d ]+", words(day)))
    for pattern, replacement in REWRITES.items():
        text = re.sub(pattern, replacement, text)
    return text


def _in_english(text: pd.Series) -> pd.Series:
    """By the language that knows the most of the months: listopad is November in Polish, and October in Croatian."""
    names = text.str.extract(f"^{DAY_IN_WORDS}$")["month"].dropna().unique()

    def translated(language: str) -> dict[str, str]:
        return {name: calendar.month_abbr[month] for name in names if (month := _month(name, language))}

    english = translated("en")
    if len(english) < len(names):
        english = max(map(translated, LANGUAGES.split()), key=len)
    return text.map(lambda day: " ".join(english.get(word, word) for word in day.split()))


@cache
def _month(word: str, language: str) -> int | None:
    """The one month whose name the word is or begins."""
    forms = [context[width] for context in Locale(language).months.values() for width in ("wide", "abbreviated")]
    months = {words(name).split()[-1]: month for form in forms for month, name in form.items()}
    if word in months:
        return months[word]
    beginning = word.replace("mrz", "marz")  # Excel's German March
    found = {month for name, month in months.items() if name.startswith(beginning)}
    return found.pop() if len(found) == 1 else None
