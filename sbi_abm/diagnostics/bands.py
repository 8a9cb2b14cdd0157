"""How far observed facts lie from simulated ones, and which parameter would close the gap."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtrit

KNOTS = np.array([-2.0, -1.0, 0.0, 1.0, 2.0])  # standard deviations, were a fact normal
FALSE_ALARMS = 0.005  # the chance that any fact of a right model is missed by more than `chance_miss`
FEWEST_PATHS = 10
WEAKEST_LEVER = 0.15  # rank correlation


@dataclass(frozen=True, eq=False)
class Bands:
    """The spread of each fact over simulated paths.

    Attributes:
        quantiles: An array (knots, facts), at the normal probabilities of `KNOTS`.
        paths: How many paths they rest on.
    """

    quantiles: np.ndarray
    paths: int

    @classmethod
    def of(cls, simulated: np.ndarray) -> "Bands":
        """From an array (paths, facts), with NaN for what failed."""
        paths = int(np.isfinite(simulated).any(axis=1).sum())
        if paths < FEWEST_PATHS:
            return cls(np.full((len(KNOTS), simulated.shape[1]), np.nan), paths)
        quantile = np.quantile if np.isfinite(simulated).all() else np.nanquantile
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of a fact that is never defined
            return cls(quantile(simulated, ndtr(KNOTS), axis=0, method="median_unbiased"), paths)

    def misses(self, observed: np.ndarray) -> np.ndarray:
        """Signed standard deviations. Many facts are skewed, so each is read off the band on the data's own side."""
        lowest, low, median, high, highest = self.quantiles
        above = observed > median
        gap = abs(observed - median)
        inner = np.where(above, high - median, median - low)
        outer = np.where(above, highest - high, low - lowest)
        outer = np.maximum(outer, inner)  # a tail that looks thinner than the middle is mostly chance
        outer[outer <= 1e-6 * abs(median)] = np.nan  # a fact that never varies has no standard deviation
        size = np.where(gap < inner, gap / np.maximum(inner, 1e-300), 1 + (gap - inner) / outer)
        return np.where(above, size, -size)

    def chance_miss(self, facts: int) -> float:
        """The largest miss that chance explains among so many facts, given that the bands are themselves estimates."""
        return float(-stdtrit(max(self.paths // 2, 1), FALSE_ALARMS / 2 / max(facts, 1)))


def lever(unit: np.ndarray, fact: np.ndarray) -> tuple[int, bool] | None:
    """The parameter that moves a fact most, and whether the fact rises with it; None if none clearly does.

    Args:
        unit: Simulations' parameters, as quantiles of the prior (rows, parameters).
        fact: The fact in each row. Only its ranks count, so exploded paths do no harm.
    """
    rows, parameters = unit.shape
    if rows < parameters + FEWEST_PATHS:
        return None
    ranks = fact.argsort().argsort() / rows - 0.5
    centred = unit - unit.mean(axis=0)
    slopes = np.linalg.lstsq(centred, ranks)[0]
    effects = slopes * centred.std(axis=0) / ranks.std()
    best = int(abs(slopes).argmax())
    by_chance = 3.3 / np.sqrt(rows)  # one time in a thousand
    if abs(effects[best]) > max(WEAKEST_LEVER, by_chance):
        return best, bool(slopes[best] > 0)
    return None
