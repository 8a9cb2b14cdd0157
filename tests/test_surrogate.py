import numpy as np
import pytest
from scipy.optimize import approx_fprime

import sbi_abm as sa
from sbi_abm.methods.surrogate import process
from sbi_abm.methods.surrogate.likelihood import Residuals, calibrated_widening
from sbi_abm.methods.surrogate.process import Process
from sbi_abm.methods.surrogate.search import minimise
from tests.toys import AR1

A_THIRD_DIVERGES = AR1.replace(prior={"phi": sa.Uniform(0, 1.5)})


def exact(series):
    """The posterior means and standard deviations of (phi, sigma) far from the prior's bounds, by least squares."""
    past, present = series[:-1], series[1:]
    phi = past @ present / (past @ past)
    sigma = (present - phi * past).std()
    return np.array([phi, sigma]), sigma * np.array([1 / np.sqrt(past @ past), 1 / np.sqrt(2 * len(past))])


def assert_close_to_exact(fit, series):
    mean, deviation = (part[: len(fit.estimate)] for part in exact(series))
    assert (abs(fit.draws.mean() - mean) < 0.7 * deviation).all()
    assert (abs(fit.estimate - mean) < deviation).all()
    assert (fit.draws.std() / deviation).between(0.7, 1.5).all()


@pytest.fixture(scope="module")
def series():
    return AR1.paths({"phi": 0.6, "sigma": 1.0})[0]


@pytest.fixture(scope="module")
def diverging(series):
    return sa.fit_surrogate(A_THIRD_DIVERGES, series, budget=300, threads=1)


def noisy_waves(rows, noise, seed=0):
    """Three outputs, the last of them pure noise, of the first two of three inputs."""
    rng = np.random.default_rng(seed)
    points = rng.random((rows, 3))
    truth = np.column_stack([np.sin(4 * points[:, 0] + 2 * points[:, 1]), points[:, 1] ** 2, np.zeros(rows)])
    return points, truth, truth + rng.multivariate_normal(np.zeros(3), noise, rows)


NOISE = 0.01 * np.array([[1, 0.9, 0], [0.9, 1, 0], [0, 0, 4]])


def test_the_process_finds_the_signal_the_noise_and_its_own_error():
    points, truth, values = noisy_waves(250, NOISE)
    fitted = Process.fit(points, values)
    whitened = (values - truth) @ fitted.rotation
    assert np.linalg.eigvalsh(np.cov(whitened.T)) == pytest.approx(1, abs=0.2)
    fresh, truth, _ = noisy_waves(500, NOISE, seed=1)
    assert (fitted.means(fresh) - truth).std() < 0.04
    means, variances = fitted.predict(fresh)
    assert 0.3 < ((means - truth @ fitted.rotation) ** 2).sum() / variances.sum() < 2


def test_the_slopes_of_the_loss_match_its_differences(monkeypatch):
    monkeypatch.setattr(process, "_split", lambda rows, strengths, rotation, signal: (rotation, signal))
    rng, (points, _, values) = np.random.default_rng(0), noisy_waves(30, NOISE)
    settings, given = rng.normal(size=13), (points, values, rng.random(30), rng.normal(size=(3, 3)), rng.random(3))
    differences = approx_fprime(settings, lambda settings: process._condition(settings, *given)[0].loss, 1e-6)
    assert process._condition(settings, *given)[1] == pytest.approx(differences, abs=1e-3)


def test_minimise_finds_a_minimum_on_a_bound():
    rng = np.random.default_rng(0)
    best = minimise(lambda points: ((points - [0.3, 1.2]) ** 2).sum(axis=1), rng.random((300, 2)), rng)
    assert best == pytest.approx([0.3, 1], abs=0.01)


def test_it_copes_with_a_third_of_the_prior_diverging(diverging, series):
    assert_close_to_exact(diverging, series)
    assert diverging.simulations <= 300


def test_one_parameter_needs_a_hundred_paths(series):
    fit = sa.fit_surrogate(AR1.replace(fixed={"sigma": 1.0}), series, budget=100, threads=1)
    assert_close_to_exact(fit, series)


def test_the_emulated_bank_fails_where_the_model_does(diverging):
    bank = diverging.learnt.bank(2000)
    phi = bank.theta["phi"].to_numpy()
    assert bank.failed[phi > 1.1].mean() > 0.95
    assert bank.failed[phi < 0.85].mean() < 0.05


def test_the_emulated_bank_gives_the_posterior_again(diverging, series):
    fit = sa.fit_abc(diverging.learnt.bank(30_000), series)
    assert_close_to_exact(fit, series)


def test_a_miss_is_found_even_on_a_small_budget(diverging, series):
    fit = sa.fit_surrogate(AR1, series * (-1) ** np.arange(len(series)), budget=150, threads=1)  # phi below zero
    assert fit.verdict.status == "rejected"
    assert any("misses the data" in note for note in fit.notes)
    assert not any("misses the data" in note for note in diverging.notes)


def test_a_moment_without_noise_is_matched():
    @sa.model(observes="levels", level=sa.Uniform(0, 1))
    def steady(theta, length, rng):
        return np.full(length, theta[0])

    fit = sa.fit_surrogate(sa.Task(steady, moments=["mean"]), sa.Observed({"mean": 0.3}, 100), budget=80, threads=1)
    assert fit.estimate["level"] == pytest.approx(0.3, abs=1e-3)
    assert fit.draws["level"].std() < 0.01


@pytest.mark.parametrize("excess", [1.0, 4.0])
def test_the_likelihood_widens_by_as_much_as_the_noise_was_underrated(excess):
    rng = np.random.default_rng(0)
    means = 3 * rng.normal(size=(20, 40, 2)) @ np.linalg.qr(rng.normal(size=(6, 2)))[0].T
    runs = means + np.sqrt(excess) * rng.normal(size=means.shape)
    batches = [Residuals.of(one[:, None] - mean, np.zeros_like(mean)) for one, mean in zip(runs, means, strict=True)]
    assert calibrated_widening(batches) == pytest.approx(excess, rel=0.25)
