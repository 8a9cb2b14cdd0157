import pickle
from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from scipy.special import logsumexp
from scipy.stats import norm

import sbi_abm as sa
from sbi_abm.methods.stepwise import coverage, load_stepwise
from sbi_abm.methods.stepwise.likelihood import Likelihood
from sbi_abm.methods.stepwise.sampling import Normal, sample_quickly
from tests.autoregression import ar, assert_near_exact, fragile

TASK = sa.Task(ar, ["acf_1", "variance"], 100)
SERIES, OTHER = TASK.paths({"phi": 0.4}, 2)


@sa.model(phi=sa.Uniform(-0.5, 0.9))
def repeating(theta, length, rng):
    """Twenty values, over and over: a network that cannot see so far back counts their evidence each time."""
    return np.resize(lfilter([1], [1, -theta[0]], 2 * rng.standard_normal(20)), length)


@pytest.fixture(scope="module", autouse=True)
def short_checks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(coverage, "SERIES", 125)
        yield


@pytest.fixture(scope="module")
def fit():
    return sa.fit_stepwise(TASK, SERIES, budget=2500, epochs=4)


def test_it_finds_the_exact_posterior_within_its_budget(fit):
    assert_near_exact(fit)
    assert (fit.method, fit.verdict.status, fit.simulations) == ("stepwise", "consistent", 2500)
    assert fit.details["coverage_passed"]


def test_its_network_serves_the_forecasts(fit):
    assert fit.has_forecasts
    paths = fit.forecast(2, 4000)
    assert np.allclose(paths.mean(axis=0), SERIES[-1] * fit.estimate["phi"] ** np.array([1, 2]), atol=0.15)
    assert paths[:, 0].std() == pytest.approx(1, abs=0.1)


def test_real_steps_that_the_model_would_not_make_are_a_misfit(fit):
    shocks = np.random.default_rng(0).standard_normal(300) * np.resize([0.3] * 15 + [1.4] * 15, 300)
    clustered = fit.learnt.fit(lfilter([1], [1, -0.4], shocks), budget=500)
    assert clustered.verdict.status == "partial" and not clustered.verdict.failed
    assert "more clustering" in " ".join(clustered.findings())


def test_a_saved_network_fits_a_series_of_another_length(fit, tmp_path, capsys):
    fit.learnt.save(path := tmp_path / "steps.safetensors")
    state = torch.get_rng_state()
    loaded = load_stepwise(path, ar)
    np.testing.assert_array_equal(loaded.likelihood.probe(), fit.learnt.likelihood.probe())
    other = loaded.fit(OTHER[:70], without=["variance"])
    assert_near_exact(other)
    assert other.verdict.status == "consistent"
    assert any("verdict only" in note for note in other.notes)
    assert torch.equal(state, torch.get_rng_state())
    assert capsys.readouterr() == ("", "")
    assert loaded.fit(OTHER * 30).verdict.status == "rejected"


def test_a_file_needs_its_own_model_and_all_its_bytes(fit, tmp_path):
    fit.learnt.save(path := tmp_path / "steps.safetensors")
    with pytest.raises(sa.InputError, match="model="):
        load_stepwise(path).fit(OTHER)
    with pytest.raises(sa.InputError, match="has changed"):
        load_stepwise(path, repeating)
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(sa.InputError, match="damaged"):
        load_stepwise(path, ar)


@pytest.fixture(scope="module")
def fragile_fit():
    return sa.fit_stepwise(TASK.replace(model=fragile), SERIES, budget=2500, epochs=3)


def test_it_keeps_out_of_where_paths_fail(fragile_fit):
    assert_near_exact(fragile_fit, high=0.5)
    assert fragile_fit.draws["phi"].max() < 0.51


def test_state_beyond_the_summary_fails_the_check_and_gives_no_intervals():
    task = sa.Task(repeating, ["acf_1", "variance"], 160)
    fit = sa.fit_stepwise(task, task.paths({"phi": 0.3})[0], budget=1200, epochs=4, threads=1)
    assert not fit.details["coverage_passed"]
    assert fit.draws.empty
    assert fit.interval().isna().all(axis=None)
    assert any("phi (too narrow" in note for note in fit.notes)


