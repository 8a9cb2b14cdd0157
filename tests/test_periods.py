"""Data of another frequency than the model's."""

import numpy as np
import pandas as pd
import pytest

import sbi_abm as sa


@sa.step_model(period="daily", sigma=sa.LogUniform(0.2, 5))
def walk(theta, state, shocks):
    return (), theta[0] * shocks[0]


def dated(values, frequency):
    return pd.Series(values, pd.date_range("2001-01-01", periods=len(values), freq=frequency))


@pytest.mark.parametrize("model", ["garch", "market"])
def test_a_row_sums_the_models_returns_and_takes_its_last_level(model):
    names = sa.Task(model).model.outputs
    days = sa.Task(model, length=105).paths(n=3, series=names).reshape(3, 5, 21, -1)
    months = sa.Task(model, length=5, period="monthly").paths(n=3, series=names).reshape(3, 5, -1)
    np.testing.assert_allclose(months[..., 0], days[..., 0].sum(axis=2), atol=1e-4)
    np.testing.assert_array_equal(months[..., 1:], days[:, :, -1, 1:])


@pytest.mark.parametrize(
    ("frequency", "days"), [("B", 1), ("D", 1), ("2B", 2), ("3B", 3), ("W", 5), ("2W", 10), ("ME", 21), ("QE", 63)]
)
def test_a_parameter_keeps_its_meaning_at_any_frequency(frequency, days):
    returns = dated(1.5 * np.sqrt(days) * np.random.default_rng(0).standard_normal(200), frequency)
    fit = sa.fit_abc(sa.Task(walk, ["variance"]), returns, budget=3000)
    assert fit.task.stride == days
    assert fit.estimate["sigma"] == pytest.approx(returns.std() / np.sqrt(days), rel=0.04)


def test_the_period_is_stored(tmp_path):
    sa.simulate(sa.Task(walk, ["variance"], 50, period="weekly"), 20).save(tmp_path / "bank")
    assert sa.Bank.load(tmp_path / "bank", model=walk).task.stride == 5


def test_a_model_that_states_no_period_takes_a_row_for_one():
    @sa.step_model(period=sa.Uniform(2, 9), sigma=sa.Uniform(1, 2))
    def cycle(theta, state, shocks):
        return (), theta[1] * shocks[0]

    assert list(cycle.prior) == ["period", "sigma"] and sa.Task(cycle, period="weekly").stride == 1


def test_intraday_data_are_asked_about_and_can_count_as_periods(market, sp500):
    bars = dated(sp500.to_numpy(), "5min")
    for attempt in (market.fit, lambda data: sa.fit("market", data), lambda data: sa.fit_msm("garch", data)):
        with pytest.raises(sa.InputError, match=r"5-minute.*period='row'"):
            attempt(bars)
    assert "5-minute" in market.fit_many(bars)["note"][0]
    assert sa.fit(sa.Task(period="row"), bars).estimate.equals(market.fit(sp500).estimate)


def test_a_daily_checkpoint_refuses_weekly_data(market, sp500):
    weekly = sp500.resample("W").sum()
    with pytest.raises(sa.InputError, match="weekly, but this posterior"):
        market.fit(weekly)
    with pytest.raises(sa.InputError, match="not made for weekly"):
        market.for_period("weekly")
    with pytest.raises(sa.InputError, match="task's period is monthly"):
        sa.fit_abc(sa.Task("garch", period="monthly"), weekly)
    with pytest.raises(sa.InputError, match="Did you mean 'weekly'"):
        sa.Task(period="weakly")


def test_fits_at_two_frequencies_can_be_compared_unless_a_row_counts_as_a_period():
    daily = dated(np.random.default_rng(0).standard_normal(1000), "B")
    weekly = daily.resample("W").sum()
    task = sa.Task(walk, ["variance"])
    fits = [sa.fit_abc(task, daily, budget=2000), sa.fit_abc(task, weekly, budget=2000)]
    assert abs(sa.difference(*fits).loc["sigma", "estimate"]) < 0.15
    with pytest.raises(sa.InputError, match="daily and weekly"):
        sa.difference(fits[0], sa.fit_abc(task.replace(period="row"), weekly, budget=2000))


def test_a_hidden_series_is_not_summed_like_the_returns_beside_it():
    @sa.step_model(hidden=["share"], period="daily", share=sa.Uniform(0, 1))
    def steady(theta, state, shocks):
        return (), (shocks[0], theta[0])

    assert (sa.Task(steady, length=100, period="weekly").paths([0.25], series=["share"]) == 0.25).all()
