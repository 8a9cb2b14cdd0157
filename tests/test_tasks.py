"""Tasks: through pickle, at short lengths, and with integer and scipy priors."""

import json
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from scipy import stats

import sbi_abm as sa
from tests.toys import AR1, ar1

SCALE = sa.Uniform(1, 2)


def test_a_built_in_model_is_itself_after_pickle():
    task = sa.Task("market", series=["volume"], fixed={"herding": 0.2})
    again = pickle.loads(pickle.dumps(task))
    assert again.model is task.model is pickle.loads(pickle.dumps(task.model))
    assert again.to_record() == task.to_record()


def test_users_models_and_moments_pickle_wherever_they_were_defined(tmp_path):
    (tmp_path / "neighbour.py").write_text("def gain(scale): return 3 * scale")
    (tmp_path / "in_a_file.py").write_text(
        "import neighbour, sbi_abm as sa\n"
        "@sa.model(scale=sa.Uniform(1, 2))\n"
        "def scaled(theta, length, rng): return neighbour.gain(theta[0]) * rng.random(length)"
    )
    notebook = {"__name__": "__main__", "sa": sa}
    exec("def noise(theta, length, rng): return rng.random(length) * bool(own.name)", notebook)
    notebook["own"] = sa.model(scale=SCALE)(notebook["noise"])  # which its function refers to
    tasks = [
        AR1,
        sa.Task(notebook["own"]),
        sa.Task(f"{tmp_path}/in_a_file.py:scaled"),
        sa.Task(sa.model(scale=SCALE)(numba.njit(lambda theta, length, rng: rng.random(length)))),
    ]
    tasks = [task.replace(moments={"range": lambda x: x.max() - x.min()}, length=50) for task in tasks]
    (tmp_path / "neighbour.py").unlink()
    code = (
        "import json, pickle, sys; tasks, model = pickle.load(sys.stdin.buffer); "
        "print(json.dumps([task.moments(task.paths()[0])['range'] for task in tasks] + [model.name]))"
    )
    elsewhere = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps((tasks, ar1)))
    assert json.loads(elsewhere) == [task.moments(task.paths()[0])["range"] for task in tasks] + ["ar1"]


def test_a_model_that_uses_the_global_generator_repeats_from_several_threads():
    @sa.model(scale=SCALE)
    def careless(theta, length, rng):
        time.sleep(0.001)  # lets another thread in between the seeding and the draw
        return np.random.random(length)

    def paths(seed):
        return sa.Task(careless, length=20).paths(n=10, seed=seed, threads=1)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(paths, range(4)))
    np.testing.assert_array_equal(together, [paths(seed) for seed in range(4)])


def test_a_short_length_is_refused_only_when_moments_are_needed():
    task = sa.Task("market", "stylized", length=50)
    assert task.paths().shape == (1, 50) and task.paths(n=2, length=1).shape == (2, 1)
    with pytest.raises(sa.InputError, match="too short"):
        sa.simulate(task, 5)


def test_the_default_moments_follow_the_series_and_a_longer_length():
    task = sa.Task("market", length=50)
    assert task.replace(length=2500).moments.names == sa.Task("market").moments.names != task.moments.names
    assert task.replace(series=["volume"]).moments.names == sa.Task(series=["volume"], length=50).moments.names


@sa.step_model(state=4, burn_in=50, observes="levels", lag=sa.Integer(1, 4), weight=stats.beta(2, 2))
def echo(theta, state, shocks):
    lag, weight = theta
    x = weight * state[int(lag) - 1] + shocks[0]
    return (x, *state[:3]), x


@pytest.mark.filterwarnings("ignore::sbi_abm.SlowStepWarning")
def test_a_step_takes_an_integer_and_a_scipy_prior():
    task = sa.Task(echo, ["acf_1", "acf_2", "acf_3", "acf_4"], 4000)
    assert task.defaults["weight"] == pytest.approx(0.5) and task.defaults["lag"] in (2, 3)
    task = task.replace(prior={"weight": stats.uniform(0.4, 0.2), "lag": sa.Integer(2, 4)})
    task = sa.Task.from_record(json.loads(json.dumps(task.to_record())), model=echo)
    bank = sa.simulate(task, 100, threads=1)
    assert set(bank.theta["lag"]) == {2, 3, 4} and bank.theta["weight"].between(0.4, 0.6).all()
    np.testing.assert_array_equal(bank.moments.to_numpy().argmax(axis=1) + 1, bank.theta["lag"])


@pytest.mark.parametrize(
    "use", [lambda: sa.Task(echo, fixed={"lag": 2.5}), lambda: sa.Task(echo).paths({"lag": [2, 2.5]})]
)
def test_an_integer_takes_whole_values(use):
    with pytest.raises(sa.InputError, match=r"'lag'.*whole"):
        use()
