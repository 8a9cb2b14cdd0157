"""A bank on disk: a head, chunks of rows and an end mark, each a sealed record behind its size (docs/formats.md)."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from sbi_abm.errors import InputError
from sbi_abm.storage import DAMAGE, Arrays, PathLike, reading, replacing, seal, unseal, writable

MAGIC = b"SBIABMBK"
CHUNK_ROWS = 65_536


@dataclass(frozen=True)
class Contents:
    header: dict  # the task, the seed and the version of the random stream
    fingerprint: np.ndarray | None
    rows: Arrays
    end: int = 0  # the offset at which the last whole chunk ends

    def __len__(self) -> int:
        return len(self.rows["lengths"])

    def __bool__(self) -> bool:
        return True


def row_bytes(parameters: int, moments: int) -> int:
    return 8 * parameters + 4 * moments + 4


def empty_rows(n: int, parameters: int, moments: int) -> Arrays:
    return {
        "theta": np.empty((n, parameters)),
        "moments": np.empty((n, moments), np.float32),
        "lengths": np.empty(n, np.int32),
    }


def save(path: PathLike, contents: Contents) -> None:
    with replacing(path) as file:
        _write_open_ended(file, contents)
        _write(file, {"rows": len(contents)}, {})


def load(path: PathLike) -> Contents:
    if not os.path.exists(path) and _partial(path).exists():
        raise InputError(f"The bank {os.fspath(path)!r} is unfinished. Run the same simulation again to resume it.")
    with reading("bank", path) as file:
        return _read(file, whole=True)


class Journal(ExitStack):
    """Appends chunks to PATH.partial, which takes the place of PATH once it is whole."""

    def __init__(self, path: PathLike, header: dict, overwrite: bool) -> None:
        super().__init__()
        self.path, self.header, self.overwrite = writable(path), header, overwrite

    def __enter__(self) -> "Journal":
        with ExitStack() as stack:
            lock = self.path.with_name(f".{self.path.name}.lock")
            try:
                stack.enter_context(FileLock(lock, timeout=0))
            except Timeout as error:
                raise InputError(
                    f"Another run is writing {self.path.name!r}. Wait for it, or choose another name."
                ) from error
            stack.callback(lock.unlink, missing_ok=True)
            finished, self._unfinished = self._find(self.path, True), self._find(_partial(self.path), False)
            self.earlier = max(filter(None, (finished, self._unfinished)), key=len, default=None)
            self.push(stack.pop_all())
        return self

    def _find(self, path: Path, whole: bool) -> Contents | None:
        """To overwrite is to ignore any other bank, but an unfinished run of this one is still resumed."""
        if not path.exists() or (whole and self.overwrite):
            return None
        with suppress(*([InputError] if self.overwrite else [])):
            return self._matching(path, whole)
        return None

    def _matching(self, path: Path, whole: bool) -> Contents | None:
        advice = "Choose another name, or replace it with overwrite=True (--force)."
        try:
            with reading("bank", path) as file:
                found = _read(file, whole)
        except InputError as error:
            if not whole and MAGIC.startswith(path.read_bytes()[: len(MAGIC)]):
                return None  # a crash cut off the head, so there are no rows to lose
            raise InputError(f"{error} {advice}") from error
        ours = json.loads(json.dumps(self.header))
        stored, wanted = (
            header["task"] | {key: header[key] for key in ("seed", "stream")} for header in (found.header, ours)
        )
        if differing := [key for key in wanted if stored[key] != wanted[key]]:
            raise InputError(f"{path.name!r} holds a different bank (other {', '.join(differing)}). {advice}")
        return found

    def begin(self, fingerprint: np.ndarray | None) -> Callable[[Arrays], None]:
        """The function that records a chunk."""
        file: Any = None
        count = len(self.earlier) if self.earlier else 0

        def open_partial() -> None:
            nonlocal file
            resumed = self.earlier is not None and self.earlier is self._unfinished
            file = self.enter_context(_partial(self.path).open("r+b" if resumed else "wb"))
            if self.earlier and resumed:
                file.truncate(file.seek(self.earlier.end))
            else:
                rows = self.earlier.rows if self.earlier else empty_rows(0, 0, 0)
                _write_open_ended(file, Contents(self.header, fingerprint, rows))
            self.push(finish)

        def record(chunk: Arrays) -> None:
            nonlocal count
            if file is None:
                open_partial()
            _write(file, {"start": count}, chunk)
            file.flush()
            count += len(chunk["lengths"])

        def finish(failure: Any, *_: Any) -> None:
            if failure is None:
                _write(file, {"rows": count}, {})
                file.flush()
                os.fsync(file.fileno())
                file.close()
                os.replace(_partial(self.path), self.path)

        if self.earlier is None or self.earlier is self._unfinished:
            open_partial()
        return record


def _partial(path: PathLike) -> Path:
    return Path(f"{os.fspath(path)}.partial")


def _write(file: BinaryIO, header: dict, arrays: Arrays) -> None:
    record = seal("bank", header, arrays)
    file.write(len(record).to_bytes(8, "little") + record)


def _write_open_ended(file: BinaryIO, contents: Contents) -> None:
    file.write(MAGIC)
    _write(file, contents.header, {} if contents.fingerprint is None else {"fingerprint": contents.fingerprint})
    for start in range(0, len(contents), CHUNK_ROWS):
        _write(file, {"start": start}, {name: rows[start : start + CHUNK_ROWS] for name, rows in contents.rows.items()})


def _read(file: BinaryIO, whole: bool) -> Contents:
    """Unless the file must be `whole`, the rows before any damage are kept."""
    size = os.fstat(file.fileno()).st_size

    def record() -> tuple[dict, Arrays]:
        length = int.from_bytes(file.read(8), "little")
        if not 0 < length <= size - file.tell():
            raise ValueError("it is cut short")
        return unseal("bank", file.read(length))

    if file.read(len(MAGIC)) != MAGIC:
        raise ValueError("it does not begin as a bank does")
    header, head = record()
    shape = len(header["task"]["prior"]), len(header["task"]["moments"])
    rows, count, end = empty_rows(size // row_bytes(*shape), *shape), 0, file.tell()
    with suppress(*(() if whole else DAMAGE)):
        mark, chunk = record()
        while mark.get("start") == count:
            for name, array in rows.items():
                array[count : count + len(chunk["lengths"])] = chunk[name]
            count, end = count + len(chunk["lengths"]), file.tell()
            mark, chunk = record()
        if mark.get("rows") != count or file.read(1):
            raise ValueError("its chunks are out of order")
    return Contents(header, head.get("fingerprint"), {name: array[:count] for name, array in rows.items()}, end)
