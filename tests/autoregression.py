"""AR(1) from zero with unit noise, whose posterior under a flat prior is a truncated normal."""

import numpy as np
from scipy.stats import truncnorm

import sbi_abm as sa


@sa.step_model(state=1, observes="levels", phi=sa.Uniform(-0.5, 0.9))
def ar(theta, state, shocks):
    x = theta[0] * state[0] + shocks[0]
    return (x,), x


@sa.step_model(state=1, phi=sa.Uniform(-0.5, 0.9))
def fragile(theta, state, shocks):
    """The same as returns, but every path fails above 0.5."""
    x = theta[0] * state[0] + shocks[0]
    return (x,), x if theta[0] < 0.5 else np.nan


def assert_near_exact(fit, high=0.9, shift=0.5, ratio=1.3):
    x = fit.observed.series.to_numpy()
    mean, sd = x[1:] @ x[:-1] / (x[:-1] @ x[:-1]), (x[:-1] @ x[:-1]) ** -0.5
    exact = truncnorm((-0.5 - mean) / sd, (high - mean) / sd, mean, sd)
    assert abs(fit.draws["phi"].mean() - exact.mean()) < shift * exact.std()
    assert 1 / ratio < fit.draws["phi"].std() / exact.std() < ratio
