"""Tell an unadjusted split or a slip of units from a real crash, by the days around it and by the other columns."""

import re

import numpy as np

from sbi_abm.data.agreement import matches
from sbi_abm.data.headings import words

RATIOS = np.array([1.5, 2, 3])
WIDEST = np.array([0.04, 0.12, 0.15])  # how far the day's own move may take a split from its ratio, in logs
ALWAYS = 3.3  # a larger ratio is suspect on any day: 4:1 with a move of 20% on top
NEIGHBOURS = 5  # on each side
CALM = 6  # how many times larger than its neighbours a split is
EXPOSED = 3  # percent: more of a move than a usual dividend explains


def suspect_jumps(returns: np.ndarray, never_closes: bool = False) -> np.ndarray:
    """A mask of the percent log returns that are near a split's ratio, while the days around them are calm."""
    size = np.nan_to_num(np.abs(returns) / 100)
    large = np.flatnonzero(size > 0.9 * np.log(RATIOS[0]))
    # The step back from a one-day slip must not pass for turbulence.
    around = np.pad(size, NEIGHBOURS)[large[:, None] + np.arange(2 * NEIGHBOURS + 1)]
    around[around > 0.9 * size[large, None]] = 0
    noise = np.sqrt((around**2).sum(axis=1) / (2 * NEIGHBOURS))
    tolerance = np.minimum(np.clip(3 * noise, 0.03, 0.08)[:, None], WIDEST)
    tolerance[:, 2] = WIDEST[2]
    tolerance[returns[large] < 0, 1] = WIDEST[1]  # takeovers double a price more often than reverse splits do
    near = np.abs(size[large, None] - np.log(RATIOS)) < tolerance
    near[:, 0] &= returns[large] < 0  # takeovers add a half more often than two-for-three splits do
    # A crash has an aftershock. A slight one will do for what trades at weekends, since that is not a share.
    aftershock = around[:, NEIGHBOURS + 1] > size[large] / (20 if never_closes else CALM)
    suspect = size > np.log(ALWAYS)
    suspect[large] |= near.any(axis=1) & (size[large] > CALM * noise) & ~aftershock
    return suspect


def exposed_jumps(prices: np.ndarray, returns: np.ndarray, other: np.ndarray, name: str) -> np.ndarray:
    """A mask of the returns that another column, which agrees with the prices on most days, shows to be unreal."""
    if re.search("split|factor|cfacpr|ajex", words(name)):
        step = np.abs(100 * np.diff(np.log(np.where(other > 0, other, 1)), prepend=np.nan))
        return (step > EXPOSED) & (np.abs(np.abs(returns) - step) < step / 2)
    implied = [match.returns for match in matches(prices, other) if match.error < 0.02]
    return np.all([np.abs(returns) > np.abs(real) + EXPOSED for real in implied], axis=0) & bool(implied)
