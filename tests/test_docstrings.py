"""The examples in docstrings run, and give what they show."""

import doctest
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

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
    assert not failed
    assert attempted == len(re.findall(r">>> (?!.*\+SKIP)", path.read_text(encoding="utf-8")))  # none was overlooked
