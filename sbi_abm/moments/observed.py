"""The data, as every method sees it: moments and a length."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, whole_number
from sbi_abm.moments.catalogue import define
from sbi_abm.moments.pipeline import Moments
from sbi_abm.moments.series import as_numbers, as_series


@dataclass(frozen=True, eq=False)
class Observed:
    """Moments by name, or in the task's order: a published table, say. Any that it lacks are left out."""

    moments: Any
    length: int
    series: pd.Series | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", whole_number("length", self.length, 2))

    @property
    def persistence(self) -> float:
        """Lag-1 autocorrelation, which tells prices from returns; zero where it is not known."""
        if self.series is not None:
            return float(Moments("acf_1").compute(self.series.to_numpy()[None])[0, 0])
        return float(self.moments.get("acf_1", self.moments.get("acf_1to2", 0.0)))


def observe(data: Any, moments: Moments) -> Observed:
    """From a series or an `Observed`, to one whose moments are a Series in the given order, NaN where absent."""
    if isinstance(data, Observed):
        return observe(data.series, moments) if data.series is not None else _aligned(data, moments)
    series = as_series(data)
    measured = moments(series)
    if undefined := list(measured.index[~np.isfinite(measured)]):
        raise InputError(
            f"The moments {', '.join(undefined[:5])} are undefined for this series, as when nearly all its values are "
            "zero or equal in size. Check the column, or use a lower frequency."
        )
    return Observed(measured, len(series), series)


def length_of(data: Any) -> int:
    return data.length if isinstance(data, Observed) else len(as_series(data))


def _aligned(given: Observed, moments: Moments) -> Observed:
    table = given.moments
    if not isinstance(table, dict | pd.Series):
        if np.shape(table) != (len(moments),):
            raise InputError(f"Expected a value for each of {', '.join(moments)}, but got shape {np.shape(table)}.")
        table = dict(zip(moments.names, table, strict=True))
    table = pd.Series(table)
    for name in table.index:
        if name not in moments.names:
            define(name)  # a table may hold more moments than the task uses, but not misspelt ones
    if not table.index.isin(moments.names).any():
        raise InputError(f"None of the observed moments is among the task's: {', '.join(moments)}.")
    if not np.isfinite(as_numbers(table)).all():
        raise InputError("Observed moments must be finite numbers. Leave out those that you do not have.")
    moments.check_length(given.length)
    return Observed(table.astype(float).reindex(moments.names), given.length)