@pytest.mark.parametrize(
    ("shift", "width", "series", "finding"),
    [
        (0, 1, 200, "ok"),
        (0, 0.6, 200, "too narrow"),
        (0, 2, 200, "too wide"),
        (1, 1, 200, "too high"),
        (0, 1, 20, "too few series"),
    ],
)
def test_the_check_names_each_fault(shift, width, series, finding):
    rng = np.random.default_rng(0)
    truth, draws = rng.standard_normal((series, 1)), shift + width * rng.standard_normal((series, 128, 1))
    assert coverage.judge(draws, truth)["finding"].item() == finding


def test_the_check_catches_intervals_that_cover_80_percent():
    rng = np.random.default_rng(0)

    def share_passed(width):
        trials = [(width * rng.standard_normal((200, 128, 2)), rng.standard_normal((200, 2))) for _ in range(60)]
        return np.mean([coverage.passed(coverage.judge(*trial)) for trial in trials])

    assert share_passed(1) > 0.85
    assert share_passed(norm.ppf(0.9) / norm.ppf(0.95)) == 0


class Overconfident(Likelihood):
    """Counts the evidence 1.7 times."""

    def given(self, rows):
        right = super().given(rows)
        return lambda scores: 1.7 * right(scores)


def test_a_posterior_that_is_somewhat_narrow_is_widened_to_the_right_one(fit):
    wrong = Overconfident(*(getattr(fit.learnt.likelihood, field.name) for field in fields(Likelihood)))
    widened = replace(fit.learnt, likelihood=wrong).fit(SERIES, budget=500)
    assert widened.details["widening"] == pytest.approx(1.7**0.5, abs=0.2)
    assert_near_exact(widened, ratio=1.2)
    assert any("was widened" in note for note in widened.notes)


@pytest.mark.parametrize("modes", [[0.5], [-1, 1]])
def test_the_checks_sampler_finds_a_known_posterior(modes):
    """One mode suits importance sampling; two narrow ones need its fallback."""
    rng = np.random.default_rng(0)

    def log_likelihood(scores):
        first = logsumexp(norm.logpdf(scores[:, :1], modes, 0.02), axis=1)
        return first + norm.logpdf(scores[:, 1], 1, 0.5)

    draws = np.vstack([sample_quickly(log_likelihood, Normal.prior(2), 128, rng) for _ in range(10)])
    np.testing.assert_allclose([draws[:, 1].mean(), draws[:, 1].var()], [0.8, 0.2], atol=0.05)
    assert (abs(draws[:, 0]) - modes[-1]).std() == pytest.approx(0.02, rel=0.1)
    assert (draws[:, 0] > 0).mean() == pytest.approx(1 / len(modes), abs=0.1)


def test_draws_for_different_data_are_independent_and_a_call_repeats(fit):
    first, second, again = (fit.learnt.fit(series, budget=500).draws["phi"] for series in (SERIES, OTHER, SERIES))
    assert abs(first.corr(second, method="spearman")) < 0.1
    assert first.equals(again)


def test_a_fit_and_its_network_can_be_pickled(fit):
    copy = pickle.loads(pickle.dumps(fit))
    np.testing.assert_array_equal(copy.learnt.likelihood.probe(), fit.learnt.likelihood.probe())


@pytest.mark.parametrize(("wild", "answers"), [(2, True), (30, False)])
def test_steps_that_the_network_cannot_read_are_reported(fit, wild, answers):
    series = SERIES[:90].copy()  # at a new length, so few paths give no verdict that would stop the fit first
    series[-wild:] += 500
    other = fit.learnt.fit(series, without=["variance"], budget=500)
    assert any(f"{wild} of the 90 periods, the first at position {90 - wild}" in note for note in other.notes)
    assert other.draws.empty != answers


def test_one_day_that_drives_the_answer_is_named(fragile_fit):
    series = SERIES.copy()
    series[39:41] = 2.5, -5
    other = fragile_fit.learnt.fit(series, budget=500)
    assert any("One day drives this answer: without position 40" in note for note in other.notes)
    calm = np.where(SERIES.max() == SERIES, 0, SERIES)  # that day's exact pull is right on the threshold
    assert not any("One day" in note for note in fragile_fit.learnt.fit(calm, budget=500).notes)


def test_moments_alone_and_tiny_budgets_are_refused():
    with pytest.raises(sa.InputError, match="series itself"):
        sa.fit_stepwise(TASK, sa.Observed({"acf_1": 0.3}, 100))
    with pytest.raises(sa.InputError, match="budget"):
        sa.fit_stepwise(TASK, SERIES, budget=100)
