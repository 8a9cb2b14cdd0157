"""The built-in models against their equations, closed forms and published values."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from arch.univariate import GARCH
from scipy import stats

import sbi_abm as sa
from benchmarks import line_by_line
from sbi_abm.methods.distance import inverse
from sbi_abm.models.registry import BUILT_IN
from sbi_abm.moments.covariance import bootstrap, covariance
from sbi_abm.moments.pipeline import Moments

SP500_LOW = [-0.042, 0.269, 0.672, 0.106, 0.142, 0.118, 0.095, 0.074, 0.041]
SP500_HIGH = [0.027, 0.334, 0.754, 0.280, 0.231, 0.200, 0.162, 0.148, 0.105]


def stepped(name, shocks, **changes):
    model, state, observed = BUILT_IN[name], BUILT_IN[name].initial, []
    theta = tuple((sa.Task(name).defaults.to_dict() | changes).values())
    for shock in shocks:
        state, value = model(theta, state, shock)
        observed.append(value)
    return np.reshape(observed, (len(shocks), -1))[:, 0]


def franke_westerhoff_by_the_paper(z, phi, chi, alpha_0, sigma_f, sigma_c, eta=0, alpha_w=0, alpha_n=0, alpha_p=0):
    p, a, d, w = np.zeros(len(z) + 3), np.zeros(len(z) + 2), np.zeros((len(z) + 2, 2)), np.zeros(2)
    for t in range(2, len(z) + 2):
        w = eta * w + (1 - eta) * (np.exp(p[t]) - np.exp(p[t - 1])) * d[t - 2]
        n_f = 1 / (1 + np.exp(-a[t - 1]))
        a[t] = alpha_w * (w[0] - w[1]) + alpha_0 + alpha_n * (2 * n_f - 1) + alpha_p * p[t] ** 2
        d[t] = -phi * p[t] + sigma_f * z[t - 2, 0], chi * (p[t] - p[t - 1]) + sigma_c * z[t - 2, 1]
        p[t + 1] = p[t] + 0.01 * (n_f * d[t, 0] + (1 - n_f) * d[t, 1])
    return 100 * np.diff(p[2:])


@pytest.mark.parametrize("name", ["franke_westerhoff", "franke_westerhoff_wp"])
def test_franke_westerhoff_timing_on_fixed_shocks(name):
    z = np.random.default_rng(0).normal(size=(300, 2))
    np.testing.assert_allclose(stepped(name, z), franke_westerhoff_by_the_paper(z, **sa.Task(name).defaults), atol=1e-7)


def simulated_moments(name, n, length=6750):
    task = sa.Task(name, "franke_westerhoff", length)
    return task.moments(task.paths(n=n))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("franke_westerhoff", [0.003, 0.258, 0.741, 0.156, 0.152, 0.143, 0.119, 0.089, 0.053]),
        ("franke_westerhoff_wp", [0.000, 0.272, 0.700, 0.151, 0.137, 0.123, 0.092, 0.060, 0.027]),
    ],
)
def test_franke_westerhoff_mean_moments(name, expected):
    assert simulated_moments(name, 3000).mean().tolist() == pytest.approx(expected, abs=0.004)


def test_published_joint_coverage():
    moments = simulated_moments("franke_westerhoff", 5000)
    assert (moments.ge(SP500_LOW) & moments.le(SP500_HIGH)).all(axis=1).mean() == pytest.approx(0.101, abs=0.015)


def test_published_p_value(reference_data):
    returns = 100 * np.expm1(pd.read_csv(reference_data / "reference/sp500_1980_2022.csv")["logret"].to_numpy()[:6866])
    moments, rng = Moments("franke_westerhoff"), np.random.default_rng(0)
    short, long = (bootstrap(moments, returns[:6750], block, 5000, rng) for block in (250, 750))
    resampled, observed = np.hstack([short[:, :5], long[:, 5:]]), moments(returns).to_numpy()
    weights = inverse(covariance(resampled))
    critical = np.quantile(sa.distance(resampled, observed, weights), 0.95)
    distances = sa.distance(simulated_moments("franke_westerhoff", 5000), observed, weights)
    assert (distances < critical).mean() == pytest.approx(0.326, abs=0.05)


@pytest.mark.parametrize(
    ("interaction", "kurtosis", "clustering"),
    [
        (0, -0.01, 0),
        (0.2, 0.59, 0.06),
        (0.4, 2.28, 0.15),
        (0.5, 3.84, 0.2),
        (0.6, 6.15, 0.25),
        (0.8, 13.6, 0.32),
        (0.9, 19.4, 0.35),
    ],
)
def test_market_kurtosis_table(interaction, kurtosis, clustering):
    task = sa.Task("market", length=5000)
    medians = task.moments(task.paths({"interaction": interaction}, 500)).median()
    assert medians["kurtosis"] == pytest.approx(kurtosis, rel=0.08, abs=0.02)
    assert medians["acf_abs_10"] == pytest.approx(clustering, abs=0.015)


def test_each_added_behaviour_of_market_makes_its_fact():
    task = sa.Task("market", ["leverage", "kurtosis", "acf_1"], 3000, fixed={"interaction": 0.3, "alpha_mom": 0})

    def change(**theta):
        return task.moments(task.paths(theta, 40)).mean() - task.moments(task.paths(n=40)).mean()

    assert change(fear=1.2)["leverage"] < -0.025 and change(fear=-0.5)["leverage"] > 0.008
    assert change(unwinding=0.15)["acf_1"] == pytest.approx(-0.15 / (1 + 0.15**2), abs=0.02)
    # With a constant stake, a 2% chance of a lognormal jump has a kurtosis in closed form.
    calm = task.replace(fixed={"interaction": 0, "kappa_fund": 0}).paths({"headlines": 2}, 300)
    variance, fourth = 1 + 0.02 * 4 * np.exp(2 * 0.7**2), 0.02 * 16 * np.exp(8 * 0.7**2)
    assert stats.kurtosis(calm, axis=None) == pytest.approx(fourth / variance**2, rel=0.25)


@pytest.mark.parametrize("added", [{}, {"fear": 1.0, "headlines": 2.0, "unwinding": 0.15}])
def test_market_matches_its_line_by_line_version(added):
    task, rng = sa.Task("market", ["stylized", "skewness", "leverage"], 1000), np.random.default_rng(0)
    theta = task.defaults.to_dict() | {"alpha_mom": 1.2, "kappa_fund": 0.3, "memory": 60, "herding": 0.25} | added
    slow = task.moments(
        np.array([line_by_line.market(np.array([*theta.values()], float), 1000, rng) for _ in range(250)])
    )
    assert stats.ks_2samp(slow, task.moments(task.paths(theta, 2000))).pvalue.min() > 0.001


def test_brock_hommes_follows_its_equations():
    z, x = np.random.default_rng(0).normal(size=(30, 1)), [0.0, 0.0, 0.0]
    g, b = np.array([0, 0.9, 0.9, 1.01]), np.array([0, 0.2, -0.2, 0])
    for (shock,) in z:
        profits = 120 * (x[-1] - 1.01 * x[-2]) * (g * x[-3] + b - 1.01 * x[-2])
        weights = np.exp(profits - profits.max())
        x.append((weights @ (g * x[-1] + b) / weights.sum() + 0.04 * shock) / 1.01)
    np.testing.assert_allclose(stepped("brock_hommes", z), x[3:], atol=1e-8)


@pytest.mark.parametrize(("number", "theta"), [(1, [0.9, 0.2, 0.9, -0.2, 120]), (2, [-0.7, -0.4, 0.5, 0.3, 10])])
def test_brock_hommes_leaves_white_noise_in_the_published_series(reference_data, number, theta):
    x = np.r_[0, 0, 0, np.loadtxt(reference_data / f"reference/bh_set{number}_obs.csv")]
    shocks = [
        (x[t] - BUILT_IN["brock_hommes"](theta, x[t - 3 : t][::-1], (0,))[1]) * 1.01 / 0.04 for t in range(3, 100)
    ]
    assert stats.kstest(shocks, "norm").pvalue > 0.01 and np.std(shocks) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(("a", "b", "sd"), [(0.0003, 0.0014, 4.175), (0.0014, 0.0003, 3.862)])
def test_alfarano_lux_wagner_closed_form(a, b, sd):
    returns = sa.Task("alfarano_lux_wagner", length=5000).paths({"a": a, "b": b}, 1000)
    assert returns.std() == pytest.approx(sd, rel=0.01)
    assert a > b or stats.kurtosis(returns.ravel(), fisher=False) == pytest.approx(4.07, abs=0.08)


def test_garch_against_the_arch_package():
    sigma, decay, reaction, asymmetry, nu = sa.Task("garch").defaults
    parameters = np.array(
        [decay * sigma**2, reaction * (1 - asymmetry), 2 * reaction * asymmetry, 1 - decay - reaction]
    )
    returns = sa.Task("garch", length=200_000).paths()[0]
    process, variances = GARCH(1, 1, 1), np.empty(len(returns))
    process.compute_variance(parameters, returns, variances, sigma**2, process.variance_bounds(returns))
    shocks = (returns / np.sqrt(variances))[500:]
    assert stats.kstest(shocks, stats.t(nu, scale=np.sqrt((nu - 2) / nu)).cdf).pvalue > 0.01
    assert abs(Moments(["acf_abs_1", "leverage"])(shocks)).max() < 0.008


@pytest.mark.parametrize(
    "model", [model for model in BUILT_IN.values() if hasattr(model, "shocks")], ids=lambda model: model.name
)
def test_single_precision_serves_the_built_in_steps(model):
    as_a_users_own = replace(model)
    with warnings.catch_warnings(action="error", category=sa.SlowStepWarning):
        assert sa.simulate(sa.Task(as_a_users_own, prior=model.prior, length=5000), 64, threads=1).n_failed < 64
