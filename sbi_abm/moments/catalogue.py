"""The moments by name, and the named sets of them."""

import re
from dataclasses import dataclass

from sbi_abm.errors import InputError, unknown
from sbi_abm.moments import statistics as s
from sbi_abm.moments.anchor import ANCHOR
from sbi_abm.moments.dynamics import DYNAMICS
from sbi_abm.moments.volatility import VOLATILITY


@dataclass(frozen=True)
class Definition:
    plan: tuple[int, int, int, int] | None  # a row for `statistics.measure`; None for an auxiliary model's result
    meaning: str
    shortest: int = 20
    dimension: int = 0  # multiplying the series by c multiplies the moment by c^dimension


PLAIN = {
    "mean": Definition((s.MEAN, s.RAW, 0, 0), "average value", 2),
    "variance": Definition((s.VARIANCE, s.RAW, 0, 0), "volatility, squared", 2, dimension=2),
    "mean_abs": Definition((s.MEAN, s.ABSOLUTE, 0, 0), "typical size of a move", 2, dimension=1),
    "mean_sq": Definition((s.MEAN, s.SQUARED, 0, 0), "mean square", 2, dimension=2),
    "mean_fourth": Definition((s.CROSS, s.SQUARED, 0, 0), "mean fourth power", 2),
    "kurtosis": Definition((s.KURTOSIS, s.RAW, 0, 0), "fat tails (0 if normal)"),
    "skewness": Definition((s.SKEWNESS, s.RAW, 0, 0), "asymmetry of moves"),
    "hill": Definition((s.HILL, s.RAW, 0, 0), "heaviness of the largest 5%", 40),
    "hurst": Definition((s.HURST, s.RAW, 0, 0), "trending (0.5 if none)", 128),
    "hurst_abs": Definition((s.HURST, s.ABSOLUTE, 0, 0), "long memory of volatility (0.5 if none)", 128),
    "leverage": Definition((s.LEVERAGE, s.RAW, 0, 0), "volatility after a fall (0 if symmetric)"),
}
AUXILIARIES = (VOLATILITY, ANCHOR, DYNAMICS)
FITTED = {
    name: Definition(None, meaning, auxiliary.shortest)
    for auxiliary in AUXILIARIES
    for name, meaning in auxiliary.meanings.items()
}
LAGGED = {
    "acf": (s.ACF, s.RAW, "autocorrelation"),
    "acf_abs": (s.ACF, s.ABSOLUTE, "volatility clustering"),
    "acf_sq": (s.ACF, s.SQUARED, "clustering of squares"),
    "cross": (s.CROSS, s.RAW, "mean product"),
    "cross_abs": (s.CROSS, s.ABSOLUTE, "mean absolute product"),
    "cross_sq": (s.CROSS, s.SQUARED, "mean product of squares"),
    "variance_ratio": (s.VARIANCE_RATIO, s.RAW, "variance ratio (1 if a random walk)"),
}
SETS = {
    "basic": ("variance", "kurtosis", "acf_abs_1", "hurst_abs"),
    "stylized": (
        *("variance", "mean_abs", "kurtosis", "hill", "acf_1", "hurst"),
        *(f"acf_abs_{lag}" for lag in (1, 5, 10, 25, 50, 100)),
        *("acf_sq_1", "hurst_abs"),
    ),
    "franke_westerhoff": (
        *("acf_1to2", "hill", "mean_abs", "acf_abs_1to2"),
        *(f"acf_abs_{lag - 1}to{lag + 1}" for lag in (5, 10, 25, 50, 100)),
    ),
    "chen_lux": (
        *("mean_sq", "mean_fourth", "cross_1"),
        *(f"cross_{kind}_{lag}" for lag in (1, 5, 10, 15, 20, 25) for kind in ("sq", "abs")),
    ),
    "levels": ("mean", "variance", "skewness", "kurtosis", "acf_1", "acf_2", "acf_5", "acf_10"),
    "rich": (
        *("variance", "mean_abs", "kurtosis", "skewness", "hill", "acf_1", "hurst"),
        *(f"acf_abs_{lag}" for lag in (1, 5, 25, 100)),
        *VOLATILITY.meanings,
        *ANCHOR.meanings,
    ),
    "dynamics": ("mean", "variance", "skewness", "kurtosis", "acf_1", "acf_2", "acf_5", *DYNAMICS.meanings),
}


def define(name: str) -> Definition:
    if name in PLAIN:
        return PLAIN[name]
    if name in FITTED:
        return FITTED[name]
    match = re.fullmatch(r"([a-z_]+)_([0-9]{1,9})(?:to([0-9]{1,9}))?", name)
    if not match or match[1] not in LAGGED or (match[3] and LAGGED[match[1]][0] != s.ACF):
        raise unknown("moment", name, [*PLAIN, *(f"{family}_K" for family in LAGGED), *SETS])
    statistic, series, meaning = LAGGED[match[1]]
    first, last = int(match[2]), int(match[3] or match[2])
    smallest = 2 if statistic == s.VARIANCE_RATIO else 1
    if not smallest <= first <= last:
        raise InputError(f"The moment {name!r} needs lags of at least {smallest}, in rising order.")
    lags = f"lag {first}" if first == last else f"lags {first}-{last}"
    return Definition((statistic, series, first, last), f"{meaning}, {lags}", max(20, 2 * last + 2))
