"""Text -> table: its separator, its cells, and the lines that are not part of it."""

import csv
import re
from statistics import mode

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from sbi_abm.data.header import Row, count_words, find_header, is_value
from sbi_abm.data.numbers import is_number
from sbi_abm.data.table import Table, check_size, most
from sbi_abm.errors import InputError

HEAD = 500  # lines in which the table must begin
BLOCK = 1 << 22  # characters that those lines may take, and that Arrow parses at a time
SEPARATORS = "\t;|, "  # the comma comes late, because numbers and dates hold commas too

MARGINS = r"(?m)^[# ]+| +$"
SPACES_BETWEEN_CELLS = r" +(?! |\d\d?:\d\d)"  # a time of day stays with its date
COMMA_IN_DATE = r"([A-Za-z]{3}\.? \d\d?), ?(?=\d{4},)"  # nobody quotes the one in May 21, 2021


def split_text(text: str, separator: str | None = None) -> Table:
    """The table in a text, without its titles and notes. The separator is inferred unless it is given."""
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text, separator = _as_csv(text, separator or _find_separator(_head(text)))
    lines = _head(text)
    rows = [_split_line(line, separator) for line in lines]
    data_rows = _lower_half([row for row in rows if any(map(is_value, row))])
    if not data_rows:
        content = f"begins {text[:60]!r}" if text.strip() else "is empty"
        raise InputError(f"It holds no numbers, and {content}.")
    width = mode(map(len, data_rows))
    check_size(text.count("\n") - 1, width)

    typical = [row for row in data_rows if len(row) == width][:50]
    header = find_header([_padded(row, width) for row in rows], typical)
    named = any(header.names)
    header_row = rows[header.line]
    too_few_names = len(header_row) < max(map(_filled_width, typical))
    too_many_names = _filled_width(header.names) > width
    if named and (too_few_names or too_many_names):
        raise InputError(
            f"Row {header.line + 1} has {len(header_row)} names, but the rows have {width} cells. Name each once."
        )

    body = text.split("\n", header.first_data_line)[-1]
    cells = _cells(body, separator, width, first_row=header.first_data_line + 1)
    notes: tuple[str, ...] = ()
    if named and (second := _second_table(cells, header_row[:width])):
        cells = cells.loc[: second - 1]
        notes = (f"left out a second table from row {second} on",)
    title = " ".join(lines[: header.line])
    return Table(cells, header.names[:width], title, separator, notes)


def _head(text: str) -> list[str]:
    return text[:BLOCK].split("\n")[:HEAD]


def _lower_half(lines: list) -> list:
    """Those that surely stand below any title."""
    return lines[len(lines) // 2 :]


def _split_line(line: str, separator: str) -> Row:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _padded(row: Row, width: int) -> Row:
    return row + [""] * (width - len(row))


def _filled_width(row: Row) -> int:
    """The number of cells up to the last filled one."""
    return max((i + 1 for i, cell in enumerate(row) if cell), default=0)


def _find_separator(lines: list[str]) -> str:
    """The first that splits most lines of data."""
    data = _lower_half([line.strip(" ") for line in lines if re.search(r"\d", line)])
    two_names = re.fullmatch(r"\D*,\D*", lines[0])
    # 101,25 is one number, unless what stands before the commas counts the rows.
    if all(map(is_number, data)) and not two_names and not _begin_with_a_count(data):
        return "\t"
    for separator in SEPARATORS:
        if most([len(_split_line(line, separator)) > 1 for line in data]):
            return separator
    return ","


def _begin_with_a_count(lines: list[str]) -> bool:
    """Whether each line begins with a whole number, and these rise or fall all the way."""
    numbers = [int(match[1]) for line in lines if (match := re.match(r"(\d+)[, ]", line))]
    directions = np.sign(np.diff(numbers))
    return len(lines) > 1 and abs(directions.sum()) == len(lines) - 1


def _as_csv(text: str, separator: str) -> tuple[str, str]:
    """The text in a form that Arrow can split, and the separator that it then has."""
    if separator == " ":  # columns lined up by spaces
        text = _replace(text, MARGINS, "")
        return _replace(text, SPACES_BETWEEN_CELLS, "\t"), "\t"
    text = _replace(text, f'([{separator}]) +"', r'\1"')  # Arrow sees no quote behind a space
    return _replace(text, COMMA_IN_DATE, r"\1 "), separator


def _replace(text: str, pattern: str, replacement: str) -> str:
    """As `re.sub`, but a long text is spared the search if its beginning has no match."""
    return re.sub(pattern, replacement, text) if re.search(pattern, text[:20_000]) else text


def _cells(text: str, separator: str, width: int, first_row: int) -> pd.DataFrame:
    """Every cell as text, indexed by row. Arrow splits the regular rows, and hands back the ragged ones."""
    ragged: dict[int, Row] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[first_row + row.number - 1] = _split_line(row.text, separator)
        return "skip"

    names = [str(i) for i in range(width)]
    data = text.rstrip("\n").encode() + b"\n"
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=BLOCK),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, invalid_row_handler=set_aside),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    cells = table.combine_chunks().to_pandas().set_axis(range(width), axis=1)
    all_rows = pd.RangeIndex(first_row, first_row + len(cells) + len(ragged))
    cells.index = all_rows.difference(list(ragged))
    if ragged:
        cells = _with_ragged_rows(cells, ragged)
    if len(cells) < data.count(b"\n"):
        _check_quotes(cells)
    return cells


def _with_ragged_rows(cells: pd.DataFrame, ragged: dict[int, Row]) -> pd.DataFrame:
    """A row may leave out cells that are often empty. With any other count, its values may be in the wrong columns."""
    width = cells.shape[1]
    usually_filled = (cells.iloc[:HEAD] != "").mean() > 0.95
    needed = np.flatnonzero(usually_filled).max(initial=-1) + 1
    for number, row in ragged.items():
        count = _filled_width(row)
        if not needed <= count <= width and is_value(row[0]) and any(map(is_number, row[1:])):
            raise InputError(f"Row {number} has {count} cells, but the others have {width}. Mend or delete it.")
    mended = [_padded(row, width)[:width] for row in ragged.values()]
    return pd.concat([cells, pd.DataFrame(mended, index=list(ragged))]).sort_index()


def _check_quotes(cells: pd.DataFrame) -> None:
    """A note may span lines, but a stray quote swallows rows of data."""
    swallows = cells.apply(lambda column: column.str.contains(r"\n\W*\d")).any(axis=1)
    if swallows.any():
        raise InputError(f"A quote in row {swallows.idxmax()} is not closed on its line. Close it, or remove it.")


def _second_table(cells: pd.DataFrame, header: Row) -> int | None:
    """The row of a title above a header that comes again. With no title, the header continues the first table."""
    last = _filled_width(header) - 1
    if last < 1:
        return None
    for i in np.flatnonzero(cells[last].str.strip() == header[last]):
        above = [cell.strip() for cell in cells.iloc[i - 1]]
        is_title = _filled_width(above) == 1 and count_words(above) == 1
        if i > 1 and is_title:
            return cells.index[i - 1]
    return None
