"""Text or numbers -> times. The spelling and the language are decided from the whole column, never cell by cell."""

import calendar
import re
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from babel import Locale

from sbi_abm.data.headings import words
from sbi_abm.data.pace import runs_one_way
from sbi_abm.errors import InputError

LANGUAGES = "en af az bg ca cs da de el es et fi fr hr hu id is it lt lv ms nb nl pl pt ro ru sk sl sq sr sv tr uk"
CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
ZONE = r" ?(?:Z|[A-Z]{2,4})?(?P<offset>[-+]\d\d(?::?\d\d)?)?(?: [A-Za-z_/]+)?"
STAMP = rf"(?s)^(?P<day>.*?)(?:(?:T|,? +)(?P<clock>{CLOCK}|\d{{6}}){ZONE})?$"
IN_DIGITS = (
    r"\d{1,4}(?:[-/_ ]\d\d?[-/_ ]|\. ?\d\d?\. ?)(?:\d\d?|\d{4})\.?|\d{4}(?:[^-.,\d]+\d\d?){2}\D*|\d{4}[-/M]\d\d?"
    r"|\d\d?/\d{4}|\d{4}[-: ]?(?:Q\d|W\d\d)|Q\d[-/ ]?\d{4}|(?:1[6-9]|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"
)
WORDED = r"(?:\d+ )?([^\W\d]{3,})(?: \d\d?)? \d+"
# From a day's words and numbers, parted by spaces, to what FORMATS and ORDERS read.
REWRITES = {
    r"^(?:mon|tue|wed|thu|fri|sat|sun)\w* | (?:st|nd|rd|th|er|de|m|r|\u0433|年|月|日|년|월|일)\b": "",
    r"^(\d{4})(\d\d)(\d\d)$": r"\1 \2 \3",
    r"^(\d{4} w \d\d)$": r"\1 1",
    r"^(q \d) (\d{4})$": r"\2 \1",
    **{f" q {quarter}$": f" {3 * quarter - 2}" for quarter in range(1, 5)},
}
FORMATS = "%Y %m %d|%d %b %Y|%b %d %Y|%Y %b %d|%d %b %y|%b %d %y|%G w %V %u|%Y %m|%m %Y|%b %Y|%b %y"
ORDERS = {"day": "%d %m %Y|%d %m %y", "month": "%m %d %Y|%m %d %y", "year": "%y %m %d"}
YEAR_FIRST = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
UNIT = "datetime64[us]"


def _plain(day: str) -> str:
    """A day's words and numbers, parted by spaces, in a form that FORMATS or ORDERS can read."""
    text = " ".join(re.findall(r"\d+|[^\d ]+", words(day)))
    for pattern, replacement in REWRITES.items():
        text = re.sub(pattern, replacement, text)
    return text


@cache
def _month(word: str, language: str) -> int | None:
    """The one month whose name the word is or begins."""
    forms = [context[width] for context in Locale(language).months.values() for width in ("wide", "abbreviated")]
    names = {words(name).split()[-1]: month for form in forms for month, name in form.items()}
    found = {month for name, month in names.items() if name.startswith(word.replace("mrz", "marz"))}
    return names.get(word) or (found.pop() if len(found) == 1 else None)


def _in_english(text: pd.Series) -> pd.Series:
    """By the language that knows the most of the months: listopad is November in Polish, and October in Croatian."""
    names = text.str.extract(f"^{WORDED}$")[0].dropna().unique()
    languages = ["en"] if all(_month(name, "en") for name in names) else LANGUAGES.split()
    language = max(languages, key=lambda language: sum(bool(_month(name, language)) for name in names))
    english = {name: calendar.month_abbr[month] for name in names if (month := _month(name, language))}
    return text.map(lambda day: " ".join(english.get(word, word) for word in day.split()))


def is_date(cell: str) -> bool:
    """Whether the cell has the shape of a date. It may still name a day that does not exist."""
    day = re.sub(STAMP, r"\g<day>", cell[:64])
    if re.fullmatch(rf"(?:[MTWFS]\w+\.?,? )?(?:{IN_DIGITS})", day):
        return True
    worded = re.search(r"[^\W\d]{3}", day) and re.fullmatch(WORDED, _plain(day))
    return bool(worded and any(_month(worded[1], language) for language in LANGUAGES.split()))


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
    local = _days(pd.Series(days), dayfirst).to_numpy()[codes] + since_midnight(parts[".clock"].replace("", "00:00"))
    return local_or_utc(local, local + since_midnight("00:00" + parts[".offset"]))


def since_midnight(clocks: pd.Series) -> np.ndarray:
    """Times of day, such as "9:30 PM", as spans of time."""
    codes, distinct = pd.factorize(clocks, use_na_sentinel=False)
    times = pd.to_datetime("1970-01-01 " + distinct, format="mixed", errors="coerce", utc=True)
    return (times.tz_localize(None).to_numpy(dtype=UNIT) - np.datetime64("1970-01-01"))[codes]


