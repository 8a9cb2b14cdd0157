"""Stepwise fits of several series with an input, under priors of every kind, against the exact posterior."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import sbi_abm as sa

LENGTH = 80
RATE = pd.DataFrame({"rate": np.random.default_rng(0).standard_normal(LENGTH)})


@sa.step_model(
    state=3,
    shocks=2,
    series=("returns", "activity"),
    observes={"returns": "returns", "activity": "levels"},
    inputs=("rate",),
    delay=sa.Integer(0, 2),
    size=stats.norm(0.5, 0.5),
    memory=sa.Uniform(0, 0.8),
)
def trading(theta, state, shocks, inputs):
    """Returns follow the rate after a delay, and activity follows the size of the same period's return."""
    delay, size, memory = theta
    activity, last_rate, rate_before = state
    rate = inputs[0] if delay == 0 else last_rate if delay == 1 else rate_before
    returns = 0.7 * rate + shocks[0]
    activity = memory * activity + size * abs(returns) + 0.5 * shocks[1]
    return (activity, inputs[0], last_rate), (returns, activity)


TASK = sa.Task(trading, inputs=RATE)
DATA = pd.DataFrame(TASK.paths({"delay": 1, "size": 0.9, "memory": 0.4})[0], columns=list(TASK.series))


def exact(data):
    """The mean and sd of `size` and `memory`, by importance sampling."""
    theta = TASK.prior.from_unit(np.random.default_rng(0).random((40_000, 3)))[:, 1:]
    causes = np.stack([data["returns"].abs(), data["activity"].shift(fill_value=0)])
    weights = softmax(-(((data["activity"].to_numpy() - theta @ causes) / 0.5) ** 2).sum(axis=1) / 2)
    mean = weights @ theta
    return mean, np.sqrt(weights @ (theta - mean) ** 2)


@pytest.fixture(scope="module")
def fit():
    return sa.fit_stepwise(TASK, DATA[["activity", "returns"]], budget=3000, epochs=4, threads=1)


def test_it_finds_the_exact_posterior(fit):
    mean, sd = exact(DATA)
    draws = fit.draws[["size", "memory"]]
    assert (abs(draws.mean() - mean) < 0.5 * sd).all()
    assert (draws.std() / sd).between(0.8, 1.3).all()
    assert (fit.draws["delay"] == 1).mean() > 0.95


def test_a_saved_network_keeps_its_series_and_inputs(fit, tmp_path):
    fit.learnt.save(path := tmp_path / "steps.safetensors")
    loaded = sa.load_stepwise(path, trading)
    np.testing.assert_array_equal(loaded.likelihood.probe(), fit.learnt.likelihood.probe())
    pd.testing.assert_frame_equal(loaded.task.inputs, RATE)


def test_the_likelihood_is_flat_within_an_integers_cell(fit):
    scores = stats.norm.ppf([[0.35, 0.5, 0.5], [0.65, 0.5, 0.5], [0.7, 0.5, 0.5]])
    low, high, beyond = fit.learnt.likelihood.next_step.encode(scores)[:, 0]
    assert low == high < beyond


def test_a_task_of_bare_moments_is_refused():
    @sa.model(observes="moments", moments=["x"], a=sa.Uniform(-1, 1))
    def direct(theta, rng):
        return theta + rng.standard_normal(1)

    with pytest.raises(sa.InputError, match="needs series, but this task has only moments"):
        sa.fit_stepwise(sa.Task(direct), sa.Observed({"x": 0.3}))


def test_a_network_that_knows_only_the_datas_inputs_serves_no_scenario(fit):
    assert not fit.has_forecasts
