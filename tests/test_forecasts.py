"""Forecasts, backtests and hidden series, against the Kalman filter and least squares."""

import io
import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from scipy import stats

import sbi_abm as sa
from sbi_abm.analysis.outlook import Outlook
from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.files import sealed
from sbi_abm.forecasting import ahead, forecaster, risk, shipped, tracking, training
from sbi_abm.forecasting.training import learn_next_step
from sbi_abm.networks.next_step.mixture import WILD_WIDTH, Mixture
from sbi_abm.reporting import contents
from tests import chiarella, economy
from tests.test_cli import run  # noqa: F401

DAYS = pd.bdate_range("2001-01-01", periods=700)
RETURNS = pd.Series(sa.Task(chiarella.chiarella, length=700).paths(chiarella.TRUTH, seed=1)[0], DAYS)
FITTED = 400


def fit_with(task, data, truth, spread=0.03):
    """A fit whose draws lie close around the truth."""
    fit = sa.fit_abc(task, data, budget=1500, threads=1)
    noise = np.random.default_rng(0).normal(1, spread, (200, len(truth)))
    return replace(fit, draws=pd.DataFrame(noise * list(truth.values()), columns=list(truth)))


@pytest.fixture(scope="module")
def fit():
    made = fit_with(sa.Task(chiarella.chiarella), RETURNS[:FITTED], chiarella.TRUTH)
    made.train_forecasts(steps=150_000)
    return made


@pytest.fixture(scope="module")
def macro():
    made = fit_with(economy.ECONOMY, economy.economy_frame()[:200], economy.TRUTH)
    made.train_forecasts(steps=160_000)
    return made


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(forecaster, "learn_next_step", lambda *_: pytest.fail("it trained"))


def test_a_mixture_has_one_law_in_its_density_ranks_quantiles_and_draws():
    weights, means, sds, wild = np.array([0.7, 0.3]), np.array([-1.0, 6.0]), np.array([0.2, 2.0]), 0.05
    parts = (torch.tensor(part).float()[:, None].repeat(1, 20_000) for part in (np.log(weights), means, 1 / sds))
    mixture = Mixture(*parts, wild)
    laws = [*map(stats.norm, means, sds), stats.t(3, 0, WILD_WIDTH)]
    shares = [*((1 - wild) * weights), wild]

    def exact(method, values):
        return sum(share * getattr(law, method)(values) for share, law in zip(shares, laws, strict=True))

    values = np.linspace(-150, 20, 20_000)
    assert np.allclose(mixture.log_density(values), np.log(exact("pdf", values)), atol=1e-3)
    assert np.allclose(mixture.cdf(values), exact("cdf", values), atol=1e-5)
    for share in (0.01, 0.5, 0.69, 0.95):
        assert np.allclose(exact("cdf", mixture.quantile(share)), share, rtol=1e-3)
    assert stats.kstest(mixture.sample(np.random.default_rng(0))[0], lambda at: exact("cdf", at)).pvalue > 0.01


def test_the_hidden_value_is_the_kalman_filters(fit):
    mean, sd = chiarella.pooled(*chiarella.kalman(fit.draws.to_numpy(), RETURNS[:FITTED])[2:4])
    hidden = fit.hidden()
    assert list(hidden) == ["value", "value_low", "value_high"] and hidden.index.equals(DAYS[:FITTED])
    assert np.sqrt(np.mean(((hidden["value"] - mean) / sd) ** 2)) < 0.2
    assert np.median((hidden["value_high"] - hidden["value_low"]) / (2 * 1.645 * sd)) == pytest.approx(1, abs=0.15)


def test_forecasts_are_the_kalman_filters(fit):
    draws = np.tile(fit.draws, (50, 1))
    exact = chiarella.exact_forecast(draws, RETURNS[:FITTED], 10, np.random.default_rng(0)).cumsum(axis=1)
    paths = fit.forecast(n=4321)
    assert paths.shape == (4321, 10)
    assert (abs(paths.cumsum(axis=1).mean(axis=0) - exact.mean(axis=0)) < 0.2 * exact.std(axis=0)).all()
    assert np.allclose(paths.cumsum(axis=1).std(axis=0), exact.std(axis=0), rtol=0.15)
    assert np.array_equal(fit.forecast(3, 7), fit.forecast(3, 7))
    assert not np.array_equal(fit.forecast(3, 7), fit.forecast(3, 7, seed=1))


