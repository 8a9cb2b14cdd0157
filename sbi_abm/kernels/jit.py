"""The numba options under which loops vectorise and a diverged path is still seen."""

from collections.abc import Callable
from typing import Any

from numba.core import compiler, config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.typing import Signature

from sbi_abm.kernels.declared import Options

# A callee that is not inlined is optimised twice, alone and in its caller, and the two copies can round differently.
# A process that has just compiled would run the first and one that loaded the cache the second.
ALWAYS: Options = {"forceinline": True, "nogil": True, "no_cfunc_wrapper": True}
# Neither `nnan` nor `ninf`: with them the compiler may optimise a diverged path into a finite one.
INLINE: Options = ALWAYS | {"error_model": "numpy", "fastmath": {"contract", "nsz", "arcp"}}
SUMS: Options = INLINE | {"fastmath": INLINE["fastmath"] | {"reassoc"}}


class Kernel(CPUDispatcher):
    """A numba function that is compiled even under NUMBA_DISABLE_JIT, since intrinsics have no Python form."""

    def compile(self, sig: str | tuple | Signature) -> Callable:
        with global_compiler_lock:
            disabled, config.DISABLE_JIT = config.DISABLE_JIT, False  # type: ignore[attr-defined]
            try:
                return super().compile(sig)
            finally:
                config.DISABLE_JIT = disabled  # type: ignore[attr-defined]


def kernel(function: Callable, options: Options) -> Any:
    """`numba.njit(**options)(function)`, as a `Kernel`."""
    options = options | {"nopython": True}
    pipeline = options.pop("pipeline_class", compiler.Compiler)
    return Kernel(function, options.pop("locals", {}), options, pipeline)


def is_built_in(function: Callable) -> bool:
    """Whether this package wrote it, so that its tests answer for it."""
    return str(function.__module__).startswith("sbi_abm.")


def jit(function: Callable) -> Any:
    """`numba.njit` with the options that let a loop over agents, sums included, run in vector registers.

    Under NUMBA_DISABLE_JIT your own function stays plain Python, for a debugger to step through.

    Args:
        function: Code that numba can compile. Keep its arrays and constants in float32.

    Returns:
        The compiled function.

    Example:
        >>> @sa.jit
        ... def demand(beliefs):
        ...     total = np.float32(0)
        ...     for belief in beliefs:
        ...         total += sa.tanh(belief)
        ...     return total
        >>> round(demand(np.ones(100, np.float32)), 1)
        76.2
    """
    is_debugged = config.DISABLE_JIT and not is_built_in(function)  # type: ignore[attr-defined]
    return function if is_debugged else kernel(function, SUMS)


def inline(function: Callable) -> Any:
    """A small scalar function that disappears into the vector loop that calls it."""
    return kernel(function, INLINE)
