"""Open a source: a path, an open file, standard input, a built-in name, an array, a Series or a DataFrame."""

import codecs
import gzip
import io
import os
import re
import sys
import zipfile
from collections.abc import Sequence
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import IO, TypeAlias, TypeGuard

import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
import webencodings
from numpy.typing import ArrayLike

from sbi_abm.data.layout import split_text
from sbi_abm.data.numbers import is_number
from sbi_abm.data.table import Table, check_size
from sbi_abm.errors import InputError

File: TypeAlias = str | os.PathLike | IO
Source: TypeAlias = File | Sequence[File] | pd.Series | pd.DataFrame | ArrayLike

BUILT_IN = ("sp500", "nasdaq", "wti")
MAX_BYTES = 1 << 30
MEMORY_PER_BYTE = 8
SHEET_ROWS = 20  # rows of numbers that make a sheet data, however long the others are

# How files begin.
GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"  # and .xlsx
XLS = b"\xd0\xcf\x11\xe0"
PARQUET = b"PAR1"
STATA = re.compile(rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01")  # since version 13, and before: format, byte order, type
JSON = re.compile(r'[\s\[]*\{\s*"|\s*\[\s*\[')


def _is_open_file(source: object) -> TypeGuard[IO]:
    return callable(getattr(source, "read", None))


def path_of(source: Source) -> str | None:
    """The path that was given, or that the file was opened from."""
    path = getattr(source, "name", None) if _is_open_file(source) else source
    return os.fspath(path) if isinstance(path, str | os.PathLike) else None


def describe(source: Source) -> str:
    """How messages refer to the source."""
    path = path_of(source)
    if path == "-":
        return "standard input"
    return path or f"the {type(source).__name__}"


def files_in(source: Source) -> list[Source]:
    """The items of a list of files, and none of a list of values."""
    if not isinstance(source, list | tuple) or not source or isinstance(source[0], Real):
        return []
    return [item for item in source if _is_file(item)]


def _is_file(item: object) -> TypeGuard[File]:
    if isinstance(item, str | os.PathLike):
        return not is_number(str(item))
    return _is_open_file(item)


def load(source: Source, encoding: str | None) -> dict[str, Table]:
    """The source's table under "", or a workbook's tables under the names of their sheets."""
    if files_in(source):
        raise InputError("Give one path, or read several with read_assets.")
    try:
        if isinstance(source, str | os.PathLike):
            content = _read(sys.stdin.buffer) if source == "-" else _locate(source).read_bytes()
        elif _is_open_file(source):
            content = _read(source)
        elif isinstance(source, bytes):
            content = source
        else:
            return {"": _from_frame(source)}
        return {"": _from_text(content)} if isinstance(content, str) else _from_bytes(content, encoding)
    except InputError:
        raise
    except Exception as error:  # each format's library has errors of its own
        raise InputError(f"It cannot be read ({error}). If it is damaged, save it again.") from error


def _read(file: IO) -> str | bytes:
    """What is left of the file, which stays open."""
    content = file.read(MAX_BYTES + 1)
    _check_bytes(len(content))
    return content


def _locate(source: str | os.PathLike) -> Path:
    path = Path(source).expanduser()
    if source in BUILT_IN and not path.is_file():
        arch = find_spec("arch")  # importing it would take seconds
        if arch and arch.origin:
            return Path(arch.origin).parent / "data" / path / f"{path}.csv.gz"
    if not path.exists():
        nearby = [file.name for file in path.parent.glob("*")]
        similar = get_close_matches(path.name, [*nearby, *BUILT_IN], n=1)
        guess = f" Did you mean {similar[0]!r}?" if similar else ""
        raise InputError(f"There is no such file.{guess} The built-in data are {', '.join(BUILT_IN)}.")
    _check_bytes(path.stat().st_size)
    return path


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"It is larger than the limit of {MAX_BYTES / 2**30:g} GiB. Keep only a part.")
    needed = size * MEMORY_PER_BYTE
    if needed > psutil.virtual_memory().available:
        raise InputError(f"Reading it takes about {needed / 2**30:.1f} GiB, more than is free. Keep only a part.")


