"""What can be learnt of a user's moment by trying it on two fixed series, one like returns and one like levels."""

import warnings
from collections.abc import Callable

import numpy as np

# Stored files hold values on these series, so they must never change.
_WAVES = np.sin(np.arange(2000) ** 2 * 0.618)
_RETURNS = 0.05 + (_WAVES + _WAVES**5) * (1.2 + np.sin(np.arange(2000) / 40))
_SERIES = _RETURNS, 10 + np.abs(np.cumsum(_RETURNS - _RETURNS.mean()))


def _value(function: Callable, series: np.ndarray) -> float:
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            first, again = (float(function(series.copy())) for _ in range(2))
    except Exception:  # these series may be nothing like those that it was written for
        return np.nan
    return first if first == again and np.isfinite(first) else np.nan


def signature(function: Callable) -> list[float | None]:
    """Changes when the function does. None where it fails or is random."""
    values = [_value(function, series) for series in _SERIES]
    return [None if np.isnan(value) else float(f"{value:.5g}") if abs(value) > 1e-12 else 0.0 for value in values]


def dimension(function: Callable) -> int:
    """One or two if it measures size, as a standard deviation or a variance does; otherwise zero."""
    plain, mirrored, tripled = (_value(function, factor * _RETURNS) for factor in (1, -1, 3))
    measures_size = plain > 0 and mirrored > 0
    return next((power for power in (1, 2) if measures_size and np.isclose(tripled, 3**power * plain)), 0)
