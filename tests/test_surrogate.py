import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

import sbi_abm as sa
from sbi_abm.networks.gaussian_process import GaussianProcess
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


NOISE = np.array([0.01, 0.001, 0.04])


def noisy_waves(rows, seed=0):
    """Three outputs, the last of them pure noise, of the first two of three inputs."""
    rng = np.random.default_rng(seed)
    points = rng.random((rows, 3))
    truth = np.column_stack([np.sin(4 * points[:, 0] + 2 * points[:, 1]), points[:, 1] ** 2, np.zeros(rows)])
    return points, truth, rng.normal(truth, np.sqrt(NOISE))


def test_the_process_finds_the_signal_the_noise_and_the_idle_input():
    points, _, values = noisy_waves(250)
    process = GaussianProcess.fit(points, values, steps=30)
    assert process.noise.numpy() == pytest.approx(NOISE, rel=0.25)
    assert process.length_scales[2] > 5 * process.length_scales[0]
    fresh, truth, values = noisy_waves(1000, seed=1)
    means, variances = process.predict(fresh)
    assert (means - truth).std() < 0.04
    assert ((values - means) ** 2 / variances).mean(axis=0) == pytest.approx(1, abs=0.25)


def test_the_process_agrees_with_scikit_learn_and_with_leaving_a_row_out():
    points, _, values = noisy_waves(40)
    points[1] = points[0]
    relative_noise = np.linspace(1, 5, 40)
    process = GaussianProcess.fit(points, values, relative_noise)
    mean, amplitude, noise = (float(part[0]) for part in (process.mean, process.amplitude, process.noise))
    kernel = amplitude * (1 + Matern(3**0.5 * process.length_scales.numpy(), nu=1.5))

    def oracle(rows):
        regressor = GaussianProcessRegressor(kernel, alpha=noise * relative_noise[rows], optimizer=None)
        return regressor.fit(points[rows], values[rows, 0] - mean)

    fresh = noisy_waves(5, seed=1)[0]
    means, variances = process.predict(fresh)
    expected, deviations = oracle(slice(None)).predict(fresh, return_std=True)
    assert means[:, 0] == pytest.approx(mean + expected, abs=1e-5)
    assert variances[:, 0] == pytest.approx(noise + deviations**2, rel=1e-4)
    left_out = values[-1, 0] - mean - oracle(slice(-1)).predict(points[-1:])[0]
    assert process.residuals()[-1, 0] == pytest.approx(left_out, abs=1e-5)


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


def test_the_emulated_bank_gives_the_posterior_again_with_the_emulators_doubt(diverging, series):
    draws = sa.fit_abc(diverging.learnt.bank(30_000), series).draws
    mean, deviation = exact(series)
    assert (abs(draws.median() - mean) < deviation).all()
    widths = draws.quantile(0.95) - draws.quantile(0.05)
    assert (widths / (3.29 * deviation)).between(0.7, 2.5).all()


@pytest.mark.parametrize("seed", [0, 4])  # under the second, every run from the prior has a positive acf_1
def test_a_miss_is_found_even_on_a_small_budget(diverging, series, seed):
    phi_below_zero = series * (-1) ** np.arange(len(series))
    fit = sa.fit_surrogate(AR1, phi_below_zero, budget=150, seed=seed, threads=1)
    assert fit.verdict.status in ("partial", "rejected") and "acf_1" in fit.verdict.failed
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
def test_the_likelihood_widens_by_as_much_as_the_noise_was_underrated(diverging, excess):
    emulator = diverging.learnt
    points = emulator.points[-100:].repeat(4, axis=0)
    means, variances = emulator.process.predict(points)
    outputs = np.random.default_rng(0).normal(means, np.sqrt(excess * variances))
    moments = emulator.scaling.inverse(outputs @ np.linalg.inv(emulator.rotation))
    assert emulator.widened_for(points, moments).widening == pytest.approx(excess, rel=0.25)
