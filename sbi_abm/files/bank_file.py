"""A bank on disk: a head, chunks of rows and an end mark, each a sealed record behind its size (docs/formats.md)."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from sbi_abm.errors import InputError
from sbi_abm.files.sealed import DAMAGE, Arrays, reading, seal, unseal
from sbi_abm.files.writing import PathLike, replacing, successor, writable

MAGIC = b"SBIABMBK"
CHUNK_ROWS = 65_536


@dataclass(frozen=True)
class Contents:
    header: dict  # the task, the seed, the version of the random stream and the number of the first row
    fingerprint: np.ndarray | None
    rows: Arrays
    end: int = 0  # the offset at which the last whole chunk ends

    @property
    def count(self) -> int:
        return len(self.rows["lengths"])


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
        _write(file, {"rows": contents.count}, {})


def load(path: PathLike) -> Contents:
    if not os.path.exists(path) and _partial(path).exists():
        raise InputError(f"The bank {os.fspath(path)!r} is unfinished. Run the same simulation again to resume it.")
    with reading("bank", path) as file:
        return _read(file, whole=True)


def stored_task(path: PathLike) -> dict | None:
    """The record of the task of a bank at this path, finished or not."""
    for candidate in (_partial(path), Path(path)):
        with suppress(InputError), reading("bank", candidate) as file:
            return _read(file, whole=False).header["task"]
    return None


def differences(stored: dict, wanted: dict) -> list[str]:
    """The entries that make two headers those of different banks. Format 1 has fewer.

    The values of a user's own moments are left to the fingerprint, since another processor rounds them otherwise.
    """
    old: dict = {"blemishes": False} | _entries(stored)
    new = _entries(wanted)
    ignored = ("task", "version", "first_row", "own_moments", "summaries")  # whose digest is in the moments' names
    for name in new["parameters"].keys() - old["parameters"].keys():
        if name in new["fixed"] and new["fixed"][name] == new["parameters"][name]["settings"]["default"]:
            del new["parameters"][name], new["fixed"][name]  # the model has gained it since, and it is held off
    return [key for key in new if key in old and key not in ignored and old[key] != new[key]]


def _entries(header: dict) -> dict:
    """A header's own entries and its task's, as JSON gives them back. An array counts by its shape."""
    return json.loads(json.dumps(header | header["task"], default=np.shape))


class Journal:
    """Appends chunks to PATH.partial, which takes the place of PATH once it is whole. Use it within `locked`.

    `earlier` is the most that is already there of this bank. To overwrite is to ignore any other, and a finished one.
    """

    def __init__(self, path: PathLike, header: dict, overwrite: bool) -> None:
        self.path = writable(path)
        self.header = header
        self.overwrite = overwrite
        finished = None if overwrite else self._find(self.path, whole=True)
        self._unfinished = self._find(_partial(self.path), whole=False)
        found = [contents for contents in (finished, self._unfinished) if contents]
        self.earlier = max(found, key=lambda contents: contents.count, default=None)

    def _find(self, path: Path, whole: bool) -> Contents | None:
        if not path.exists():
            return None
        try:
            with reading("bank", path) as file:
                found = _read(file, whole)
        except InputError as error:
            cut_off_in_its_head = not whole and MAGIC.startswith(path.read_bytes()[: len(MAGIC)])
            if not cut_off_in_its_head:
                self._require_overwrite(str(error))
            return None
        if not found.count:
            return None
        differing = differences(found.header, self.header)
        if found.header["first_row"] != self.header["first_row"]:
            differing.append("start")
        if differing:
            self._require_overwrite(f"{path.name!r} holds a different bank (other {', '.join(differing)}).")
            return None
        return found

    def discard_earlier(self, reason: str) -> None:
        """Keeps nothing of what is there. Raises unless that may be overwritten."""
        self._require_overwrite(reason)
        self.earlier = None

    def _require_overwrite(self, reason: str) -> None:
        if not self.overwrite:
            raise InputError(f"{reason} Choose another name, or replace it with overwrite=True (--force).")

    @contextmanager
    def recording(self, fingerprint: np.ndarray, rows: int) -> Iterator[Callable[[Arrays], None] | None]:
        """The function that records a chunk, or None where a finished bank already holds `rows`."""
        earlier = self.earlier or Contents(self.header, None, empty_rows(0, 0, 0))
        resumed = earlier is self._unfinished
        count = earlier.count
        if count >= rows and not resumed:
            yield None
            return

        def record(chunk: Arrays) -> None:
            nonlocal count
            _write(file, {"start": count}, chunk)
            file.flush()
            count += len(chunk["lengths"])

        partial = _partial(self.path)
        with partial.open("r+b") if resumed else successor(partial, self.path) as file:
            if resumed:
                file.truncate(file.seek(earlier.end))
            else:
                _write_open_ended(file, Contents(self.header, fingerprint, earlier.rows))
            yield record
            _write(file, {"rows": count}, {})
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, self.path)


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    target = writable(path)
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"Another run is writing {target.name!r}. Wait for it, or choose another name.") from error
    try:
        yield
    finally:
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


def _partial(path: PathLike) -> Path:
    return Path(f"{os.fspath(path)}.partial")


def _write(file: IO[bytes], header: dict, arrays: Arrays) -> None:
    record = seal("bank", header, arrays)
    file.write(len(record).to_bytes(8, "little") + record)


def _write_open_ended(file: IO[bytes], contents: Contents) -> None:
    file.write(MAGIC)
    _write(file, contents.header, {} if contents.fingerprint is None else {"fingerprint": contents.fingerprint})
    for start in range(0, contents.count, CHUNK_ROWS):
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
    header.setdefault("first_row", 0)  # format 1 had no parts
    shape = len(header["task"]["prior"]), len(header["task"]["moments"])
    rows = empty_rows(size // row_bytes(*shape), *shape)
    count = 0
    end = file.tell()
    tolerated = () if whole else DAMAGE
    with suppress(*tolerated):
        mark, chunk = record()
        while mark.get("start") == count:
            for name, array in rows.items():
                array[count : count + len(chunk["lengths"])] = chunk[name]
            count += len(chunk["lengths"])
            end = file.tell()
            mark, chunk = record()
        if mark.get("rows") != count or file.read(1):
            raise ValueError("its chunks are out of order")
    return Contents(header, head.get("fingerprint"), {name: array[:count] for name, array in rows.items()}, end)
