"""What a fit finds, the verdict that answers for it, and every output that must carry it."""

import csv
import html
import io
import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sbi_abm as sa
from sbi_abm.diagnostics import identifiability
from sbi_abm.diagnostics.bands import Bands
from sbi_abm.diagnostics.modes import split_modes
from sbi_abm.models.priors import Prior
from sbi_abm.results import tables
from tests.test_cli import run  # noqa: F401
from tests.toys import AR1, NORMAL, normal_series


@pytest.fixture(scope="module")
def garch():
    return sa.load("garch")


@pytest.fixture(scope="module")
def crashed(sp500):
    series = sp500[:2500].copy()
    series["2005-06-15"] = -23
    return series


def rank_correlation(first, second):
    rows = min(len(first), len(second))
    return np.abs([stats.spearmanr(a[:rows], b[:rows]).statistic for a, b in zip(first.T, second.T, strict=True)]).max()


@pytest.mark.parametrize("method", ["posterior", "bank", "smc", "msm"])
def test_draws_for_different_data_are_independent_and_the_same_call_repeats(method, normal_posterior, normal_bank):
    def fit(series):
        if method == "posterior":
            return normal_posterior.fit(series)
        return sa.fit_abc(normal_bank, series) if method == "bank" else sa.fit(NORMAL, series, method, budget=3000)

    first, nudged = fit(normal_series()).draws, fit(normal_series() + 1e-3).draws
    assert rank_correlation(first.to_numpy(), nudged.to_numpy()) < 3.5 / np.sqrt(len(first))
    assert first.equals(fit(normal_series()).draws)


def test_the_difference_of_two_fits_shows_no_false_break(normal_posterior):
    moments = NORMAL.moments(NORMAL.paths(n=3000))
    before, after = (normal_posterior.sample(rows, 200) for rows in (moments[:1500], moments[1500:]))
    low, high = np.quantile(after - before, [0.05, 0.95], axis=1)
    assert np.mean((low > 0) | (high < 0)) == pytest.approx(0.1, abs=0.03)


def test_a_scale_beyond_the_prior_is_rejected_with_its_direction_and_remedy(market):
    wild = sa.Task(length=5000).paths({"sigma_noise": 3.6, "interaction": 0.05})[0]
    fit = market.fit(wild)
    said = " ".join(fit.findings())
    assert fit.verdict.status == "rejected" and fit.draws.empty and "pin down" not in said
    assert "too high for the model, by" in said and "prior of sigma_noise (log-uniform 0.15..3) upwards" in said
    row = market.fit_many({"wild": wild}).iloc[0]
    assert row["verdict"] == "rejected" and "sigma_noise" in row["findings"] and np.isnan(row["sigma_noise"])


def test_data_just_beyond_the_priors_scale_are_not_consistent(market, reference_data):
    vix = sa.read_returns(reference_data / "prices/fred_dot_vixcls.csv")
    fit = market.fit(vix)
    assert fit.verdict.status == "partial" and "sigma_noise is stuck on the high bound" in " ".join(fit.findings())
    assert market.fit_many(vix)["verdict"].tolist() == ["partial"]


@pytest.mark.parametrize(
    ("spoil", "fact", "advice"),
    [
        (lambda x: x / 9, "variance is too low", "sigma (log-uniform 0.3..3) downwards"),
        (lambda x: x * 9, "variance is too high", "sigma (log-uniform 0.3..3) upwards"),
        (lambda x: x * (-1) ** np.arange(len(x)), "acf_1 is too low", "phi (uniform 0..0.9) downwards"),
    ],
)
def test_a_rejection_says_which_way_and_which_prior_to_widen(spoil, fact, advice):
    fit = sa.fit_abc(AR1, spoil(AR1.paths({"phi": 0.6})[0]), budget=3000, strict=True)
    (finding,) = (text for text in fit.findings() if fact in text)
    assert fit.verdict.status == "rejected" and advice in finding


def test_a_fact_that_no_parameter_moves_is_not_blamed_on_a_prior(normal_posterior):
    skewed = np.random.default_rng(0).exponential(1.2, 200) - 1
    fit = normal_posterior.fit(skewed)
    assert (fit.verdict.status, fit.verdict.set_aside) == ("partial", ("skewness",))
    assert "No parameter was seen to move it" in " ".join(fit.findings())
    assert "pinned down" not in fit.summary()["status"].tolist() and "pin down" not in repr(fit)


