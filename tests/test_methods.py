"""What every method must do, then what is particular to ABC and SMC."""

import numpy as np
import pytest

import sbi_abm as sa
from sbi_abm.methods.choice import METHODS
from sbi_abm.simulation.job import Job
from tests.toys import AR1, NORMAL, exact_normal, normal_series

BUDGETS = {
    "npe": 12_000,
    "abc": 40_000,
    "smc": 20_000,
    "msm": 10_000,
    "surrogate": 300,
    "sequential": 4000,
    "stepwise": 1000,
}
CLASSICAL = ["abc", "smc", "msm", "surrogate"]


def assert_is_posterior(draws, centre, spread, method=None):
    # From a few hundred paths, the surrogate's median strays by about 0.4 standard deviations from seed to seed.
    furthest, widest = (1.2, 1.6) if method == "surrogate" else (0.6, 1.35)
    assert (abs(draws.median() - centre) / spread).max() < furthest
    assert (draws.std() / spread).between(0.75, widest).all()


@pytest.fixture
def paths_run(monkeypatch):
    counts, evaluate = [], Job.evaluate
    monkeypatch.setattr(Job, "evaluate", lambda job, rows: (counts.append(len(rows.keys)), evaluate(job, rows))[1])
    return counts


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_the_exact_posterior_within_its_budget(method, paths_run):
    series = normal_series()
    fit = sa.fit(NORMAL, series, method, budget=BUDGETS[method])
    assert_is_posterior(fit.draws, *exact_normal(series), method)
    assert fit.verdict.status == ("consistent" if BUDGETS[method] > 2500 else "unchecked")
    assert fit.predictive()["miss"].abs().max() < 3.5
    assert sum(paths_run) == fit.simulations <= BUDGETS[method]
    assert fit.method == method and fit.interval().columns.tolist() == ["low", "high"]


def test_the_known_answer_test_fails_on_a_wrong_posterior():
    fit = sa.fit_smc(NORMAL, normal_series(), budget=10_000)
    centre, spread = exact_normal(normal_series())
    for wrong in (fit.draws + spread, centre + 2 * (fit.draws - centre), centre + (fit.draws - centre) / 2):
        with pytest.raises(AssertionError):
            assert_is_posterior(wrong, centre, spread)


@sa.step_model(observes="levels", mu=sa.Uniform(-1e-4, 1e-4), sigma=sa.LogUniform(0.5e4, 2e4))
def badly_scaled(theta, state, shocks):
    return (), 1e4 * theta[0] + 1e-4 * theta[1] * shocks[0]


@pytest.mark.parametrize("method", CLASSICAL)
def test_priors_of_any_size_work_alike(method):
    fit = sa.fit(sa.Task(badly_scaled, NORMAL.moments), normal_series(), method, budget=BUDGETS[method])
    assert_is_posterior(fit.draws * [1e4, 1e-4], *exact_normal(normal_series()), method)


@sa.step_model(observes="levels", mu=sa.Uniform(-1, 1), sigma=sa.LogUniform(0.5, 2))
def fragile(theta, state, shocks):
    return (), theta[0] + theta[1] * shocks[0] if theta[0] > -0.33 else np.inf


@pytest.mark.parametrize("method", ["npe", *CLASSICAL])
def test_a_third_of_the_prior_may_diverge(method):
    fit = sa.fit(sa.Task(fragile, NORMAL.moments), normal_series(), method, budget=BUDGETS[method])
    assert_is_posterior(fit.draws, *exact_normal(normal_series()), method)
    (note,) = (note for note in fit.notes if "diverges" in note)
    assert float(note.split("%")[0]) == pytest.approx(33, abs=12) and "where mu < -0.3" in note


