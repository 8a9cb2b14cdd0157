"""Cells -> numbers, with either decimal mark and the signs that people put around them."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice
from statistics import mode

import numpy as np
import pandas as pd

GARBLED = "\ufffd"  # what a byte becomes where the encoding does not know it
MINUS = "\u2212"

# Nothing, a dash or a dot, or a word such as N/A. One group, since pandas 2 anchors only the first and last of bare
# alternatives.
MISSING = re.compile("(?i:[-.?\u2013\u2014\ufffd]{0,2}|#?n/?a(?: n/a)?|n[.]a[.]|nan|<na>|null|none|nd|#nv|missing)")
# As programs write numbers: -1234.5 or 1.2e-3.
EXPONENT = "(?:[eE][-+]?[0-9]+)?"
PLAIN = rf"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){EXPONENT}"
CURRENCY = f"(?:[A-Z]{{0,2}}[$€£¥₹₩₽₺¢{GARBLED}]|USD|EUR|GB[PXp]|JPY|CHF|CAD|AUD|CNY|INR|PLN|SEK|NOK|DKK|zł|kr)"
# A currency before the digits, or a currency or % after them. The group holds the sign that may stand first.
UNIT = f"^([-+(]?){CURRENCY} ?|[ {GARBLED}]?(?:{CURRENCY}|%)$"
# From what people write to digits, in this order.
REWRITES = {
    MINUS: "-",
    UNIT: r"\1",
    r"^\((.*)\)$": r"-\1",  # accountants put losses in brackets
    r"^(.*[0-9])-$": r"-\1",  # or the minus last
    "K$": "e3",
    "M$": "e6",
    "B$": "e9",
}
# A number with something around it ("about 100"), infinity, or a spreadsheet's error ("#DIV/0!").
MEANT_AS_NUMBER = re.compile(r"(?i)(?:[a-z.]+ )?\W*\d\S*(?: \S+)?|[-+]?inf(?:inity)?|#[a-z/0]+[!?]")


def _number_pattern(decimal: str, thousands: str) -> str:
    """Matches a number with these marks. Spaces and apostrophes part thousands too, and India groups by two."""
    mark = f"[{thousands} '\u2019{GARBLED}]"
    grouped = f"[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{2,3}})*{mark}[0-9]{{3}}"
    whole = f"(?:[0-9]+|{grouped})"
    return f"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+){EXPONENT}"


NUMBER = {".": _number_pattern(".", thousands=","), ",": _number_pattern(",", thousands=".")}


def _possible_marks(cell: str) -> list[str]:
    """The decimal marks under which the cell is a number."""
    cell = unicodedata.normalize("NFKC", cell)
    cell = re.sub(UNIT, r"\1", cell)
    cell = cell.replace(MINUS, "-").strip("()").removesuffix("-")
    return [mark for mark, pattern in NUMBER.items() if re.fullmatch(pattern, cell)]


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(PLAIN, cell) or _possible_marks(cell))


def resembles_number(cell: str) -> bool:
    """Whether a cell at the edge of a column was meant as a value, and not as a note."""
    return bool(MEANT_AS_NUMBER.fullmatch(cell.strip()))


def decimal_mark(cells: Iterable[str]) -> str:
    """The mark of most of the first cells that have only one reading, as 1,234 has not. "" if there are none."""
    certain = (marks[0] for marks in map(_possible_marks, cells) if len(marks) == 1)
    votes = list(islice(certain, 9))
    return mode(votes) if votes else ""


def parse_numbers(cells: pd.Series, decimal: str) -> np.ndarray:
    """The values: NaN where a cell is marked as missing, and infinite where it is not a number either."""
    if cells.dtype.kind in "iuf":
        return cells.to_numpy(dtype=float, na_value=np.nan, copy=True)
    text = cells.astype("string[pyarrow]").fillna("").str.strip()
    missing = text.str.fullmatch(MISSING.pattern)
    plain = text.str.fullmatch(PLAIN)
    all_plain = decimal == "." and (plain | missing).all()
    numbers = text.where(plain) if all_plain else _made_plain(text, decimal, missing)
    values = numbers.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.inf)
    return np.where(missing, np.nan, values)


def _made_plain(text: pd.Series, decimal: str, missing: pd.Series) -> pd.Series:
    """Each number as a program would write it, and NA in place of the other cells."""
    garbled = text.str.startswith(GARBLED)
    text = text.str.normalize("NFKC")
    for pattern, replacement in REWRITES.items():
        text = text.str.replace(pattern, replacement, regex=True)
    valid = text.str.fullmatch(NUMBER[decimal])
    # A lost character before every number is a currency. Before some, it may be a minus.
    if not (garbled | missing).all():
        valid &= ~garbled
    ungrouped = text.str.replace(f"[^-+0-9eE{decimal}]", "", regex=True)
    return ungrouped.str.replace(",", ".").where(valid)
