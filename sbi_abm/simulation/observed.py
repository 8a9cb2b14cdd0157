"""The data as every method sees them, and the step that makes that from what a user holds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, whole_number
from sbi_abm.moments.catalogue import define
from sbi_abm.moments.pipeline import Moments
from sbi_abm.moments.series import as_numbers, as_series
from sbi_abm.simulation.task import Task


@dataclass(frozen=True, eq=False)
class Observed:
    moments: Any
    length: int


@dataclass(frozen=True, eq=False)
class Data:
    moments: pd.Series
    length: int
    frame: pd.DataFrame | None = field(default=None, repr=False)
    name: str | None = None

    @property
    def series(self) -> Any:
        return None if self.frame is None else self.frame.iloc[:, 0].rename(self.name)

    @property
    def persistence(self) -> float:
        """Lag-1 autocorrelation, which tells prices from returns; zero where it is not known."""
        if self.series is not None:
            return float(Moments("acf_1").compute(self.series.to_numpy()[None])[0, 0])
        return float(self.moments.get("acf_1", self.moments.get("acf_1to2", 0.0)))

    def to_record(self) -> tuple[dict, dict]:
        header: dict = {}
        arrays = {"observed": self.moments.to_numpy(float)}
        if self.frame is not None:
            header["series"] = {"name": self.name, "attrs": self.frame.attrs}
            arrays["series"] = self.series.to_numpy(float)
            if isinstance(self.frame.index, pd.DatetimeIndex):
                arrays["dates"] = self.frame.index.tz_localize(None).as_unit("us").asi8
        return header, arrays

    @classmethod
    def from_record(cls, task: Task, header: dict, arrays: dict) -> "Data":
        moments = pd.Series(arrays["observed"], task.moments.names)
        if "series" not in arrays:
            return cls(moments, task.lengths[0])
        dates = pd.DatetimeIndex(arrays["dates"].astype(np.dtype("datetime64[us]"))) if "dates" in arrays else None
        frame = pd.DataFrame(arrays["series"], dates, [task.model.observes])
        frame.attrs = header["series"]["attrs"]
        return cls(moments, len(frame), frame, header["series"]["name"])


def observe(task: Task, given: Any) -> tuple[Task, Data]:
    """The task at the data's length, and the data with their moments in the task's order."""
    if isinstance(given, Data):
        given = Observed(given.moments.dropna(), given.length) if given.frame is None else given.series
    if isinstance(given, Observed):
        data = _aligned(given, task.moments)
        return task.replace(length=data.length), data
    series = as_series(given)
    measured = task.moments(series)
    if undefined := list(measured.index[~np.isfinite(measured)]):
        raise InputError(
            f"The moments {', '.join(undefined[:5])} are undefined for this series, as when nearly all its values are "
            "zero or equal in size. Check the column, or use a lower frequency."
        )
    data = Data(measured, len(series), series.to_frame(task.model.observes), series.name)
    return task.replace(length=data.length), data


def length_of(data: Any) -> int:
    return data.length if isinstance(data, Observed | Data) else len(as_series(data))


def _aligned(given: Observed, moments: Moments) -> Data:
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
    length = whole_number("length", given.length, 2)
    moments.check_length(length)
    return Data(table.astype(float).reindex(moments.names), length)


def check_served(task: Task, given: Any, what: str) -> None:
    """Refuses data that the stored simulations of this task, in a bank or behind a posterior, do not stand for."""
    check_length_served(task, length_of(given), what)


def check_length_served(task: Task, length: Any, what: str) -> None:
    shortest, longest = task.lengths
    if np.min(length) < shortest or np.max(length) > longest:
        served = f"{shortest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
        size, advice = (np.min(length), "a longer") if np.min(length) < shortest else (np.max(length), "a shorter")
        raise InputError(
            f"A series of {size:,} values is too {'short' if size < shortest else 'long'}: this {what} serves "
            f"lengths of {served}. Use {advice} period, or simulate at this length "
            "(on the command line, --budget does)."
        )
