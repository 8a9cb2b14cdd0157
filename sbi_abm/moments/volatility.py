"""An auxiliary model of volatility clustering: the size of moves, regressed on moving averages of earlier ones.

It is Corsi's (2009) heterogeneous autoregression, with exponential averages. The unit is the mean absolute return.
"""

import numpy as np

from sbi_abm.kernels.jit import jit
from sbi_abm.kernels.maths import exp, log_of_positive
from sbi_abm.moments.auxiliary import DAYS, Auxiliary, blocks, ewma, regress

f32 = np.float32
SPANS = (1, 3, 10, 40)  # blocks
TILTS = (-1.5, 0.7, 1.5)  # of the weights on blocks, for each sd of log fitted volatility
RESPONSE, CONSTANT, FASTEST, FAST, SLOW, SLOWEST, TREND, FITTED = range(8)  # rows of `work`


@jit
def _fit(x: np.ndarray, size: float, work: np.ndarray, out: np.ndarray) -> None:
    moves, sizes, squares, products = blocks(x, size, work)
    n = len(moves)
    fastest = fast = slow = slowest = f32(1)
    trend = f32(0)
    for t in range(n):
        work[FASTEST, t] = fastest
        fastest = ewma(fastest, sizes[t], SPANS[0])
        work[FAST, t] = fast
        fast = ewma(fast, sizes[t], SPANS[1])
        work[SLOW, t] = slow
        slow = ewma(slow, sizes[t], SPANS[2])
        work[SLOWEST, t] = slowest
        slowest = ewma(slowest, sizes[t], SPANS[3])
        work[TREND, t] = trend
        trend = ewma(trend, moves[t], SPANS[1])

    # Weighted least squares: each block is divided by a rough volatility, or the wildest would decide the fit.
    weight = work[CONSTANT]
    for t in range(n):
        weight[t] = f32(2) / (work[FAST, t] + work[SLOW, t] + f32(0.1))
        work[RESPONSE, t] = sizes[t] * weight[t]
    for row in range(FASTEST, FITTED):
        for t in range(n):
            work[row, t] *= weight[t]
    regress(work, n, 0.01, out[:6])
    work[FITTED, :n] = 0
    for row in range(CONSTANT, FITTED):
        slope = f32(out[row - 1])
        for t in range(n):
            work[FITTED, t] += slope * work[row, t]

    # The shape of log fitted volatility, and of the shocks: the returns over it. These are sums over the blocks.
    log_vol = work[RESPONSE]
    log_sum = log_squares = log_cubes = shock_squares = shock_fourths = shock_products = f32(0)
    for t in range(n):
        inverse_vol = weight[t] / max(work[FITTED, t], f32(0.2))
        log_vol[t] = -log_of_positive(inverse_vol)
        log_sum += log_vol[t]
        shock_squares += squares[t] * inverse_vol**2
        shock_fourths += (squares[t] * inverse_vol**2) ** 2
        shock_products += products[t] * inverse_vol**2
    for t in range(n):
        log_vol[t] -= log_sum / f32(n)
        log_squares += log_vol[t] ** 2
        log_cubes += log_vol[t] ** 3
    spread = np.sqrt(log_squares / n) + 1e-6
    out[6] = spread
    out[7] = log_cubes / n / spread**3
    out[8] = np.sqrt(shock_squares / n)
    out[9] = np.log(shock_fourths / shock_squares * n / shock_squares / (1 + 2 / DAYS))
    out[10] = shock_products / shock_squares

    # The volatility that came, on the blocks for which little or much was foreseen.
    for i in range(len(TILTS)):
        total = shares = f32(0)
        for t in range(n):
            share = exp(min(f32(TILTS[i] / spread) * log_vol[t], f32(30)))
            total += share * squares[t]
            shares += share
        out[11 + i] = np.log(total / shares * 2 / np.pi + 1e-6) / 2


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
