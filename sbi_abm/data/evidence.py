"""What values tell of their columns, whatever these are called. Rows are oldest first."""

from typing import NamedTuple

import numpy as np

from sbi_abm.data.kinds import RETURNS, to_returns

COMPARED = 5000  # rows on which columns are held against each other
SAME_MOVES = 0.02  # a relative error so small that rounding explains it


class Match(NamedTuple):
    """One thing that a column beside prices may be."""

    meaning: str  # "price", a kind of returns, "previous close" or "change"
    returns: np.ndarray  # the percent log returns that it then implies
    error: float  # by which those miss the prices' large moves, as a share of them


class Bars(NamedTuple):
    """The columns of a period's four prices."""

    open: int
    high: int
    low: int
    close: int


@np.errstate(all="ignore")
def matches(prices: np.ndarray, other: np.ndarray) -> list[Match]:
    """Each thing that `other` may be, best first."""
    prices = np.abs(prices)
    implied = {kind: to_returns(other, kind) for kind in ("price", *RETURNS)}
    implied["previous close"] = 100 * np.log(prices / other)
    implied["change"] = 100 * np.log(prices / (prices - other))

    # Only on large moves do log and simple returns differ by more than rounding.
    moves = to_returns(prices, "price")
    usable = np.flatnonzero(np.isfinite(moves) & np.isfinite(other) & (moves != 0))
    by_size = usable[np.argsort(np.abs(moves[usable]))]
    large = by_size[-max(len(usable) // 10, 10) :]

    def error(returns: np.ndarray) -> float:
        if len(large) < 10:
            return 1
        misses = np.abs(returns[large] / moves[large] - 1)
        return np.quantile(np.nan_to_num(misses, nan=1, posinf=1), 0.7)

    found = [Match(meaning, returns, error(returns)) for meaning, returns in implied.items()]
    return sorted(found, key=lambda match: match.error)


def find_bars(columns: dict[int, np.ndarray]) -> Bars | None:
    """The first four neighbours, in any order, that behave as an open, a high, a low and a close."""
    for start in range(len(columns) - 3):
        four = list(columns)[start : start + 4]
        if order := _as_bars(np.array([columns[column] for column in four])):
            return Bars(*(four[position] for position in order))
    return None


def _as_bars(values: np.ndarray) -> Bars | None:
    """Which is which among `values` (4, rows), if two of them always enclose the other two."""
    traded = (values > 0).all(axis=0) & (np.ptp(values, axis=0) > 0)
    values = values[:, traded]
    low, *inner, high = np.argsort(values.sum(axis=1))
    first, second = sorted(inner)
    enclosed = (values[low] == values.min(axis=0)) & (values[high] == values.max(axis=0))
    # Four assets can lie like that by chance, but then two of them do not keep crossing.
    crossings = np.count_nonzero(np.diff(np.sign(values[first] - values[second])))
    if crossings < max(0.2 * len(enclosed), 1) or enclosed.mean() < 0.95:
        return None

    # A day opens near where the last one closed. Where that does not tell, the customary order may.
    gap_if_first_opens = np.abs(values[first, 1:] - values[second, :-1]).sum()
    gap_if_second_opens = np.abs(values[second, 1:] - values[first, :-1]).sum()
    customary = high == 1 and low == 2
    if gap_if_second_opens < 0.8 * gap_if_first_opens:
        return Bars(open=second, high=high, low=low, close=first)
    if gap_if_first_opens < 0.8 * gap_if_second_opens or customary:
        return Bars(open=first, high=high, low=low, close=second)
    return None
