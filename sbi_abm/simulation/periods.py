"""How many of a model's periods lie in one row of data, so that its parameters mean the same at any frequency."""

import re

import numpy as np
import pandas as pd

from sbi_abm.data.pace import never_closes, period_of
from sbi_abm.errors import InputError, unknown
from sbi_abm.models.model import PERIODS, Model

ROW = "row"  # as a task's period: one of the model's for each row of data, whatever their dates say


def stride(model: Model, period: str | None) -> int:
    """The model's periods in one row of this period. A model that states none of its own takes one for each row."""
    if period in (None, ROW) or model.period is None:
        return 1
    days = _trading_days(str(period))
    if days < 0.9 * PERIODS[model.period]:
        raise too_fast(model, str(period))
    return round(days / PERIODS[model.period])


def _trading_days(period: str) -> float:
    """In a period such as "weekly", "3-trading-day" or "14-day"."""
    if period in PERIODS:
        return PERIODS[period]
    counted = re.fullmatch(r"(?P<days>[0-9.]+)(?P<trading>-trading)?-day", period)
    if not counted:
        raise unknown("period", period, [*PERIODS, ROW])
    share_traded = 1 if counted["trading"] else PERIODS["yearly"] / 365
    return float(counted["days"]) * share_traded


def period_of_rows(index: pd.Index) -> str:
    """As `period_of`, which takes rows that are two to four trading days apart for daily or weekly ones."""
    period = period_of(index)
    if period not in ("daily", "weekly") or never_closes(index):
        return period
    days = index.tz_localize(None).to_numpy().astype("datetime64[D]")
    apart = int(np.median(np.busday_count(days[:-1], days[1:])))
    return f"{apart}-trading-day" if 1 < apart < PERIODS["weekly"] else period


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
    n, series, length = paths.shape
    whole = length // stride * stride
    rows = paths[:, :, :whole].reshape(n, series, -1, stride)
    return np.where(is_returns[:, None], rows @ np.ones(stride, paths.dtype), rows[..., -1])
