"""Keeps what a plain Python model does, its prints, its draws and its exits, from reaching the program around it."""

import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

import numpy as np

_ONE_AT_A_TIME = threading.RLock()  # all threads share the global generators


def seed_globals(seed: int) -> None:
    """Much existing code ignores `rng` and draws from the global generators: Python's, or compiled, numba's own."""
    random.seed(seed)
    np.random.seed(seed)


@contextmanager
def surroundings_kept() -> Iterator[None]:
    """Restores the global generators, prints to standard error, and turns `os._exit` and `os.abort` into SystemExit."""
    with _ONE_AT_A_TIME:
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        exits = {name: getattr(os, name) for name in ("_exit", "abort")}
        try:
            for name, original in exits.items():
                setattr(os, name, _raising(name, original))
            with redirect_stdout(sys.stderr):
                yield
        finally:
            for name, original in exits.items():
                setattr(os, name, original)
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _raising(name: str, original: Callable) -> Callable:
    """Other threads, and processes that the model forks, still end as they ask."""
    owner = os.getpid(), threading.get_ident()

    def end(*status: int) -> None:
        if (os.getpid(), threading.get_ident()) == owner:
            raise SystemExit(f"os.{name}({', '.join(map(str, status))})")
        original(*status)

    return end
