"""Summaries that are learnt from simulations."""

import pickle

import numpy as np
import pytest
from scipy.stats import norm

import sbi_abm as sa
from sbi_abm.diagnostics.calibration import coverage
from sbi_abm.networks.summaries.choice import Choice, choose, pick_statistics

LENGTH = 60


@sa.step_model(state=1, observes="levels", mu=sa.Uniform(-0.02, 0.02))
def price(theta, state, shocks):
    log_price = state[0] + theta[0] + 0.03 * shocks[0]
    return (log_price,), np.exp(log_price)


@sa.step_model(state=5, observes="levels", echo=sa.Uniform(-0.6, 0.6))
def echoing(theta, state, shocks):
    """Only the fourth lag matters, and no general statistic looks at it."""
    x = theta[0] * state[3] + shocks[0]
    return (x, state[0], state[1], state[2], state[3]), x


@pytest.fixture(scope="module")
def bank():
    return sa.simulate(sa.Task(echoing, "learned", LENGTH), 2400, threads=1)


@pytest.fixture(scope="module")
def posterior(bank):
    return sa.train(bank, epochs=40)


def test_they_are_as_sharp_as_the_likelihood_where_named_moments_are_blind(posterior):
    truth = np.random.default_rng(0).uniform(-0.4, 0.4, (600, 1))
    paths = posterior.task.paths(truth)
    draws = posterior.sample(posterior.task.moments(paths), 200)
    least_squares = (paths[:, 4:] * paths[:, :-4]).sum(axis=1) / (paths[:, :-4] ** 2).sum(axis=1)
    assert posterior.task.moments.summaries.choice.rounds > 0
    assert np.std(draws.mean(axis=1) - truth) < 1.15 * np.std(least_squares - truth[:, 0])
    assert 0.85 < coverage(draws, truth)[0] < 0.96


def test_a_posterior_does_not_train_on_rows_that_the_networks_know(bank):
    assert 0.5 < len(bank.unseen()) / len(bank) < 0.7
    other = sa.simulate(bank.task, 50, seed=1, threads=1)
    assert other.unseen() is other


def test_the_sufficient_statistic_of_a_price_is_found_in_few_simulations():
    task = sa.Task(price, "learned", LENGTH)
    posterior = sa.train(sa.simulate(task, 800, threads=1))
    summaries = task.moments.summaries  # the task has kept them
    assert summaries is posterior.task.moments.summaries and summaries.logged.all() and summaries.choice.picked
    (prices,) = task.paths({"mu": 0.004})
    exact = norm(np.log(prices[-1]) / LENGTH, 0.03 / np.sqrt(LENGTH))
    draws = posterior.fit(prices).draws["mu"]
    assert draws.mean() == pytest.approx(exact.mean(), abs=0.4 * exact.std())
    assert draws.std() == pytest.approx(exact.std(), rel=0.2)


def test_the_verdict_is_on_named_facts_and_the_answer_on_the_summaries(posterior):
    (series,) = posterior.task.paths({"echo": 0.3}, seed=3)
    fit = posterior.fit(series)
    assert fit.verdict.status == "consistent" and set(fit.used) == set(posterior.task.moments.summaries.names)
    assert not fit.predictive().index.str.startswith("learned").any()
    wrong = posterior.fit(np.convolve(series, np.full(4, 0.5), "same")).verdict
    assert wrong.status != "consistent" and "acf_1" in wrong.failed
    assert not any(name.startswith("learned") for name in wrong.failed)


def test_they_are_stored_with_banks_checkpoints_and_fits(bank, posterior, tmp_path):
    (series,) = bank.task.paths()
    expected = bank.task.moments(series)
    bank.save(tmp_path / "bank")
    posterior.save(tmp_path / "checkpoint")
    posterior.fit(series).save(tmp_path / "fit")
    opened = [sa.Bank.load(tmp_path / "bank", model=echoing), sa.load(tmp_path / "checkpoint")]
    for one in [*opened, sa.Fit.load(tmp_path / "fit"), pickle.loads(pickle.dumps(bank))]:
        assert one.task.moments(series).equals(expected)
        assert one.task.fitted.tolist() == bank.task.fitted.tolist()
    resumed = sa.simulate(sa.Task(echoing, "learned", LENGTH), len(bank) + 10, threads=1, path=tmp_path / "bank")
    assert resumed.moments[: len(bank)].equals(bank.moments)


@pytest.mark.parametrize("method", ["abc", "msm"])
def test_other_methods_use_them(bank, method):
    (series,) = bank.task.paths({"echo": 0.4}, seed=2)
    fit = sa.fit(bank.task, series, method, budget=2500, threads=1)
    assert fit.estimate["echo"] == pytest.approx(series[4:] @ series[:-4] / (series[:-4] @ series[:-4]), abs=0.2)


def test_a_fit_learns_them_within_its_budget():
    task = sa.Task(price, "learned")
    fit = sa.fit_abc(task, task.paths(length=LENGTH)[0], budget=800, threads=1)
    assert fit.simulations == 800 and fit.task.moments.summaries.rows < 400 and task.moments.awaits_learning


def test_unlearnt_or_other_summaries_are_refused(posterior):
    task = sa.Task(echoing, "learned", LENGTH)
    with pytest.raises(sa.InputError, match="not been learnt"):
        task.moments(task.paths()[0])
    with pytest.raises(sa.InputError, match="need the series"):
        sa.fit_abc(task, sa.Observed({"variance": 1.0}, LENGTH))
    others = posterior.task.moments(task.paths(n=2)).rename(columns=lambda name: name.replace("learned_", "learned_x"))
    with pytest.raises(sa.InputError, match="not learnt with this posterior"):
        posterior.sample(others)


def test_only_what_adds_information_is_kept():
    rng = np.random.default_rng(0)
    theta = rng.standard_normal((2000, 2))
    features = rng.standard_normal((2000, 30))
    features[:, [4, 9]] += 3 * theta
    picked = pick_statistics(theta, features)
    assert set(picked) == {4, 9}

    def seen_through(noise):
        return theta + noise * rng.standard_normal(theta.shape)

    useless = np.array([seen_through(5), seen_through(5)])
    assert choose(theta, features, picked, seen_through(0.4), useless) == Choice(picked=picked)
    assert choose(theta, features, picked, seen_through(0.2), useless) == Choice(compressed=True)
    modes = np.array([seen_through(0.3), seen_through(0.05), seen_through(0.05)])
    assert choose(theta, features, picked, seen_through(0.2), modes) == Choice(compressed=True, rounds=2)
