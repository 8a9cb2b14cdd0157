"""What was declared to numba about a function, in each of the ways that numba offers.

Numba has no public way to ask, so this is the one file that uses its private names.
"""

import builtins
import random
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any

from numba.core import ir, ir_utils
from numba.core.ccallback import CFunc
from numba.core.dispatcher import Dispatcher
from numba.core.typing.templates import Signature, builtin_registry
from numba.np.ufunc.dufunc import DUFunc

LIBRARIES = {"numba", "numpy", "scipy", "llvmlite", "math", "cmath", "random", "operator", "_operator"}
COPIES = f"{__package__}.compiler"  # the module of every function that is rebuilt here, a user's included
Compiled = Dispatcher | DUFunc | CFunc
Options = dict[str, Any]  # the keywords of a numba decorator


def is_library_code(value: object) -> bool:
    """Whether this is a function that numba, or this folder, already knows how to compile."""
    inner = source(value) if isinstance(value, Compiled) else value
    # A function can wear another's `__module__`, and a class that `exec` made is said to be of "builtins".
    module = inner.__globals__.get("__name__") if isinstance(inner, FunctionType) else getattr(inner, "__module__", "")
    module = "random" if isinstance(getattr(value, "__self__", None), random.Random) else str(module)
    if module == "builtins":
        return vars(builtins).get(getattr(value, "__name__", "")) is value
    own = module.startswith(f"{__package__}.") and module != COPIES
    is_function = callable(value) and hasattr(value, "__name__") and not is_jitclass(value)
    return is_function and (own or module.partition(".")[0] in LIBRARIES)


def is_jitclass(value: object) -> bool:
    return isinstance(value, type) and hasattr(value, "class_type")


def source(function: object) -> FunctionType:
    """The Python function behind a compiled one."""
    inner: Any = getattr(function, "_dispatcher") if isinstance(function, DUFunc) else function  # noqa: B009
    return getattr(inner, "_pyfunc" if isinstance(inner, CFunc) else "py_func", inner)


def options(function: object) -> Options:
    """The keywords given to its decorator."""
    if not isinstance(function, Compiled):
        return {}
    inner: Any = getattr(function, "_dispatcher" if isinstance(function, DUFunc) else "_compiler")
    given = inner.targetoptions | {"locals": inner.locals or None}
    return {name: value for name, value in given.items() if value is not None and name not in ("nopython", "target")}


def signatures(function: object) -> list[Signature]:
    """Those given to its decorator, to which numba casts arguments and result. Empty where it takes any types."""
    private: Any = function  # numba's stubs leave these attributes out
    if isinstance(function, CFunc):
        return [private._sig]
    if isinstance(function, DUFunc):
        return list(private._dispatcher.overloads) if private._frozen else []
    return private.nopython_signatures if isinstance(function, Dispatcher) and not private._can_compile else []


def overloads(function: Callable) -> list[tuple[Callable, Options]]:
    """What `@overload` or `@register_jitable` tell numba to compile in its place, each with its options."""
    templates = [one for one in builtin_registry.functions if one.key is function and hasattr(one, "_overload_func")]
    return [(one._overload_func, one._jit_options) for one in templates]


def extensions() -> list[tuple[str, Callable]]:
    """A user's overloads of library functions, methods and attributes, each with the name by which code reaches it."""
    return _extensions(len(builtin_registry.functions), len(builtin_registry.attributes))


@lru_cache(maxsize=1)
def _extensions(*sizes: int) -> list[tuple[str, Callable]]:
    """Numba's registry only grows, so its sizes tell whether it must be searched again."""
    return [
        (getattr(one, "_attr", None) or one.key.__name__, one._overload_func)
        for one in (*builtin_registry.functions, *builtin_registry.attributes)
        if hasattr(one, "_overload_func")
        and one._overload_func.__module__  # numba generates some of its own, in no module
        and not is_library_code(one._overload_func)
        and (hasattr(one, "_attr") or is_library_code(one.key))
    ]


def methods(jitclass: Any) -> list[dict[str, Dispatcher]]:
    """The tables in which numba looks up a jitclass's methods and properties."""
    kind = jitclass.class_type
    return [kind.jit_methods, kind.jit_static_methods, *kind.jit_props.values()]


def reindex(function_ir: ir.FunctionIR) -> None:
    """Renews numba's table of where each variable is defined, after a compiler pass has edited the code."""
    function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
