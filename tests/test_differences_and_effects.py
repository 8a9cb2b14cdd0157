"""Differences between fits, and the effects of changed parameters, on a normal model where both are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import sbi_abm as sa


@sa.model(mean=sa.Uniform(-1, 1), sd=sa.Uniform(0.5, 2), tax=sa.Uniform(0, 1, default=0.1), held=("tax",))
def taxed(theta, length, rng):
    mean, sd, tax = theta
    return mean - tax + sd * rng.standard_normal(length) if sd < 3 else np.full(length, np.nan)


def mean(series):
    return series.mean()


def sd(series):
    return series.std()


@pytest.fixture(scope="module")
def fit():
    task = sa.Task(taxed, moments={"level": mean, "spread": sd})
    return sa.fit_abc(task, np.random.default_rng(0).normal(size=300), budget=1500, threads=1)


def with_draws(fit, means, sds, seed):
    draws = np.random.default_rng(seed).normal(means, sds, (20_000, 2))
    return replace(fit, draws=pd.DataFrame(draws, columns=["mean", "sd"]))


def test_a_difference_of_normal_posteriors_is_normal(fit):
    before, after = with_draws(fit, [0, 1], [0.03, 0.06], 0), with_draws(fit, [0.05, 1], [0.04, 0.08], 1)
    exact = norm([0.05, 0], [0.05, 0.1])
    table = sa.difference(before, after)
    assert np.allclose(table[["estimate", "low", "high"]].T, [exact.ppf(at) for at in (0.5, 0.05, 0.95)], atol=0.004)
    assert np.allclose(table["probability"], exact.sf(0), atol=0.01)
    assert (sa.difference(before, before)["low"] < -0.06).all()  # draws are not paired by their row


def test_a_difference_needs_two_answers_from_one_model(fit, normal_posterior):
    other = normal_posterior.fit(np.random.default_rng(0).normal(size=normal_posterior.task.length))
    for message, wrong in {
        "two fits": fit.draws,
        "no draws": replace(fit, draws=fit.draws[:0]),
        "one model": other,
    }.items():
        with pytest.raises(sa.InputError, match=message):
            sa.difference(fit, wrong)


def test_an_effect_is_measured_on_the_same_draws_and_shocks(fit):
    columns = ["change", "low", "high"]
    taxed_more = fit.effect({"tax": lambda tax: tax + 0.25})
    assert np.allclose(taxed_more.loc[["level", "spread"], columns], [[-0.25] * 3, [0] * 3], atol=1e-5)
    assert np.allclose(fit.effect({"tax": 0.35}), taxed_more, equal_nan=True)
    doubled = fit.effect({"sd": lambda sd: 2 * sd}).loc["spread"]
    assert (
        doubled["after"] == pytest.approx(2 * doubled["before"])
        and doubled["low"] < doubled["before"] < doubled["high"]
    )
    held = fit.effect({"mean": 0.5}, n=200).loc["level"]
    assert np.allclose(held[["low", "high"]], 0.5 - fit.interval().loc["mean", ["high", "low"]], atol=0.06)


def test_an_effect_says_what_is_wrong(fit):
    wrong = {"Did you mean 'tax'": {"taxx": 1}, "finite number": {"sd": np.nan}, "as a dict": {}, "diverged": {"sd": 4}}
    for message, changes in wrong.items():
        with pytest.raises(sa.InputError, match=message):
            fit.effect(changes)
    with pytest.warns(UserWarning, match="among the other pairs"):
        fit.effect({"sd": lambda sd: 4 if sd > fit.draws["sd"].quantile(0.8) else sd})
