"""Simulators that give moments and no series, and tasks that have no model at all."""

import json

import numba
import numpy as np
import pandas as pd
import pytest

import sbi_abm as sa

NAMES = ["x0", "x1"]
PRIOR = {"a": sa.Uniform(-1, 1)}
declared = sa.model(observes="moments", moments=NAMES, **PRIOR)


def vector(theta, rng):
    return np.array([theta[0], theta[0] + 0.1 * rng.standard_normal()])


@pytest.mark.parametrize(
    "function",
    [
        vector,
        numba.njit(vector),
        lambda *given: tuple(vector(*given)),
        lambda *given: dict(zip(NAMES[::-1], vector(*given)[::-1], strict=True)),
        lambda *given: pd.Series(vector(*given), NAMES)[::-1],
    ],
)
def test_a_bank_holds_what_the_simulator_returns(function):
    task = sa.Task(declared(function))
    assert (task.length, task.lengths, task.series, task.kinds) == (None, (1, 1), (), {})
    bank = sa.simulate(task, 400, threads=1)
    np.testing.assert_allclose(bank.moments["x0"], bank.theta["a"], rtol=1e-6)
    assert (bank.moments["x1"] - bank.moments["x0"]).std() == pytest.approx(0.1, rel=0.1)
    assert sa.simulate(task.replace(moments=["x1"]), 400, threads=1).moments.equals(bank.moments[["x1"]])


def test_a_run_that_returns_nan_has_failed_and_the_bank_is_stored(tmp_path):
    model = declared(lambda theta, rng: np.nan if theta[0] < 0 else vector(theta, rng))
    bank = sa.simulate(model, 100, threads=1, path=tmp_path / "a.bank")
    assert (bank.failed == (bank.theta["a"] < 0)).all()
    assert sa.Bank.load(tmp_path / "a.bank").task.length is None
    assert len(sa.Bank.load(tmp_path / "a.bank", model=model).extend(5, threads=1)) == 105


@pytest.mark.parametrize(
    ("settings", "kinds", "length"),
    [
        ({"moments": NAMES}, {}, None),
        ({"moments": ["mean", "variance"]}, {}, None),
        ({"moments": ["mean", "variance"], "length": 300}, {"returns": "returns"}, 300),
        ({"moments": "levels"}, {"levels": "levels"}, 2500),
        ({"series": ["returns", "volume"]}, {"returns": "returns", "volume": "levels"}, 2500),
        ({"series": {"gain": "returns"}, "inputs": {"rate": np.arange(200)}}, {"gain": "returns"}, 200),
    ],
)
def test_a_task_without_a_model(settings, kinds, length):
    task = sa.Task(None, prior=PRIOR, **settings)
    for one in (task, task.replace(), sa.Task.from_record(json.loads(json.dumps(task.to_record())))):
        assert (one.kinds, one.length, one.can_simulate) == (kinds, length, False)
        assert one.moments.names == task.moments.names
        with pytest.raises(sa.InputError, match=r"no model to run.*from_arrays"):
            sa.simulate(one, 5, threads=1)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: sa.model(observes="moments", **PRIOR)(vector), "Name the numbers"),
        (lambda: sa.step_model(observes="moments", moments=NAMES, **PRIOR), "use @sa.model"),
        (lambda: sa.Task(declared(vector), length=100), "Leave out length="),
        (lambda: sa.Task(declared(vector), moments=["x2"]), "Unknown moment.*x0, x1"),
        (lambda: sa.Task(declared(vector)).paths(), "no series"),
        (lambda: sa.simulate(declared(lambda theta, rng: [1, 2, 3]), 5), r"shape \(3,\).*x0, x1"),
        (lambda: sa.simulate(declared(lambda theta, length, rng: [1, 2]), 5), r"must take \(theta, rng\)"),
        (lambda: sa.Task(None, moments=NAMES), "needs prior="),
        (lambda: sa.Task(None, prior=PRIOR), "needs moments="),
    ],
)
def test_a_mistake_is_named(use, message):
    with pytest.raises(sa.InputError, match=message):
        use()