@sa.model(observes="moments", moments=["x", "y", "z"], a=sa.Uniform(-1, 1))
@sa.jit
def linked(theta, rng):
    return theta[0] * np.array([1.0, -4.0, 2.0]) + 0.1 * rng.standard_normal(3)


def test_moments_that_only_conflict_are_not_blamed_on_a_prior():
    fit = sa.fit_abc(linked, sa.Observed({"x": 0.3, "y": 1.2, "z": 0.6}), budget=4000)
    (finding,) = (one.text for one in fit.found if one.kind == "missed fact")
    assert "y is too high" in finding and "not with the other moments" in finding and "widen" not in finding


def test_a_measure_of_size_is_never_set_aside(garch):
    rng = np.random.default_rng(0)
    # Returns of one size, or with a few wild days, put variance and mean_abs at odds.
    odd = [rng.choice([-1, 1], 2000) * rng.uniform(0.6, 1.4, 2000), rng.standard_t(1.6, 2000), rng.standard_t(2, 2000)]
    fits = [garch.fit(series) for series in odd]
    too_wild = garch.fit(10 * rng.standard_t(2, 2000)).verdict
    assert too_wild.status == "rejected" and "variance" in too_wild.failed and not too_wild.set_aside
    assert all(fit.verdict.status == "rejected" or {"variance", "mean_abs"} <= set(fit.used) for fit in fits)
    assert fits[0].verdict.status != "consistent"


def test_a_parameter_stuck_on_its_bound_is_not_pinned_down():
    prior = Prior({"stuck": sa.Uniform(0, 1), "near": sa.Uniform(0, 1)})
    rng = np.random.default_rng(0)
    draws = np.column_stack([1 - rng.exponential(3e-4, 2000), rng.normal(0.97, 0.002, 2000)])
    stuck, near = identifiability.parameters(draws, prior).values()
    assert (stuck.status, stuck.edge, stuck.stuck) == ("at the edge", "high", True)
    assert (near.status, near.edge, near.stuck) == ("pinned down", "", False)


def test_two_modes_are_named_with_their_weights(sp500):
    fit = sa.load("franke_westerhoff").fit(sp500)
    (finding,) = (one for one in fit.found if one.kind == "modes" and one.text.startswith("sigma_c"))
    heavier = (fit.draws["sigma_c"] > 2).mean()
    assert f"{heavier:.0%} near 6." in finding.text and "sigma_c has two modes" in fit.verdict.explanation
    assert fit.summary()["status"]["sigma_c"] == "several modes"


@given(weight=st.floats(0.08, 0.92), gap=st.floats(7, 50), seed=st.integers(0, 1000))
def test_modes_are_split_at_their_weights(weight, gap, seed):
    rng = np.random.default_rng(seed)
    ((lower, _),) = split_modes(np.sort(rng.normal(gap * (np.arange(2000) >= 2000 * weight)))[None])
    assert lower.stop / 2000 == pytest.approx(weight, abs=0.01)


@given(shape=st.sampled_from([stats.norm, stats.uniform, stats.expon, stats.t(3)]), seed=st.integers(0, 1000))
def test_one_mode_is_not_split_even_from_few_or_repeated_draws(shape, seed):
    few = shape.rvs(size=60, random_state=seed)
    for draws in (few, np.repeat(few, 50), shape.rvs(size=4000, random_state=seed)):
        assert len(split_modes(np.sort(draws)[None])[0]) == 1


def test_a_miss_is_in_standard_deviations_and_allows_for_skew():
    normal = np.random.default_rng(0).normal(size=100_000)
    bands = Bands.of(np.column_stack([5 + 2 * normal, np.exp(normal / 2), 0 * normal + 1]))
    assert bands.misses(np.array([-5, np.exp(1), 2])) == pytest.approx([-5, 2, np.nan], abs=0.1, nan_ok=True)
    assert bands.chance_miss(1) == pytest.approx(2.81, abs=0.01) and Bands(bands.quantiles, 20).chance_miss(1) > 3.5


def test_many_fits_find_what_single_fits_do(garch):
    paths = garch.task.paths(n=16, length=1000)
    paths[::2, 500] = -25
    table = garch.fit_many(list(paths))
    fits = [garch.fit(path) for path in paths]
    alone = [any("wild day" in finding.text for finding in fit.found) for fit in fits]
    assert sum(alone) >= 6 and np.mean(table["note"].str.contains("wild day") == alone) > 0.9
    assert table["verdict"].tolist() == [fit.verdict.status for fit in fits]


