"""Every public name explains its arguments and has an example, which runs and gives what it shows."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from matplotlib import pyplot

import sbi_abm as sa

PACKAGE = Path(sa.__file__).parent
WITH_EXAMPLES = [path for path in sorted(PACKAGE.rglob("*.py")) if ">>> " in path.read_text(encoding="utf-8")]


@pytest.fixture(scope="module")
def ready_made(sp500):
    """The names that any example may use, as docs/reference/index.md makes them."""
    task = sa.Task("garch", length=1000)
    returns = sp500[-1000:]
    posterior = sa.load("garch")
    made = {"bank": sa.simulate(task, 2000), "posterior": posterior, "fit": posterior.fit(returns)}
    return {"sa": sa, "np": np, "pd": pd, "task": task, "returns": returns, **made}


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.relative_to(PACKAGE).as_posix())
def test_examples(path, ready_made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(module, globs=ready_made | {"__name__": "example"}, optionflags=flags)
    pyplot.close("all")
    assert not failed
    assert attempted == len(re.findall(r">>> (?!.*\+SKIP)", path.read_text(encoding="utf-8")))  # none was overlooked


def test_every_public_name_is_explained():
    plugins = yaml.safe_load((PACKAGE.parent / "mkdocs.yml").read_text())["plugins"]
    filters = plugins[-1]["mkdocstrings"]["handlers"]["python"]["options"]["filters"]
    left_out = re.compile("|".join(pattern.removeprefix("!") for pattern in filters))
    exported = [getattr(sa, name) for name in sa.__all__ if name != "plots"]
    exported += [getattr(sa.plots, name) for name in sa.plots.__all__]
    exported = [getattr(one, "py_func", one) for one in exported]
    assert not [one.__name__ for one in exported if ">>> " not in one.__doc__]

    classes = [one for one in exported if inspect.isclass(one)]
    members = [getattr(owner, name) for owner in classes for name in vars(owner) if not left_out.search(name)]
    unexplained = [
        (function.__qualname__, argument)
        for function in filter(inspect.isroutine, exported + members)
        for argument in inspect.signature(function).parameters
        if argument != "self" and f"{argument}:" not in (inspect.getdoc(function) or "")
    ]
    assert not unexplained
