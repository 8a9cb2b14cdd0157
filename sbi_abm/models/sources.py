"""Users' own source files and modules: running them, and knowing them from installed code."""

import importlib
import sys
import sysconfig
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

from sbi_abm.errors import InputError, ModelError

FOLDERS: list[str] = []  # that users' sources were loaded from
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def load_source(source: str) -> dict:
    """What a user's file or module defines."""
    is_file = source.endswith(".py")
    path = Path(source).resolve()
    if is_file and not path.is_file():
        raise InputError(f"There is no file {source!r}. Give its path from the working directory.")
    add_folders([str(path.parent if is_file else Path.cwd())])
    try:
        with redirect_stdout(sys.stderr):  # what it prints must not land among the results
            return vars(_run_file(path) if is_file else importlib.import_module(source))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise ModelError(f"Loading {source} raised {type(error).__name__}: {error}") from error


def add_folders(folders: list[str]) -> None:
    """They stay on the path, last, since a model may import its neighbours only when it runs."""
    sys.path.extend(folder for folder in folders if folder not in sys.path)
    FOLDERS.extend(folder for folder in folders if folder not in FOLDERS)


def local_modules() -> list[ModuleType]:
    """The loaded modules that are a user's own source files, and so may be edited or missing on another machine."""
    return [module for name, module in list(sys.modules.items()) if _is_local(name, module)]


def _is_local(name: str, module: object) -> bool:
    if not isinstance(module, ModuleType):
        return False
    file = str(vars(module).get("__file__"))
    if not file.endswith(".py") or file.startswith(_INSTALLED) or "site-packages" in file:
        return False
    package = name.partition(".")[0]
    return name == module.__name__ and package not in ("sbi_abm", "__main__")


_imported_by_files: set[str] = set()


def _run_file(path: Path) -> ModuleType:
    """Runs the file, and the neighbours that it imports, afresh and without leaving bytecode beside them."""
    for name in _imported_by_files:
        sys.modules.pop(name, None)
    before = set(sys.modules)
    wrote_no_bytecode = sys.dont_write_bytecode
    name = f"_model_file_{path.stem}"  # its own name might be another module's
    module = ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module
    sys.path.insert(0, str(path.parent))
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
        sys.dont_write_bytecode = wrote_no_bytecode
        _imported_by_files.update({one.__name__ for one in local_modules()} - before)
    return module
