"""The numba options under which loops vectorise and a diverged path is still seen."""

from collections.abc import Callable
from typing import Any

import numba

# A callee that is not inlined is optimised twice, alone and in its caller, and the two copies can round differently.
# A process that has just compiled would run the first and one that loaded the cache the second.
ALWAYS: dict[str, Any] = {"forceinline": True, "nogil": True, "no_cfunc_wrapper": True}
# Neither `nnan` nor `ninf`: with them the compiler may optimise a diverged path into a finite one.
INLINE: dict[str, Any] = ALWAYS | {"error_model": "numpy", "fastmath": {"contract", "nsz", "arcp"}}
SUMS: dict[str, Any] = INLINE | {"fastmath": INLINE["fastmath"] | {"reassoc"}}


def jit(function: Callable) -> Any:
    """`numba.njit` with the options that let a loop over agents, sums included, run in vector registers."""
    return numba.njit(**SUMS)(function)


def inline(function: Callable) -> Any:
    """A small scalar function that disappears into the vector loop that calls it."""
    return numba.njit(**INLINE)(function)
