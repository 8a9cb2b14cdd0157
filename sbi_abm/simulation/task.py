"""A task: the model, its observed series and inputs, the prior, the moments and the length."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, unknown, whole_number
from sbi_abm.kernels import seeding
from sbi_abm.models.model import Model, Request
from sbi_abm.models.outputs import as_names
from sbi_abm.models.packing import HoldsCode
from sbi_abm.models.priors import Marginal, Prior, Share, as_marginal
from sbi_abm.models.registry import find_model
from sbi_abm.moments.pipeline import Moments, MomentsLike
from sbi_abm.moments.series import TableLike, as_numbers, as_table
from sbi_abm.simulation import absent, periods, task_record
from sbi_abm.simulation.inputs import as_inputs
from sbi_abm.simulation.job import Job, Rows, sample_of
from sbi_abm.simulation.workers import Workers

USUAL_LENGTH = 2500
LONGEST = 10_000_000
Length = int | tuple[int, int]


class Task(HoldsCode):
    """What every method works from.

    Args:
        model: A model, a built-in's name or "file.py:name". None where the runs are made in another program.
        moments: A set's name, or names and functions. By default the model's own, or those that suit its series.
        length: Of each path, or a range (shortest, longest). By default the rows of the inputs, or else 2,500.
        prior: Replaces those entries of the model's own.
        fixed: Holds parameters constant, and so not inferred.
        series: The outputs that are observed. By default those that the model does not call hidden.
        inputs: The series that the model is given, a row for each period: by name, or as an array in its order.
        blemishes: Whether banks show returns as real files do, now and then stale, rounded or with a wild day. By
            default they do for one series of returns with the default moments, which hold the signs of these.
        period: Of a row of data, such as "weekly". By default a fit reads it off the data's dates. With "row", each
            row is one of the model's periods, whatever the dates say.

    Attributes:
        stride: The model's periods in one row.
        kinds: "returns" or "levels" for each observed series, in order. Empty where the model gives moments.
        lengths: (shortest, longest); (1, 1) where there is no series.

    Example:
        >>> task = sa.Task("garch", "basic", length=500, fixed={"asymmetry": 0})
        >>> list(task.prior)
        ['sigma', 'decay', 'reaction', 'nu']
        >>> task.moments(task.paths({"sigma": 2}, n=10)).shape
        (10, 4)
    """

    def __init__(
        self,
        model: str | Model | None = "market",
        moments: MomentsLike | Moments | None = None,
        length: Length | None = None,
        prior: Mapping[str, object] | None = None,
        fixed: Mapping[str, float] | None = None,
        *,
        series: Iterable[str] | None = None,
        inputs: TableLike | None = None,
        blemishes: bool | None = None,
        period: str | None = None,
    ) -> None:
        for name, given in (("prior", prior), ("fixed", fixed)):
            if not (given is None or hasattr(given, "keys")):
                raise InputError(f"{name} must be a dict by parameter name, but it is {given!r}.")
        replaced = Prior(prior or {})
        self._has_default_moments = moments is None
        if model is None:
            model = absent.external_model(replaced, moments, length is not None, series, inputs)
        self.model = find_model(model)
        self.series = self.model.series if series is None else self._outputs_named(series)
        self.kinds = {name: self.model.kinds[name] for name in self.series}
        self.inputs = None if inputs is None else as_inputs(inputs, self.model)
        self.period = period
        self.stride = periods.stride(self.model, period)
        self.lengths = self._lengths(length)
        self._asked_for_blemishes = blemishes
        self.moments = self._moments(moments)
        for name in replaced:
            self._check_name(name)
        self.fixed = self._fixed_values({} if fixed is None else dict(fixed), replaced)
        self.prior = self._free_prior(replaced)

    def _outputs_named(self, series: Iterable[str]) -> tuple[str, ...]:
        names = as_names("series", series)
        if not self.model.outputs:
            raise InputError(f"The model {self.model.name!r} gives moments, and no series. Use sa.simulate.")
        if not names:
            raise InputError(f"series= names no series. Choose from: {', '.join(self.model.outputs)}.")
        for name in names:
            if name not in self.model.outputs:
                raise unknown(f"series of {self.model.name}:", name, self.model.outputs)
        return names

    @property
    def _usual_length(self) -> int | None:
        if not self.series:
            return None
        return USUAL_LENGTH if self.inputs is None else len(self.inputs)

    def _lengths(self, length: Length | None) -> tuple[int, int]:
        if not self.series:
            if length is not None:
                raise InputError(f"The model {self.model.name!r} gives moments, and no series. Leave out length=.")
            return 1, 1
        lengths = _length_range(self._usual_length if length is None else length, least=2)
        if self.inputs is not None:
            self.input_values(lengths[1])
        return lengths

    def _moments(self, chosen: MomentsLike | Moments | None) -> Moments:
        if chosen is None and set(self.series) == set(self.model.series):
            chosen = self.model.moments
        inputs = pd.DataFrame(columns=self.model.inputs) if self.inputs is None else self.inputs
        moments = Moments(chosen, self.kinds, inputs if self.model.inputs else None, self.lengths[0])
        for name in moments.names:
            if not self.series and name not in self.model.gives:
                raise unknown(f"moment of {self.model.name}:", name, self.model.gives)
        if self._asked_for_blemishes and "returns" not in self.kinds.values():
            raise InputError("Blemishes are those of returns, and this task has none. Leave out blemishes=.")
        return moments.plus(["blemishes"]) if self._asked_for_blemishes else moments

    @property
    def blemishes(self) -> bool:
        """Whether its banks show returns as real files do."""
        return self._asked_for_blemishes is not False and bool(self.moments.is_sign.any())

    @property
    def fitted(self) -> np.ndarray:
        """For each moment, whether an answer may rest on it. Where banks are clean, signs of blemishes say nothing."""
        return ~self.moments.is_witness & (self.blemishes | ~self.moments.is_sign)

    def _fixed_values(self, given: dict, replaced: Prior) -> dict[str, float]:
        for name, value in given.items():
            self._check_name(name)
            if not (isinstance(value, Real) and np.isfinite(float(value))):
                raise InputError(f"fixed[{name!r}] must be a finite number, but it is {value!r}.")
            if name in replaced:
                raise InputError(f"{name!r} has both a prior and a fixed value. Give it one or the other.")
            self._check_whole(name, np.array(value, float))
        held: dict = {name: self.model.prior[name].default for name in self.model.held if name not in replaced}
        return {name: float(value) for name, value in (held | given).items()}

    def _check_name(self, name: str) -> None:
        if name not in self.model.prior:
            raise unknown(f"parameter of {self.model.name}:", name, self.model.prior)

    def _check_whole(self, name: str, values: np.ndarray) -> None:
        """The model would cut off the fraction, and so run at another value than was asked for."""
        if self.model.prior[name].discrete and (values % 1).any():
            raise InputError(f"{name!r} is an integer, so give it whole numbers.")

    def _free_prior(self, replaced: Prior) -> Prior:
        free = {name: own for name, own in self.model.prior.items() if name not in self.fixed}
        if not free:
            raise InputError("The prior is empty: every parameter is fixed. Leave at least one free to be inferred.")
        shares = [name for name, own in self.model.prior.items() if isinstance(own, Share)]
        taken = sum(self.fixed.get(name, 0) for name in shares)
        for name, own in free.items():
            if name in replaced:
                free[name] = _in_place_of(own, replaced[name], name)
            elif isinstance(own, Share):
                free[name] = replace(own, high=own.high - taken)
        if shares:
            largest_sum = taken + _largest_sum([free[name] for name in shares if name in free])
            if largest_sum > self.model.prior[shares[0]].high + 1e-12:
                raise InputError(
                    f"Under this prior the shares {', '.join(shares)} can sum to too much. Lower their bounds."
                )
        return Prior(free)

    @property
    def length(self) -> Length | None:
        """One length, or the range (shortest, longest). None where there is no series."""
        if not self.series:
            return None
        return self.lengths[0] if self.lengths[0] == self.lengths[1] else self.lengths

    @property
    def defaults(self) -> pd.Series:
        """Every parameter of the model: its fixed value, else its default, else the middle of its prior."""
        middle = dict(zip(self.prior, self.prior.from_unit(np.full(len(self.prior), 0.5)), strict=True))
        declared = {name: one.default for name, one in self.prior.items() if one.default is not None}
        return pd.Series(middle | declared | self.fixed)[list(self.model.prior)]

    def __repr__(self) -> str:
        fixed = f", fixed={self.fixed}" if self.fixed else ""
        series = f", series={list(self.series)}" if self.series not in ((), (self.model.observes,)) else ""
        period = f", period={self.period!r}" if self.period else ""
        return f"Task({self.model.name!r}, {self.moments}, length={self.length}, {self.prior}{fixed}{series}{period})"

    def replace(self, **changes: Any) -> "Task":
        """This task with other `moments`, `length` and so on, or with more entries in `prior` or `fixed`.

        What was left to its default follows the change: the length follows the inputs, and the moments the series.

        Args:
            **changes: Any of the arguments of `Task`.
        """
        prior = dict(changes.pop("prior", {}))
        fixed = dict(changes.pop("fixed", {}))
        fixed = {name: value for name, value in self.fixed.items() if name not in prior} | fixed
        # Shares are left to follow from the new fixed values.
        kept = {name: one for name, one in self.prior.items() if name not in fixed}
        prior = {name: one for name, one in kept.items() if fixed == self.fixed or not isinstance(one, Share)} | prior
        other_series = as_names("series", changes.get("series", self.series)) != self.series
        settings: dict = {
            "model": self.model,
            "moments": None if self._has_default_moments and other_series else self.moments,
            "length": None if "inputs" in changes and self.length == self._usual_length else self.length,
            "series": None if self.series == self.model.series else self.series,
            "inputs": self.inputs,
            "blemishes": self._asked_for_blemishes,
            "period": self.period,
        }
        task = Task(prior=prior, fixed=fixed, **(settings | changes))
        if "moments" not in changes:
            task._has_default_moments = self._has_default_moments
        # A longer series can give more of the default set. Within the lengths served, a network may rest on these.
        if task._has_default_moments and task.lengths[0] > self.lengths[1]:
            task.moments = task._moments(None)
        return task

    def for_period(self, period: str | None) -> "Task":
        """This task under another name of period, for which its stored simulations still stand.

        Args:
            period: As for `Task`. It must give as many of the model's periods to a row as now.

        Returns:
            The task.
        """
        task = self.replace(period=period)
        if task.stride != self.stride:
            raise InputError(f"These simulations were not made for {period or self.model.period} data. Simulate again.")
        return task

    def paths(
        self,
        theta: TableLike | None = None,
        n: int | None = None,
        seed: int = 0,
        *,
        length: int | None = None,
        series: Iterable[str] | None = None,
        threads: int | None = None,
    ) -> np.ndarray:
        """Simulates `n` paths at one set of values, or a path for each row of a table of them.

        Args:
            theta: By name, or an array in the order of `prior`. Parameters that are not given take their defaults.
            n: How many paths, at one set of values.
            seed: Fixes the result.
            length: By default the task's.
            series: Any of the model's outputs, in place of the observed ones. The shocks are the same.
            threads: Cores to simulate on; by default all.

        Returns:
            An array (n, length) for one series, and (n, length, series) for several.
        """
        if length is None and self.lengths[0] != self.lengths[1]:
            raise InputError(f"This task serves the lengths {self.length}. Say which you want with length=.")
        length = _length_range(self.lengths[0] if length is None else length, least=1)[0]
        table = self._table(theta).to_numpy(float)
        n = len(table) if n is None else whole_number("n", n)
        if len(table) not in (1, n):
            raise InputError(
                f"Expected one set of parameter values, or one for each of {n} paths, but got {len(table)}."
            )
        job = self.paths_job(table, length, series)
        workers = Workers(threads)
        workers.require_memory(n, 12 * len(job.kept) * length, len(self.model.outputs) * length * self.stride)
        rows = Rows(np.broadcast_to(table, (n, table.shape[1])), seeding.keys(seed, "paths", n), np.full(n, length))
        paths = np.empty((n, length, len(job.kept)))
        workers.fill(paths.transpose(0, 2, 1), job, rows)
        return paths[:, :, 0] if len(job.kept) == 1 else paths

    def paths_job(self, full_theta: np.ndarray, length: int, series: Iterable[str] | None) -> Job:
        """It runs every output, whichever are wanted: other code would round otherwise, which chaos amplifies."""
        outputs = self.model.outputs
        kept = tuple(outputs.index(name) for name in self._outputs_named(self.series if series is None else series))
        return Job(self.model, self.request(outputs, sample_of(full_theta), length), kept=kept, stride=self.stride)

    def request(self, outputs: tuple[str, ...], sample: np.ndarray, length: int) -> Request:
        """What the model is asked for, to give so many rows. A row's inputs hold through all of its periods."""
        return Request(outputs, self.input_values(length).repeat(self.stride, axis=0), sample, length * self.stride)

    def input_values(self, length: int) -> np.ndarray:
        """The inputs of the first `length` periods, as an array (length, inputs)."""
        if not self.model.inputs:
            return np.empty((length, 0))
        if self.inputs is None:
            raise InputError(
                f"The model {self.model.name!r} needs the inputs {', '.join(self.model.inputs)}. "
                "Give them to the task with inputs= (--inputs FILE)."
            )
        if length > len(self.inputs):
            raise InputError(
                f"The inputs have {len(self.inputs):,} rows, which do not cover a length of {length:,}. "
                "Give a row for each period, or use a shorter length."
            )
        return self.inputs.to_numpy()[:length]

    def _table(self, theta: TableLike | None) -> pd.DataFrame:
        if theta is None or isinstance(theta, Mapping | pd.Series | pd.DataFrame):
            given = {} if theta is None else dict(theta)
        else:
            given = dict(zip(self.prior, as_table("theta", theta, list(self.prior)).T, strict=True))
        for name, values in given.items():
            self._check_name(name)
            if not (np.size(values) and np.isfinite(as_numbers(values)).all()):
                raise InputError(f"The values of {name!r} must be finite numbers. A rejected fit has none to offer.")
            if name not in self.prior or self.prior[name].discrete:
                self._check_whole(name, as_numbers(values))
        columns = [np.atleast_1d(as_numbers(given.get(name, default))) for name, default in self.defaults.items()]
        if len({len(column) for column in columns} - {1}) > 1:
            raise InputError("The parameters were given different numbers of values. Give one each, or equally many.")
        return pd.DataFrame(np.column_stack(np.broadcast_arrays(*columns)), columns=list(self.model.prior))

    def to_record(self) -> dict:
        parts = self.model, self.moments, self.lengths, self.prior, self.fixed, self.kinds, self.inputs
        return task_record.write(*parts) | {"blemishes": self.blemishes, "period": self.period}

    @classmethod
    def from_record(cls, record: dict, model: str | Model | None = None, moments: MomentsLike | None = None) -> "Task":
        """A user's own model and moments are supplied again. Where they are not, the task fails only on using them."""
        return cls(**task_record.read(record, model, moments))

    @property
    def can_simulate(self) -> bool:
        """Whether the code of the model and of every moment is at hand."""
        return self.moments.can_compute and not absent.is_absent(self.model)


