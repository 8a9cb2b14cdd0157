"""A task: the model, the prior, the moments and the length that every method works from."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, unknown, whole_number
from sbi_abm.models.model import Model
from sbi_abm.models.priors import Marginal, Prior, Share
from sbi_abm.models.registry import find_model
from sbi_abm.moments.pipeline import Moments, MomentsLike, as_table
from sbi_abm.moments.series import as_numbers
from sbi_abm.simulation import seeding, task_record
from sbi_abm.simulation.runner import Runner

LONGEST = 10_000_000
Length = int | tuple[int, int]


class Task:
    """`prior` replaces those entries of the model's own; `fixed` holds parameters constant, and so not inferred."""

    def __init__(
        self,
        model: str | Model = "market",
        moments: MomentsLike | Moments | None = None,
        length: Length = 2500,
        prior: Mapping[str, Marginal] | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> None:
        self.model = find_model(model)
        usual = self.model.moments or ("stylized" if self.model.observes == "returns" else "levels")
        self.moments = Moments(usual if moments is None else moments)
        self.lengths = _length_range(length)
        self.moments.check_length(self.lengths[0])
        for name, given in (("prior", prior), ("fixed", fixed)):
            if not (given is None or hasattr(given, "keys")):
                raise InputError(f"{name} must be a dict by parameter name, but it is {given!r}.")
        self.fixed = {} if fixed is None else dict(fixed)
        for name in [*(prior or {}), *self.fixed]:
            self._check_name(name)
        for name, value in self.fixed.items():
            if not (isinstance(value, Real) and np.isfinite(float(value))):
                raise InputError(f"fixed[{name!r}] must be a finite number, but it is {value!r}.")
            if name in (prior or {}):
                raise InputError(f"{name!r} has both a prior and a fixed value. Give it one or the other.")
            self.fixed[name] = float(value)
        self.prior = self._free_prior(Prior(prior or {}))

    def _check_name(self, name: str) -> None:
        if name not in self.model.prior:
            raise unknown(f"parameter of {self.model.name}:", name, self.model.prior)

    def _free_prior(self, replaced: Prior) -> Prior:
        free: dict[str, Any] = {name: own for name, own in self.model.prior.items() if name not in self.fixed}
        if not free:
            raise InputError("The prior is empty: every parameter is fixed. Leave at least one free to be inferred.")
        shares = {name: own for name, own in self.model.prior.items() if isinstance(own, Share)}
        taken = sum(self.fixed.get(name, 0) for name in shares)
        for name, own in free.items():
            if name in replaced:
                new: Any = replaced[name]
                default = own.default if new.default is None else new.default
                free[name] = replace(new, default=default, meaning=new.meaning or own.meaning)
            elif name in shares:
                free[name] = replace(own, high=own.high - taken)
        largest = {name: free[name].high for name in shares if name in free and not isinstance(free[name], Share)}
        joint = max((free[name].high for name in shares if name in free and name not in largest), default=0)
        if shares and taken + joint + sum(largest.values()) > next(iter(shares.values())).high + 1e-12:
            raise InputError(
                f"Under this prior the shares {', '.join(shares)} can sum to too much. Lower their bounds."
            )
        return Prior(free)

    @property
    def length(self) -> Length:
        """One length, or the range (shortest, longest)."""
        return self.lengths[0] if self.lengths[0] == self.lengths[1] else self.lengths

    @property
    def defaults(self) -> pd.Series:
        """Every parameter of the model: its fixed value, else its default, else the middle of its prior."""
        middle = dict(zip(self.prior, self.prior.from_unit(np.full(len(self.prior), 0.5)), strict=True))
        declared = {name: one.default for name, one in self.prior.items() if one.default is not None}
        return pd.Series(middle | declared | self.fixed)[list(self.model.prior)]

    def __repr__(self) -> str:
        fixed = f", fixed={self.fixed}" if self.fixed else ""
        return f"Task({self.model.name!r}, {self.moments}, length={self.length}, {self.prior}{fixed})"

    def replace(self, **changes: Any) -> "Task":
        """This task with other `moments` or another `length`, or with more entries in `prior` or `fixed`."""
        prior, fixed = dict(changes.pop("prior", {})), dict(changes.pop("fixed", {}))
        fixed = {name: value for name, value in self.fixed.items() if name not in prior} | fixed
        # Shares are left to follow from the new fixed values.
        kept = {name: one for name, one in self.prior.items() if name not in fixed}
        prior = {name: one for name, one in kept.items() if fixed == self.fixed or not isinstance(one, Share)} | prior
        settings: dict = {"model": self.model, "moments": self.moments, "length": self.length} | changes
        return Task(prior=prior, fixed=fixed, **settings)

    def paths(
        self,
        theta: Any = None,
        n: int | None = None,
        seed: int = 0,
        *,
        length: int | None = None,
        threads: int | None = None,
    ) -> np.ndarray:
        """An array (n, length): `n` paths at one set of values, or a path for each row of a table of them.

        Parameters that are not given take their defaults.
        """
        if length is None and self.lengths[0] != self.lengths[1]:
            raise InputError(f"This task serves the lengths {self.length}. Say which you want with length=.")
        length = _length_range(self.lengths[0] if length is None else length)[0]
        table = self._table(theta)
        n = len(table) if n is None else whole_number("n", n)
        if len(table) not in (1, n):
            raise InputError(
                f"Expected one set of parameter values, or one for each of {n} paths, but got {len(table)}."
            )
        runner = Runner(self, threads=threads)
        runner.require_memory(n, 12 * length)
        full = np.broadcast_to(table.to_numpy(float), (n, table.shape[1]))
        return runner.paths(full, seeding.keys(seed, "paths", n), length).astype(float)

    def _table(self, theta: Any) -> pd.DataFrame:
        if theta is None or isinstance(theta, Mapping | pd.Series | pd.DataFrame):
            given = {} if theta is None else dict(theta)
        else:
            given = dict(zip(self.prior, as_table("theta", theta, list(self.prior)).T, strict=True))
        for name, values in given.items():
            self._check_name(name)
            if not (np.size(values) and np.isfinite(as_numbers(values)).all()):
                raise InputError(f"The values of {name!r} must be finite numbers. A rejected fit has none to offer.")
        columns = [np.atleast_1d(as_numbers(given.get(name, default))) for name, default in self.defaults.items()]
        if len({len(column) for column in columns} - {1}) > 1:
            raise InputError("The parameters were given different numbers of values. Give one each, or equally many.")
        return pd.DataFrame(np.column_stack(np.broadcast_arrays(*columns)), columns=list(self.model.prior))

    def to_record(self) -> dict:
        return task_record.write(self)

    @classmethod
    def from_record(cls, record: dict, model: str | Model | None = None, moments: MomentsLike | None = None) -> "Task":
        """A user's own model and moments are supplied again. Where they are not, the task fails only on using them."""
        return cls(*task_record.read(record, model, moments))

    @property
    def can_simulate(self) -> bool:
        functions: list[Callable] = [self.model.function, *self.moments.functions.values()]
        return not any(isinstance(function, task_record.Absent) for function in functions)


def as_task(task: Task | Model | str) -> Task:
    return task if isinstance(task, Task) else Task(task)


def _length_range(length: Length) -> tuple[int, int]:
    bounds = [whole_number("length", one, 2) for one in (length if isinstance(length, tuple | list) else [length] * 2)]
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise InputError(f"length must be a number or a pair (shortest, longest), but it is {length!r}.")
    if bounds[1] > LONGEST:
        raise InputError(f"A length of {bounds[1]:,} is too long: the limit is {LONGEST:,}. Use a shorter period.")
    return bounds[0], bounds[1]
