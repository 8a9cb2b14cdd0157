"""Progress bars: the only thing that the library prints."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_within_a_bar = ContextVar("within_a_bar", default=False)


@contextmanager
def progress(description: str, total: int, unit: str, initial: int = 0) -> Iterator[tqdm]:
    """A bar on standard error, after a second, where someone is watching. Of nested bars only the outermost shows."""
    shown = not _within_a_bar.get() and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    token = _within_a_bar.set(True)
    try:
        with tqdm(None, description, total, leave=False, initial=initial, unit=unit, delay=1, disable=not shown) as bar:
            yield bar
    finally:
        _within_a_bar.reset(token)
