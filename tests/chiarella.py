"""The linear Chiarella model (Majewski, Ciliberti and Bouchaud, 2020), for which the Kalman filter is exact.

v' = v + G + sigma_v e1
m = (1 - ALPHA) m + ALPHA (p - last p)
p' = p + kappa (v - p) + beta tanh(GAMMA m) + sigma_n e2
"""

from math import tanh

import numpy as np

import sbi_abm as sa

G, ALPHA, GAMMA = 0.02, 1 / 7, 1.0
TRUTH = {"kappa": 0.1, "beta": 0.4, "sigma_n": 1.0, "sigma_v": 0.6}
PRIOR = {
    "kappa": sa.Uniform(0.02, 0.3),
    "beta": sa.Uniform(0, 1),
    "sigma_n": sa.Uniform(0.5, 2),
    "sigma_v": sa.Uniform(0.2, 1.5),
}


def _step(theta, state, shocks):
    kappa, beta, sigma_n, sigma_v = theta
    price, value, trend = state
    move = kappa * (value - price) + beta * tanh(GAMMA * trend) + sigma_n * shocks[0]
    return price + move, value + G + sigma_v * shocks[1], (1 - ALPHA) * trend + ALPHA * move


@sa.step_model(state=3, shocks=2, observes={"returns": "returns"}, hidden=("value",), **PRIOR)
def chiarella(theta, state, shocks):
    price, value, trend = _step(theta, state, shocks)
    return (price, value, trend), (price - state[0], value)


@sa.step_model(state=3, shocks=2, observes="levels", series=("price",), hidden=("value",), **PRIOR)
def chiarella_prices(theta, state, shocks):
    price, value, trend = _step(theta, state, shocks)
    return (price, value, trend), (price, value)


def kalman(draws, returns):
    """Under each of the draws (n, 4): the mean and variance of each return given the earlier ones, those of the value
    given the returns up to it, each (length, n); and the last trend."""
    kappa, beta, sigma_n, sigma_v = draws.T
    mean, variance, price, trend = np.zeros(len(draws)), np.zeros(len(draws)), 0.0, 0.0
    rows = []
    for move in returns:
        expected = kappa * (mean - price) + beta * tanh(GAMMA * trend)
        spread = kappa**2 * variance + sigma_n**2
        gain = kappa * variance / spread
        mean = mean + gain * (move - expected) + G
        variance = (1 - gain * kappa) * variance + sigma_v**2
        price, trend = price + move, (1 - ALPHA) * trend + ALPHA * move
        rows.append((expected, spread, mean, variance))
    return *np.transpose(rows, (1, 0, 2)), trend


def exact_forecast(draws, returns, horizon, rng):
    """A path of returns for each of the draws, from the filter's last state."""
    kappa, beta, sigma_n, sigma_v = draws.T
    *_, mean, variance, trend = kalman(draws, returns)
    gap = rng.normal(mean[-1], np.sqrt(variance[-1])) - np.sum(returns)
    moves = []
    for _ in range(horizon):
        moves.append(kappa * gap + beta * np.tanh(GAMMA * trend) + rng.normal(0, sigma_n))
        gap += G + rng.normal(0, sigma_v) - moves[-1]
        trend = (1 - ALPHA) * trend + ALPHA * moves[-1]
    return np.transpose(moves)


def pooled(means, variances):
    """The mean and sd over the draws."""
    return means.mean(axis=1), np.sqrt(variances.mean(axis=1) + means.var(axis=1))
