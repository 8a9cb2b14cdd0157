"""Several series, inputs, bare moments and integers, through every method and every output."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sbi_abm as sa
from sbi_abm.methods.choice import METHODS
from tests.economy import ECONOMY, QUARTERS, RATE, economy, economy_frame, exact_economy
from tests.test_cli import run  # noqa: F401
from tests.test_methods import assert_is_posterior

BUDGETS = {
    "npe": 15_000,
    "abc": 150_000,
    "smc": 30_000,
    "msm": 20_000,
    "surrogate": 800,
    "sequential": 6000,
    "stepwise": 2000,
}


@pytest.fixture(scope="module")
def frame():
    return economy_frame()


@pytest.fixture(scope="module")
def bank():
    return sa.simulate(ECONOMY, 8000)


@pytest.fixture(scope="module")
def posterior(bank):
    return sa.train(bank, epochs=6)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_the_exact_posterior_of_two_series_and_an_input(method, frame):
    fit = sa.fit(ECONOMY, frame, method, budget=BUDGETS[method])
    assert_is_posterior(fit.draws, *exact_economy(frame), method)
    assert fit.verdict.status in ("consistent", "unchecked")


def test_columns_and_inputs_go_by_name_and_date(bank, frame):
    plain = sa.fit_abc(ECONOMY, frame, budget=1500).draws
    longer = pd.concat([pd.DataFrame({"rate": 9.0}, pd.date_range("1958", periods=8, freq="QS")), RATE])
    at_quarter_ends = longer.set_axis(longer.index + pd.offsets.QuarterEnd())
    for task, data in (
        (ECONOMY, frame[["prices", "gap"]][::-1].assign(other=1)),
        (ECONOMY, frame.to_numpy()),
        (ECONOMY, frame.rename_axis("when").reset_index()[::-1].astype({"when": str})),
        (sa.Task(economy, inputs=at_quarter_ends[::-1]), frame),
        (sa.Task(economy, inputs=RATE.to_numpy()), frame),
        (sa.Task(economy), frame.join(RATE)),
        (ECONOMY, frame.set_axis(QUARTERS.to_period().astype(str))[::-1]),
        (ECONOMY, frame.set_axis(QUARTERS.strftime("%d %b %Y"))[::-1]),
        (sa.Task(economy, inputs=longer.set_axis(range(1742, 1990))), frame.set_axis(range(1750, 1990))),
        (
            sa.Task(economy, inputs=longer.reset_index(drop=True).rename_axis("t")),
            frame.reset_index(drop=True).assign(t=range(8, 248)),
        ),
    ):
        assert sa.fit_abc(task, data, budget=1500).draws.equals(plain)


@pytest.mark.parametrize(
    ("task", "spoil", "message"),
    [
        (ECONOMY, lambda frame: frame[["gap"]], "no column 'prices'"),
        (ECONOMY, lambda frame: frame["gap"], "a column for each of gap, prices"),
        (ECONOMY, lambda frame: frame.drop(QUARTERS[100]), "No row lies between 1984-10-01 and 1985-04-01"),
        (ECONOMY, lambda frame: frame.reset_index(drop=True).drop(100), "from 99 to 101"),
        (ECONOMY, lambda frame: frame.to_numpy()[1:], "240 rows and the data 239"),
        (ECONOMY, lambda frame: frame.assign(rate=RATE["rate"] + 1), "differs from the task's input"),
        (ECONOMY, lambda frame: frame.set_axis(pd.date_range("1960", periods=240, freq="MS")), "inputs are quarterly"),
        (sa.Task(economy, inputs=RATE[:200]), lambda frame: frame, "do not cover the data.*2010Q1"),
        (ECONOMY, lambda frame: pd.concat([frame[:100], frame[99:-1]]), "1984-10-01.* has two rows"),
        (ECONOMY, lambda frame: frame.set_axis(range(1750, 1990)).drop(range(1760, 1980, 9)), "from 1759 to 1761"),
        (ECONOMY, lambda frame: frame.set_axis(range(1750, 1990))[::-1], "run backwards"),
        (sa.Task(economy, inputs=RATE[::-1]), lambda frame: frame[::-1].to_numpy(), "not oldest first"),
        (sa.Task(economy, inputs=RATE[::-1].to_numpy()), lambda frame: frame[::-1], "not oldest first"),
        (ECONOMY.replace(series=["gap"]), lambda frame: RATE, "only 'rate', where 'gap'"),
        (sa.Task(economy), lambda frame: frame, "needs the inputs rate"),
    ],
)
def test_data_that_do_not_line_up_get_one_plain_sentence(task, spoil, message, frame):
    with pytest.raises(sa.InputError, match=message):
        sa.fit_abc(task, spoil(frame), budget=100)


def test_stored_simulations_serve_only_their_own_inputs(frame):
    bank = sa.simulate(ECONOMY.replace(length=(100, 240)), 300)
    assert len(sa.fit_abc(bank, frame[:150]).draws)
    with pytest.raises(sa.InputError, match="another date"):
        sa.fit_abc(bank, frame[50:200])


def test_a_posterior_and_a_fit_come_back_from_files_and_pickles(posterior, frame, tmp_path):
    fit = posterior.fit(frame)
    posterior.save(tmp_path / "a.safetensors")
    fit.save(tmp_path / "a.fit")
    for again in (sa.load(tmp_path / "a.safetensors", model=economy), pickle.loads(pickle.dumps(posterior))):
        assert again.fit(frame).draws.equals(fit.draws)
    for again in (sa.Fit.load(tmp_path / "a.fit"), pickle.loads(pickle.dumps(fit))):
        assert again.to_dict() == fit.to_dict() and again.predictive().equals(fit.predictive())
        assert np.array_equal(again.observed.frame, frame) and np.array_equal(again.observed.inputs, RATE)


def test_the_facts_and_figures_belong_to_the_series_in_hand(posterior, frame, tmp_path):
    from matplotlib.figure import Figure

    fit = posterior.fit(frame)
    assert {"variance[gap]", "variance[prices]"} <= set(fit.predictive().index)
    assert not fit.predictive().index.str.contains("leverage").any()
    assert sa.plots.paths(fit, Figure(), n=2).shape == (3, 2)
    gap, _ = sa.plots.bands(fit, Figure())
    median, data = (line.get_ydata() for line in gap.lines)
    assert np.array_equal(data, frame["gap"]) and np.corrcoef(median, RATE["rate"])[0, 1] < -0.8
    sa.report(fit, tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert "within the model&#39;s bands" in page and "Not drawn" not in page


def test_check_rank_and_many(posterior, frame):
    assert sa.check(posterior, 200).parameters["contraction"].min() > 0.8
    ranking = sa.rank([ECONOMY, ECONOMY.replace(fixed={"link": 0})], frame, budget=2000)
    assert ranking.best == "economy" and ranking.table["probability"].iloc[0] > 0.95
    table = posterior.fit_many({"one": frame, "other": economy_frame(1)})
    assert table["link"][0] == pytest.approx(posterior.fit(frame).estimate["link"], abs=0.01)


def test_many_fits_never_close_up_a_gap_in_levels(posterior, frame):
    table = posterior.fit_many({"holed": frame.mask(frame.index.to_series() == "1980-01-01", axis=0), "whole": frame})
    assert table["verdict"].tolist() == ["rejected", "consistent"] and "1980-01-01" in table["note"][0]


@sa.step_model(observes="levels", series=("x", "twice"), scale=sa.LogUniform(0.5, 2))
def identity(theta, state, shocks):
    return (), (theta[0] * shocks[0], 2 * theta[0] * shocks[0])


def test_an_identity_of_the_model_must_hold_in_the_data():
    bank = sa.simulate(sa.Task(identity, length=200), 3000)
    x, other = np.random.default_rng(0).normal(size=(2, 200))
    assert sa.fit_abc(bank, {"x": x.round(2), "twice": (2 * x).round(2)}).verdict.status == "consistent"
    fit = sa.fit_abc(bank, {"x": x, "twice": 2 * other})
    assert fit.verdict.status != "consistent" and "slope[twice~x]" in fit.verdict.failed


def test_moments_take_a_frames_own_inputs_even_on_a_large_level(frame):
    response = ECONOMY.moments(frame)["var_0[gap~rate]"]
    assert ECONOMY.moments(frame.assign(rate=-RATE["rate"]))["var_0[gap~rate]"] == pytest.approx(-response, rel=1e-3)
    assert sa.Task(economy, inputs=RATE + 1e7).moments(frame)["var_0[gap~rate]"] == pytest.approx(response, rel=1e-3)


@sa.step_model(state=1, burn_in=200, observes="levels", noise=sa.LogUniform(0.005, 0.05))
def climbing(theta, state, shocks):
    level = state[0] + 0.5 * (1e6 - state[0]) + theta[0] * shocks[0]
    return (level,), level - state[0]


def test_a_climb_in_the_burn_in_does_not_hide_lost_precision():
    with pytest.warns(sa.SlowStepWarning, match="double precision"):
        path = sa.Task(climbing, length=1000).paths({"noise": 0.01})
    assert path.std() == pytest.approx(0.01 * np.sqrt(4 / 3), rel=0.1)


def test_a_wrong_relation_between_series_is_not_consistent(posterior, frame):
    assert posterior.fit(frame.assign(prices=frame["prices"] + frame["gap"])).verdict.status != "consistent"


def test_the_command_line(run, frame):  # noqa: F811
    line = "--model tests.economy:economy --method abc --budget 1500 --json"
    expected = sa.fit_abc(ECONOMY, frame, budget=1500).estimate.to_dict()
    frame.join(RATE).to_csv("all.csv")
    frame.rename(columns={"gap": "Output gap"}).to_csv("data.csv")
    RATE.rename(columns={"rate": "FEDFUNDS"}).to_csv("inputs.csv")
    apart = "fit data.csv --inputs inputs.csv --series rate=FEDFUNDS"
    for output in (run(f"fit all.csv {line}"), run(f"{apart} {line}", "--series", "gap=Output gap")):
        assert json.loads(output.out)["estimate"] == pytest.approx(expected, abs=0.03)
    assert "Unknown series" in run(f"fit all.csv --series mood=gap {line}", status=2).err
    frame[::-1].to_csv("newest_first.csv")
    RATE[::-1].to_csv("undated.csv", index=False)
    assert "not oldest first" in run(f"fit newest_first.csv --inputs undated.csv {line}", status=2).err
    one_series = f"fit data.csv --inputs inputs.csv --series rate=FEDFUNDS --series prices= {line}"
    assert "Unknown column 'gap'" in run(one_series, status=2).err
    assert "var_1[prices~gap]" in run("facts all.csv --series gap,prices").out


@sa.model(observes="moments", moments=["x0", "x1"], a=stats.norm(0, 1), k=sa.Integer(1, 6))
@sa.jit
def direct(theta, rng):
    return np.array([theta[0] + 0.5 * rng.standard_normal(), theta[1] + 0.6 * rng.standard_normal()])


@pytest.mark.parametrize("method", ["npe", "abc", "smc", "sequential"])
def test_bare_moments_with_a_normal_and_an_integer_prior(method):
    fit = sa.fit(direct, sa.Observed({"x1": 3.4, "x0": 1.0}), method, budget=6000)
    assert_is_posterior(fit.draws[["a"]], 0.8, np.sqrt(0.2))
    exact = stats.norm.pdf(3.4, np.arange(1, 7), 0.6)
    shares = fit.draws["k"].value_counts(normalize=True).reindex(range(1, 7), fill_value=0)
    assert shares.to_numpy() == pytest.approx(exact / exact.sum(), abs=0.1)
    assert fit.estimate["k"] == 3 and fit.summary()["status"]["k"] != "several modes"


def test_an_integer_keeps_an_integer_prior_and_a_normal_prior_has_no_bound():
    with pytest.raises(sa.InputError, match="is an integer"):
        sa.Task(direct, prior={"k": sa.Uniform(1, 5)})
    fit = sa.fit_abc(direct, sa.Observed({"x0": 2.8, "x1": 3}), budget=20_000)
    assert fit.estimate["a"] > 2 and "edge" not in [finding.kind for finding in fit.found]


def test_runs_that_come_back_in_another_order_are_paired_by_their_labels():
    runs = sa.simulate(direct, 200)
    theta, moments = (table.set_axis([f"run {i}" for i in range(200)]) for table in (runs.theta, runs.moments))
    bank = sa.Bank.from_arrays(runs.task, theta, moments=moments.sort_values("x1"))
    assert bank.moments.equals(runs.moments)
    with pytest.raises(sa.InputError, match="different orders"):
        sa.Bank.from_arrays(runs.task, runs.theta.sort_values("a"), moments=runs.moments)


def test_runs_from_another_language_with_no_model_at_all():
    runs = sa.simulate(direct, 5000)
    task = sa.Task(None, moments=["x0", "x1"], prior=dict(direct.prior))
    posterior = sa.train(sa.Bank.from_arrays(task, runs.theta, moments=runs.moments))
    assert posterior.fit(sa.Observed({"x0": 1.0, "x1": 3.4})).estimate["a"] == pytest.approx(0.8, abs=0.15)
    assert all(row["finding"] == "ok" for row in posterior.training["calibration"].values())
    grid = np.array([(a, k) for a in np.linspace(-2, 3.6, 57) for k in range(1, 7)])
    assert 0.1 * np.exp(posterior.log_prob(grid, [1.0, 3.4])).sum() == pytest.approx(1, abs=0.03)