def _from_bytes(data: bytes, encoding: str | None) -> dict[str, Table]:
    if data.startswith(GZIP):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    if data.startswith(ZIP):
        data = _unzipped(data)
    _check_bytes(len(data))
    if data.startswith((ZIP, XLS)):
        return _from_workbook(data)
    if data.startswith(PARQUET):
        shape = pq.read_metadata(io.BytesIO(data))
        _check_bytes(shape.num_rows * shape.num_columns * 8)
        return {"": _from_frame(pd.read_parquet(io.BytesIO(data)))}
    if STATA.match(data):
        return {"": _from_frame(pd.read_stata(io.BytesIO(data)))}
    codec = webencodings.Encoding("given", codecs.lookup(encoding or "utf-8"))
    text, _ = webencodings.decode(data, codec)
    return {"": _from_text(text)}


def _unzipped(data: bytes) -> bytes:
    """The one file in an archive. A workbook is an archive too, and stays as it is."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    _check_bytes(sum(member.file_size for member in archive.infolist()))
    files = [name for name in archive.namelist() if not name.startswith("__MACOSX") and not name.endswith("/")]
    if len(files) == 1:
        return archive.read(files[0])
    if "[Content_Types].xml" in files or "mimetype" in files:
        return data
    raise InputError(f"The archive holds {len(files)} files. Unpack it, and give the one you want.")


def _from_text(text: str) -> Table:
    if "\0" in text[:1000]:
        raise InputError("It is not Excel, Parquet or Stata. If it is text, name its encoding= (--encoding).")
    if JSON.match(text):
        raise InputError("It is JSON. Load it into a DataFrame and give that, or save it as CSV.")
    return split_text(text.removeprefix("\ufeff"))  # a file opened as text keeps its byte-order mark


def _from_workbook(data: bytes) -> dict[str, Table]:
    sheets = pd.read_excel(io.BytesIO(data), None, header=None, dtype=str, na_filter=False, engine="calamine")
    rows_of_numbers = {name: sheet.map(is_number).any(axis=1).sum() for name, sheet in sheets.items()}
    enough = min(SHEET_ROWS, max(rows_of_numbers.values()) / 2)  # sheets of notes hold few numbers
    tables = {}
    for name, sheet in sheets.items():
        if rows_of_numbers[name] >= enough:
            text = sheet.to_csv(header=False, index=False)
            tables[name if len(sheets) > 1 else ""] = split_text(text, separator=",")
    return tables


def _from_frame(source: Source) -> Table:
    """From a DataFrame, a Series or an array. An index that may say when or whose a row is becomes a column."""
    labelled = isinstance(source, pd.DataFrame | pd.Series)
    frame = pd.DataFrame(source if labelled else np.asanyarray(source).squeeze())
    check_size(*frame.shape)
    if frame.empty:
        raise InputError("It holds no values.")
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    if names == ["0"] or not labelled:  # pandas numbers columns that have no names
        names = [""] * len(names)
    columns = [column for _, column in frame.items()]

    index = frame.index
    # Unnamed small integers are pandas' own row labels, whatever slicing has done to them.
    only_labels = not index.name and index.dtype.kind in "iu" and index.max() < 10**7
    if not only_labels:
        names = [str(name or "") for name in index.names] + names
        columns = [index.get_level_values(level).to_series() for level in range(index.nlevels)] + columns
    elif index.min() >= 1000 and index.is_monotonic_decreasing and all(c.dtype.kind in "iuf" for c in columns):
        raise InputError("Its index runs down. If it holds times, use rename_axis('date'); if not, reset it.")

    rows = pd.RangeIndex(1, len(frame) + 1)
    cells = pd.DataFrame({i: _as_cells(column).array for i, column in enumerate(columns)}, index=rows)
    return Table(cells, [name.strip() for name in names])


def _as_cells(column: pd.Series) -> pd.Series:
    """Numbers and times as they are, and all else as text."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    return column if column.dtype.kind in "iufM" else column.astype("str")
