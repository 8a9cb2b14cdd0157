"""The kinds of values that a column may hold, and what each becomes."""

import numpy as np
import pandas as pd

RETURNS = ("log-return", "log-return-percent", "simple-return", "simple-return-percent")
PRICES = ("price", "log-price")
LEVELS = ("raw", "volume")
KINDS = (*PRICES, *RETURNS, *LEVELS)
TOTAL_LOSS = {"price": 0, "simple-return": -1, "simple-return-percent": -100}  # which has no log return
VOLUME_SPAN = 250  # rows


def to_returns(values: np.ndarray, kind: str) -> np.ndarray:
    """Percent log returns. The first price has none, and gets NaN."""
    match kind:
        case "price":
            return 100 * np.diff(np.log(values), prepend=np.nan)
        case "log-price":
            return 100 * np.diff(values, prepend=np.nan)
        case "simple-return":
            return 100 * np.log1p(values)
        case "simple-return-percent":
            return 100 * np.log1p(values / 100)
        case "log-return":
            return 100 * values
    return values


def relative_volume(volume: pd.Series) -> pd.Series:
    """The log of volume over its exponentially weighted mean so far. A zero counts as the least recent volume."""
    traded = volume.where(volume > 0)
    traded = traded.fillna(traded.rolling(VOLUME_SPAN, min_periods=1).min())
    return np.log(traded / traded.ewm(span=VOLUME_SPAN).mean())
