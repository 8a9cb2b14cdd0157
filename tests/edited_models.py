"""Pairs of tasks: a model, and the same after an edit or after a change no larger than rounding."""

import numba
import numpy as np

import sbi_abm as sa

MOMENTS = ["mean", "variance", "kurtosis", "acf_1"]


def noise(limit=np.inf, corner=1.0, late=1.0, fails_above=np.inf):
    def model(theta, length, rng):
        scale, tilt = theta
        returns = (scale * rng.standard_normal(length)).clip(-limit, limit)
        returns[380:] *= late
        return returns * (corner if min(scale - 1, tilt) > 0.85 else 1) * (np.nan if tilt > fails_above else 1)

    return sa.Task(sa.model(scale=sa.Uniform(1, 2), tilt=sa.Uniform(0, 1))(model), MOMENTS, (100, 400))


@numba.njit
def logistic(rate, start, length, rounding):
    path = np.empty(length)
    x = start
    for period in range(length):
        x = path[period] = rate * x * (1 - x) * (1 - rounding)
    return path


def chaos(rates=(3.4, 4), rounding=0.0, shocks=1.0, rate=None, rare=1.0):
    def model(theta, length, rng):
        start = 0.3 + 0.2 * shocks * rng.random()
        path = logistic(rate or theta[0], start, length, rounding)
        return theta[1] * path * (1 if rng.random() > 0.03 else rare)

    return sa.Task(sa.model(rate=sa.Uniform(*rates), scale=sa.Uniform(1, 2))(model), MOMENTS, 300)


def chaotic_rare_start(moved):
    def model(theta, length, rng):
        start = 0.3 + 0.2 * rng.random()
        return logistic(theta[0], min(start, moved), length, 0.0)

    return sa.Task(sa.model(rate=sa.Uniform(3.9, 4))(model), MOMENTS, 300)


EDITS = {
    "a price limit that seldom binds": (noise(), noise(limit=6.0)),
    "one corner of the prior": (noise(), noise(corner=1.1)),
    "only the longest paths": (noise(), noise(late=2.0)),
    "a few paths now fail": (noise(), noise(fails_above=0.98)),
    "a rare event in a chaotic model": (chaos(), chaos(rare=1.5)),
    "a rare limit, hidden by chaos": (chaotic_rare_start(1.0), chaotic_rare_start(0.494)),
}
ROUNDINGS = {
    "chaos in part of the prior": (chaos(), chaos(rounding=2e-16)),
    "the same, rounded as single precision": (chaos(), chaos(rounding=1e-7)),
    "chaos everywhere": (chaos((3.9, 4)), chaos((3.9, 4), 1e-7)),
    "chaos with no shocks": (chaos(shocks=0), chaos(shocks=0, rounding=1e-7)),
    "chaos that no parameter touches": (chaos(rate=3.99), chaos(rate=3.99, rounding=1e-7)),
}
