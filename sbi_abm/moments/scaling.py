"""Moments on a common scale, whatever their units and however many paths exploded, and which of them say anything."""

from dataclasses import dataclass

import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.moments.pipeline import Moments

SAMPLE = 50_000  # rows that are plenty for quartiles
WIDE = 4.0  # a positive moment that spans more than this factor is taken in logs
EXPLODED = 1e6  # times the usual size of such a moment


@dataclass(frozen=True, eq=False)
class Scaling:
    """Features are asinh((m - median) / spread): about unit variance in the bulk, and logarithmic in the tails."""

    logged: np.ndarray
    median: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, moments: np.ndarray) -> "Scaling":
        """From finite rows."""
        sample = moments[:SAMPLE].astype(float)
        low, high = np.quantile(sample, [0.05, 0.95], axis=0)
        logged = (moments.min(axis=0) >= 0) & (low > 0) & (high > WIDE * low)
        sample = _log_where(logged, sample)
        sample = sample[~_exploded(sample[:, logged])]
        first, median, third = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
        # Where many rows share one value, the quartiles may barely part, and say nothing of the others' spread.
        has_an_atom = np.isclose(sample, median, rtol=1e-5, atol=0).mean(axis=0) > 0.45
        is_crowded = has_an_atom & (third - first < 1e-3 * sample.std(axis=0))
        spread = np.where((third > first) & ~is_crowded, (third - first) / 1.349, sample.std(axis=0))
        return cls(logged, median, np.where(spread > 0, spread, 1.0))

    def __call__(self, moments: np.ndarray) -> np.ndarray:
        return np.arcsinh((_log_where(self.logged, moments) - self.median) / self.spread)

    def about(self, moments: np.ndarray, widening: float) -> "Scaling":
        """A scaling that is zero at these moments, and linear for `widening` spreads around them."""
        # A moment with a sign may have been positive in every one of a few rows, and yet not be here.
        unlogged = self.logged & (moments <= 0)
        spread = self.spread.copy()
        spread[unlogged] *= np.exp(self.median[unlogged])
        logged = self.logged & ~unlogged
        return Scaling(logged, _log_where(logged, moments), widening * spread)

    def inverse(self, features: np.ndarray) -> np.ndarray:
        moments = np.sinh(features) * self.spread + self.median
        moments[..., self.logged] = np.exp(moments[..., self.logged])
        return moments


def _log_where(logged: np.ndarray, moments: np.ndarray) -> np.ndarray:
    moments = np.array(moments, float)
    moments[..., logged] = np.log(np.maximum(moments[..., logged], 1e-300))
    return moments


def _exploded(logs: np.ndarray) -> np.ndarray:
    """The rows far above the densest quarter of some column. They may be too many for quartiles to ignore."""
    ordered = np.sort(logs, axis=0)
    quarter = len(logs) // 4
    start = (ordered[quarter:] - ordered[: len(logs) - quarter]).argmin(axis=0)
    usual = ordered[start + quarter, np.arange(logs.shape[1])]
    exploded = (logs > usual + np.log(EXPLODED)).any(axis=1)
    return exploded & (exploded.mean() < 0.75)


def distinct(values: np.ndarray, moments: Moments) -> np.ndarray:
    """Finds the moments that say something of their own. An identity or a constant input leaves others that do not.

    Args:
        values: finite rows (n, moments), simulated from the prior.
        moments: their moments.

    Returns:
        True for each moment that varies, and is no linear function of earlier ones.
    """
    is_own = np.array([name in moments.functions or not moments.kinds for name in moments])
    # A user's moment may count a rare event. A built-in one that is nearly always the same differs only by rounding.
    extremes = [values.min(axis=0), values.max(axis=0)]
    bulk = np.quantile(values[:SAMPLE], [0.02, 0.98], axis=0)
    low, high = np.where(is_own, extremes, bulk)
    varies = high - low > 1e-6 * abs(high)
    if not varies.any():
        raise InputError("Every moment is constant across simulations. Check that the model reads its parameters.")
    sample = values[:2000, varies].astype(float)
    kept = varies.copy()
    kept[varies] = _independent(sample)
    return kept


def refuse_useless(values: np.ndarray, moments: Moments, suspects: np.ndarray) -> None:
    """Of the `suspects`, which are not `distinct`, a user's function that is constant or a copy is likely a slip."""
    functions = list(moments.functions.values())
    for column in np.flatnonzero(suspects).tolist():
        name = moments.names[column]
        if name not in moments.functions or functions.count(moments.functions[name]) > 1:  # or part of a vector
            continue
        if np.ptp(values[:, column]) <= 1e-6 * abs(values[:, column].max()):
            raise InputError(f"The moment {name!r} is constant across simulations, so it says nothing. Leave it out.")
        for other in range(column):
            if _independent(values[:2000, [other, column]].astype(float)).tolist() == [True, False]:
                raise InputError(f"The moment {name!r} duplicates {moments.names[other]!r}. Leave one of them out.")


def _independent(sample: np.ndarray) -> np.ndarray:
    """False for each column that a constant and the earlier columns give, to within single precision."""
    if len(sample) < sample.shape[1] + 20:  # too few rows to tell
        return np.ones(sample.shape[1], bool)
    median = np.median(sample, axis=0)
    typical = np.median(abs(sample - median), axis=0)
    typical[typical == 0] = 1.0
    rows = np.column_stack([np.ones(len(sample)), (sample - median) / typical])
    rows /= abs(rows).max(axis=1, keepdims=True)  # or one exploded path would make any two columns look alike
    unexplained = abs(np.diag(np.linalg.qr(rows, mode="r")))
    rounding = 1e-5 + 2e-7 * abs(median) / typical
    return unexplained[1:] >= rounding * np.linalg.norm(rows[:, 1:], axis=0)