def test_a_backtest_is_the_kalman_filters_and_begins_as_the_forecast(fit):
    mean, sd = chiarella.pooled(*chiarella.kalman(fit.draws.to_numpy(), RETURNS)[:2])
    exact = stats.norm(mean[FITTED:], sd[FITTED:])
    table = fit.backtest(RETURNS[FITTED:])
    assert list(table) == ["log_density", "pit", "var_1", "var_5"] and table.index.equals(DAYS[FITTED:])
    assert table["log_density"].mean() == pytest.approx(exact.logpdf(RETURNS[FITTED:]).mean(), abs=0.015)
    assert abs(table["pit"] - exact.cdf(RETURNS[FITTED:])).mean() < 0.025
    assert abs(table["var_1"] - exact.ppf(0.01)).mean() < 0.15
    assert ((table["pit"] < 0.05) == (RETURNS[FITTED:] < table["var_5"])).all()
    assert np.quantile(fit.forecast(1, 50_000), 0.05) == pytest.approx(table["var_5"].iloc[0], abs=0.03)


def test_nothing_reads_a_later_row(fit):
    changed = RETURNS.mask(np.arange(700) == 500, -150.0)
    with pytest.warns(UserWarning, match="such as -150, go far beyond"):
        usual, other = fit.backtest(RETURNS), fit.backtest(changed)
    assert usual[:100].equals(other[:100]) and usual[["var_1", "var_5"]][:101].equals(other[["var_1", "var_5"]][:101])
    assert np.isfinite(other).all().all() and -30 < other["log_density"].iloc[100] < -15

    frame = fit.observed.frame.copy()
    frame.iloc[300] = 9.0
    edited = replace(fit, observed=replace(fit.observed, frame=frame), stored_networks=fit.forecaster.to_records())
    assert edited.hidden()[:300].equals(fit.hidden()[:300])
    exact, sd = chiarella.pooled(*chiarella.kalman(fit.draws.to_numpy(), frame["returns"])[2:4])
    assert edited.hidden()["value"].iloc[300] == pytest.approx(exact[300], abs=0.4 * sd[300])  # a move of two sd


def test_a_memory_that_is_carried_on_is_that_of_the_whole_path(macro):
    past = macro.forecaster.checked[0].next_step.past
    path, inputs = economy.economy_frame().to_numpy().T[None], economy.RATE.to_numpy().T
    memories = ahead.remembered(macro.forecaster.checked[0].next_step, path[:, :, :100], inputs)
    carried = past.recall(path[:, :, 100:110], inputs, np.array([[10]]), memories)
    for one, whole in zip(carried, past.recall(path, inputs, np.array([[110]])), strict=True):
        assert all(np.array_equal(part, vars(whole)[name]) for name, part in vars(one).items())


def test_later_rows_teach_the_backtest_what_the_fit_got_wrong(macro):
    frame = economy.economy_frame()
    next_step = macro.forecaster.checked[0].next_step
    prior = next_step.prior
    scores = prior.to_normal(np.array(list(economy.TRUTH.values())) * [[1], [1.25]])
    path, inputs = frame.to_numpy().T[None], economy.RATE.to_numpy().T
    first, *_, last = tracking.Tracker(next_step, scores, next_step.encode).through(
        scores, path, inputs, 0, np.random.default_rng(0)
    )
    truth, wrong = next_step.encode(scores)
    assert (first.log_weights[:, 0] == 0).all() and np.allclose(first.theta.mean(axis=0), (truth + wrong) / 2)
    assert np.linalg.norm(last.theta.mean(axis=0) - truth) < 0.3 * np.linalg.norm(wrong - truth)


