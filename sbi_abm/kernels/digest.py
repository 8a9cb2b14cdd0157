"""A hash of a function and of everything that the compiler would freeze into it, and how long it can be trusted.

Only kinds of value that are known to be hashed whole may be cached. Any other kind puts the hash in doubt.
"""

import dis
import hashlib
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, EnumMeta, IntEnum
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher
from numba.core.typing.templates import Signature

from sbi_abm.kernels import declared

PLAIN = (bool, int, float, complex, str, bytes, range, slice, type(None), type(...))
LARGEST_FROZEN_ARRAY = 10**6  # bytes; numba compiles in the address of a larger one
INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Lifetime(IntEnum):
    """How long code compiled under a digest may be served again."""

    NONE = 0  # something that it reads could change unseen
    PROCESS = 1  # it is linked to objects of this process, which numba compiled once and for all
    DISK = 2


@dataclass(frozen=True)
class Digest:
    """The hash as `text`, and how long code that was compiled under it stays valid."""

    text: str
    lifetime: Lifetime
    links: tuple[int, ...]  # the identities of the objects that tie it to this process


def digest(*values: object, with_state: bool = True) -> Digest:
    """Changes whenever a function among the values changes, or one that it calls, or a constant that they read.

    Without state it leaves out what plain Python may change as it runs: lists, dicts and the globals that it assigns.
    """
    walk = _Walk(values, with_state)
    return Digest(walk.hash.hexdigest()[:24], walk.lifetime, tuple(walk.links))


def mentions(function: Callable, *words: str) -> bool:
    """Whether any of the words is in the names or constants of the function, or of one that it calls."""
    return any(word in name for name in _Walk([function]).names for word in words)


