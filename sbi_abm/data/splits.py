"""Moves in price that nobody gained or lost: unadjusted splits, and slips of units. Returns are percent log returns."""

import re

import numpy as np

from sbi_abm.data.evidence import SAME_MOVES, matches

# The ratios of prices that splits make, and how far the day's own move may take a split from each, in logs.
# 3/2 is absent: takeovers add a half more often than two-for-three splits do.
SPLITS = {2 / 3: 0.04, 1 / 2: 0.12, 1 / 3: 0.15, 2: 0.08, 3: 0.15}
SMALLEST = 0.3  # in logs: less than any of them
ALWAYS_SUSPECT = 3.3  # a larger ratio is suspect on any day: 4:1 with a move of 20% on top
NEIGHBOURS = 5  # on each side
CALM = 6  # how many times larger than its neighbours a split is
EXPOSED = 3  # percent: more of a move than a usual dividend explains


def suspect_jumps(returns: np.ndarray, never_closes: bool = False) -> np.ndarray:
    """A mask of the returns that are huge, or near a split's ratio while the days around them are calm."""
    sizes = np.nan_to_num(np.abs(returns) / 100)
    suspect = sizes > np.log(ALWAYS_SUSPECT)
    for day in np.flatnonzero(sizes > SMALLEST).tolist():
        near_a_split = any(abs(returns[day] / 100 - np.log(ratio)) < width for ratio, width in SPLITS.items())
        if near_a_split and _stands_out(sizes, day) and not _has_aftershock(sizes, day, never_closes):
            suspect[day] = True
    return suspect


def _stands_out(sizes: np.ndarray, day: int) -> bool:
    around = sizes[max(day - NEIGHBOURS, 0) : day + NEIGHBOURS + 1]
    smaller = around[around < 0.9 * sizes[day]]  # the step back from a one-day slip is no turbulence
    volatility = np.sqrt(np.sum(smaller**2) / (2 * NEIGHBOURS))
    return sizes[day] > CALM * volatility


def _has_aftershock(sizes: np.ndarray, day: int, never_closes: bool) -> bool:
    """A crash has one. A slight one will do for what trades at weekends, since that is not a share."""
    if day + 1 == len(sizes):
        return False
    least = 1 / 20 if never_closes else 1 / CALM
    return least < sizes[day + 1] / sizes[day] < 0.9


def exposed_jumps(prices: np.ndarray, returns: np.ndarray, other: np.ndarray, name: str) -> np.ndarray:
    """A mask of the returns that the `other` column, which has this name, shows to be unreal."""
    sizes = np.abs(returns)
    is_split_factor = re.search("(?i)split|factor|cfacpr|ajex", name) and not re.search("(?i)close|price", name)
    if is_split_factor:
        factors = np.where(other > 0, other, 1)
        steps = np.abs(100 * np.diff(np.log(factors), prepend=np.nan))
        return (steps > EXPOSED) & (np.abs(sizes - steps) < steps / 2)
    # Any other column must agree with the prices on most days, and then show less of a move under each such meaning.
    real_sizes = [np.abs(match.returns) for match in matches(prices, other) if match.error < SAME_MOVES]
    if not real_sizes:
        return np.zeros(len(returns), bool)
    return sizes > np.max(real_sizes, axis=0) + EXPOSED
