"""Alfarano, Lux and Wagner (2008), as in Chen and Lux (2018): optimists and pessimists recruit each other.

Of N traders n are optimists. In continuous time n rises at the rate (N - n)(a + b n) and falls at the rate
n (a + b (N - n)). The decimal return is fundamental news plus the day's change in the mood x = 2n/N - 1.
"""

import numpy as np

from sbi_abm.kernels import jit
from sbi_abm.models.model import model
from sbi_abm.models.priors import LogUniform

N = 100


@jit
def _stationary_optimists(ratio: float, uniform: float) -> int:
    """A draw from the chain's beta-binomial long-run law. At small a, no affordable burn-in would reach it."""
    cumulative, weight = np.ones(N + 1), 1.0
    for n in range(N):
        weight *= (N - n) * (ratio + n) / ((n + 1) * (ratio + N - n - 1))
        cumulative[n + 1] = cumulative[n] + weight
    n = 0
    while cumulative[n] < uniform * cumulative[N]:
        n += 1
    return n


@model(
    period="daily",
    a=LogUniform(5e-6, 5e-3, default=0.0003, meaning="rate of changing mind alone, per day"),
    b=LogUniform(1e-5, 5e-3, default=0.0014, meaning="rate of being recruited by one other, per day"),
    sigma_f=LogUniform(0.001, 0.06, default=0.03, meaning="daily fundamental volatility, decimal"),
)
@jit
def alfarano_lux_wagner(theta: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """100 noise traders whose optimism spreads by herding, simulated event by event."""
    a, b, sigma_f = theta
    if a <= 0 or b < 0:
        raise ValueError("a must be above zero, and b at least zero")
    n = _stationary_optimists(a / max(b, 1e-12 * a), rng.random())
    returns = np.zeros(length, np.float32)
    up, down = (N - n) * (a + b * n), n * (a + b * (N - n))
    next_event = rng.standard_exponential() / (up + down)
    for day in range(length):
        opening = n
        while next_event < day + 1:
            n += 1 if rng.random() * (up + down) < up else -1
            up, down = (N - n) * (a + b * n), n * (a + b * (N - n))
            next_event += rng.standard_exponential() / (up + down)
        returns[day] = 100 * (sigma_f * rng.standard_normal() + 2 * (n - opening) / N)
    return returns
