"""Tell an unadjusted split or a slip of units from a real crash.

A split moves the price by a round ratio and leaves the days around it calm. A crash seldom does both.
"""

import numpy as np

RATIOS = np.array([1.5, 2, 3])
WIDEST = np.array([0.04, 0.12, 0.15])  # how far the day's own move may take a split from its ratio, in logs
ALWAYS = 3.3  # a larger ratio is suspect on any day: 4:1 with a move of 20% on top
NEIGHBOURS = 5  # on each side
CALM = 6  # how many times larger than its neighbours a split is


def suspect_jumps(returns: np.ndarray) -> np.ndarray:
    """A mask of the percent log returns that look like a change of the price's unit."""
    size = np.abs(returns) / 100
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
    suspect = size > np.log(ALWAYS)
    suspect[large] |= near.any(axis=1) & (size[large] > CALM * noise)
    return suspect
