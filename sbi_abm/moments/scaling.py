"""Moments on a common scale, which neither their units nor an exploded path can disturb."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sbi_abm.errors import InputError

SAMPLE = 50_000  # rows that are plenty for quartiles
WIDE = 4.0  # a positive moment that spans more than this factor is taken in logs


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
        logged = (moments.min(axis=0) > 0) & (high > WIDE * low)
        sample = _log_where(logged, sample)
        first, median, third = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
        spread = np.where(third > first, (third - first) / 1.349, sample.std(axis=0))
        return cls(logged, median, np.where(spread > 0, spread, 1.0))

    def __call__(self, moments: np.ndarray) -> np.ndarray:
        return np.arcsinh((_log_where(self.logged, moments) - self.median) / self.spread)

    def about(self, moments: np.ndarray, widening: float) -> "Scaling":
        """A scaling that is zero at these moments, and linear for `widening` spreads around them."""
        return Scaling(self.logged, _log_where(self.logged, moments), widening * self.spread)

    def inverse(self, features: np.ndarray) -> np.ndarray:
        moments = np.sinh(features) * self.spread + self.median
        moments[..., self.logged] = np.exp(moments[..., self.logged])
        return moments


def _log_where(logged: np.ndarray, moments: np.ndarray) -> np.ndarray:
    moments = np.array(moments, float)
    moments[..., logged] = np.log(np.maximum(moments[..., logged], 1e-300))
    return moments


def check_distinct(moments: np.ndarray, names: Sequence[str]) -> None:
    """Refuses a moment that never varies in these finite rows, or that only restates another."""
    sample = moments[:2000].astype(float)
    for name, low, high in zip(names, moments.min(axis=0), moments.max(axis=0), strict=True):
        if high - low <= 1e-6 * abs(high):
            raise InputError(f"The moment {name!r} is constant across simulations, so it says nothing. Leave it out.")
    # Clipped, or one exploded path would make any two moments look alike.
    sample = np.clip(sample, *np.quantile(sample, [0.1, 0.9], axis=0))
    with np.errstate(invalid="ignore", divide="ignore"):
        alike = np.triu(abs(np.atleast_2d(np.corrcoef(sample.T))) > 1 - 1e-10, 1)
    if len(sample) >= 20 and alike.any():
        first, second = np.argwhere(alike)[0]
        raise InputError(f"The moment {names[second]!r} duplicates {names[first]!r}. Leave one of them out.")
