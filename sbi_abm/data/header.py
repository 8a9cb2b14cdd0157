"""Among the first rows of a text, the one that names the columns and the one where the data begin."""

from typing import NamedTuple

import pandas as pd

from sbi_abm.data.dates import is_date
from sbi_abm.data.headings import is_known, parse_heading
from sbi_abm.data.numbers import MISSING, is_number, resembles_number
from sbi_abm.data.table import most

Row = list[str]


class Header(NamedTuple):
    names: list[str]  # "" where a column has none
    line: int  # from 0; whatever stands above it is the title
    first_data_line: int


def is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def count_words(cells: Row) -> int:
    """The number of cells that are neither values nor gaps."""
    return sum(not (MISSING.fullmatch(cell) or is_value(cell)) for cell in cells)


class _DataRows:
    """What rows of data look like, going by some typical ones."""

    def __init__(self, typical: list[Row]) -> None:
        self.columns = list(zip(*typical, strict=True))
        self.valued = [i for i, cells in enumerate(self.columns) if most([is_value(cell) for cell in cells])]
        dated = (i for i in self.valued if most([is_date(cell) for cell in self.columns[i]]))
        self.date = next(dated, None)  # the first column of dates

    def has_date(self, row: Row) -> bool:
        return self.date is not None and is_date(row[self.date])

    def include(self, row: Row) -> bool:
        """Whether the row has values where these have theirs."""
        if self.date is not None and not self.has_date(row):
            return False
        cells = [row[i] for i in self.valued]
        enough_values = sum(map(is_value, cells)) >= min(2, len(cells))
        few_words = 2 * count_words(cells) < max(len(cells), 1)
        return enough_values and few_words

    def may_be_named_by(self, row: Row) -> bool:
        """Whether the row has a known name, or words above at least half of the columns of numbers."""
        if self.has_date(row) or not count_words(row):
            return False
        named = [i for i in self.valued if i != self.date and row[i] and not is_number(row[i])]
        return 2 * len(named) >= max(len(self.valued) - 1, 1) or any(map(is_known, row))

    def begin_like(self, row: Row) -> bool:
        """Whether the row has a date or a number where these have their date, or else their first number."""
        return is_value(row[self.valued[0] if self.date is None else self.date])

    def may_have_spoilt(self, row: Row) -> bool:
        """Whether the row may be one of these with a bad date or number."""
        if row[0] == "Ticker":  # and tickers may be numbers
            return False
        return any(map(resembles_number if self.date is None else is_number, row))


def find_header(rows: list[Row], typical: list[Row]) -> Header:
    """The header among a text's first `rows`. None of them is shorter than the `typical` rows of data."""
    data = _DataRows(typical)
    width = len(data.columns)
    first_whole = next((line for line, row in enumerate(rows) if data.include(row)), 0)
    candidates = [line for line in range(first_whole) if data.may_be_named_by(rows[line])]
    if not candidates:
        return _without_names(rows[first_whole], first_whole, data)

    def merit(line: int) -> tuple[int, int, int]:
        return sum(map(is_known, rows[line])), count_words(rows[line][:width]), line

    # Rows of tickers or units may follow the names, and a title may come just before them.
    below_any_blank = [line for line in candidates if all(map(any, rows[line : candidates[-1]]))]
    top = max(below_any_blank, key=merit)

    # A first row with a gap or a bad cell is data too: the one is bridged, and the other reported.
    start = next((line for line in range(top + 1, first_whole) if data.begin_like(rows[line])), first_whole)
    if start - 1 > top and data.may_have_spoilt(rows[start - 1]):
        start -= 1

    names = [name.lstrip("# ") for name in rows[top]]
    neighbours = [rows[line] for line in range(max(top - 1, 0), start) if line != top]
    return Header(_with_tickers(names, neighbours), top, start)


def _without_names(row: Row, line: int, data: _DataRows) -> Header:
    """The first row is data, unless it is the 0, 1, ... that pandas writes above columns with no names."""
    blank = [""] * len(data.columns)
    cells = [cell for cell in row if cell]
    counts = cells == [str(i) for i in range(len(cells))]
    data_have_decimals = all("." in cell for cell in data.columns[-1] if cell)
    if counts and data_have_decimals:
        return Header(row if len(cells) > 1 else blank, line, line + 1)
    return Header(blank, line, line)


def _with_tickers(names: list[str], neighbours: list[Row]) -> list[str]:
    """Adds the row of tickers that stands above or below a row of fields, as in Close, Close, Open, Open."""
    fields = [name for name in names if parse_heading(name).field]
    fields_repeat = len(set(fields)) < len(fields)
    for row in neighbours:
        says_so = bool(fields) and row[0].lower() in ("ticker", "symbols") and all(row[1:])
        tells_fields_apart = fields_repeat and len(set(row) - {""}) > 1
        if says_so or tells_fields_apart:
            tickers = pd.Series(row).replace("", None).ffill().fillna("")  # merged cells are written once
            joined = [f"{name} {ticker}".strip() for name, ticker in zip(names, tickers, strict=False)]
            if names.count(names[0]) == 1:  # the first cells only label the rows of the header
                joined[0] = ""
            return joined
    if any(row[0] == "Date" for row in neighbours):  # pandas puts the index's name on a row of its own
        return ["Date", *names[1:]]
    return names
