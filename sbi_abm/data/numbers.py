"""Cells -> numbers, with either decimal mark and the signs that people put around them."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sbi_abm.errors import InputError

MISSING = frozenset(
    ["", ".", "..", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "n.a.", "nan", "<na>", "null", "none", "nd"]
) | {"#n/a", "#n/a n/a", "#na", "#nv", "missing"}
# The patterns serve Python and Arrow alike.
CURRENCY = "(?:[A-Z]{0,2}[$€£¥₹₩₽₺¢]|USD|EUR|GB[PXp]|JPY|CHF|CAD|AUD|CNY|INR|PLN|SEK|NOK|DKK|zł|kr)"
ORNAMENT = f" ?{CURRENCY} ?| ?%$"
GROUPING = " '\u2019"
PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


def _pattern(decimal: str, thousands: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{GROUPING}][0-9]{{2,3}})*[{thousands}{GROUPING}][0-9]{{3}})"
    return f"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_COMPILED = {mark: re.compile(pattern) for mark, pattern in NUMBER.items()}


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def _marks(cell: str) -> set[str]:
    """The decimal marks under which the cell is a number."""
    cell = re.sub(ORNAMENT, "", unicodedata.normalize("NFKC", cell)).replace("\u2212", "-").strip("()")
    return {mark for mark, pattern in _COMPILED.items() if pattern.fullmatch(cell)}


def is_number(cell: str) -> bool:
    return bool(_COMPILED["."].fullmatch(cell) or _marks(cell))


def resembles_number(cell: str) -> bool:
    """Whether a cell at the edge of a column was meant as a value, such as "about 100" or "#DIV/0!", and not a note."""
    return bool(re.fullmatch(r"(?i)(?:[a-z.]+ )?\W*\d\S*(?: \S+)?|[-+]?inf(?:inity)?|#[a-z/0]+[!?]", cell.strip()))


def usual_mark(cells: Iterable[str], separator: str) -> str | None:
    """The table's decimal mark, for a column whose own cells, such as 1,234, leave it open."""
    marks = {cell: found for cell in cells if (found := _marks(cell))}
    seen = {"".join(found) for found in marks.values() if len(found) == 1}
    if len(seen) == 1:
        return seen.pop()
    return None if separator == ";" or any("," in cell for cell in marks) else "."


def parse_numbers(cells: pd.Series, decimal: str | None = None, usual: str | None = ".") -> tuple[np.ndarray, ...]:
    """The values, NaN where there is none, and a mask of the cells that are neither numbers nor marked as missing."""
    if cells.dtype.kind in "iuf":
        values = cells.to_numpy(dtype=float, na_value=np.nan)
        return np.where(np.isinf(values), np.nan, values), np.isinf(values)
    cells = cells.astype("string[pyarrow]")
    text = pc.utf8_trim_whitespace(pa.array(cells).fill_null(""))
    missing = np.asarray(pc.is_in(pc.utf8_lower(text), pa.array(sorted(MISSING))))
    valid = _matches(text, PLAIN)
    if decimal == "," or not (decimal or usual == ".") or not (valid | missing).all():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
        text = pc.replace_substring_regex(pc.replace_substring_regex(text, ORNAMENT, ""), r"^\((.*)\)$", r"-\1")
        fits = {mark: _matches(text, pattern) for mark, pattern in NUMBER.items()}
        decimal = decimal or _decimal_mark(cells, fits, usual)
        valid = fits[decimal]
        for mark in GROUPING + ("." if decimal == "," else ","):
            text = pc.replace_substring(text, mark, "")
        text = pc.replace_substring(text, ",", ".")
    values = np.asarray(pc.cast(pc.if_else(valid, text, None), pa.float64()))
    return np.where(np.isinf(values), np.nan, values), ~(np.isfinite(values) | missing)


def parse_sample(sample: list[str]) -> np.ndarray:
    return parse_numbers(pd.Series(sample, dtype=object))[0]


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def _decimal_mark(cells: pd.Series, fits: dict[str, np.ndarray], usual: str | None) -> str:
    points, commas = fits["."].sum(), fits[","].sum()
    if points != commas:
        return "." if points > commas else ","
    marked = cells[fits["."] & np.asarray(cells.str.contains("[.,]").fillna(False), dtype=bool)]
    if usual is None and len(marked):
        raise InputError(
            f"{marked.iloc[0]!r} in row {marked.index[0]} can be read with a decimal point or a decimal comma, and "
            "no other cell settles it. Give decimal='.' or decimal=',' (--decimal)."
        )
    return usual or "."
