"""Cells -> numbers, with either decimal mark and the signs that people put around them."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice
from statistics import mode

import numpy as np
import pandas as pd

GARBLED = "\ufffd"  # what a byte becomes where the encoding does not know it
# One group, since pandas 2 anchors only the first and last of bare alternatives.
MISSING = re.compile("(?i:[-.?\u2013\u2014\ufffd]{0,2}|#?n/?a(?: n/a)?|n[.]a[.]|nan|<na>|null|none|nd|#nv|missing)")
CURRENCY = f"(?:[A-Z]{{0,2}}[$€£¥₹₩₽₺¢{GARBLED}]|USD|EUR|GB[PXp]|JPY|CHF|CAD|AUD|CNY|INR|PLN|SEK|NOK|DKK|zł|kr)"
GROUPING = f" '\u2019{GARBLED}"
ORNAMENT = f"^([-+(]?){CURRENCY} ?|[ {GARBLED}]?(?:{CURRENCY}|%)$"
PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
REWRITES = {"\u2212": "-", ORNAMENT: r"\1", r"^\((.*)\)$": r"-\1", "K$": "e3", "M$": "e6", "B$": "e9"}
_GROUPED = f"[1-9][0-9]{{0,2}}(?:[T{GROUPING}][0-9]{{2,3}})*[T{GROUPING}][0-9]{{3}}"  # T parts the thousands
_NUMBER = f"[-+]?(?:(?:[0-9]+|{_GROUPED})(?:[D][0-9]*)?|[D][0-9]+)(?:[eE][-+]?[0-9]+)?"  # D is the decimal mark
NUMBER = {decimal: _NUMBER.replace("D", decimal).replace("T", thousands) for decimal, thousands in (".,", ",.")}


def _marks(cell: str) -> str:
    """The decimal marks under which the cell is a number."""
    cell = re.sub(ORNAMENT, r"\1", unicodedata.normalize("NFKC", cell)).replace("\u2212", "-").strip("()")
    return "".join(mark for mark, pattern in NUMBER.items() if re.fullmatch(pattern, cell))


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(PLAIN, cell) or _marks(cell))


def resembles_number(cell: str) -> bool:
    """Whether a cell at the edge of a column was meant as a value, such as "about 100" or "#DIV/0!", and not a note."""
    return bool(re.fullmatch(r"(?i)(?:[a-z.]+ )?\W*\d\S*(?: \S+)?|[-+]?inf(?:inity)?|#[a-z/0]+[!?]", cell.strip()))


def decimal_mark(cells: Iterable[str]) -> str:
    """The mark of most of the first cells that have only one reading, as 1,234 has not. "" if there are none."""
    certain = (marks for marks in map(_marks, cells) if len(marks) == 1)
    return mode([*islice(certain, 9), ""])


def parse_numbers(cells: pd.Series, decimal: str) -> np.ndarray:
    """The values: NaN where a cell is marked as missing, and infinite where it is not a number either."""
    if cells.dtype.kind in "iuf":
        return cells.to_numpy(dtype=float, na_value=np.nan, copy=True)
    text = cells.astype("string[pyarrow]").fillna("").str.strip()
    missing = text.str.fullmatch(MISSING.pattern)
    valid = text.str.fullmatch(PLAIN)
    if decimal == "," or not (valid | missing).all():
        garbled = text.str.startswith(GARBLED)
        text = text.str.normalize("NFKC")
        for pattern, replacement in REWRITES.items():
            text = text.str.replace(pattern, replacement, regex=True)
        # A lost character before every number is a currency. Before some, it may be a minus.
        valid = text.str.fullmatch(NUMBER[decimal]) & (~garbled | (garbled | missing).all())
        text = text.str.replace(f"[^-+0-9eE{decimal}]", "", regex=True).str.replace(",", ".")
    values = text.where(valid).astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.inf)
    return np.where(missing, np.nan, values)
