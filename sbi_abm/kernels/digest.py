"""A hash of a function and of everything that the compiler would freeze into it."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from numba.core.dispatcher import Dispatcher

LIBRARIES = {"numba", "numpy", "scipy", "llvmlite"}
COPIES = f"{__package__}.compiler"  # the module of every function that is rebuilt here, a user's included


def digest(function: Callable) -> str:
    """Changes whenever the function, a function that it calls, a constant that they read, or this folder changes."""
    return hashlib.sha256(b"\0".join([_own_source(), *_contents(function, (), set())])).hexdigest()[:24]


def mentions(function: Callable, *words: str) -> bool:
    """Whether any of the words is in the names or constants of the function, or of one that it calls."""
    return any(word.encode() in part for part in _contents(function, (), set()) for word in words)


def is_library_code(value: Any) -> bool:
    """Whether this is a function that numba, or this folder, already knows how to compile."""
    module = getattr(value, "__module__", None) or ""
    own = module.startswith(f"{__package__}.") and module != COPIES
    is_function = callable(value) and hasattr(value, "__name__") and not hasattr(value, "class_type")
    return is_function and (own or module.partition(".")[0] in LIBRARIES)


@cache
def _own_source() -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))).digest()


def _names(code: CodeType) -> tuple[str, ...]:
    return sum((_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)), code.co_names)


def _contents(value: Any, names: tuple[str, ...], seen: set) -> Iterator[bytes]:
    """`names` are those that the enclosing function mentions: the attributes of a module that can matter."""
    parts: list = []
    if isinstance(value, Dispatcher):
        parts = [value.py_func, sorted(value.targetoptions.items()), str(value.locals)]
    elif isinstance(value, FunctionType) and value not in seen:
        seen.add(value)
        names = _names(value.__code__)
        parts = [value.__code__, value.__defaults__, [cell.cell_contents for cell in value.__closure__ or ()]]
        found = [value.__globals__[name] for name in names if name in value.__globals__]
        parts += [f"{item.__module__}.{item.__name__}" if is_library_code(item) else item for item in found]
    elif isinstance(value, type) and hasattr(value, "class_type"):  # a jitclass
        kind = value.class_type
        accessors = [accessor for pair in kind.jit_props.values() for accessor in pair.values()]
        parts = [str(kind.struct), *kind.jit_methods.values(), *kind.jit_static_methods.values(), *accessors]
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, value.co_argcount, value.co_consts]
    elif (
        isinstance(value, ModuleType)
        and value.__name__.partition(".")[0] not in LIBRARIES
        and (value, names) not in seen
    ):
        seen.add((value, names))
        parts = [vars(value)[name] for name in names if name in vars(value)]
    elif isinstance(value, FunctionType | ModuleType):
        yield value.__name__.encode()
    elif isinstance(value, tuple | list):
        parts = [repr(getattr(value, "_fields", len(value))), *value]
    elif isinstance(value, set | frozenset):
        parts = sorted(map(repr, value))
    elif hasattr(value, "__wrapped__"):
        parts = [value.__wrapped__]
    else:
        yield _serialised(value)
    for part in parts:
        yield from _contents(part, names, seen)


def _serialised(value: Any) -> bytes:
    try:
        return pickle.dumps(value)
    except Exception:  # An opaque object's repr holds its address, which errs towards compiling again.
        return repr(value).encode()
