"""What another column says of a column of prices: whether it tells the same story, and in which terms."""

from typing import NamedTuple

import numpy as np

from sbi_abm.data.kinds import RETURNS, to_returns

COMPARED = 5000  # rows on which two columns are held against each other


class Match(NamedTuple):
    error: float  # the usual difference from the prices' larger moves, as a share of those moves
    meaning: str  # what the other column is taken for
    returns: np.ndarray  # the percent log returns that it then implies


@np.errstate(all="ignore")
def matches(prices: np.ndarray, other: np.ndarray) -> list[Match]:
    """Each thing that the other column may be, the best fit first. Both are oldest first."""
    prices = np.abs(prices)
    implied = {kind: to_returns(other, kind) for kind in ("price", *RETURNS)}
    implied["previous close"] = 100 * np.log(prices / other)
    moves = to_returns(prices, "price")
    # Only on large moves do log and simple returns differ by more than rounding.
    known = np.flatnonzero(np.isfinite(moves + other) & (moves != 0))
    large = known[np.argsort(np.abs(moves[known]))[-max(len(known) // 10, 5) :]]

    def error(returns: np.ndarray) -> float:
        errors = np.nan_to_num(np.abs(returns[large] / moves[large] - 1), nan=np.inf)
        return float(np.median(errors)) if len(known) >= 10 else np.inf

    found = [Match(error(returns), meaning, returns) for meaning, returns in implied.items()]
    return sorted(found, key=lambda match: match.error)


def kind_beside(prices: np.ndarray, returns: np.ndarray) -> str | None:
    """The kind under which returns match the prices beside them, if one clearly does."""
    best, second, *_ = (match for match in matches(prices, returns) if match.meaning in RETURNS)
    return best.meaning if best.error < min(0.05, second.error / 2) else None
