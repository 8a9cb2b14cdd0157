"""An auxiliary model of a series of levels: autoregressions, linear, curved and by regime, and the series' two ends."""

import numpy as np

from sbi_abm.kernels.jit import jit
from sbi_abm.moments.auxiliary import Auxiliary, regress

LAGS = 3
CURVES = ("square", "cube", "change_level", "change_level_sq", "change_sq")
REGIMES = ("low_falling", "low_rising", "high_falling", "high_rising")


@jit
def _fit(x: np.ndarray, size: float, work: np.ndarray, out: np.ndarray) -> None:
    n = len(x)
    rows = n - LAGS
    mean = variance = 0.0
    for t in range(n):
        mean += x[t] / np.float64(n)
    for t in range(n):
        variance += (x[t] - mean) ** 2 / n
    sd = np.sqrt(variance)
    z = work[-1]  # the standardised series
    for t in range(n):
        z[t] = (x[t] - mean) / sd
    for lag in range(LAGS):
        out[lag] = x[lag]
        out[LAGS + lag] = x[n - 1 - lag]
    out[6] = x.min()
    out[7] = x.max()

    # The next value, on its three lags and a constant, and then also on the CURVES.
    for t in range(rows):
        last = z[t + 2]
        change = z[t + 2] - z[t + 1]
        work[0, t] = z[t + 3]  # the response, and below it a row for each regressor
        work[1, t] = last
        work[2, t] = z[t + 1]
        work[3, t] = z[t]
        work[4, t] = 1
        work[5, t] = last**2  # the first of the CURVES
        work[6, t] = last**3
        work[7, t] = change * z[t]
        work[8, t] = change * z[t] * last
        work[9, t] = change**2
    slopes = np.empty(LAGS + 1 + len(CURVES))
    out[8] = sd * regress(work, rows, 1e-3, slopes[: LAGS + 1])
    for lag in range(LAGS):
        out[9 + lag] = slopes[lag]
    out[12] = sd * regress(work, rows, 0.1, slopes)
    for curve in range(len(CURVES)):
        out[13 + curve] = slopes[LAGS + 1 + curve]

    # Within each of the REGIMES: the next change, on a constant and the last value.
    for regime in range(len(REGIMES)):
        for t in range(rows):
            second = z[t + 1]
            last = z[t + 2]
            following = z[t + 3]
            inside = 2 * (last > 0) + (last > second) == regime
            work[0, t] = inside * (following - last)
            work[1, t] = inside
            work[2, t] = inside * last
        regress(work, rows, 0.1, slopes[:2])
        out[18 + 2 * regime] = sd * slopes[0]
        out[19 + 2 * regime] = slopes[1]


DYNAMICS = Auxiliary(
    _fit,
    {
        **{f"first_{k}": f"value {k} from the start" for k in range(1, LAGS + 1)},
        **{f"last_{k}": f"value {k} from the end" for k in range(1, LAGS + 1)},
        "minimum": "lowest value",
        "maximum": "highest value",
        "ar_noise": "residual sd of a linear autoregression",
        **{f"ar_{k}": f"its coefficient at lag {k}" for k in range(1, LAGS + 1)},
        "curve_noise": "residual sd of a cubic autoregression",
        **{f"curve_{term}": f"its coefficient on {term.replace('_', ' ')}" for term in CURVES},
        **{
            f"{part}_{regime}": f"{meaning} of the next change, when {regime.replace('_', ' and ')}"
            for regime in REGIMES
            for part, meaning in (("drift", "intercept"), ("slope", "slope"))
        },
    },
    shortest=40,
)
