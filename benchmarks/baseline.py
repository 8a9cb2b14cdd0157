"""The reference task as a careful user would write it: a scalar numba loop, with its moments in numpy.

It needs only numpy and numba, so that the peers can run it in their own environments.
"""

import numba
import numpy as np

LENGTH, BURN_IN = 6866, 500
BOUNDS = {
    "phi": (0.01, 0.5),
    "chi": (0.0, 3.0),
    "alpha_0": (-1.0, 1.0),
    "alpha_n": (0.0, 3.0),
    "alpha_p": (0.0, 40.0),
    "sigma_f": (0.3, 1.2),
    "sigma_c": (1.0, 3.5),
}
LAGS = [(1, 2), *((lag - 1, lag, lag + 1) for lag in (5, 10, 25, 50, 100))]


@numba.njit
def path(theta: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    phi, chi, alpha_0, alpha_n, alpha_p, sigma_f, sigma_c = theta
    returns = np.empty(BURN_IN + length)
    p = previous = a = 0.0
    for t in range(len(returns)):
        n_f = 1 / (1 + np.exp(-a))
        a = alpha_0 + alpha_n * (2 * n_f - 1) + alpha_p * p * p
        d_f = -phi * p + sigma_f * rng.standard_normal()
        d_c = chi * (p - previous) + sigma_c * rng.standard_normal()
        previous, p = p, p + 0.01 * (n_f * d_f + (1 - n_f) * d_c)
        returns[t] = 100 * (p - previous)
    return returns[BURN_IN:]


def _autocorrelations(x: np.ndarray, groups: list) -> list[float]:
    x = x - x.mean()
    squares = x @ x
    return [sum(x[lag:] @ x[:-lag] for lag in lags) / (len(lags) * squares) for lags in groups]


def moments(returns: np.ndarray) -> np.ndarray:
    size, tail = np.abs(returns), len(returns) // 20
    largest = np.log(np.partition(size, -tail - 1)[-tail - 1 :])
    hill = largest[1:].mean() - largest[0]
    return np.array([*_autocorrelations(returns, LAGS[:1]), hill, size.mean(), *_autocorrelations(size, LAGS)])
