"""`market` exactly as its equations read: scalar, in double precision, one line after another."""

import numba
import numpy as np


@numba.njit
def market(theta: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    p_mom, alpha_mom, kappa_fund, s, interaction, memory, herding, fear, headlines, unwinding = theta
    agents = 1000
    n_m, n_f = round(p_mom * agents), agents // 4
    n_z = agents - n_m - n_f
    w = 0.6180339887 * (np.arange(agents) + 0.5) % 1
    rate_m = 3.0 ** -((np.arange(n_m) + 0.5) / n_m)
    rate_f = 5.0 ** -((np.arange(n_f) + 0.5) / n_f)
    rate_z = 1 / (30 * (memory / 30) ** ((np.arange(n_z) + 0.5) / n_z))
    trend, estimate, attention = np.zeros(n_m), np.zeros(n_f), np.full(n_z, rng.standard_normal())
    v = p = r = trade = fright = 0.0
    stake, returns = s, np.empty(500 + length)
    for day in range(len(returns)):
        v += s * rng.standard_normal()
        chase = revert = whims = excited = 0.0
        for i in range(n_m):
            trend[i] += rate_m[i] * (r - trend[i])
            if abs(trend[i]) > 2 * s * w[i]:
                chase += alpha_mom * trend[i] / agents
        for i in range(n_f):
            estimate[i] += rate_f[i] * (v - estimate[i])
            if abs(estimate[i] - p) > 2 * s * w[i]:
                revert += kappa_fund * (estimate[i] - p) / n_f
        for _ in range(n_z):
            whims += rng.uniform(-1, 1)
        z = np.sqrt(3 / n_z) * whims
        f = min(max(z + chase / stake, -4), 4)
        u = np.cos(fear) * (f**2 - 1) / np.sqrt(2) - np.sin(fear) * f
        for i in range(n_z):
            if attention[i] + herding * u + fright > 10 * w[i] - 5:
                excited += 1
        for i in range(n_z):
            attention[i] = (1 - rate_z[i]) * attention[i] + np.sqrt(rate_z[i] * (2 - rate_z[i])) * (
                u + rng.uniform(-1, 1)
            )
        fright += (-np.sin(fear) * f - fright) / 8
        stake = s * np.exp(8 * interaction * (excited / n_z - 0.5))
        r = stake * z - unwinding * trade + chase + revert
        trade = stake * z
        if rng.random() < 0.02:
            news = headlines * s * np.exp(0.7 * rng.standard_normal()) * (-1 if rng.random() < 0.55 else 1)
            v += news
            estimate += news
            r += news
        p += r
        returns[day] = r
    return returns[500:]