class _Walk:
    """Hashes all that can be reached from some values, breadth first."""

    def __init__(self, values: Iterable[object], with_state: bool = True) -> None:
        self._with_state = with_state
        self.hash = hashlib.sha256()
        self.lifetime = Lifetime.DISK
        self.links: list[int] = []
        self.names: set[str] = set()  # all that the code mentions: the attributes of a module that can matter
        self._modules: dict[ModuleType, set[str]] = {}  # each with the names that were looked up in it
        self._seen: dict[int, tuple[int, object]] = {}
        self._extensions = declared.extensions()
        waiting = deque(values)
        while waiting:
            value = waiting.popleft()
            if type(value) in PLAIN:
                self.hash.update(f"{value!r}\0".encode(errors="backslashreplace"))
            else:
                parts = self._parts_once(value)
                self.hash.update(f"{type(value).__name__} of {len(parts)}\0".encode())
                waiting.extend(parts)
            if not waiting:
                waiting.extend(self._reached_by_name())

    def _parts_once(self, value: object) -> list:
        if not isinstance(value, tuple | frozenset | np.generic | CodeType):  # which cannot hold themselves
            if id(value) in self._seen:
                return [self._seen[id(value)][0]]
            self._seen[id(value)] = len(self._seen), value  # keeping it keeps its id from being used again
        return self._parts(value)

    def _parts(self, value: Any) -> list:
        if isinstance(value, Dispatcher) and hasattr(value, "digest"):  # rebuilt here, with options that it names
            return [value.digest.text, value.py_func]
        if declared.is_library_code(value) or isinstance(value, np.ufunc):
            return [getattr(value, "__module__", None), value.__name__]
        if isinstance(value, declared.Compiled):
            if not isinstance(value, Dispatcher):
                self._link(value)
            return [declared.source(value), declared.options(value), declared.signatures(value)]
        if self.lifetime is Lifetime.NONE and isinstance(value, FunctionType | ModuleType) and _is_installed(value):
            return [value.__name__]  # nothing will be cached, so there is no need to walk through whole libraries
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            self.names.update(value.co_names, (text for text in value.co_consts if isinstance(text, str)))
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_varnames
            return [value.co_code, value.co_exceptiontable, value.co_names, value.co_consts, arguments]
        if isinstance(value, ModuleType):
            if value.__name__.partition(".")[0] not in declared.LIBRARIES and value.__name__ != "sbi_abm":
                self._modules[value] = set()
            return []
        if declared.is_jitclass(value):
            self._link(value)
            tables = declared.methods(value)
            return [[getattr(method, "original", method) for method in table.values()] for table in tables]
        return self._constant(value)

    def _function(self, function: FunctionType) -> list:
        code = function.__code__
        scope = function.__globals__
        if "objmode" in code.co_names:  # its Python blocks look their names up in this very scope as they run
            self._link(code)
        read = {name: scope[name] for name in _names(code, "LOAD_GLOBAL", "LOAD_NAME") if name in scope}
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        read |= {f"cell {name}": cell.cell_contents for name, cell in cells if cell != CellType()}
        if not self._with_state:
            assigned = _names(code, "STORE_GLOBAL", "STORE_DEREF")
            read = {
                name: value
                for name, value in read.items()
                if name.removeprefix("cell ") not in assigned and not isinstance(value, list | dict | set)
            }
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for default in defaults:
            if isinstance(default, Dispatcher):  # the compiler never meets it, so cannot rebuild it
                self._link(default)
        # The overload that `register_jitable` makes is numba's code, and returns the function itself.
        return [code, read, defaults, declared.overloads(function)]

    def _constant(self, value: Any) -> list:
        if isinstance(value, Enum):
            return [type(value), value.name]
        if isinstance(value, EnumMeta):
            members: Any = value.__members__
            return [issubclass(value, int), {name: member.value for name, member in members.items()}]
        if isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
            return [value._fields, getattr(value, "_field_defaults", None), _attributes(value)]
        if isinstance(value, tuple) or type(value) is list:
            return [type(value), *value]
        if type(value) is dict:
            return list(value.items())
        if type(value) in (set, frozenset):
            return sorted(map(repr, value))
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            if value.nbytes > LARGEST_FROZEN_ARRAY or not value.flags.forc:
                self._link(value)
            return [value.dtype, value.shape, value.strides, hashlib.sha256(value.tobytes()).digest()]
        if isinstance(value, np.dtype | types.Type | Signature):
            return [repr(value)]
        if isinstance(value, type) and issubclass(value, BaseException):
            self._link(value)
            return []
        self.lifetime = Lifetime.NONE
        return _visible_parts(value)

    def _reached_by_name(self) -> list:
        """Attributes of modules, and a user's extensions of numba, which any of the code may have named."""
        found: list = []
        for module, looked_up in self._modules.items():
            # Asking a library for a name that it lacks can make it import or warn.
            new = (self.names & vars(module).keys() if _is_installed(module) else self.names) - looked_up
            found += [(name, getattr(module, name)) for name in sorted(new) if hasattr(module, name)]
            looked_up.update(new)
        for name, overload in self._extensions:
            if name in self.names and id(overload) not in self._seen:
                self._link(overload)
                found.append(overload)
        return found

    def _link(self, value: object) -> None:
        self.lifetime = min(self.lifetime, Lifetime.PROCESS)
        self.links.append(id(value))


@lru_cache(maxsize=4096)
def _names(code: CodeType, *operations: str) -> tuple[str, ...]:
    """Those on which the code, or code within it, performs one of these operations."""
    names = [one.argval for one in dis.get_instructions(code) if one.opname in operations]
    for inner in code.co_consts:
        names += _names(inner, *operations) if isinstance(inner, CodeType) else ()
    return tuple(dict.fromkeys(names))


def _visible_parts(value: object) -> list:
    """Of an object of any other kind: never all that matters, but what shows an edit to a plain Python model."""
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    kind = value if isinstance(value, type) else type(value)
    if _is_installed(kind):  # it may wrap a user's function, as a model or a cache does
        held = () if value is kind else getattr(value, "__dict__", {}).values()
        return [one for one in held if isinstance(one, FunctionType | declared.Compiled)]
    return [_attributes(value), *(value.__bases__ if value is kind else [kind])]


def _is_installed(value: FunctionType | ModuleType | type) -> bool:
    """Whether it comes from Python, from this package or from another, and not from the user's own files."""
    name = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
    file = str(getattr(sys.modules.get(name), "__dict__", {}).get("__file__"))
    return name in sys.builtin_module_names or name.startswith("sbi_abm.") or file.startswith(INSTALLED)


def _attributes(value: object) -> dict[str, object]:
    """Without those that Python, dataclasses and named tuples add by themselves."""
    return {
        name: attribute
        for name, attribute in getattr(value, "__dict__", {}).items()
        if name in ("__init__", "__call__", "__post_init__")
        or not (name.startswith("__") or name in ("_make", "_replace", "_asdict", *getattr(value, "_fields", ())))
    }
