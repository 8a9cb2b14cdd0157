"""The data as every method sees them, and the step that makes them from what a user holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pandas as pd

from sbi_abm.data.pace import period_of
from sbi_abm.errors import InputError, unknown, whole_number
from sbi_abm.files.sealed import Arrays, Record
from sbi_abm.models.model import PERIODS
from sbi_abm.moments.catalogue import define
from sbi_abm.moments.series import TableLike, as_numbers
from sbi_abm.simulation import periods
from sbi_abm.simulation.aligning import align, as_table_of_series
from sbi_abm.simulation.labels import counts_periods
from sbi_abm.simulation.task import Task


@dataclass(frozen=True, eq=False)
class Observed:
    """A table of moments in place of the series: a published one, say, or all that a simulator gives.

    Attributes:
        moments: By name, or in the task's order. Any that it lacks are left out of the fit.
        length: Of the series that they were taken from. A model that gives no series needs none.

    Example:
        >>> table = sa.Observed({"variance": 1.2, "kurtosis": 5.0, "acf_abs_1": 0.2}, length=1000)
        >>> sa.fit_abc(bank, table).used
        ('variance', 'kurtosis', 'acf_abs_1')
    """

    moments: TableLike
    length: int | None = None

    def __post_init__(self) -> None:
        if self.length is not None:
            object.__setattr__(self, "length", whole_number("length", self.length, 2))


@dataclass(frozen=True, eq=False)
class Data:
    """What a fit was made to: named series with their inputs and moments, or moments alone.

    Attributes:
        moments: In the task's order; NaN where absent.
        length: Of the series; None if the model gives no series.
        frame: A column for each of the task's series, oldest first, on their dates if they have any.
        inputs: A column for each of the model's inputs, on the same rows.
        name: The asset's, where the user's series had one.
    """

    moments: pd.Series
    length: int | None
    frame: pd.DataFrame | None = field(default=None, repr=False)
    inputs: pd.DataFrame | None = field(default=None, repr=False)
    name: str | None = None

    @property
    def series(self) -> pd.Series | pd.DataFrame | None:
        """One series as a Series, and several as the frame."""
        if self.frame is None or self.frame.shape[1] > 1:
            return self.frame
        return self.frame.iloc[:, 0].rename(self.name)

    @property
    def period(self) -> str:
        """Such as "daily" or "quarterly"; empty without dates."""
        return "" if self.frame is None else period_of(self.frame.index)

    @property
    def paths(self) -> np.ndarray:
        """The series as the one path of an array (1, series, length), as simulated paths are measured."""
        assert self.frame is not None
        return self.frame.to_numpy().T[None]

    def to_record(self) -> Record:
        """The inputs are left to the task's record."""
        arrays = {"observed": self.moments.to_numpy(float)}
        if self.frame is None:
            return {}, arrays
        arrays["series"] = self.frame.to_numpy(float)
        attrs = {name: text for name, text in self.frame.attrs.items() if isinstance(text, str)}
        if isinstance(self.frame.index, pd.DatetimeIndex):
            arrays["dates"] = self.frame.index.tz_localize(None).as_unit("us").asi8
        elif counts_periods(self.frame.index):
            arrays["steps"] = self.frame.index.to_numpy(np.int64)
        return {"series": {"name": self.name, "attrs": attrs}}, arrays

    @classmethod
    def from_record(cls, task: Task, header: dict, arrays: Arrays) -> "Data":
        moments = pd.Series(arrays["observed"], task.moments.names)
        length = task.lengths[0] if task.series else None
        if "series" not in arrays:
            return cls(moments, length, inputs=task.inputs)
        frame = pd.DataFrame(arrays["series"], columns=list(task.series))
        if "dates" in arrays:
            frame.index = pd.DatetimeIndex(arrays["dates"].astype(np.dtype("datetime64[us]")))
        elif "steps" in arrays:
            frame.index = pd.Index(arrays["steps"], name="step")
        frame.attrs = header["series"]["attrs"]
        return cls(moments, length, frame, task.inputs, header["series"]["name"])


DataLike: TypeAlias = TableLike | Observed | Data  # whatever a model can be fitted to


def observe(task: Task, given: DataLike) -> tuple[Task, Data]:
    """The task at the data's length and on their inputs, and the data with their moments in its order."""
    name = _name(given)
    given = _as_given(task, given)
    if isinstance(given, Observed):
        task = task.replace(length=length_of(task, given)) if task.series else task
        return task, Data(_in_order(given.moments, task), length_of(task, given), inputs=task.inputs)
    frame, inputs = align(task, given)
    if len(frame) < 2:
        task.moments.check_length(len(frame))
    task = task.replace(length=len(frame), inputs=inputs, period=_period(task, frame.index))
    moments = task.moments(frame if len(task.series) > 1 else frame.iloc[:, 0])
    if undefined := list(moments.index[~np.isfinite(moments)]):
        raise InputError(
            f"The moments {', '.join(undefined[:5])} are undefined for this series, as when nearly all its values are "
            "zero or equal in size. Check the column, or use a lower frequency."
        )
    return task, Data(moments.rename(name), len(frame), frame, inputs, name)


