"""How the parameters differ between two periods or assets."""

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, check_level
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.periods import ROW

POINTS = 500  # quantiles of each posterior, of which every pair is taken


def difference(before: Fit, after: Fit, level: float = 0.9) -> pd.DataFrame:
    """The posterior of each parameter's change, `after` less `before`, for two fits of one model.

    The fits count as independent, so their data should share neither periods nor shocks.

    Args:
        before: The fit to one period or asset.
        after: The fit to another.
        level: Of the intervals.

    Returns:
        By parameter: the `estimate` (the median change), `low`, `high`, and the `probability` that it rose.

    Example:
        >>> halves = [posterior.fit(half) for half in (returns[:500], returns[500:])]
        >>> list(sa.difference(*halves))
        ['estimate', 'low', 'high', 'probability']
    """
    check_level(level)
    for fit in (before, after):
        if not isinstance(fit, Fit):
            raise InputError(f"Expected two fits, as sa.fit returns, but got {type(fit).__name__}.")
        fit.required_draws()
    if before.task.model.name != after.task.model.name:
        raise InputError(
            f"These are fits of {before.task.model.name!r} and {after.task.model.name!r}. A difference needs one "
            "model; to compare models, use sa.rank."
        )
    periods = {_period_of_the_model(fit) for fit in (before, after)} - {""}
    if len(periods) > 1:
        raise InputError(f"The periods are {' and '.join(sorted(periods))}, so the parameters do not mean the same.")
    names = [name for name in before.draws if name in after.draws]
    if not names:
        raise InputError("No parameter is free in both fits, so there is no difference to give.")

    shares = (np.arange(POINTS) + 0.5) / POINTS
    first, second = (np.quantile(fit.draws[names], shares, axis=0, method="inverted_cdf") for fit in (before, after))
    changes = (second[:, None] - first).reshape(-1, len(names))
    estimate, low, high = np.quantile(changes, [0.5, (1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf")
    columns = {"estimate": estimate, "low": low, "high": high, "probability": (changes > 0).mean(axis=0)}
    return pd.DataFrame(columns, names)


def _period_of_the_model(fit: Fit) -> str:
    """What one of the model's periods stands for in this fit: its own, unless it takes each row for one."""
    own = fit.task.model.period
    return fit.observed.period if own is None or fit.task.period == ROW else own
