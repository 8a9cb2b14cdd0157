"""Open a source: a path, standard input, a built-in name, an array, a Series or a DataFrame."""

import gzip
import io
import os
import sys
import warnings
import zipfile
import zlib
from dataclasses import replace
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
from charset_normalizer import from_bytes
from pyarrow import ArrowException

from sbi_abm.data.headings import names_dates
from sbi_abm.data.layout import split_text
from sbi_abm.data.numbers import is_number
from sbi_abm.data.table import TEXT, Table, check_size
from sbi_abm.errors import InputError

BUILT_IN = ("sp500", "nasdaq", "wti")
MAX_BYTES = 1 << 30
MEMORY_PER_BYTE = 8
SHEET_ROWS = 20  # rows of numbers that make a sheet data, however long the others are
# With so few letters to go by, a free choice of encoding takes a pound sign for a letter of another script.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "gb18030"]


def describe(source: Any) -> tuple[str, str]:
    """How messages refer to the source, and the name for an asset that has no better one."""
    if not isinstance(source, str | os.PathLike):
        return (f"the {type(source).__name__}" if isinstance(source, pd.Series | pd.DataFrame) else "the array"), "data"
    if source == "-":
        return "standard input", "data"
    return os.fspath(source), Path(Path(source).name.removesuffix(".gz")).stem


def is_several(source: Any) -> bool:
    """Whether the source is a list of paths, and not of values."""
    return (
        isinstance(source, list | tuple)
        and bool(source)
        and all(isinstance(item, os.PathLike) or (isinstance(item, str) and not is_number(item)) for item in source)
    )


def load(source: Any) -> dict[str, Table]:
    """The source's table under "", or a workbook's tables under the names of their sheets."""
    if is_several(source):
        raise InputError("It is a list of names. Give one path, or read several with read_assets.")
    if not isinstance(source, str | os.PathLike):
        return {"": _from_frame(_as_frame(source))}
    try:
        if source == "-":
            return _from_bytes(_read(sys.stdin.buffer))
        with _locate(source).open("rb") as file:
            _check_bytes(os.fstat(file.fileno()).st_size)
            return _from_bytes(_read(file))
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"It cannot be read: {getattr(error, 'strerror', None) or error}.") from error


def _locate(source: str | os.PathLike) -> Path:
    path = Path(source).expanduser()
    if source in BUILT_IN and not path.is_file() and (arch := find_spec("arch")) and arch.origin:
        return Path(arch.origin).parent / "data" / path / f"{path}.csv.gz"
    if not path.exists():
        nearby = os.listdir(path.parent) if path.parent.is_dir() else []
        guess = "".join(f" Did you mean {name!r}?" for name in get_close_matches(path.name, [*nearby, *BUILT_IN], n=1))
        raise InputError(f"There is no such file.{guess} The built-in data are {', '.join(BUILT_IN)}.")
    return path


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"It is larger than the limit of {MAX_BYTES / 2**30:g} GiB. Keep only the part you need.")
    if (needed := size * MEMORY_PER_BYTE) > psutil.virtual_memory().available:
        raise InputError(f"Reading it takes about {needed / 2**30:.1f} GiB, more than is free. Keep only a part of it.")


def _read(file: IO[bytes] | gzip.GzipFile) -> bytes:
    """In pieces, because a pipe or an archive does not say how long it is."""
    buffer = io.BytesIO()
    while piece := file.read(1 << 24):
        buffer.write(piece)
        _check_bytes(buffer.tell())
    return buffer.getvalue()


def _from_bytes(data: bytes) -> dict[str, Table]:
    if data.startswith(b"\x1f\x8b"):
        data = _read(gzip.GzipFile(fileobj=io.BytesIO(data)))
    if data.startswith(b"PAR1"):
        return {"": _from_parquet(data)}
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        return _from_workbook(data)
    if data.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        _check_bytes(sum(member.file_size for member in archive.infolist()))
        members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if {"[Content_Types].xml", "mimetype"} & set(members):
            return _from_workbook(data)
        if len(members) != 1:
            raise InputError(f"The archive holds {len(members)} files. Unpack it, and give the one you want.")
        data = archive.read(members[0])
    # The library ranks its readings as prose, which a table of numbers is not: valid UTF-8 is UTF-8.
    readings = from_bytes(data, cp_isolation=ENCODINGS, threshold=1.0)
    text = max(readings, key=lambda reading: reading.encoding == "utf_8", default=None)
    if text is None:
        raise InputError("It is not text, Excel or Parquet. Save it as CSV in UTF-8.")
    return {"": split_text(str(text))}


