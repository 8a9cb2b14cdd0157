"""Calibrate agent-based market models to real returns.

The names that `__init__.pyi` lists are imported on first use, so that `import sbi_abm` is instant and torch loads only
when a network does.
"""

import ast
from pathlib import Path

__version__ = "0.1.0"

_STUB = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes())
_MODULES = {alias.name: line.module for line in _STUB.body if isinstance(line, ast.ImportFrom) for alias in line.names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(__import__(_MODULES[name], fromlist=[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
