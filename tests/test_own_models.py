"""Users' models: in files, in processes, edited, broken, and on a cluster."""

import os
import random
import subprocess
import sys
import threading
import time

import numba
import numpy as np
import pytest

import sbi_abm as sa
from sbi_abm.simulation import workers
from tests.test_banks import same

SCALE = sa.LogUniform(0.5, 2)
MODEL = """
import numba, sbi_abm as sa
from helper import gain, compiled_gain

@sa.step_model(s=sa.LogUniform(0.5, 2))
def step(theta, state, shocks):
    return (), gain(theta[0]) * shocks[0]

@sa.model(s=sa.LogUniform(0.5, 2))
@numba.njit
def compiled(theta, length, rng):
    return compiled_gain(theta[0]) * rng.standard_normal(length)

@sa.model(s=sa.LogUniform(0.5, 2))
def plain(theta, length, rng):
    return gain(theta[0]) * rng.standard_normal(length)

def largest(x):
    return x.max()
"""
HELPER = """
import numba
FACTOR = {}
def gain(s):
    return FACTOR * s
compiled_gain = numba.njit(gain)
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "mine.py").write_text(MODEL)

    def with_factor(factor, name):
        (tmp_path / "helper.py").write_text(HELPER.format(factor))
        return f"{tmp_path / 'mine.py'}:{name}"

    return with_factor


@pytest.fixture
def processes_at_once(monkeypatch):
    monkeypatch.setattr(workers, "PROCESSES_PAY_AFTER", 0)


@pytest.mark.parametrize("name", ["step", "compiled", "plain"])
def test_an_edit_to_a_called_function_is_never_served_stale(files, name, tmp_path, processes_at_once):
    first, second = (sa.Task(files(factor, name)).paths(n=8, threads=2) for factor in (1.0, 3.0))
    np.testing.assert_allclose(second, 3 * first, rtol=1e-5)
    assert sorted(os.listdir(tmp_path)) == ["helper.py", "mine.py"]


def test_compiled_code_is_cached_on_disk_and_follows_edits(files, tmp_path):
    def run(factor):
        code = f"import sbi_abm as sa; print(sa.Task({files(factor, 'step')!r}).paths().std())"
        settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DEBUG_CACHE": "1"}
        output = subprocess.run(
            [sys.executable, "-c", code], env=settings, capture_output=True, text=True, check=True
        ).stdout
        return "data saved" in output, round(float(output.split()[-1]))

    assert [run(1.0), run(1.0), run(3.0)] == [(True, 1), (False, 1), (True, 3)]


def test_a_first_run_and_a_cached_run_give_the_same_bank(tmp_path):
    code = (
        "import sbi_abm as sa\n"
        "print(sa.simulate(sa.Task('market', length=(250, 400)), 50).moments.to_csv())\n"
        "print(sa.simulate(sa.Task('brock_hommes', ['variance'], 400), 500).moments.to_csv())"
    )
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=settings) for _ in range(2))
    assert first == second


def test_a_function_redefined_in_a_notebook_is_picked_up():
    cell = {"numba": numba}
    exec("@numba.njit\ndef leaf(): return 1.0\n@numba.njit\ndef middle(): return leaf()", cell)
    exec("@numba.njit\ndef top(theta, length, rng): return middle() * rng.standard_normal(length)", cell)
    task = sa.Task(sa.model(s=SCALE)(cell["top"]))
    before, _ = task.paths(), cell["middle"]()
    exec("@numba.njit\ndef leaf(): return 2.0", cell)
    np.testing.assert_allclose(task.paths(), 2 * before)


def test_a_changed_model_is_refused_and_an_absent_one_can_be_queried(files, tmp_path):
    def largest(x):
        return x.max()

    task = sa.Task(files(1.0, "step"), ["variance", largest], 300)
    bank = sa.simulate(task, 1500, path=tmp_path / "a.bank")
    sa.train(bank, epochs=8).save(tmp_path / "a.safetensors")
    series, own = task.paths({"s": 1.5})[0], {"moments": [largest]}
    assert sa.load(tmp_path / "a.safetensors", model=files(1.0, "step"), **own).fit(series).predictive()["inside"].all()
    for use in (
        lambda model: sa.load(tmp_path / "a.safetensors", model=model, **own),
        lambda model: sa.Bank.load(tmp_path / "a.bank", model=model, **own),
        lambda model: sa.simulate(task.replace(model=model), 2000, path=tmp_path / "a.bank"),
    ):
        with pytest.raises(sa.InputError, match="has changed"):
            use(files(1.02, "step"))
    sa.load(tmp_path / "a.safetensors", model=files(1.0, "plain"), **own)  # other shocks, the same behaviour

    fit = sa.load(tmp_path / "a.safetensors", **own).fit(series)
    assert fit.estimate["s"] == pytest.approx(1.5, rel=0.15) and fit.predictive()["median"].isna().all()
    with pytest.raises(sa.InputError, match="model="):
        fit.task.paths()
    with pytest.raises(sa.InputError, match=r"'largest'.*moments="):
        sa.load(tmp_path / "a.safetensors").fit(series)


def test_plain_python_runs_in_processes_with_the_same_result(processes_at_once):
    parent, normal = os.getpid(), np.random.normal

    @sa.model(s=SCALE)
    def careless(theta, length, rng):  # it ignores rng, as much existing code does
        return theta[0] * normal(size=length) + random.random()

    def elsewhere(x):
        return os.getpid() != parent

    states = random.getstate(), np.random.get_state()[1].copy()
    one, two = (sa.simulate(sa.Task(careless, ["mean", "variance", elsewhere], 100), 60, threads=n) for n in (1, 2))
    assert (
        one.moments[["mean", "variance"]].equals(two.moments[["mean", "variance"]])
        and one.moments["mean"].nunique() == 60
    )
    assert one.moments["elsewhere"].sum() == 0 and two.moments["elsewhere"].sum() > 50
    assert random.getstate() == states[0] and (np.random.get_state()[1] == states[1]).all()


def draws_compiled(length):
    return np.random.standard_normal(length) + random.random()


@pytest.mark.parametrize("outer", [lambda function: function, numba.njit])
def test_numbas_own_generators_follow_the_seed(outer):
    core = numba.njit(draws_compiled)
    task = sa.Task(sa.model(s=SCALE)(outer(lambda theta, length, rng: core(length))))
    first, again = task.paths(n=3), task.paths(n=3)
    assert np.array_equal(first, again) and not np.array_equal(first[0], first[1])


def test_a_model_that_seeds_itself_is_refused():
    task = sa.Task(sa.model(s=SCALE)(lambda theta, length, _: theta[0] * np.random.default_rng(42).normal(size=length)))
    for use in (lambda: sa.fit_msm(task, task.paths()[0]), lambda: sa.train(sa.simulate(task, 200))):
        with pytest.raises(sa.InputError, match="same moments on every run"):
            use()


@pytest.mark.parametrize(("scale", "sign"), [(1.05, 1), (1, -1), (1, 0)])
def test_the_smallest_fingerprint_notices_an_edit(scale, sign, tmp_path):
    def averaging(scale, sign):
        def model(theta, length, rng):
            shocks = rng.standard_normal(length + 1)
            return scale * theta[0] * (shocks[1:] + sign * 0.4 * shocks[:-1])

        return sa.model(s=SCALE)(model)

    bank = sa.simulate(sa.Task(averaging(1, 1), length=250), 50, path=tmp_path / "a.bank")
    with pytest.raises(sa.InputError, match="has changed"):
        sa.Bank.load(tmp_path / "a.bank", model=averaging(scale, sign))
    assert len(bank.extend(1500).fingerprint) > len(bank.fingerprint)


def test_an_edited_moment_is_refused_without_the_model(files, tmp_path):
    sa.simulate(sa.Task(files(1.0, "step"), {"spread": np.std}), 20).save(tmp_path / "a.bank")
    sa.Bank.load(tmp_path / "a.bank").save(tmp_path / "b.bank")
    sa.Bank.load(tmp_path / "b.bank", moments={"spread": lambda x: x.var() ** 0.5})
    with pytest.raises(sa.InputError, match="'spread' has changed"):
        sa.Bank.load(tmp_path / "b.bank", moments={"spread": lambda x: abs(x).mean()})


def test_a_users_own_measure_of_size_is_never_set_aside(sp500):
    task = sa.Task("garch", [{"sd": np.std}, "acf_1", "kurtosis", "skewness"])
    assert "too small" in sa.fit_abc(task, sp500[:500] / 100, budget=1500, threads=1).verdict.cause


def test_an_ordinary_file_loads_with_its_neighbours_and_classes(tmp_path, monkeypatch, capsys, processes_at_once):
    (tmp_path / "late.py").write_text("ONE = 1.0")
    source = """from __future__ import annotations
