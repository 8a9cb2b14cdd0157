import numpy as np
import pandas as pd
import pytest
from scipy import signal

import sbi_abm as sa
from sbi_abm.kernels import seeding
from sbi_abm.methods.distance import evaluate
from sbi_abm.methods.msm import errors
from tests.toys import AR1, NORMAL, exact_normal, normal_series


def test_the_distance():
    assert sa.distance([0.02, -1.5, -0.1]) == pytest.approx(2.2604)
    assert sa.distance([[1, 2], [0, 0]], [0, 1], [[2, 1], [1, 3]]).tolist() == [7, 3]
    assert sa.distance(pd.Series({"a": 1, "b": 2}), {"b": 0, "a": 1}, [5, 2]) == 8


def test_the_distance_comes_with_its_monte_carlo_error():
    rng, weights = np.random.default_rng(0), np.array([[2, 0.5], [0.5, 1]])
    results = [evaluate(rng.normal(size=(100, 2)), np.array([0.5, -1]), weights) for _ in range(400)]
    assert np.mean([one.error for one in results]) == pytest.approx(np.std([one.distance for one in results]), rel=0.12)
    assert results[0].shares.sum() == pytest.approx(1)


def test_intervals_cover_and_the_j_test_holds_its_size():
    truth = pd.Series({"phi": 0.5, "sigma": 1.0})
    fits = [sa.fit_msm(AR1, path, budget=3000, seed=i, threads=1) for i, path in enumerate(AR1.paths(truth, 200))]
    fits = [fit for fit in fits if len(fit.draws)]
    covered = pd.DataFrame([(fit.interval()["low"] <= truth) & (truth <= fit.interval()["high"]) for fit in fits])
    assert len(fits) >= 195 and covered.mean().between(0.85, 0.95).all()
    assert 0.005 <= np.mean([fit.details.get("j_p_value", 1) < 0.05 for fit in fits]) <= 0.10


def test_the_j_test_rejects_a_wrong_model():
    series = signal.lfilter([1], [1, -0.4, -0.12], np.random.default_rng(0).normal(size=1000))
    fit = sa.fit_msm(AR1, series, budget=1500)
    assert fit.details["j_p_value"] < 0.01 and fit.details["j_degrees_of_freedom"] == 2 and "J-test" in fit.notes[0]


@pytest.mark.parametrize("weights", ["efficient", "bootstrap", "diagonal", "identity", np.diag([4.0, 1, 9, 1])])
def test_standard_errors_and_sensitivity_match_closed_forms(weights):
    series = normal_series()
    fit = sa.fit_msm(NORMAL, series, weights, budget=20_000, block=1)
    resampled = fit.details["weights"] == "bootstrap"  # one sample's chance correlations then move the estimate
    assert fit.estimate.tolist() == pytest.approx([series.mean(), series.std()], abs=0.07 if resampled else 0.03)
    expected = [series.std() / np.sqrt(200), series.std() / np.sqrt(400)]
    assert fit.tables["parameters"]["standard_error"].tolist() == pytest.approx(expected, rel=0.15)
    np.testing.assert_allclose(
        fit.tables["sensitivity"][["mean", "variance"]], np.diag(expected), atol=0.025 if resampled else 0.015
    )
    assert fit.tables["moments"]["share_of_distance"].sum() == pytest.approx(1)


def test_few_paths_widen_the_errors_by_the_simulation_noise():
    one, many = (
        sa.fit_msm(NORMAL, normal_series(), paths=paths, budget=40_000).tables["parameters"] for paths in (1, 100)
    )
    assert (one["standard_error"] / many["standard_error"])["mu"] == pytest.approx(np.sqrt(2), rel=0.15)


@pytest.mark.parametrize("weights", ["efficient", "diagonal", "bootstrap"])
def test_results_do_not_depend_on_the_units_of_moments(weights, monkeypatch):
    monkeypatch.setattr(seeding, "mixed", lambda seed, data: seed)  # or other units would count as other data

    def fitted(unit):
        task = NORMAL.replace(moments=[{"level": lambda x: unit * x.mean()}, "variance", "mean_abs"])
        return sa.fit_msm(task, normal_series(), weights, budget=1500, threads=1)

    small, large = fitted(2.0**-20), fitted(2.0**20)
    np.testing.assert_allclose(small.interval(), large.interval(), atol=2e-3)


def test_the_sandwich():
    rng = np.random.default_rng(0)
    slopes, weights, noise = rng.normal(size=(5, 2)), np.diag(rng.random(5)), np.cov(rng.normal(size=(5, 20)))
    bread = np.linalg.inv(slopes.T @ weights @ slopes) @ slopes.T @ weights
    np.testing.assert_allclose(
        np.linalg.inv(errors.precision(slopes, weights, noise, 4) - errors.VAGUE * np.eye(2)),
        1.25 * bread @ noise @ bread.T,
        rtol=1e-4,
    )


@sa.step_model(a=sa.Uniform(0.5, 2), b=sa.Uniform(0.5, 2), idle=sa.Uniform(0, 1), mu=sa.Uniform(0.5, 1))
def valley(theta, state, shocks):
    return (), theta[3] + theta[0] * theta[1] * shocks[0]


def test_a_bound_and_a_flat_valley_are_reported_without_false_precision():
    fit = sa.fit_msm(sa.Task(valley, NORMAL.moments), normal_series(mu=0.4), budget=20_000)
    table = fit.tables["parameters"]
    assert table["flat"].tolist() == [True, True, True, False] and table["at_bound"]["mu"]
    assert table["standard_error"].isna().tolist() == [True, True, True, False]
    assert fit.summary()["narrowed"]["idle"] < 0.05 and fit.interval()["high"]["mu"] > 0.6
    # The draws run the valley's whole length, along which a is log-uniform from sigma / 2 to 2, and stay on its floor.
    centre, spread = exact_normal(normal_series(mu=0.4))
    ends = centre[1] / 2 * (4 / centre[1]) ** np.array([0.05, 0.95])
    assert fit.draws["a"].quantile([0.05, 0.95]).tolist() == pytest.approx(ends, rel=0.07)
    product = fit.draws["a"] * fit.draws["b"]
    assert abs(product.median() - centre[1]) < 0.5 * spread[1] and 0.9 < product.std() / spread[1] < 1.3
    assert "flat valley" in " ".join(fit.notes) and "At a bound" in " ".join(fit.notes)


@sa.step_model(x=sa.Uniform(0, 1), sigma=sa.LogUniform(0.5, 2))
def rugged(theta, state, shocks):
    return (), 3 * np.exp(-(((theta[0] - 0.83) / 0.03) ** 2)) + abs(theta[0] * 10 % 2 - 1) + theta[1] * shocks[0]


def test_the_search_is_global():
    fit = sa.fit_msm(sa.Task(rugged, NORMAL.moments), normal_series(mu=3.6), budget=20_000)
    assert fit.estimate["x"] == pytest.approx(0.83, abs=0.015)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"without": ["mean", "acf_1", "skewness"]}, r"1 moments \(variance\) for 2 parameters"),
        ({"weights": "best"}, "Unknown weights"),
        ({"weights": np.eye(3)}, "4 by 4"),
        ({"weights": -np.eye(4)}, "positive semi-definite"),
        ({"budget": 50}, "budget must be"),
    ],
)
def test_wrong_input_is_named(options, message):
    with pytest.raises(sa.InputError, match=message):
        sa.fit_msm(NORMAL, normal_series(), **options)
