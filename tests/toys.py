"""Small models whose answers are known."""

import numpy as np
from scipy import stats

import sbi_abm as sa


@sa.step_model(observes="levels", mu=sa.Uniform(-1, 1), sigma=sa.LogUniform(0.5, 2))
def normal(theta, state, shocks):
    return (), theta[0] + theta[1] * shocks[0]


@sa.step_model(state=1, burn_in=100, phi=sa.Uniform(0, 0.9), sigma=sa.LogUniform(0.3, 3))
def ar1(theta, state, shocks):
    x = theta[0] * state[0] + theta[1] * shocks[0]
    return (x,), x


# Mean and variance are sufficient, and the other two are noise that a method must learn to ignore.
NORMAL = sa.Task(normal, moments=["mean", "variance", "acf_1", "skewness"], length=200)
AR1 = sa.Task(ar1, moments=["variance", "acf_1", "acf_2", "acf_3"], length=1000)


def normal_series(mu=0.3, sigma=1.2, seed=0):
    return np.random.default_rng(seed).normal(mu, sigma, 200)


def exact_normal(series):
    """The posterior of (mu, sigma) far from the prior's bounds: Student's t, and an inverse chi."""
    n, sd = len(series), series.std(ddof=1)
    draws = sd * np.sqrt((n - 1) / stats.chi2(n - 1).ppf(np.linspace(0.0005, 0.9995, 1000)))
    return np.array([series.mean(), np.median(draws)]), np.array([sd / np.sqrt(n), draws.std()])