def _days(cells: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Dates with no time of day, in any spelling."""
    text = _in_english(cells.map(_plain))
    open_order = text.str.fullmatch(r"\d\d? \d\d? \d\d(?:\d\d)?")
    days = _by_formats(text.mask(open_order), FORMATS)
    # Only their order shows that "May 21" is a month, or that a spreadsheet has not turned some dates around.
    doubtful = cells[text.str.fullmatch(r"[A-Z]\w\w \d\d") | (open_order & days.notna().any())]
    if open_order.any():
        days = days.fillna(_best_order(text.where(open_order), dayfirst, example=cells[open_order].iloc[0]))
    if len(doubtful) and not runs_one_way(days.to_numpy(), 0.98):
        raise InputError(f"Dates such as {doubtful.iloc[0]!r} have no year, or swapped day and month. Mend them.")
    return days


def _by_formats(text: pd.Series, formats: str) -> pd.Series:
    """Each cell by the first of the formats that it fits."""
    days = pd.Series(pd.NaT, index=text.index, dtype=UNIT)
    for spelling in formats.split("|"):
        found = pd.to_datetime(text[days.isna()].dropna(), format=spelling, errors="coerce").astype(UNIT)
        if "%y" in spelling:  # data are not from the future
            found = found.mask(found > pd.Timestamp.now() + pd.Timedelta(days=2), found - pd.DateOffset(years=100))
        days = days.fillna(found)
    return days


def _best_order(text: pd.Series, dayfirst: bool | None, example: str) -> pd.Series:
    """The order of day and month that makes the most dates, then puts them in sequence, then spaces them evenly."""

    def score(days: pd.Series) -> tuple[int, bool, bool]:
        gaps = days.dropna().sort_values().diff()
        return days.count(), runs_one_way(days.to_numpy(), 0.98), gaps.max() <= 20 * gaps.median()

    orders = ORDERS if dayfirst is None else ["day" if dayfirst else "month"]
    readings = [_by_formats(text, ORDERS[order]) for order in orders]
    best = max(readings, key=score)
    if any(score(days) == score(best) and not days.equals(best) for days in readings[1:2]):
        raise InputError(f"Is {example!r} day first? Give dayfirst=True (--dayfirst) or False (--monthfirst).")
    return best


def from_numbers(values: np.ndarray, dayfirst: bool | None) -> np.ndarray | None:
    """From compact dates, years with a fraction, spreadsheet serials or epoch times. None if they only count."""
    known = np.unique(values[~np.isnan(values)])
    low, middle, high = known[[0, len(known) // 2, -1]]
    if low >= 1600 and high < 2100:
        return _from_years(values)
    if not (known % 1).any() and low > 100 and high < 1e14:
        text = pd.Series(values).astype("int64[pyarrow]").astype("string")
        digits = len(str(int(middle)))
        times = _by_formats(text, YEAR_FIRST[digits]) if digits in YEAR_FIRST else None
        if times is not None and times.between("1600", "2100").sum() > 0.9 * text.count():
            return times.to_numpy()
        # 31012020, less any leading zeros. As short as serials, it takes many to tell, and the year must lead.
        spaced = text.str.zfill(6 if high < 1e6 else 8).str.replace(r"^(\d\d)(\d\d)", r"\1 \2 ", regex=True)
        orders = ORDERS.values() if high >= 1e5 else [ORDERS["year"]] if len(known) >= 50 else []
        fits = any(_by_formats(spaced.dropna()[:500], formats).notna().mean() > 0.9 for formats in orders)
        if fits and high - low >= len(known):  # a count skips nothing
            return from_text(spaced, dayfirst)
    if low >= 1000 and 10_000 < middle < 80_000:
        return np.datetime64("1899-12-30", "us") + np.round(values * 86_400).astype("timedelta64[s]")
    if max(high, -low) < 1e8:
        return None
    # Seconds since 1970, or thousandths of them and so on. From 1980 on each value shows its own unit.
    per_second = 1000 ** np.floor(np.log10(np.maximum(np.abs(values), 1e7) / 1e7) / 3)
    per_second = per_second if np.nanmin(values / per_second) > 3e8 else np.nanmax(per_second)
    return np.round(values * (1e6 / per_second)).astype(UNIT)


def _from_years(values: np.ndarray) -> np.ndarray:
    """1950.01 is January where every fraction is a month's number, and otherwise a share of the year."""
    years, share = np.divmod(values, 1)
    start = np.datetime64("1970") + (years - 1970).astype("timedelta64[Y]")
    for months in np.round(100 * share - 1, 6), np.round(12 * share, 1):
        if np.isin(months[~np.isnan(months)], range(12)).all():
            return (start + months.astype("timedelta64[M]")).astype(UNIT)
    return start.astype(UNIT) + np.round(share * (365 + (years % 4 == 0))).astype("timedelta64[D]")