@pytest.mark.parametrize("method", METHODS)
def test_data_beyond_reach_is_rejected_and_does_not_raise(method):
    fit = sa.fit(AR1, AR1.paths()[0] / 100, method, budget=BUDGETS[method] // 2)
    assert fit.verdict.status == "rejected" and "100 times too small" in fit.verdict.cause
    assert fit.draws.empty and fit.estimate.isna().all() and fit.interval().isna().all(axis=None)


def twice_the_mean(x):
    return 2 * x.mean() + 1


def one(x):
    return 1.0


@pytest.mark.parametrize("method", ["npe", *CLASSICAL])
@pytest.mark.parametrize(
    ("extra", "message"), [(twice_the_mean, "'twice_the_mean' duplicates 'mean'"), (one, "'one' is constant")]
)
def test_a_useless_moment_is_named(method, extra, message):
    with pytest.raises(sa.InputError, match=message):
        sa.fit(NORMAL.replace(moments=["mean", "variance", extra]), normal_series(), method, budget=500, threads=1)


@pytest.mark.parametrize("method", ["abc", "smc", "msm"])
def test_a_fit_repeats_at_any_thread_count_and_from_a_table_of_moments(method):
    series = normal_series()
    table = sa.Observed(NORMAL.moments(series).drop("skewness").to_dict(), 200)
    first = sa.fit(NORMAL, series, method, budget=3000, threads=1, without=["skewness"])
    assert first.draws.equals(sa.fit(NORMAL, table, method, budget=3000, threads=2).draws)
    assert first.used == ("mean", "variance", "acf_1")
    assert not first.draws.equals(sa.fit(NORMAL, table, method, budget=3000, seed=1).draws)


def test_abc_by_quantile_and_by_tolerance(normal_bank):
    by_quantile = sa.fit_abc(normal_bank, normal_series(), quantile=0.02, adjust=False)
    by_tolerance = sa.fit_abc(normal_bank, normal_series(), tolerance=by_quantile.details["tolerance"], adjust=False)
    assert by_quantile.draws.equals(by_tolerance.draws) and by_quantile.draws["mu"].isin(normal_bank.theta["mu"]).all()
    assert (by_quantile.details["acceptance_rate"], by_quantile.details["effective_sample_size"]) == (0.02, 400)
    # Regression is on by default because it measures better: without it the tolerance blurs the posterior.
    assert (by_quantile.draws.std() / exact_normal(normal_series())[1]).min() > 2


def test_abc_ignores_the_units_of_moments(normal_bank):
    rescaled = sa.Bank.from_arrays(NORMAL, normal_bank.theta, moments=normal_bank.moments * [1e-6, 1e6, 1, 1e3])
    observed = sa.Observed(NORMAL.moments(normal_series()) * [1e-6, 1e6, 1, 1e3], 200)
    np.testing.assert_allclose(
        sa.fit_abc(rescaled, observed).draws.mean(), sa.fit_abc(normal_bank, normal_series()).draws.mean(), rtol=1e-4
    )


def test_adjusted_draws_stay_inside_the_prior(normal_bank):
    draws = sa.fit_abc(normal_bank, normal_series(mu=1.05)).draws
    assert 0.97 < draws["mu"].max() <= 1


def test_abc_on_a_bank_of_many_lengths():
    bank = sa.simulate(NORMAL.replace(length=(50, 2000)), 100_000)
    assert_is_posterior(sa.fit_abc(bank, normal_series()).draws, *exact_normal(normal_series()))
    with pytest.raises(sa.InputError, match="too long"):
        sa.fit_abc(bank, np.tile(normal_series(), 20))


@pytest.mark.parametrize("method", ["abc", "smc"])
def test_an_unreachable_tolerance_ends_at_the_budget_and_says_so(method):
    fit = sa.fit(NORMAL, normal_series(), method, tolerance=1e-9, budget=5003)
    assert fit.simulations == 5003 and "not reached" in fit.notes[0] and fit.details["tolerance"] > 0.01


def test_smc_stops_at_its_tolerance_with_the_answer_of_rejection():
    task, options = NORMAL.replace(moments=["mean", "variance"]), {"tolerance": 0.3, "adjust": False}
    smc, abc = (sa.fit(task, normal_series(), method, budget=100_000, **options) for method in ("smc", "abc"))
    assert smc.simulations < 25_000 and smc.details["tolerance"] <= 0.3 and smc.details["effective_sample_size"] >= 1000
    assert smc.draws.std().tolist() == pytest.approx(abc.draws.std().tolist(), rel=0.08)