def test_a_scenario_moves_several_series_as_the_equations_say(macro):
    own, policy, link = economy.TRUTH.values()
    for rate in (-1.5, 1.5):
        gaps = [macro.observed.frame["gap"].iloc[-1]]
        for _ in range(6):
            gaps.append(own * gaps[-1] + policy * rate)
        paths = macro.forecast(6, 4000, inputs={"rate": rate})
        assert paths.shape == (4000, 6, 2)
        assert np.allclose(paths.mean(axis=0), np.column_stack([gaps[1:], link * np.array(gaps[:-1])]), atol=0.2)
        assert np.allclose(paths[:, 0].std(axis=0), 1, atol=0.1)
    future = economy.RATE["rate"].to_numpy()
    by_last_days = economy.RATE.shift(freq=pd.offsets.QuarterEnd())
    for form in (economy.RATE, future, future[200:], by_last_days):
        assert np.array_equal(macro.forecast(4, 9, inputs=form), macro.forecast(4, 9, inputs=economy.RATE[200:204]))
    with pytest.warns(UserWarning, match="extrapolation"):
        macro.forecast(2, 9, inputs={"rate": 20})
    for inputs, message in (
        (None, "future values of rate"),
        ([1, 2], "horizon of 10"),
        (economy.RATE[210:], "between"),
        (future[:200], "0 rows after the data"),
        (economy.RATE.drop(economy.QUARTERS[203]), "No row lies between"),
        (economy.RATE[200:].resample("MS").ffill(), "these rows are monthly"),
    ):
        with pytest.raises(sa.InputError, match=message):
            macro.forecast(inputs=inputs)


def test_levels_that_run_far_beyond_the_models_give_no_forecast(macro):
    rates = np.where(np.arange(8) < 4, 0, 1e4)
    with pytest.warns(UserWarning, match="extrapolation"), pytest.raises(sa.InputError, match="exploded 5 periods"):
        macro.forecast(8, 100, inputs=rates)


def test_a_backtest_of_several_series_has_their_joint_density(macro):
    own, policy, link = economy.TRUTH.values()
    frame = economy.economy_frame()
    last = frame["gap"].shift()
    errors = (frame - pd.DataFrame({"gap": own * last + policy * economy.RATE["rate"], "prices": link * last}))[200:]
    table = macro.backtest(frame[200:][["prices", "gap"]], inputs=economy.RATE)
    assert abs(table["log_density"] - stats.norm.logpdf(errors).sum(axis=1)).mean() < 0.12
    assert np.allclose(table[["pit", "pit_prices"]], stats.norm.cdf(errors), atol=0.08)
    assert table.equals(macro.backtest(frame.join(economy.RATE)))
    assert np.array_equal(table, macro.backtest(frame.to_numpy(), inputs=economy.RATE.to_numpy()))
    assert np.allclose(table[:1], macro.backtest(frame[200:201], inputs=economy.RATE), atol=1e-4)
    assert np.allclose(macro.hidden()["pressure"][1:], link * last[1:200], atol=0.1)
    assert np.array_equal(table, macro.backtest(frame.join(economy.RATE).shift(freq=pd.offsets.QuarterEnd())))
    with pytest.warns(UserWarning, match="values of rate"):
        macro.backtest(frame, inputs=100 * economy.RATE)
    with pytest.raises(sa.InputError, match="need their inputs rate"):
        macro.backtest(frame[200:])


def test_later_rows_are_read_with_care(fit):
    later = RETURNS[FITTED:]
    undated = [RETURNS.to_numpy()[start:] for start in (300, FITTED - 1, FITTED)]
    for form in (RETURNS, later[::-1], later.tz_localize("Asia/Tokyo"), *undated):
        assert np.array_equal(fit.backtest(form), fit.backtest(later))
    wrong = {
        "None of these rows follows": RETURNS[:FITTED],
        "None of these rows": RETURNS.to_numpy()[:100],
        "same units": later / 100,
        "look like prices": 5 * np.exp(later.cumsum() / 100),
        "NaN or infinite": later.mask(later > 2),
        "these rows are weekly": later[::5],
    }
    for message, rows in wrong.items():
        with pytest.raises(sa.InputError, match=message):
            fit.backtest(rows)
    with pytest.warns(UserWarning, match="taken to follow"):
        fit.backtest(RETURNS[500:])


def test_a_saved_fit_keeps_its_network_even_without_the_model(fit, tmp_path, no_training):
    fit.save(tmp_path / "first")
    sa.Fit.load(tmp_path / "first").save(tmp_path / "second")
    for again in (sa.Fit.load(tmp_path / "second"), pickle.loads(pickle.dumps(fit))):
        assert np.array_equal(again.forecast(3, 50), fit.forecast(3, 50))
        assert np.array_equal(again.hidden(), fit.hidden())
        assert again.check_forecasts().equals(fit.check_forecasts())


