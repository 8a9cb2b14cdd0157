"""Find the table in a text: its separator, its header, and the lines that are not part of it."""

import csv
import re
from statistics import mode

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from sbi_abm.data.dates import is_date
from sbi_abm.data.headings import is_known, parse_heading
from sbi_abm.data.numbers import MISSING, is_number, resembles_number
from sbi_abm.data.table import Table, check_size
from sbi_abm.errors import InputError

HEAD = 500  # lines in which the table must begin
Rows = list[list[str]]


def split_text(text: str, separator: str | None = None) -> Table:
    """The table in a text, without its titles and notes. The separator is inferred unless it is given."""
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    separator = separator or _separator(text[: 1 << 22].split("\n")[:HEAD])
    # Arrow sees no quote behind a space, and nobody quotes the comma in May 21, 2021.
    repairs = {f'([{separator}]) +"': r'\1"', r"([A-Za-z]{3}\.? \d\d?), ?(?=\d{4},)": r"\1 "}
    if separator == " ":  # columns lined up by spaces, where a time of day stays with its date
        repairs = {r"(?m)^[# ]+| +$": "", r" +(?! |\d\d?:\d\d)": "\t"}
        separator = "\t"
    for pattern, replacement in repairs.items():
        text = re.sub(pattern, replacement, text) if re.search(pattern, text[:20_000]) else text
    lines = text[: 1 << 22].split("\n")[:HEAD]
    rows = [_fields(line, separator) for line in lines]
    body = [row for row in rows if any(map(_is_value, row))]
    if not body:
        raise InputError(f"It holds no numbers, and {f'begins {text[:60]!r}' if text.strip() else 'is empty'}.")
    body = body[len(body) // 2 :]  # surely below any title
    width = mode(map(len, body))
    check_size(text.count("\n") - 1, width)
    body = [row for row in body if len(row) == width][:50]
    top, start, names = _header([row + [""] * (width - len(row)) for row in rows], body)
    if any(names) and (len(rows[top]) < max(map(_used, body)) or _used(names) > width):
        raise InputError(f"Row {top + 1} has {len(rows[top])} names, but the rows have {width} cells. Name each once.")
    cells = _cells(text.split("\n", start)[-1], separator, width, first_row=start + 1)
    second = _second_table(cells, rows[top][:width] if any(names) else [])
    notes = (f"left out a second table from row {second} on",) if second else ()
    return Table(cells.loc[: second - 1] if second else cells, names[:width], " ".join(lines[:top]), separator, notes)


def _fields(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _used(row: list[str]) -> int:
    """The number of cells up to the last filled one."""
    return max((i + 1 for i, cell in enumerate(row) if cell), default=0)


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _words(cells: list[str]) -> int:
    """The number of cells that are neither values nor gaps."""
    return sum(not (MISSING.fullmatch(cell) or _is_value(cell)) for cell in cells)


def _separator(lines: list[str]) -> str:
    """The first that splits most lines of data. A comma comes late, because numbers and dates hold commas too."""
    body = [line.strip(" ") for line in lines if re.search(r"\d", line)]
    body = body[len(body) // 2 :]
    if all(map(is_number, body)) and not re.fullmatch(r"\D*,\D*", lines[0]):
        # 101,25 is one number, unless what stands before the commas counts the rows.
        steps = np.sign(np.diff([int(match[1]) for line in body if (match := re.match(r"(\d+)[, ]", line))]))
        if abs(steps.sum()) < max(len(body) - 1, 1):
            return "\t"
    return next((mark for mark in "\t;|, " if 2 * sum(len(_fields(s, mark)) > 1 for s in body) > len(body)), ",")


def _header(rows: Rows, body: Rows) -> tuple[int, int, list[str]]:
    """The header's row, the first row of data, and the names. `body` holds typical rows of data."""
    columns = list(zip(*body, strict=True))
    values = [i for i, column in enumerate(columns) if 2 * sum(map(_is_value, column)) > len(column)]
    dates = [i for i in values if 2 * sum(map(is_date, columns[i])) > len(body)][:1]

    def is_data(row: list[str]) -> bool:
        cells = [row[i] for i in values]
        enough = sum(map(_is_value, cells)) >= min(2, len(values))
        return enough and all(is_date(row[i]) for i in dates) and 2 * _words(cells) < max(len(cells), 1)

    def is_header(row: list[str]) -> bool:
        named = [i for i in values if i not in dates and row[i] and not is_number(row[i])]
        wide = 2 * len(named) >= max(len(values) - 1, 1) or any(map(is_known, row))
        return wide and _words(row) > 0 and not any(is_date(row[i]) for i in dates)

    first = next((i for i, row in enumerate(rows) if is_data(row)), 0)
    above = [i for i in range(first) if is_header(rows[i])]
    if not above:  # pandas heads columns that have no names with 0, 1, ...
        cells = [cell for cell in rows[first] if cell]
        numbered = cells == list(map(str, range(len(cells)))) and all("." in cell for cell in columns[-1] if cell)
        return first, first + numbered, rows[first] if numbered and len(cells) > 1 else [""] * len(columns)
    # Rows of tickers or units may follow the names, and a title may come just before them.
    block = [i for i in above if all(any(row) for row in rows[i : above[-1]])]
    top = max(block, key=lambda i: (sum(map(is_known, rows[i])), _words(rows[i][: len(columns)]), i))
    start = next((i for i in range(top + 1, first) if _is_value(rows[i][(dates or values)[0]])), first)
    if start > top + 1 and any(map(is_number if dates else resembles_number, rows[start - 1])):
        start -= rows[start - 1][0] != "Ticker"  # a first row with a bad date or number, which must be reported
    others = [rows[i] for i in range(max(top - 1, 0), start) if i != top]
    return top, start, _with_tickers([name.lstrip("# ") for name in rows[top]], others)


def _with_tickers(names: list[str], others: Rows) -> list[str]:
    """Add the row of tickers that stands above or below a row of fields, as in Close, Close, Open, Open."""
    fields = [name for name in names if parse_heading(name).field]
    repeated = len(set(fields)) < len(fields)
    for row in others:
        if (fields and row[0].lower() in ("ticker", "symbols") and all(row[1:])) or (repeated and len({*row, ""}) > 2):
            tickers = pd.Series(row).replace("", None).ffill().fillna("")  # merged cells are written once
            joined = [f"{name} {ticker}".strip() for name, ticker in zip(names, tickers, strict=False)]
            return joined if names.count(names[0]) > 1 else ["", *joined[1:]]
    return ["Date", *names[1:]] if any(row[0] == "Date" for row in others) else names


def _cells(text: str, separator: str, width: int, first_row: int) -> pd.DataFrame:
    """Every cell as text, indexed by row. Arrow splits the regular rows, and hands back the others."""
    ragged: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[first_row + row.number - 1] = _fields(row.text, separator)
        return "skip"

    names = [str(i) for i in range(width)]
    data = text.rstrip("\n").encode() + b"\n"
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, invalid_row_handler=set_aside),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    cells = table.combine_chunks().to_pandas().set_axis(range(width), axis=1)
    cells.index = pd.RangeIndex(first_row, first_row + len(cells) + len(ragged)).difference(list(ragged))
    # A row may leave out cells that are often empty. With any other count, its values may be in the wrong columns.
    needed = np.flatnonzero((cells.iloc[:HEAD] != "").mean() > 0.95).max(initial=-1) + 1
    for number, row in ragged.items():
        if not needed <= _used(row) <= width and _is_value(row[0]) and any(map(is_number, row[1:])):
            raise InputError(f"Row {number} has {_used(row)} cells, but the others have {width}. Mend or delete it.")
    if ragged:
        mended = [(row + [""] * width)[:width] for row in ragged.values()]
        cells = pd.concat([cells, pd.DataFrame(mended, index=list(ragged))]).sort_index()
    if len(cells) < data.count(b"\n"):  # a note may span lines, but a stray quote swallows rows
        swallows = cells.apply(lambda column: column.str.contains(r"\n\W*\d")).any(axis=1)
        if swallows.any():
            raise InputError(f"A quote in row {swallows.idxmax()} is not closed on its line. Close it, or remove it.")
    return cells


def _second_table(cells: pd.DataFrame, header: list[str]) -> int | None:
    """The row of a title above a header that comes again. With no title, the header continues the first table."""
    last = _used(header) - 1
    for i in np.flatnonzero(cells[last].str.strip() == header[last]) if last > 0 else ():
        title = [cell.strip() for cell in cells.iloc[i - 1]]
        if i > 1 and _used(title) == _words(title) == 1:
            return cells.index[i - 1]
    return None
