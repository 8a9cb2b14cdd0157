"""Open a source: a path, standard input, a built-in name, an array, a Series or a DataFrame."""

import codecs
import gzip
import io
import os
import re
import sys
import zipfile
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
import webencodings

from sbi_abm.data.layout import split_text
from sbi_abm.data.numbers import is_number
from sbi_abm.data.table import Table, check_size
from sbi_abm.errors import InputError

BUILT_IN = ("sp500", "nasdaq", "wti")
MAX_BYTES = 1 << 30
MEMORY_PER_BYTE = 8
SHEET_ROWS = 20  # rows of numbers that make a sheet data, however long the others are


def describe(source: object) -> str:
    """How messages refer to the source."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"
    return "standard input" if name == "-" else name


def paths_in(source: object) -> list:
    """The items of a list of paths, and none of a list of values."""
    items = source if isinstance(source, list | tuple) else []
    return [item for item in items if isinstance(item, str | os.PathLike) and not is_number(str(item))]


def load(source: object, encoding: str | None) -> dict[str, Table]:
    """The source's table under "", or a workbook's tables under the names of their sheets."""
    if paths_in(source):
        raise InputError("Give one path, or read several with read_assets.")
    try:
        if not isinstance(source, str | os.PathLike):
            return {"": _from_frame(source)}
        data = sys.stdin.buffer.read(MAX_BYTES + 1) if source == "-" else _locate(source).read_bytes()
        return _from_bytes(data, Path(source).suffix.lower(), encoding)
    except InputError:
        raise
    except Exception as error:  # each format's library has errors of its own
        raise InputError(f"It cannot be read ({error}). If it is damaged, save it again.") from error


def _locate(source: str | os.PathLike) -> Path:
    path = Path(source).expanduser()
    if source in BUILT_IN and not path.is_file() and (arch := find_spec("arch")) and arch.origin:
        return Path(arch.origin).parent / "data" / path / f"{path}.csv.gz"
    if not path.exists():
        nearby = [file.name for file in path.parent.glob("*")]
        guess = "".join(f" Did you mean {name!r}?" for name in get_close_matches(path.name, [*nearby, *BUILT_IN], n=1))
        raise InputError(f"There is no such file.{guess} The built-in data are {', '.join(BUILT_IN)}.")
    _check_bytes(path.stat().st_size)
    return path


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"It is larger than the limit of {MAX_BYTES / 2**30:g} GiB. Keep only a part.")
    if (needed := size * MEMORY_PER_BYTE) > psutil.virtual_memory().available:
        raise InputError(f"Reading it takes about {needed / 2**30:.1f} GiB, more than is free. Keep only a part.")


def _from_bytes(data: bytes, suffix: str, encoding: str | None) -> dict[str, Table]:
    if data.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    if data.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        _check_bytes(sum(member.file_size for member in archive.infolist()))
        members = [name for name in archive.namelist() if not re.match("__MACOSX|.*/$", name)]
        if len(members) == 1:
            data = archive.read(members[0])
        elif not {"[Content_Types].xml", "mimetype"} & set(members):  # a workbook is an archive too
            raise InputError(f"The archive holds {len(members)} files. Unpack it, and give the one you want.")
    _check_bytes(len(data))
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _from_workbook(data)
    if data.startswith(b"PAR1"):
        shape = pq.read_metadata(io.BytesIO(data))
        _check_bytes(shape.num_rows * shape.num_columns * 8)
        return {"": _from_frame(pd.read_parquet(io.BytesIO(data)))}
    if suffix == ".dta":
        return {"": _from_frame(pd.read_stata(io.BytesIO(data)))}
    text, _ = webencodings.decode(data, webencodings.Encoding("given", codecs.lookup(encoding or "utf-8")))
    if "\0" in text[:1000]:
        raise InputError("It is not Excel, Parquet or Stata. If it is text, name its encoding= (--encoding).")
    if re.match(r'[\s\[]*\{\s*"|\s*\[\s*\[', text):
        raise InputError("It is JSON. Load it into a DataFrame and give that, or save it as CSV.")
    return {"": split_text(text)}


def _from_workbook(data: bytes) -> dict[str, Table]:
    sheets = pd.read_excel(io.BytesIO(data), None, header=None, dtype=str, na_filter=False, engine="calamine")
    sizes = {name: sheet.map(is_number).any(axis=1).sum() for name, sheet in sheets.items()}
    enough = min(SHEET_ROWS, max(sizes.values()) / 2)  # sheets of notes hold few numbers
    texts = {name: sheet.to_csv(header=False, index=False) for name, sheet in sheets.items() if sizes[name] >= enough}
    return {name if len(sheets) > 1 else "": split_text(text, separator=",") for name, text in texts.items()}


def _from_frame(source: object) -> Table:
    labelled = isinstance(source, pd.DataFrame | pd.Series)
    frame = pd.DataFrame(source if labelled else np.asanyarray(source).squeeze())
    check_size(*frame.shape)
    if frame.empty:
        raise InputError("It holds no values.")
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    if names[0] == "0" and (len(names) == 1 or not labelled):  # pandas' names for columns that have none
        names = [""] * len(names)
    columns = [column for _, column in frame.items()]
    index = frame.index
    # Unnamed small integers are pandas' own row labels, whatever slicing has done to them.
    if index.name or index.dtype.kind not in "iu" or index.max() >= 10**7:
        names = [str(name or "") for name in index.names] + names
        columns = [index.get_level_values(level).to_series() for level in range(index.nlevels)] + columns
    elif index.min() >= 1000 and index.is_monotonic_decreasing and all(c.dtype.kind in "iuf" for c in columns):
        raise InputError("Its index runs down. If it holds times, use rename_axis('date'); if not, reset it.")
    columns = [c.dt.start_time if isinstance(c.dtype, pd.PeriodDtype) else c for c in columns]
    cells = pd.DataFrame(dict(enumerate(c.array if c.dtype.kind in "iufM" else c.astype("str").array for c in columns)))
    return Table(cells.set_axis(pd.RangeIndex(1, len(cells) + 1)), [name.strip() for name in names])
