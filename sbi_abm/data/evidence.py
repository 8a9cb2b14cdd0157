"""What values tell, whatever their columns are called: bars, returns beside prices, and splits. Rows are in order."""

import re

import numpy as np

from sbi_abm.data.kinds import RETURNS, to_returns

COMPARED = 5000  # rows on which columns are held against each other
RATIOS = np.array([2 / 3, 1 / 2, 1 / 3, 2, 3])  # takeovers add a half more often than two-for-three splits do
WIDEST = np.array([0.04, 0.12, 0.15, 0.08, 0.15])  # how far the day's own move may take a split from its ratio
ALWAYS = 3.3  # a larger ratio is suspect on any day: 4:1 with a move of 20% on top
NEIGHBOURS = 5  # on each side
CALM = 6  # how many times larger than its neighbours a split is
EXPOSED = 3  # percent: more of a move than a usual dividend explains


@np.errstate(all="ignore")
def matches(prices: np.ndarray, other: np.ndarray) -> list[tuple[float, str, np.ndarray]]:
    """Each thing that `other` may be, best first: its relative error, its meaning, and the returns that it implies."""
    prices = np.abs(prices)
    implied = {kind: to_returns(other, kind) for kind in ("price", *RETURNS)}
    implied["previous close"] = 100 * np.log(prices / other)
    implied["change"] = 100 * np.log(prices / (prices - other))
    moves = to_returns(prices, "price")
    # Only on large moves do log and simple returns differ by more than rounding.
    known = np.flatnonzero(np.isfinite(moves + other) & (moves != 0))
    large = known[np.argsort(np.abs(moves[known]))[-max(len(known) // 10, 10) :]]
    found = []
    for meaning, returns in implied.items():
        errors = np.nan_to_num(np.abs(returns[large] / moves[large] - 1), nan=1, posinf=1)
        found.append((np.quantile(errors, 0.7) if len(large) >= 10 else 1, meaning, returns))
    return sorted(found, key=lambda match: match[0])


def find_bars(columns: dict[int, np.ndarray]) -> dict[str, int]:
    """The open, high, low and close: four neighbours, in any order, of which two always enclose the others."""
    for start in range(len(columns) - 3):
        four = list(columns)[start : start + 4]
        values = np.array([columns[i] for i in four])
        values = values[:, (values > 0).all(axis=0) & (np.ptp(values, axis=0) > 0)]
        low, *inner, high = np.argsort(values.sum(axis=1))
        first, second = sorted(inner)
        encloses = (values[low] == values.min(axis=0)) & (values[high] == values.max(axis=0))
        # Four assets can lie like that by chance, but then two of them do not keep crossing.
        crossings = np.count_nonzero(np.diff(np.sign(values[first] - values[second])))
        if crossings < max(0.2 * len(encloses), 1) or encloses.mean() < 0.95:
            continue
        # A day opens near where the last one closed. Where that does not tell, the customary order may.
        gap_if_first_opens = np.abs(values[first, 1:] - values[second, :-1]).sum()
        gap_if_second_opens = np.abs(values[second, 1:] - values[first, :-1]).sum()
        if gap_if_second_opens < 0.8 * gap_if_first_opens:
            return {"open": four[second], "high": four[high], "low": four[low], "close": four[first]}
        if gap_if_first_opens < 0.8 * gap_if_second_opens or (high, low) == (1, 2):
            return {"open": four[first], "high": four[high], "low": four[low], "close": four[second]}
    return {}


def suspect_jumps(returns: np.ndarray, never_closes: bool = False) -> np.ndarray:
    """A mask of the percent log returns that are near a split's ratio, while the days around them are calm."""
    size = np.nan_to_num(np.abs(returns) / 100)
    suspect = size > np.log(ALWAYS)
    for i in np.flatnonzero(size > 0.3):
        around = size[max(i - NEIGHBOURS, 0) : i + NEIGHBOURS + 1]
        around = around[around < 0.9 * size[i]]  # the step back from a one-day slip is no turbulence
        calm = size[i] > CALM * np.sqrt(np.sum(around**2) / (2 * NEIGHBOURS))
        # A crash has an aftershock. A slight one will do for what trades at weekends, since that is not a share.
        aftershock = 1 / (20 if never_closes else CALM) < size[i + 1 : i + 2].sum() / size[i] < 0.9
        suspect[i] |= calm and not aftershock and (np.abs(returns[i] / 100 - np.log(RATIOS)) < WIDEST).any()
    return suspect


def exposed_jumps(prices: np.ndarray, returns: np.ndarray, other: np.ndarray, name: str) -> np.ndarray:
    """A mask of the returns that another column, which agrees with the prices on most days, shows to be unreal."""
    if re.search("(?i)split|factor|cfacpr|ajex", name) and not re.search("(?i)close|price", name):
        step = np.abs(100 * np.diff(np.log(np.where(other > 0, other, 1)), prepend=np.nan))
        return (step > EXPOSED) & (np.abs(np.abs(returns) - step) < step / 2)
    implied = [real for error, _, real in matches(prices, other) if error < 0.02]
    return np.all([np.abs(returns) > np.abs(real) + EXPOSED for real in implied], axis=0) & bool(implied)
