"""The shipped checkpoints, and the verdicts that they give."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import sbi_abm as sa
from benchmarks import real_markets
from sbi_abm.simulation.shipped import shipped_checkpoints

NAMES = ["alfarano_lux_wagner", "franke_westerhoff", "franke_westerhoff_wp", "garch", "market"]


@pytest.fixture(scope="module", params=NAMES)
def posterior(request):
    return sa.load(request.param, model=request.param)  # naming the model has its fingerprint checked


def test_each_follows_its_recipe_and_todays_model(posterior):
    name = posterior.task.model.name
    recipe = tomllib.loads((Path(__file__).parents[1] / "training" / f"{name}.toml").read_text())
    assert posterior.task.to_record() == sa.Task(name, length=(250, 30_000)).to_record()
    assert (posterior.training["rows"], len(posterior.training["history"])) == (
        recipe["rows"],
        recipe["train"]["epochs"],
    )
    assert shipped_checkpoints()[name].stat().st_size <= 3e6


def test_each_is_calibrated_and_informative(posterior):
    check = sa.check(posterior, 600, lengths=[250, 2500], seed=1)
    assert check.passed and check.parameters["coverage_90"].between(0.87, 0.93).all()
    assert check.by_length["consistent"].min() >= 0.97 and check.by_length["information_gain"].min() > 2


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda r: r * 100, "too large"),
        (lambda r: r / 100, "too small"),
        (lambda r: np.exp(r.cumsum() / 100), "prices"),
    ],
)
def test_wrong_units_are_rejected_with_the_cause(posterior, sp500, spoil, cause):
    for series in (sp500, sp500[:500], sp500 / 3):
        fit = posterior.fit(spoil(series))
        assert fit.verdict.status == "rejected" and cause in fit.verdict.cause and fit.estimate.isna().all()


def test_a_bid_ask_bounce_is_named(posterior, sp500):
    series = sp500[:1000] + 3 * np.diff(np.random.default_rng(0).choice([-1, 1], 1001))
    assert series.autocorr() == pytest.approx(-0.45, abs=0.04)
    fit = posterior.fit(series)
    assert "acf_1" in fit.verdict.failed and (fit.verdict.status == "rejected" or "acf_1" not in fit.used)
    assert posterior.fit(series, strict=True).verdict.status == "rejected"


@pytest.mark.parametrize("name", ["sp500", "nasdaq"])
def test_market_can_produce_real_indices_with_their_leverage_effect(market, name):
    fit = market.fit(sa.read_returns(name))
    facts = fit.predictive()
    assert fit.verdict.status == "consistent" and facts["miss"].abs().max() < 3
    assert facts.loc["leverage", "role"] == "fitted" and fit.interval().loc["fear", "low"] > 0.5


def test_market_has_the_facts_of_nearly_every_real_series(market, reference_data):
    assert real_markets.real(market)["passed"] >= 19


def test_moments_each_in_range_but_jointly_impossible_are_caught(market):
    task = sa.Task(length=5000)
    calm, wild = (task.moments(task.paths({"interaction": value})[0]) for value in (0.1, 0.8))
    assert market.fit(sa.Observed(calm, 5000)).verdict.status == "consistent"
    verdict = market.fit(sa.Observed(calm.to_dict() | {"acf_abs_25": wild["acf_abs_25"]}, 5000)).verdict
    assert (verdict.status, verdict.failed) == ("partial", ("acf_abs_25",)) and "not calibrated" in verdict.explanation


def test_the_product_of_the_momentum_parameters_is_what_is_known(market):
    fit = market.fit(sa.Task(length=10_000).paths()[0], draws=20_000).reweight({"unwinding": sa.Uniform(0, 0.02)})
    pair = fit.trade_offs().set_index("combination").loc["p_mom * alpha_mom"]
    assert pair["correlation"] < -0.5 and pair["narrowed"] > 0.5
    assert "what is known is p_mom * alpha_mom" in " ".join(fit.findings())


def test_a_wild_day_is_named_and_does_not_move_the_answer(market, sp500):
    crashed = sp500[:2500].copy()
    crashed["2005-06-15"] = -23
    fit, clean = market.fit(crashed), market.fit(sp500[:2500])
    assert "2005-06-15 (-23.0%)" in " ".join(fit.notes) and market.fit(sp500).notes == ()
    assert ((fit.estimate - clean.estimate).abs() < clean.draws.std()).all()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda r: r[:100], "too short.*250 to 30,000"),
        (lambda r: np.tile(r, 7), "too long"),
        (lambda r: r * 0 + 1, "constant"),
        (lambda r: r.mask(r.index == "2001-01-03"), "NaN.*2001-01-03"),
        (lambda r: r.where(r.abs() > 4, 0), "hill are undefined"),
        (lambda r: np.c_[r, r], "one series"),
        (lambda r: "sp500.csv", "read_returns"),
    ],
)
def test_an_unusable_series_is_refused(market, sp500, spoil, message):
    with pytest.raises(sa.InputError, match=message):
        market.fit(spoil(sp500))
