"""MSM's draws hold all that the moments cannot rule out, and its J-test answers for every moment."""

import numpy as np
import pytest
from scipy import signal, stats

import sbi_abm as sa
from sbi_abm.methods.msm import errors
from tests.toys import AR1, NORMAL, exact_normal, normal_series


def kinds(fit):
    return {finding.kind: finding.severity for finding in fit.found}


@sa.model(observes="moments", moments=["square", "sum"], x=sa.Uniform(-2, 2), y=sa.Uniform(-3, 3))
def mirrored(theta, rng):
    return np.array([theta[0] ** 2, theta[0] + theta[1]]) + 0.04 * rng.standard_normal(2)


@pytest.mark.parametrize("weights", ["efficient", "identity", [100.0, 1.0]])
def test_a_rival_minimum_gets_its_share_of_the_draws_and_the_gap_gets_none(weights):
    fit = sa.fit_msm(mirrored, sa.Observed({"square": 1.0, "sum": 0.5}), weights, budget=10_000, threads=1)
    x = fit.draws["x"]
    assert (x > 0).mean() == pytest.approx(0.5, abs=0.15)
    assert x.abs().std() == pytest.approx(0.02, rel=0.35) and abs(fit.estimate["x"]) == pytest.approx(1, abs=0.02)
    assert fit.tables["parameters"]["standard_error"].isna().all() and "The data pin down" not in str(fit)


@sa.model(observes="moments", moments=["radius", "height"], x=sa.Uniform(-2, 2), y=sa.Uniform(-2, 2))
def ring(theta, rng):
    return np.array([np.hypot(*theta), theta[1]]) + np.array([0.02, 1.0]) * rng.standard_normal(2)


def test_draws_stay_on_the_floor_of_a_valley_that_curves():
    draws = sa.fit_msm(ring, sa.Observed({"radius": 1.0, "height": 0.0}), budget=10_000, threads=1).draws
    assert np.hypot(draws["x"], draws["y"]).std() < 0.05
    assert (draws > 0).value_counts(normalize=True).tolist() == pytest.approx(4 * [0.25], abs=0.08)


@pytest.mark.parametrize("weights", ["bootstrap", "identity", [1e-3, 1e-3, 1, 1]])
def test_a_poor_w_does_not_change_the_draws(weights):
    draws = sa.fit_msm(NORMAL, normal_series(), weights, budget=10_000).draws
    centre, spread = exact_normal(normal_series())
    assert (abs(draws.median() - centre) / spread).max() < 0.6 and (draws.std() / spread).between(0.9, 1.3).all()


@sa.model(observes="moments", moments=["level"], x=sa.Uniform(-3, 3))
def uneven(theta, rng):
    return np.array([theta[0] + (0.05 if theta[0] > -0.5 else 1.5) * rng.standard_normal()])


def test_a_noisy_region_is_not_judged_by_the_noise_at_the_estimate():
    fit = sa.fit_msm(uneven, sa.Observed({"level": 0.0}), budget=6000, threads=1)
    noisy = stats.norm.cdf(-0.5 / 1.5) - stats.norm.cdf(-3 / 1.5)
    assert (fit.draws["x"] < -0.5).mean() == pytest.approx(noisy / (1 + noisy), abs=0.08)


DESIGN = np.random.default_rng(0).normal(size=(14, 7))


@sa.model(observes="moments", moments=[f"m{i}" for i in range(14)], **{f"p{i}": stats.norm() for i in range(7)})
def linear(theta, rng):
    return DESIGN @ theta + 0.05 * rng.standard_normal(14)


def test_a_small_budget_finds_a_sharp_posterior_of_seven_parameters():
    truth = np.linspace(-1.5, 2.5, 7)
    fit = sa.fit_msm(linear, sa.Observed(DESIGN @ truth), budget=1500, threads=1)
    spread = 0.05 * np.sqrt(np.diag(np.linalg.inv(DESIGN.T @ DESIGN)))
    assert (abs(fit.draws.mean() - truth) / spread).max() < 0.7 and (fit.draws.std() / spread).between(0.7, 1.4).all()
    assert (fit.tables["parameters"]["standard_error"] / spread).between(0.7, 2).all()


@sa.model(observes="levels", lag=sa.Integer(1, 5), weight=stats.beta(2, 2))
def echo(theta, length, rng):
    lag = int(theta[0])
    shocks = rng.standard_normal(length + lag)
    return shocks[lag:] + theta[1] * shocks[:-lag]


@pytest.mark.parametrize(("method", "budget"), [("msm", 2000), ("smc", 2000), ("surrogate", 300)])
def test_an_integer_lag_is_found(method, budget):
    task = sa.Task(echo, ["variance", *(f"acf_{lag}" for lag in range(1, 6))], length=1000)
    fit = sa.fit(task, task.paths({"lag": 4, "weight": 0.5})[0], method, budget=budget, threads=1)
    assert fit.estimate["lag"] == 4 and (fit.draws["lag"] == 4).mean() > 0.9 and (fit.draws["lag"] % 1 == 0).all()
    assert fit.estimate["weight"] == pytest.approx(0.5, abs=0.1) and fit.draws["weight"].std() < 0.1


def test_the_j_test_answers_for_moments_that_the_verdict_set_aside():
    series = signal.lfilter([1], [1, -0.3, -0.3], np.random.default_rng(0).normal(size=1000))
    fit = sa.fit_msm(AR1, series, budget=20_000)
    assert fit.verdict.set_aside and fit.details["j_degrees_of_freedom"] == 2
    assert fit.details["j_p_value"] < 0.01 and kinds(fit)["J-test"] == "misfit"


def test_the_j_test_holds_its_size_with_few_paths_of_many_heavy_tailed_moments():
    rng = np.random.default_rng(0)
    samples = rng.standard_t(3, (600, 60, 14))
    p_values = np.array([errors.j_test(rows[0], DESIGN, rows[1:])["j_p_value"] for rows in samples])
    assert 0.03 < (p_values <= 0.05).mean() < 0.07
    moved = errors.j_test(samples[0, 0] + DESIGN @ np.arange(7), DESIGN, samples[0, 1:])
    assert moved["j_degrees_of_freedom"] == 7  # a move that the parameters can make counts for nothing
    assert moved["j_p_value"] == pytest.approx(p_values[0], abs=0.05)
    assert "j_p_value" not in errors.j_test(samples[0, 0], DESIGN, samples[0, 1:20])


def test_a_shrunk_w_is_reported():
    nearly_alike = NORMAL.replace(moments=["mean", "variance", "mean_sq", "mean_abs", "mean_fourth", "kurtosis"])
    assert "W was shrunk" in str(sa.fit_msm(nearly_alike, normal_series(), budget=600))
    assert "weights" not in kinds(sa.fit_msm(NORMAL, normal_series(), budget=5000))