import dataclasses, numba, sbi_abm as sa
print("loading")

@dataclasses.dataclass
class Settings:
    gain: float

@numba.experimental.jitclass([("w", numba.float64)])
class Agent:
    def __init__(self, w): self.w = w
    def act(self): return self.w * GAIN

@sa.model(s=sa.Uniform(1, 2))
def plain(theta, length, rng):
    from late import ONE
    return [Settings(GAIN).gain * ONE] * length

@sa.model(s=sa.Uniform(1, 2))
@numba.njit
def compiled(theta, length, rng):
    return Agent(1.0).act() + 0 * rng.random(length)
"""
    for gain in (1.0, 10.0):
        (tmp_path / "ordinary.py").write_text(source.replace("GAIN", str(gain)))
        for name in ("plain", "compiled"):
            assert (sa.Task(f"{tmp_path}/ordinary.py:{name}").paths(n=4, threads=2) == gain).all()
    assert capsys.readouterr().out == ""
    monkeypatch.chdir(tmp_path)
    assert sa.Task("ordinary:plain").model.name == "plain"


def raising(theta, length, rng):
    if theta[0] > 1.5:
        raise ValueError("too wild")
    return rng.standard_normal(length)


def raising_step(theta, state, shocks):
    if theta[0] > 1.5:
        raise ValueError("too wild")
    return (), shocks[0]


@pytest.mark.filterwarnings("ignore::sbi_abm.SlowStepWarning")
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sa.model(s=SCALE)(raising), r"At s=1\.[5-9].*ValueError: too wild"),
        (sa.model(s=SCALE)(numba.njit(raising)), r"At s=1\.[5-9].*ValueError: too wild"),
        (sa.step_model(s=SCALE)(raising_step), r"At s=1\.[5-9].*ValueError: too wild"),
        (sa.model(s=SCALE)(lambda theta, length, rng: np.zeros((length, 2))), r"At s=.*shape \(2500, 2\)"),
        (sa.model(s=SCALE)(lambda theta, length, rng: None), r"At s=.*shape \(\)"),
        (sa.step_model(state=2, s=SCALE)(lambda theta, state, shocks: ((1.0,), 1.0)), "tuple of 2 numbers"),
        (sa.step_model(s=SCALE)(lambda theta, state, shocks: ((), shocks[1])), "tuples of 1, 0 and 1"),
        (sa.step_model(s=SCALE)(lambda theta, state, shocks: shocks[0]), "new state, observed"),
        (sa.step_model(s=SCALE)(lambda theta, state, shocks: ((), np.random.random())), "ask for more shocks"),
    ],
)
def test_a_broken_model_is_reported(model, message):
    with pytest.raises(sa.ModelError, match=f"(?s){message}"):
        sa.simulate(sa.Task(model), 100)


def test_a_dask_bank_equals_the_local_one_though_a_worker_is_killed(files, tmp_path):
    distributed = pytest.importorskip("distributed")
    marker = tmp_path / "a worker ran"
    parent = os.getpid()

    @sa.model(s=SCALE)
    def slow(theta, length, rng):
        if os.getpid() != parent:
            marker.touch()
            time.sleep(0.005)
        return theta[0] * rng.standard_normal(length)

    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": 50,
    }
    with (
        distributed.LocalCluster(local_directory=str(tmp_path), **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        for task in (sa.Task("franke_westerhoff", length=(250, 900)), sa.Task(files(1.0, "plain"), length=300)):
            assert same(sa.simulate(task, 300, client=client), sa.simulate(task, 300))
        series = task.paths()[0]
        here, there = (sa.fit_abc(task, series, budget=500, client=one) for one in (None, cluster.scheduler_address))
        assert here.draws.equals(there.draws)
        workers._connect(cluster.scheduler_address).close()

        victim, killed = next(iter(client.run(os.getpid).values())), []

        def kill_midway():
            while not marker.exists():
                time.sleep(0.01)
            time.sleep(0.4)
            os.kill(victim, 9)
            killed.append(victim)

        threading.Thread(target=kill_midway, daemon=True).start()
        bank = sa.simulate(sa.Task(slow, length=300), 600, client=client)
        assert killed
    assert same(bank, sa.simulate(sa.Task(slow, length=300), 600, threads=1))
