"""Find the table in a text: its separator, its header, and the lines that are not part of it."""

import csv
import re
from collections import Counter
from statistics import mode

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from sbi_abm.data.dates import is_date
from sbi_abm.data.headings import is_known, parse_heading
from sbi_abm.data.numbers import is_missing, is_number, resembles_number
from sbi_abm.data.table import TEXT, Table, check_size
from sbi_abm.errors import InputError

HEAD = 500  # lines in which the table must begin
Rows = list[list[str]]


def split_text(text: str, separator: str | None = None) -> Table:
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    check_size(text.count("\n") - 1)
    separator = separator or _separator(_head(text))
    aligned = separator == " "
    if aligned:
        text, separator = re.sub(r"(?m)^[# ]+| +$", "", text), "\t"
        text = re.sub(r" +(?! |\d\d?:\d\d)", "\t", text)
    lines = _head(text)
    rows = [_fields(line, separator) for line in lines]
    body = [row for row in rows if any(map(_is_value, row))]
    if not body:
        found = next((f"begins {line[:60]!r}" for line in lines if line.strip()), "is empty")
        raise InputError(f"Expected rows of prices or returns, but found no numbers. The file {found}.")
    width = mode(map(len, body[len(body) // 2 :]))
    check_size(0, width)
    top, start, names = _header(rows, [row for row in body if len(row) == width])
    used = max(len(_trimmed(row)) for row in body[len(body) // 2 :] if len(row) == width)
    if names and (len(rows[top]) < used or (aligned and len(rows[top]) > width)):
        raise InputError(
            f"The header in row {top + 1} has {len(rows[top])} names, but the rows have {used} cells. "
            "Give each column one name, and put quotes around any cell that holds the separator."
        )
    data = (text[sum(len(line) + 1 for line in lines[:start]) :].rstrip("\n") + "\n").encode()
    cells = _cells(data, separator, width, max(width, len(names)), first_row=start + 1)
    cells, notes = _first_table(cells, rows[top] if names else [])
    return Table(cells, (names + [""] * width)[:width], " ".join(lines[:top]), separator, notes)


def _head(text: str) -> list[str]:
    return text[: 1 << 22].split("\n", HEAD)[:HEAD]


def _fields(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:  # a cell of more than 128 KiB: not a row of a table
        return []


def _trimmed(row: list[str]) -> list[str]:
    return row[: max((i + 1 for i, cell in enumerate(row) if cell), default=0)]


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _is_word(cell: str) -> bool:
    return not (is_missing(cell) or _is_value(cell))


def _separator(lines: list[str]) -> str:
    """The first that splits most lines of data. A comma comes late, because numbers and dates hold commas too."""
    body = [line.strip(" ") for line in lines if re.search(r"\d", line)]
    body = body[len(body) // 2 :]
    if not body or _is_one_column(lines, body):
        return "\t"
    return next((mark for mark in "\t;|, " if 2 * sum(len(_fields(s, mark)) > 1 for s in body) > len(body)), ",")


def _is_one_column(lines: list[str], body: list[str]) -> bool:
    """Whether lines such as 101,25 are one number each, and not a step and a value."""
    if not all(map(is_number, body)) or any("," in line and not re.search(r"\d", line) for line in lines[:1]):
        return False
    firsts = [re.split("[, ]", line)[0] for line in body]
    if firsts == body or not all(first.isdecimal() for first in firsts):
        return True
    steps = np.diff([float(first) for first in firsts])
    return not (all(steps > 0) or all(steps < 0))


def _header(rows: Rows, body: Rows) -> tuple[int, int, list[str]]:
    """The header's row, the first row of data, and the names (none if there is no header)."""
    width = len(body[0])
    typical = list(zip(*body[len(body) // 2 :][:50], strict=True))
    values = [i for i, column in enumerate(typical) if 2 * sum(map(_is_value, column)) > len(column)]
    dates = [i for i in values if 2 * sum(map(is_date, typical[i])) > len(typical[i])][:1]
    padded = [row + [""] * (width - len(row)) for row in rows]

    def is_data(row: list[str]) -> bool:
        cells = [row[i] for i in values]
        enough = sum(map(_is_value, cells)) >= min(2, len(values))
        return enough and all(is_date(row[i]) for i in dates) and 2 * sum(map(_is_word, cells)) < max(len(cells), 1)

    def is_header(row: list[str]) -> bool:
        named = [row[i] for i in values if i not in dates and not is_number(row[i]) and row[i]]
        wide = 2 * len(named) >= max(len(values) - 1, 1) or any(map(is_known, row))
        return wide and any(map(_is_word, row)) and not any(map(is_date, row))

    first = next((i for i, row in enumerate(padded) if is_data(row)), 0)
    above = [i for i in range(first) if is_header(padded[i])]
    if len(above) > 1 and width == 1 and resembles_number(rows[above[-1]][0]) and above[-2] == above[-1] - 1:
        above.pop()
    if not above:
        if _is_numbered(padded[first], padded[first + 1 :]):
            return first, first + 1, rows[first] if rows[first].count("") < len(rows[first]) - 1 else []
        return first, first, []
    # Rows of tickers or units may follow the names, and a title may come just before them.
    block = [i for i in above if all(any(row) for row in rows[i : above[-1]])]
    top = max(block, key=lambda i: (sum(map(is_known, rows[i])), sum(map(_is_word, rows[i][:width])), i))
    start = next((i for i in range(top + 1, first) if _is_value(padded[i][(dates or values)[0]])), first)
    if start > top + 1 and any(map(is_number if dates else resembles_number, rows[start - 1])):
        start -= rows[start - 1][0] != "Ticker"  # a first row with a bad date or number, which must be reported
    others = [padded[i] for i in range(max(top - 1, 0), start) if i != top]
    return top, start, _with_assets([name.lstrip("# ") for name in rows[top]], others)


def _is_numbered(row: list[str], below: Rows) -> bool:
    """Whether the row is pandas' header for columns that have no names: 0, 1, ... above fractions."""
    cells = row[1:] if row[0] == "" else row
    fractions = [bool(re.search(r"\.\d", other[-1])) for other in below[:20] if other[-1]]
    return cells == [str(i) for i in range(len(cells))] and all(fractions)


def _with_assets(names: list[str], others: Rows) -> list[str]:
    """Add the row of tickers that stands above or below a row of fields, as in Close, Close, Open, Open."""
    fields = Counter(name for name in names if parse_heading(name).field)
    for row in others:
        tickers = row[0].lower() in ("ticker", "symbols") and all(row[1:])
        if fields and (tickers or (max(fields.values()) > 1 and len(set(filter(None, row))) > 1)):
            assets = pd.Series(row).replace("", None).ffill().fillna("")  # merged cells are written once
            joined = [f"{name} {asset}".strip() for name, asset in zip(names, assets, strict=False)]
            return joined if fields[names[0]] > 1 else [_index_name(names[0]), *joined[1:]]
    return [_index_name(names[0]), *names[1:]] if any(row[0] == "Date" for row in others) else names


def _index_name(name: str) -> str:
    return "" if name in ("Price", "Attributes") else name  # pandas writes the header row's own name there


def _cells(data: bytes, separator: str, width: int, widest: int, first_row: int) -> pd.DataFrame:
    """Every cell as text, indexed by row. Arrow splits the regular rows, and hands back the others."""
    ragged: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[first_row + row.number - 1] = _trimmed(_fields(row.text, separator)) or [row.text.strip(separator + " ")]
        return "skip"

    names = [str(i) for i in range(width)]
    spaced = rf'{re.escape(separator)} +"'.encode()
    if re.search(spaced, data[:100_000]):  # Arrow sees no quote behind a space
        data = re.sub(spaced, f'{separator}"'.encode(), data)
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, invalid_row_handler=set_aside),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"The rows cannot be split into cells ({error}). Look for an unclosed quote.") from error
    cells = table.combine_chunks().to_pandas(types_mapper=lambda _: TEXT).set_axis(range(width), axis=1)
    cells.index = pd.RangeIndex(first_row, first_row + len(cells) + len(ragged)).difference(list(ragged))
    if ragged:
        _check_ragged(ragged, cells, widest)
        mended = [(row + [""] * width)[:width] for row in ragged.values()]
        cells = pd.concat([cells, pd.DataFrame(mended, index=list(ragged), dtype=TEXT)]).sort_index()
    if len(cells) < data.count(b"\n"):  # a note may span lines, but a stray quote swallows rows
        swallowed = cells.index[cells.apply(lambda column: column.str.contains(r"\n\W*\d")).any(axis=1)]
        if len(swallowed):
            raise InputError(f"A quote in row {swallowed[0]} is not closed on its line. Close it, or remove it.")
    return cells


def _check_ragged(ragged: dict[int, list[str]], regular: pd.DataFrame, widest: int) -> None:
    """A row may leave out cells that are often empty. With any other count, its values may be in the wrong columns."""
    filled = (regular.iloc[:HEAD] != "").mean().to_numpy() > 0.95
    needed = np.flatnonzero(filled).max(initial=-1) + 1
    for number, row in ragged.items():
        short = len(row) < needed and _is_value(row[0]) and any(map(is_number, row[1:]))
        if short or (len(row) > widest and any(map(_is_value, row[:2]))):
            raise InputError(
                f"Row {number} has {len(row)} cells, but the others have {regular.shape[1]}. "
                "Mend or delete it, and put quotes around any number that holds the separator."
            )


def _first_table(cells: pd.DataFrame, header: list[str]) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """A header that comes again continues the table, unless a title of its own says that another one begins."""
    last = min(len(_trimmed(header)), cells.shape[1]) - 1
    if last < 1:
        return cells, ()
    for i in np.flatnonzero(cells[last].str.strip() == header[last]):
        title = _trimmed([cell.strip() for cell in cells.iloc[i - 1]])
        if i > 1 and len(title) == 1 and _is_word(title[0]):
            return cells.iloc[: i - 1], (f"left out a second table from row {cells.index[i - 1]} on",)
    return cells, ()