def test_a_network_that_fails_its_check_gives_no_numbers(fit, monkeypatch):
    assert (fit.check_forecasts()["finding"] == "ok").all()
    trainings = []
    monkeypatch.setattr(
        forecaster, "learn_next_step", lambda *_: trainings.append(1) or fit.forecaster.checked[0].next_step
    )
    wild = replace(fit, draws=fit.draws.assign(sigma_n=6.0, sigma_v=5.0))
    for use in (wild.forecast, wild.hidden, lambda: wild.backtest(RETURNS)):
        with pytest.raises(sa.InputError, match="failed its check"):
            use()
    assert len(trainings) == 1 and not (wild.check_forecasts()["finding"] == "ok").any()


@sa.step_model(state=1, shocks=2, observes="levels", series=("wave", "size"), height=sa.Uniform(2, 6))
def seasons(theta, state, shocks):
    time = state[0] + 1
    return (time,), (1000 + theta[0] * min(time, 150 - time) / 30 + shocks[0], abs(shocks[1]))


def test_a_network_is_checked_and_trained_as_far_ahead_as_it_is_asked(monkeypatch, tmp_path):
    monkeypatch.setattr(training, "STEPS", 60_000)
    task = sa.Task(seasons, ["mean[wave]", "mean[size]"], 32)
    fit = fit_with(task, task.paths({"height": 4})[0], {"height": 4})
    near = fit.forecast(10, 2000)
    fit.save(tmp_path / "fit")
    with pytest.warns(UserWarning, match="checked to 32 periods ahead"):
        unchecked = sa.Fit.load(tmp_path / "fit").forecast(90, 500)
    far = fit.forecast(90, 2000)
    exact = 1000 + 4 * (150 - 32 - 90) / 30  # the wave turns at 75, beyond twice the data's length
    assert abs(far[:, -1, 0].mean() - exact) < 2 < 4 < abs(unchecked[:, -1, 0].mean() - exact)
    assert far[..., 1].min() == 0 and np.array_equal(near, fit.forecast(10, 2000))
    shown = Outlook(fit, near, [1])
    assert shown.shown["mean"][0] == f"{near[:, 0, 0].mean():,.1f}" and "percent" not in shown.explanation


def test_a_hidden_series_with_holes_is_named():
    @sa.model(hidden=["wealth"], size=sa.Uniform(1, 2))
    def holed(theta, length, rng):
        return rng.normal(0, theta[0], length), np.append(np.nan, np.ones(length - 1))

    with pytest.raises(sa.InputError, match="'wealth' is at times NaN"):
        learn_next_step(sa.Task(holed, length=100), np.ones((1, 1)), steps=5000)


def test_what_cannot_be_forecast_is_refused(fit, normal_posterior, no_training):
    bare = normal_posterior.fit(np.random.default_rng(0).normal(size=normal_posterior.task.length))
    refusals = {
        "no hidden series": bare.hidden,
        "no draws": replace(fit, draws=fit.draws[:0]).forecast,
        "only moments": replace(fit, observed=replace(fit.observed, frame=None)).forecast,
        "horizon must be": lambda: fit.forecast(0),
        "takes no inputs": lambda: fit.forecast(inputs=[1.0] * 10),
        "Unknown hidden series": lambda: fit.hidden(["valeu"]),
    }
    for message, use in refusals.items():
        with pytest.raises(sa.InputError, match=message):
            use()


def test_risk_by_horizon_is_that_of_summed_normal_returns():
    paths = np.random.default_rng(0).normal(size=(200_000, 4, 2))
    table = risk.by_horizon(paths, {"returns": "returns", "rate": "levels"}, [4])
    columns = ["volatility", "var_1", "es_1", "var_5", "es_5"]
    exact = np.array([1, -2.326, -2.665, -1.645, -2.063])
    assert np.allclose(table[columns], [2 * exact, exact], rtol=0.015)


def test_figures_and_pages_show_the_forecast_and_the_hidden_series(fit, macro, tmp_path, no_training):
    paths = fit.forecast(5, 500)
    (panel,) = sa.plots.fan(fit, Figure(), paths=paths)
    data, median, _ = panel.lines
    assert np.allclose(np.diff(data.get_ydata())[-5:], RETURNS[FITTED - 5 : FITTED]) and data.get_ydata()[-1] == 0
    assert np.allclose(median.get_ydata()[1:], np.median(paths.cumsum(axis=1), axis=0))
    price, value = sa.plots.hidden(fit, Figure())
    assert np.allclose(price.lines[0].get_ydata(), RETURNS[:FITTED].cumsum())
    assert np.allclose(value.lines[0].get_ydata(), fit.hidden()["value"])
    with pytest.raises(sa.InputError, match="paths from this fit"):
        sa.plots.fan(macro, Figure(), paths=paths)

    def titles(one):
        return [section.title for section in contents._ahead(one)]

    assert titles(fit) == ["The hidden series", "From the end of the data", "Risk by horizon"]
    assert titles(macro) == ["The hidden series"]  # a forecast would need a scenario
    assert titles(replace(fit)) == []  # it has no network, and a page never trains one


