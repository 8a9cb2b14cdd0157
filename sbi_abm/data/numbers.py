"""Cells -> numbers, with either decimal mark and the signs that people put around them."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError

GARBLED = "\ufffd"  # what a byte becomes where the encoding does not know it
DASHES = ("", ".", "..", "-", "--", "\u2013", "\u2014", "?", GARBLED)
MISSING = {
    *DASHES,
    "na",
    "n/a",
    "n.a.",
    "nan",
    "<na>",
    "null",
    "none",
    "nd",
    "#n/a",
    "#n/a n/a",
    "#na",
    "#nv",
    "missing",
}
CURRENCY = f"(?:[A-Z]{{0,2}}[$€£¥₹₩₽₺¢{GARBLED}]|USD|EUR|GB[PXp]|JPY|CHF|CAD|AUD|CNY|INR|PLN|SEK|NOK|DKK|zł|kr)"
GROUPING = f" '\u2019{GARBLED}"
ORNAMENT = f"^([-+(]?){CURRENCY} ?|[ {GARBLED}]?(?:{CURRENCY}|%)$"
PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
REWRITES = {"\u2212": "-", ORNAMENT: r"\1", r"^\((.*)\)$": r"-\1", "K$": "e3", "M$": "e6", "B$": "e9"}


def _pattern(decimal: str, thousands: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{GROUPING}][0-9]{{2,3}})*[{thousands}{GROUPING}][0-9]{{3}})"
    return f"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def _marks(cell: str) -> str:
    """The decimal marks under which the cell is a number."""
    cell = re.sub(ORNAMENT, r"\1", unicodedata.normalize("NFKC", cell)).replace("\u2212", "-").strip("()")
    return "".join(mark for mark, pattern in NUMBER.items() if re.fullmatch(pattern, cell))


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(PLAIN, cell) or _marks(cell))


def resembles_number(cell: str) -> bool:
    """Whether a cell at the edge of a column was meant as a value, such as "about 100" or "#DIV/0!", and not a note."""
    return bool(re.fullmatch(r"(?i)(?:[a-z.]+ )?\W*\d\S*(?: \S+)?|[-+]?inf(?:inity)?|#[a-z/0]+[!?]", cell.strip()))


def usual_mark(cells: Iterable[str], separator: str) -> str | None:
    """The decimal mark of a table with these cells, or None where they leave it open."""
    marks = {cell: found for cell in cells if (found := _marks(cell))}
    if len(certain := set(marks.values()) - {".,"}) == 1:
        return certain.pop()
    return None if separator == ";" or any("," in cell for cell in marks) else "."


def parse_numbers(cells: pd.Series, decimal: str | None = None, usual: str | None = ".") -> np.ndarray:
    """The values: NaN where a cell is marked as missing, and infinite where it is not a number either."""
    if cells.dtype.kind in "iuf":
        return cells.to_numpy(dtype=float, na_value=np.nan, copy=True)
    text = cells.astype("string[pyarrow]").fillna("").str.strip()
    valid = text.str.fullmatch(PLAIN)
    missing = text[~valid].str.lower().isin(MISSING).reindex(text.index, fill_value=False)
    if (decimal or usual) != "." or not (valid | missing).all():
        garbled = text.str.startswith(GARBLED)
        text = text.str.normalize("NFKC")
        for pattern, replacement in REWRITES.items():
            text = text.str.replace(pattern, replacement, regex=True)
        decimal = decimal or _decimal_mark(text, usual)
        # A lost character before every number is a currency. Before some, it may be a minus.
        valid = text.str.fullmatch(NUMBER[decimal]) & (~garbled | (garbled | missing).all())
        text = text.str.replace(f"[^-+0-9eE{decimal}]", "", regex=True).str.replace(",", ".")
    values = text.where(valid).astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.inf)
    return np.where(missing, np.nan, values)


def _decimal_mark(text: pd.Series, usual: str | None) -> str:
    points = text.str.fullmatch(NUMBER["."])
    commas = text.str.fullmatch(NUMBER[","])
    if points.sum() != commas.sum():
        return "." if points.sum() > commas.sum() else ","
    if usual is None and len(marked := text[points & text.str.contains("[.,]")]):
        raise InputError(
            f"{marked.iloc[0]!r} in row {marked.index[0]} can be read with a decimal point or a decimal comma, and "
            "no other cell settles it. Give decimal='.' or decimal=',' (--decimal)."
        )
    return usual or "."
