"""Writing that loses nothing: a file is replaced only by a whole one, and stays as private as it was."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sbi_abm.errors import InputError

PathLike = str | os.PathLike


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    target = writable(path)
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with successor(temporary, target) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def successor(path: Path, target: Path) -> BinaryIO:
    """An empty file at `path`, open for writing, with the owner and permissions of the `target` that it is to be."""
    if not target.exists():
        return path.open("wb")
    old = target.stat()
    path.touch(mode=0o600)  # nobody else may open it before it has the old permissions
    file = path.open("wb")
    with suppress(OSError, AttributeError):  # only root may give a file away, and Windows has no such owners
        os.chown(path, -1, old.st_gid)
        os.chown(path, old.st_uid, -1)
    with suppress(OSError):  # some file systems have no permissions
        os.chmod(path, stat.S_IMODE(old.st_mode))
    return file


def writable(path: PathLike) -> Path:
    """`path`, refused at once if long work could not be saved there."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {os.fspath(path)!r}: it is not an ordinary file. Give a file name.")
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise InputError(f"Cannot write {os.fspath(path)!r}: its folder is missing or read-only. Choose another.")
    return target
