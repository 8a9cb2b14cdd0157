"""What forecast paths say of risk, by horizon."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

USUAL_HORIZONS = (1, 5, 10, 20, 60, 250)
SHARES = (0.01, 0.05)


def outcomes(paths: np.ndarray, kinds: dict[str, str]) -> np.ndarray:
    """An array (n, horizon, series): returns summed up to each period ahead, and levels as they then stand."""
    paths = paths.reshape(*paths.shape[:2], len(kinds))
    return np.where([kind == "returns" for kind in kinds.values()], paths.cumsum(axis=1), paths)


def by_horizon(paths: np.ndarray, kinds: dict[str, str], horizons: Iterable[int]) -> pd.DataFrame:
    """A row for each series and horizon. Value at risk is a quantile, and expected shortfall the mean below it."""
    rows = {}
    for name, own in zip(kinds, outcomes(paths, kinds).T, strict=True):
        for horizon in horizons:
            values = own[horizon - 1]
            row = {"mean": values.mean(), "volatility": values.std()}
            for share in SHARES:
                bound = np.quantile(values, share)
                row |= {f"var_{100 * share:g}": bound, f"es_{100 * share:g}": values[values <= bound].mean()}
            rows[name, horizon] = row | {"high_95": np.quantile(values, 0.95)}
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["series", "horizon"]))


def horizons_up_to(longest: int) -> list[int]:
    return [*(horizon for horizon in USUAL_HORIZONS if horizon < longest), longest]
