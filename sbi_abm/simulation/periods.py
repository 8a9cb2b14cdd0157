"""How many of a model's periods lie in one row of data, so that its parameters mean the same at any frequency."""

import re

import numpy as np

from sbi_abm.errors import InputError, unknown
from sbi_abm.models.model import PERIODS, Model

ROW = "row"  # as a task's period: one of the model's for each row of data, whatever their dates say


def stride(model: Model, period: str | None) -> int:
    """The model's periods in one row of this period. A model that states none of its own takes one for each row."""
    if period in (None, ROW) or model.period is None:
        return 1
    calendar_days = re.fullmatch(r"([0-9.]+)-day", str(period))
    if period not in PERIODS and not calendar_days:
        raise unknown("period", period, [*PERIODS, ROW])
    days = float(calendar_days[1]) * PERIODS["yearly"] / 365 if calendar_days else PERIODS[str(period)]
    if days < 0.9 * PERIODS[model.period]:
        raise too_fast(model, str(period))
    return round(days / PERIODS[model.period])


def too_fast(model: Model, period: str) -> InputError:
    return InputError(
        f"The data are {period}, but a period of {model.name!r} is {model.period}. Which is meant? To keep the "
        f"parameters' meaning, bring the data to {model.period} rows first. To treat each row as one period, say so "
        "with sa.Task(..., period='row') or --period row."
    )


def summed(paths: np.ndarray, stride: int, is_returns: np.ndarray) -> np.ndarray:
    """Paths (n, series, periods) by rows of `stride` periods: returns add up, and a level is the last one."""
    if stride == 1:
        return paths
    rows = paths[:, :, : paths.shape[2] // stride * stride].reshape(*paths.shape[:2], -1, stride)
    return np.where(is_returns[:, None], rows @ np.ones(stride, paths.dtype), rows[..., -1])