def as_task(task: Task | Model | str) -> Task:
    return task if isinstance(task, Task) else Task(task)


def _in_place_of(own: Marginal, new: Marginal, name: str) -> Marginal:
    """A user's prior for a parameter, with the model's default and meaning where it has none."""
    if own.discrete and not new.discrete:
        raise InputError(f"{name!r} is an integer, so its prior must be an sa.Integer.")
    default = own.default if new.default is None else new.default
    return as_marginal(new, default=default, meaning=new.meaning or own.meaning)


def _largest_sum(priors: list[Marginal]) -> float:
    """Those that are a `Share` have one bound together, and each of the others has its own."""
    together = max((prior.high for prior in priors if isinstance(prior, Share)), default=0)
    return together + sum(prior.high for prior in priors if not isinstance(prior, Share))


def _length_range(length: object, least: int) -> tuple[int, int]:
    given = length if isinstance(length, tuple | list) else [length, length]
    bounds = [whole_number("length", bound, least) for bound in given]
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise InputError(f"length must be a number or a pair (shortest, longest), but it is {length!r}.")
    if bounds[1] > LONGEST:
        raise InputError(f"A length of {bounds[1]:,} is too long: the limit is {LONGEST:,}. Use a shorter period.")
    return bounds[0], bounds[1]
