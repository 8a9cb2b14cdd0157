"""An auxiliary model of volatility clustering: the size of moves, regressed on moving averages of earlier ones."""

import numpy as np

from sbi_abm.kernels.jit import jit
from sbi_abm.kernels.maths import exp, log_of_positive
from sbi_abm.moments.auxiliary import DAYS, Auxiliary, blocks, regress

f32 = np.float32
SPANS = (1, 3, 10, 40)  # blocks
TILTS = (-1.5, 0.7, 1.5)  # of the weights on blocks, for each sd of log fitted volatility


@jit
def _fit(x: np.ndarray, size: float, work: np.ndarray, out: np.ndarray) -> None:
    moves, sizes, squares, products = blocks(x, size, work)
    n, trend = len(moves), f32(0)
    a = b = c = d = f32(1)
    for t in range(n):
        work[2, t], work[3, t], work[4, t], work[5, t], work[6, t] = a, b, c, d, trend
        a = a * f32(1 - 1 / SPANS[0]) + sizes[t] * f32(1 / SPANS[0])
        b = b * f32(1 - 1 / SPANS[1]) + sizes[t] * f32(1 / SPANS[1])
        c = c * f32(1 - 1 / SPANS[2]) + sizes[t] * f32(1 / SPANS[2])
        d = d * f32(1 - 1 / SPANS[3]) + sizes[t] * f32(1 / SPANS[3])
        trend = trend * f32(1 - 1 / SPANS[1]) + moves[t] * f32(1 / SPANS[1])
    # Each block is weighted by a rough volatility, or the wildest would decide the fit.
    weight, fitted = work[1], work[7]
    for t in range(n):
        weight[t] = f32(2) / (work[3, t] + work[4, t] + f32(0.1))
        work[0, t] = sizes[t] * weight[t]
    for row in range(2, 7):
        for t in range(n):
            work[row, t] *= weight[t]
    regress(work, n, 0.01, out[:6])
    fitted[:n] = 0
    for row in range(1, 7):
        slope = f32(out[row - 1])
        for t in range(n):
            fitted[t] += slope * work[row, t]

    logs = work[0]
    level = second = third = variance = fourth = covariance = f32(0)
    for t in range(n):
        inverse = weight[t] / max(fitted[t], f32(0.2))
        logs[t], shock = -log_of_positive(inverse), squares[t] * inverse**2
        level, variance, fourth = level + logs[t], variance + shock, fourth + shock**2
        covariance += products[t] * inverse**2
    for t in range(n):
        gap = logs[t] - level / f32(n)
        second, third = second + gap**2, third + gap**3
    spread = np.sqrt(second / n) + 1e-6
    out[6], out[7], out[8] = spread, third / n / spread**3, np.sqrt(variance / n)
    out[9], out[10] = np.log(fourth / variance * n / variance / (1 + 2 / DAYS)), covariance / variance
    # The volatility that came, on the blocks for which little or much was foreseen.
    for i in range(len(TILTS)):
        tilt, total, weights = f32(TILTS[i] / spread), f32(0), f32(0)
        for t in range(n):
            share = exp(min(tilt * (logs[t] - level / f32(n)), f32(30)))
            total, weights = total + share * squares[t], weights + share
        out[11 + i] = np.log(total / weights * 2 / np.pi + 1e-6) / 2


VOLATILITY = Auxiliary(
    _fit,
    {
        "vol_floor": "share of volatility that the past does not explain",
        **{f"vol_weight_{span * DAYS}": f"weight in volatility of the last {span * DAYS} days" for span in SPANS},
        "vol_trend": "response of volatility to the recent trend",
        "vol_spread": "sd of log fitted volatility",
        "vol_skewness": "skewness of log fitted volatility",
        "shock_sd": "sd of returns over fitted volatility (1.25 if normal)",
        "shock_tails": "bursts left after fitted volatility (0 if normal)",
        "shock_acf": "autocorrelation of returns over fitted volatility",
        "vol_calm": "log relative volatility where it was foreseen to be low",
        "vol_wild": "the same where it was foreseen to be high",
        "vol_wildest": "the same where it was foreseen to be highest",
    },
    shortest=250,
)
