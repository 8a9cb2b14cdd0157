"""How unrounded returns were computed, going by their last digits.

Returns are computed from prices as `p1 / p0 - 1` or as `log(p1) - log(p0)`. Either way a small number is the difference
of two large ones, so it is a whole multiple of their rounding step. A hundredth of a decimal return is not, and neither
is the log of a simple one. That tells the unit and the sort where the size of the values cannot.
"""

import numpy as np

STEP = 2.0**-53  # between doubles from 1/2 to 1. It is twice that from 1 to 2, and so on.
LOG_STEPS = (1, 2, 4, 8, 16, 32)  # in such steps, between the logs of prices that are not near 1
SMALL = 1 / 32  # a larger return loses a step's precision on its way to percent and back
FEWEST = 20  # rises, and falls: with fewer, chance could put them all on whole steps
MOST = 5000


def kind_by_digits(values: np.ndarray) -> str | None:
    """The kind of these returns. None if they were rounded, are few, or were computed in another way."""
    for unit, scale in ("-percent", 100), ("", 1):
        decimals = values[:MOST] / scale
        small = decimals[np.abs(decimals) < SMALL]
        if _are_ratios_less_one(small) or _are_differences_of_logs(np.log1p(small)):
            return "simple-return" + unit
        if _are_differences_of_logs(small) or _are_ratios_less_one(np.expm1(small)):
            return "log-return" + unit
    return None


def _are_ratios_less_one(returns: np.ndarray) -> bool:
    """The ratio is above 1 in a rise and below it in a fall, so the steps of rises are twice as long."""
    return _common_step(returns[returns > 0]) == 2 and _common_step(returns[returns < 0]) == 1


def _are_differences_of_logs(returns: np.ndarray) -> bool:
    step = _common_step(returns[returns > 0])
    return step in LOG_STEPS and _common_step(returns[returns < 0]) == step


def _common_step(returns: np.ndarray) -> int | None:
    """The most STEPs of which each return is a whole multiple, if there is such a number."""
    steps = returns / STEP
    whole = np.rint(steps)
    if len(steps) < FEWEST or np.abs(steps - whole).max() > 0.25:
        return None
    return int(np.gcd.reduce(whole.astype(np.int64)))