def test_every_output_carries_every_finding(run, garch, crashed):  # noqa: F811
    crashed.to_csv("crash.csv")
    line = "fit crash.csv --kind log-return-percent --model garch"
    findings = json.loads(run(f"{line} --json --report a.html").out)["findings"]
    assert any("wild day" in text for text in findings)
    fit = garch.fit(sa.read_returns("crash.csv", kind="log-return-percent"))
    plain = [
        run(line).out,
        next(csv.DictReader(io.StringIO(run(f"{line} --csv").out)))["findings"],
        repr(fit),
        html.unescape(fit._repr_html_()),
        html.unescape(Path("a.html").read_text()),
        fit.to_arviz()["posterior"].attrs["findings"],
        sa.compare([fit])["findings"].item(),
    ]
    for output in plain:
        assert all(text in output for text in findings)
    latex = run(f"{line} --latex").out
    assert all(text.translate(tables.LATEX) in latex for text in findings)
    for style in ("", "--csv", "--json", "--latex"):
        assert "wild day" in run(f"{line} --window 2500 {style}").out


def test_numbers_that_differ_never_read_alike():
    assert tables.told_apart(0.10001, 0.10004) == ["0.10001", "0.10004"] and tables.told_apart(1.0, 2.345) == [
        "1",
        "2.35",
    ]
    shown = tables.formatted(pd.DataFrame({"low": [2.9991, 1.0], "high": [2.9999, 2.0]}))
    assert shown.to_numpy().tolist() == [["2.999", "3"], ["1", "2"]]


def test_a_sorted_bank_gives_the_verdicts_of_an_unsorted_one(normal_bank):
    order = normal_bank.theta["mu"].argsort()
    bank = sa.Bank.from_arrays(NORMAL, normal_bank.theta.iloc[order], moments=normal_bank.moments.iloc[order])
    paths = NORMAL.paths({"mu": np.linspace(-0.95, 0.95, 20)})
    assert sum(sa.fit_abc(bank, path).verdict.status == "consistent" for path in paths) >= 19
    assert sa.fit_abc(bank, paths[-2], budget=4000).estimate["mu"] == pytest.approx(paths[-2].mean(), abs=0.1)


def test_dropping_a_moment_after_reweighting_keeps_the_narrower_prior(normal_posterior):
    fit = normal_posterior.fit(normal_series())
    narrower = fit.reweight({"mu": sa.Uniform(fit.estimate["mu"] + 0.05, 1)})
    assert sa.drop_each_moment(narrower).loc[["acf_1", "skewness"]].abs().max(axis=None) < 0.5


@sa.model(observes="levels", mu=sa.Uniform(-1, 1), sigma=sa.LogUniform(0.5, 2))
@sa.jit
def by_hand(theta, length, rng):
    return theta[0] + theta[1] * rng.standard_normal(length)


def test_a_users_own_model_can_be_ranked():
    task = NORMAL.replace(model=by_hand)
    assert (
        sa.rank({"free": task, "centred": task.replace(fixed={"mu": 0})}, normal_series(0.6), budget=2000).best
        == "free"
    )


def test_a_report_replaces_only_a_report_unless_forced(run, tmp_path):  # noqa: F811
    (tmp_path / "index.html").write_text("<p>mine</p>")
    line = "fit sp500 --end 2000 --model garch --window 500 --report index.html"
    assert "--force" in run(line, status=2).err and (tmp_path / "index.html").read_text() == "<p>mine</p>"
    run(f"{line} --force")
    run(line)
    assert "To repeat this run" in (tmp_path / "index.html").read_text()


@pytest.mark.skipif(os.name != "posix", reason="permissions are POSIX's")
def test_saving_over_a_private_file_keeps_it_private(normal_posterior, normal_bank, tmp_path):
    path = tmp_path / "private"
    for save in (
        normal_posterior.save,
        normal_bank.save,
        lambda path: sa.simulate(NORMAL, 9, path=path, overwrite=True),
    ):
        path.touch()
        path.chmod(0o600)
        save(path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o600 and path.stat().st_size


def test_a_name_that_the_terminal_cannot_write_is_spelt_out(sp500, tmp_path):
    pd.DataFrame({"茅台": sp500[:300], "Łódź": sp500[:300]}).to_csv(tmp_path / "a.csv")
    options = ["--column", "all", "--kind", "log-return-percent", "--model", "garch", "--csv"]
    command = [sys.executable, "-m", "sbi_abm", "fit", tmp_path / "a.csv", *options]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True, check=True)
    assert rb"\u8305\u53f0" in done.stdout
