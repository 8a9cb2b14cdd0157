"""The numba options under which loops vectorise and a diverged path is still seen."""

from collections.abc import Callable
from typing import Any

import numba

# Neither `nnan` nor `ninf`: with them the compiler may optimise a diverged path into a finite one.
ORDERED: dict[str, Any] = {"error_model": "numpy", "nogil": True, "fastmath": {"contract", "nsz", "arcp"}}
INLINE: dict[str, Any] = ORDERED | {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
SUMS: dict[str, Any] = ORDERED | {"fastmath": ORDERED["fastmath"] | {"reassoc"}}


def jit(function: Callable) -> Any:
    """`numba.njit` with the options that let a loop over agents, sums included, run in vector registers."""
    return numba.njit(**SUMS)(function)


def inline(function: Callable) -> Any:
    """A small scalar function that disappears into the vector loop that calls it."""
    return numba.njit(**INLINE)(function)