def _from_parquet(data: bytes) -> Table:
    try:
        shape = pq.read_metadata(io.BytesIO(data))
        check_size(shape.num_rows, shape.num_columns)
        _check_bytes(shape.num_rows * shape.num_columns * 8)
        return _from_frame(pd.read_parquet(io.BytesIO(data)))
    except ArrowException as error:
        raise InputError(f"The Parquet file is damaged ({error}). Save it again.") from error


def _from_workbook(data: bytes) -> dict[str, Table]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            sheets = pd.read_excel(io.BytesIO(data), sheet_name=None, header=None, dtype=object, na_filter=False)
    except Exception as error:  # each engine has errors of its own, and .xls and .ods need engines that may be absent
        raise InputError(f"The workbook cannot be opened ({error}). Save it as .xlsx or CSV.") from error
    # Sheets of notes hold few numbers.
    sizes = {name: sheet.map(lambda cell: is_number(str(cell))).any(axis=1).sum() for name, sheet in sheets.items()}
    enough = min(SHEET_ROWS, max(sizes.values()) / 2)
    tables = {}
    for name in (name for name, size in sizes.items() if size >= enough):
        try:
            tables[name] = split_text(sheets[name].to_csv(header=False, index=False), separator=",")
        except InputError as error:
            raise InputError(f"In sheet {name!r}: {error}") from error
    if len(tables) > 1:
        return tables
    name, table = tables.popitem()
    return {"": replace(table, notes=(*table.notes, f"read only sheet {name!r}")) if len(sheets) > 1 else table}


def _as_frame(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, pd.Series):
        return source.to_frame("" if source.name is None else source.name)
    expected = "Expected a path, a Series, a DataFrame or an array of one or two dimensions"
    try:
        array = np.asanyarray(source)
    except ValueError as error:
        raise InputError(f"{expected}, but the rows differ in length.") from error
    if array.ndim not in (1, 2):
        raise InputError(f"{expected}, but got {type(source).__name__} of shape {array.shape}.")
    frame = pd.DataFrame(array.T if array.ndim == 2 and len(array) == 1 else array)
    return frame if array.dtype.names else frame.set_axis([""] * frame.shape[1], axis=1)


def _from_frame(frame: pd.DataFrame) -> Table:
    check_size(*frame.shape)
    if frame.empty:
        raise InputError("It holds no values.")
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    columns = [column for _, column in frame.items()]
    index = frame.index
    # Unnamed small integers are pandas' own row labels, whatever slicing has done to them.
    if index.name or not (pd.api.types.is_integer_dtype(index) and index.max() < 10**7):
        names = [str(name or "") for name in index.names] + names
        columns = [index.get_level_values(level).to_series() for level in range(index.nlevels)] + columns
    elif _may_be_years(index) and all(c.dtype.kind in "iuf" for c in columns) and not any(map(names_dates, names)):
        raise InputError(
            f"Its index runs down from {index[0]} to {index[-1]}, and may be times or row labels. Name it, as in "
            "rename_axis('date'), or put the oldest row first and call reset_index(drop=True)."
        )
    cells = pd.DataFrame({i: _plain(column).array for i, column in enumerate(columns)})
    return Table(cells.set_axis(pd.RangeIndex(1, len(cells) + 1)), [name.strip() for name in names])


def _may_be_years(index: pd.Index) -> bool:
    """Whether whole numbers run down as years, serials or compact months would in data that are newest first."""
    low, high = index.min(), index.max()
    return low < high and index.is_monotonic_decreasing and (low > 20_000 or 1000 <= low < high < 2100)


def _plain(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    return column if column.dtype.kind in "iufM" else column.astype(TEXT)