def test_a_shipped_network_serves_only_the_fits_that_it_was_trained_for(tmp_path, monkeypatch):
    task = sa.Task("franke_westerhoff", length=300)
    theta = task.prior.from_unit(np.random.default_rng(0).uniform(0.3, 0.7, (40, 7)))
    header, arrays = learn_next_step(task, theta, steps=5000, epochs=1).to_record()
    record = {"task": task.to_record(), "next_step": header}, sealed.under("next_step", arrays)
    sealed.save("checkpoint", tmp_path / "file", record)
    monkeypatch.setattr(shipped, "shipped_checkpoints", lambda: {"franke_westerhoff": tmp_path / "file"})
    assert shipped.shipped_network(task.replace(fixed={"chi": 1}), theta).hidden == ("chartists",)
    assert shipped.shipped_network(task, 100 * theta) is None
    for other in (task.replace(series=["returns", "chartists"]), task.replace(period="weekly"), sa.Task("garch")):
        assert shipped.shipped_network(other, theta) is None


def test_the_command_gives_the_librarys_forecast_in_every_form(run, fit, macro, monkeypatch, tmp_path):  # noqa: F811
    monkeypatch.setattr(sa, "fit", lambda *_, **__: fit)
    record = json.loads(run("forecast sp500 --horizon 10,2 --paths 500 --json --report page.html").out)
    sums = fit.forecast(10, 500).sum(axis=1)
    assert [row["horizon"] for row in record["forecast"]] == [2, 10] and record["after"] == "2002-07-12"
    assert record["forecast"][1]["var_1"] == pytest.approx(np.quantile(sums, 0.01))
    assert record["hidden"]["value"]["estimate"] == fit.hidden()["value"].iloc[-1]
    assert (tmp_path / "page.html").read_text().count("<img") == 2
    table = pd.read_csv(io.StringIO(run("forecast sp500 --horizon 10 --paths 500 --csv").out))
    assert list(table["horizon"]) == [1, 5, 10] and table["volatility"].iloc[-1] == pytest.approx(sums.std())
    assert "expected shortfall" in run("forecast sp500 --paths 100").out
    for line, message in (("--horizon 0", "whole numbers"), ("--json --csv", "one of"), ("--scenario x", "no inputs")):
        assert message in run(f"forecast sp500 {line}", status=2).err

    monkeypatch.setattr(sa, "fit", lambda *_, **__: macro)
    economy.economy_frame()[:200].join(economy.RATE).to_csv("data.csv", index_label="date")
    economy.RATE.to_csv("rates.csv", index_label="date")
    line = f"forecast data.csv --model {economy.__file__}:economy --horizon 3 --paths 500 --json"
    assert "--scenario" in run(line, status=2).err
    last = json.loads(run(f"{line} --scenario rates.csv").out)["forecast"][-1]
    assert last["mean"] == pytest.approx(macro.forecast(3, 500, inputs=economy.RATE)[:, -1, 1].mean())

    monkeypatch.setattr(sa, "fit", lambda *_, **__: replace(fit, draws=fit.draws[:0], verdict=Verdict("rejected")))
    output = run("forecast sp500", status=3)
    assert not output.out and "No forecast" in output.err


def test_a_shipped_network_forecasts_from_the_datas_end_without_training(market, sp500, no_training):
    calm, wild = (market.fit(sp500[:end]) for end in ("2006-12-29", "2008-10-31"))
    assert wild.forecast(1, 2000).std() > 4 * calm.forecast(1, 2000).std()
    first = wild.backtest(sp500[:"2008-11-30"]).iloc[0]
    assert np.quantile(wild.forecast(1, 50_000), 0.05) == pytest.approx(first["var_5"], rel=0.05)

    later = sp500["2007-01":"2007-03"]
    halted = calm.backtest(later.mask(np.arange(len(later)) < 40, 0.0))["var_1"]
    assert halted.iloc[40] == pytest.approx(halted.iloc[0], rel=0.3)  # stale prices are no sign of calm
