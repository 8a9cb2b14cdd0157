"""Sealed records, the stuff of checkpoints, banks and saved fits: a JSON header and arrays, as checksummed safetensors.

The layout is in docs/formats.md. Nothing here unpickles, imports or evaluates what a file holds.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from sbi_abm.errors import InputError
from sbi_abm.files.writing import PathLike, replacing

FORMAT_VERSION = 2
TENSOR = "$tensor"
Arrays = dict[str, np.ndarray]
Record = tuple[dict, Arrays]  # a header of plain values, and named arrays


class _OtherKind(ValueError):
    """A sound file, opened by the wrong function."""


def seal(kind: str, header: dict, arrays: Arrays) -> bytes:
    """An array within the header is stored as a tensor, and its name stands in its place."""
    arrays = dict(arrays)

    def set_apart(array: np.ndarray) -> dict:
        name = f"header/{len(arrays)}"
        arrays[name] = array
        return {TENSOR: name}

    text = json.dumps({"kind": kind, "version": FORMAT_VERSION, **header}, default=set_apart)
    arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    return safetensors.numpy.save(arrays, {"header": text, "sha256": _checksum(text, arrays)})


def unseal(kind: str, data: bytes) -> Record:
    """Call it within `reading`, which turns every sign of damage into a plain error."""
    arrays = safetensors.numpy.load(data)
    # From bytes, safetensors gives no metadata. They are in the JSON that follows the first eight bytes, its size.
    size = int.from_bytes(data[:8], "little")
    metadata = json.loads(data[8 : 8 + size])["__metadata__"]
    if _checksum(metadata["header"], arrays) != metadata["sha256"]:
        raise ValueError("its checksum does not match")
    header = json.loads(
        metadata["header"], object_hook=lambda entry: arrays[entry[TENSOR]] if TENSOR in entry else entry
    )
    if header["kind"] != kind:
        raise _OtherKind(f"it holds a {header['kind']}")
    if header["version"] > FORMAT_VERSION:
        raise InputError(
            f"This {kind} has format version {header['version']}, newer than this release's {FORMAT_VERSION}. "
            "Upgrade sbi_abm to open it."
        )
    return header, arrays


def _checksum(header: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def within(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays stored under "prefix/", by the rest of their names."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


DAMAGE = (SafetensorError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)


@contextmanager
def reading(kind: str, path: PathLike) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file:
            yield file
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {os.fspath(path)!r}: {error.strerror}.") from error
    except _OtherKind as error:
        raise InputError(f"{os.fspath(path)!r} is not an sbi_abm {kind}: {error}.") from None
    except DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{os.fspath(path)!r} is damaged, or is not an sbi_abm {kind} ({cause}). Restore it, or make it again."
        ) from error


def save(kind: str, path: PathLike, record: Record) -> None:
    """Writes a file of one record: a checkpoint, a fit or a stepwise network."""
    with replacing(path) as file:
        file.write(seal(kind, *record))


@contextmanager
def opened(kind: str, path: PathLike) -> Iterator[Record]:
    """The record in such a file. Whatever is rebuilt from it within this block has its faults reported as damage."""
    with reading(kind, path) as file:
        yield unseal(kind, file.read())
