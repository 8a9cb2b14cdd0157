"""Every random number follows from a seed, a purpose and a row number, and from nothing else.

Each purpose is a stream of its own, so two calls with the default seed never share shocks by accident.
"""

import hashlib

import numpy as np

from sbi_abm.errors import whole_number
from sbi_abm.kernels.random import GOLDEN, scramble

STREAM_VERSION = 1  # raise it when the same key gives other shocks, so that no bank is extended across the change


def _words(seed: int, purpose: str) -> np.ndarray:
    text = f"{whole_number('seed', seed, 0)}/{purpose}"
    return np.frombuffer(hashlib.sha256(text.encode()).digest(), "<u8")


def keys(seed: int, purpose: str, rows: np.ndarray | int) -> np.ndarray:
    """The key that fixes all the shocks of each row. `rows` is their numbers, or how many from zero."""
    first, second = _words(seed, purpose)[:2]
    numbers = rows if isinstance(rows, np.ndarray) else np.arange(rows)
    return scramble(scramble(first + numbers.astype(np.uint64) * GOLDEN) ^ second)


def uniforms(seed: int, purpose: str, rows: np.ndarray | int, columns: int) -> np.ndarray:
    """Points of the open unit cube, one for each row."""
    return _uniforms(keys(seed, purpose, rows), columns)


def uniforms_of(keys: np.ndarray, purpose: str, columns: int) -> np.ndarray:
    """The same for rows that have their keys already. They have nothing to do with the shocks that those fix."""
    return _uniforms(scramble(keys ^ _words(0, purpose)[0]), columns)


def _uniforms(keys: np.ndarray, columns: int) -> np.ndarray:
    bits = scramble(keys[:, None] + np.arange(1, columns + 1, dtype=np.uint64) * GOLDEN)
    return ((bits >> np.uint64(12)) + 0.5) * 2.0**-52


def generator(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng(_words(seed, purpose))


def integer(seed: int, purpose: str) -> int:
    """A seed for a library that wants a plain one."""
    return int(_words(seed, purpose)[0] >> np.uint64(33))


def mixed(seed: int, moments: np.ndarray) -> int:
    """A seed of its own for each set of observed moments, so that fits of different data share no noise."""
    return integer(seed, np.asarray(moments, "<f4").tobytes().hex())