def _period(task: Task, index: pd.Index) -> str | None:
    """That of the task for data on these dates. It is stated only where it is not the model's own."""
    own = periods.period_of_rows(index)
    if not own or task.period == periods.ROW or task.model.period is None:
        return task.period
    if own not in PERIODS and not own.endswith("-day"):
        raise periods.too_fast(task.model, own)
    stride = periods.stride(task.model, own)
    if task.period is not None and stride != task.stride:
        raise InputError(f"The data are {own}, but the task's period is {task.period}. Use a task for {own} data.")
    return task.period if stride == task.stride else own


def length_of(task: Task, given: DataLike) -> int | None:
    """Of the data's series; None if the task has none."""
    given = _as_given(task, given)
    if not task.series:
        return None
    if not isinstance(given, Observed):
        return len(as_table_of_series(task, given))
    if given.length is None and (task.inputs is not None or not task.can_simulate) and isinstance(task.length, int):
        return task.length
    if given.length is None:
        raise InputError(
            "Moments vary less in a longer series, so say how long theirs was, as in sa.Observed(moments, length=5000)."
        )
    return given.length


def check_served(task: Task, given: DataLike, what: str) -> None:
    """Refuses data that the stored simulations of this task, in a bank or behind a posterior, do not stand for."""
    given = _as_given(task, given)
    if task.series and not isinstance(given, Observed):
        check_period_served(task, as_table_of_series(task, given).index, what)
    if (length := length_of(task, given)) is not None:
        check_length_served(task, length, what)
    if task.inputs is not None and not isinstance(given, Observed):
        inputs = align(task, given)[1]
        if inputs is None or not np.array_equal(inputs, task.inputs[: len(inputs)]):
            raise InputError(
                f"This {what} was simulated on inputs that begin at another date than these data. Simulate again on "
                "the data's own inputs."
            )


def period_for(task: Task, given: DataLike) -> str | None:
    """The period that the task takes on for these data."""
    given = _as_given(task, given)
    return task.period if isinstance(given, Observed) else _period(task, as_table_of_series(task, given).index)


def check_period_served(task: Task, index: pd.Index, what: str) -> None:
    if (period := _period(task, index)) != task.period:
        raise InputError(
            f"The data are {period}, but this {what} was simulated for {task.model.period} data. sa.fit(model, data) "
            f"trains for them on the spot, or simulate with sa.Task(..., period={period!r}) (--period {period})."
        )


def check_length_served(task: Task, length: int | np.ndarray, what: str) -> None:
    shortest, longest = task.lengths
    if np.min(length) < shortest:
        fault = f"{np.min(length):,} values is too short"
        other = "a longer"
    elif np.max(length) > longest:
        fault = f"{np.max(length):,} values is too long"
        other = "a shorter"
    else:
        return
    served = f"{shortest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
    raise InputError(
        f"A series of {fault}: this {what} serves lengths of {served}. Use {other} period, or simulate at this length "
        "(on the command line, --budget does)."
    )


def _as_given(task: Task, given: DataLike) -> TableLike | Observed:
    """Another fit's `Data` as a user would give them. Where the model has no series, any data are moments."""
    if not isinstance(given, Data):
        return given if task.series or isinstance(given, Observed) else Observed(given)
    if given.frame is None:
        return Observed(given.moments.dropna(), given.length)
    if given.inputs is None:
        return given.series
    return given.frame.assign(**{name: column.to_numpy() for name, column in given.inputs.items()})


def _name(given: DataLike) -> str | None:
    if isinstance(given, Data | pd.Series):
        name = given.name
    elif isinstance(given, pd.DataFrame) and given.shape[1] == 1:
        name = given.columns[0]
    else:
        return None
    return " ".join(map(str, name)) if isinstance(name, tuple) else name  # as yfinance names its columns


def _in_order(table: TableLike, task: Task) -> pd.Series:
    moments = task.moments
    if isinstance(table, pd.DataFrame) and len(table) == 1:
        table = table.iloc[0]
    if isinstance(table, pd.Series) and not table.index.is_unique:
        raise InputError(f"The observed moment {table.index[table.index.duplicated()][0]!r} is given twice.")
    if not (isinstance(table, Mapping) or (isinstance(table, pd.Series) and table.index.inferred_type == "string")):
        values = as_numbers(table)
        if values.size != len(moments):
            raise InputError(f"Expected a value for each of {', '.join(moments)}, but got shape {values.shape}.")
        table = dict(zip(moments.names, values.ravel(), strict=True))
    table = pd.Series(table)
    for name in table.index.difference(moments.names):  # it may hold more than the task uses, but nothing misspelt
        if str(name).startswith("learned_"):
            continue
        if task.series:
            define(str(name), moments.layout)
        elif name not in task.model.gives:
            raise unknown("moment", name, moments.names)
    if not table.index.isin(moments.names).any():
        raise InputError(f"None of the observed moments is among the task's: {', '.join(moments)}.")
    if not np.isfinite(as_numbers(table)).all():
        raise InputError("Observed moments must be finite numbers. Leave out those that you do not have.")
    moments.check_length(task.lengths[0])
    return table.astype(float).reindex(moments.names)
