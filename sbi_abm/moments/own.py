"""A user's own moments: calling the function, and what can be learnt of it by trying it on fixed series."""

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, cast

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, ModelError
from sbi_abm.moments.definition import Definition, Layout

# One series like returns and one like levels. Stored files hold values on these, so they must never change.
_WAVES = np.sin(np.arange(2000) ** 2 * 0.618)
_RETURNS = 0.05 + (_WAVES + _WAVES**5) * (1.2 + np.sin(np.arange(2000) / 40))
_PROBES = _RETURNS, 10 + np.abs(np.cumsum(_RETURNS - _RETURNS.mean()))

Signature = list[float | None]


class Absent:
    """Stands in for a user's function that a file names but does not hold."""

    def __init__(self, what: str, argument: str, signature: Signature | None = None) -> None:
        self.__doc__ = ""
        self.signature = signature
        self.message = f"The {what} is your own code, which no file holds. Supply it on loading, with {argument}=."

    def __call__(self, *arguments: object) -> NoReturn:
        raise InputError(self.message)


class Columns(np.ndarray):
    """An array (length, series) that also gives a series, or an input, by name. What is made from it is plain."""

    by_name: Mapping[str, np.ndarray] = {}

    @classmethod
    def of(cls, rows: np.ndarray, layout: Layout) -> "Columns":
        columns = cast(Columns, rows[: len(layout.series)].T.view(cls))
        columns.by_name = dict(zip(layout.rows, rows, strict=True))
        return columns

    def __getitem__(self, key: Any) -> Any:
        return self.by_name[key] if isinstance(key, str) else np.asarray(self)[key]

    def __array_wrap__(self, array: np.ndarray, context: object = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]


@dataclass(frozen=True, eq=False)
class OwnFunction:
    """Measures paths with a user's function. A key is the place of a number in its result."""

    name: str
    function: Callable
    layout: Layout
    labels: tuple[str, ...] = ()  # of the numbers in a vector; none for a single number

    @classmethod
    def tried(cls, name: str, function: Callable, layout: Layout, length: int | None) -> "OwnFunction":
        """With the labels of its result. A function that fails on every probe is taken to give one number."""
        untried = cls(name, function, layout)
        for periods in (length or len(_RETURNS), len(_RETURNS)):
            for probe in _PROBES:
                result = untried._quietly(np.resize(probe, periods))
                if result is not None and not _is_undefined(result):
                    return cls(name, function, layout, tuple(result) if list(result) != [""] else ())
        return untried

    def definitions(self) -> dict[str, Definition]:
        meaning = (self.function.__doc__ or "").strip().partition("\n")[0]
        names = [f"{self.name}_{label}" for label in self.labels] or [self.name]
        return {name: Definition(self, (place,), meaning, self.layout.series, 2) for place, name in enumerate(names)}

    def __call__(self, paths: np.ndarray, lengths: np.ndarray, keys: np.ndarray) -> np.ndarray:
        values = np.full((len(paths), len(self.labels) or 1), np.nan)
        for row, (path, length) in enumerate(zip(paths, lengths, strict=True)):
            if np.isfinite(path[:, :length]).all():
                values[row] = self._checked(path[:, :length])
        return values[:, keys[:, 0]]

    def signature(self, place: int) -> Signature | None:
        """Changes when the function does. It holds None where the function fails or is random."""
        if isinstance(self.function, Absent):
            return self.function.signature
        return [_as_stored(self._repeatable(probe)[place]) for probe in _PROBES]

    @cached_property
    def dimensions(self) -> np.ndarray:
        """For each number, 1 or 2 if it measures size, as a standard deviation or a variance does; otherwise 0."""
        plain = self._repeatable(_RETURNS)
        tripled = self._repeatable(3 * _RETURNS)
        powers = np.select([np.isclose(tripled, 3**power * plain) for power in (1, 2)], [1, 2])
        is_size = (plain > 0) & (self._repeatable(-_RETURNS) > 0)
        # A maximum or a drawdown has the unit of size too, but one period can set it.
        for crash in (-100, 100):
            is_size &= self._repeatable(np.append(_RETURNS[:-1], crash)) < 2.5**powers * plain
        return powers * is_size

    def _result(self, path: np.ndarray) -> dict[str, float]:
        """The function's numbers by label, for a path (series + inputs, length). One number has the label ""."""
        rows = path.astype(float)
        result = self.function(rows[0] if len(self.layout.series) == 1 else Columns.of(rows, self.layout))
        if isinstance(result, Mapping | pd.Series):
            return {re.sub(r"[\s,]+", "_", str(key)): float(value) for key, value in result.items()}
        numbers = [float(value) for value in np.ravel(result)]
        return {"": numbers[0]} if len(numbers) == 1 else {str(place): value for place, value in enumerate(numbers)}

    def _checked(self, path: np.ndarray) -> list[float]:
        try:
            result = self._result(path)
        except InputError:
            raise
        except Exception as error:
            given = "a series" if len(self.layout.series) == 1 else f"the series {', '.join(self.layout.series)}"
            raise ModelError(
                f"The moment {self.name!r} must turn {given} into one number or a vector, but raised "
                f"{type(error).__name__}: {error}"
            ) from error
        if _is_undefined(result) or (not self.labels and len(result) == 1):
            return list(result.values())
        if set(result) != set(self.labels) or not result:
            raise ModelError(
                f"The moment {self.name!r} gave {len(result):,} numbers here, but others or an error on a trial "
                "series. Make it return the same ones for any series."
            )
        return [result[label] for label in self.labels]

    def _quietly(self, probe: np.ndarray) -> dict[str, float] | None:
        """The result on a path made from the probe, whose rows differ and are correlated."""
        later_rows = [(probe + row * np.roll(probe, 101 * row)) / 2 for row in range(1, len(self.layout.rows))]
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                return self._result(np.array([probe, *later_rows]))
        except Exception:  # the probe may be nothing like the series that the function was written for
            return None

    def _repeatable(self, probe: np.ndarray) -> np.ndarray:
        """The numbers on a probe: NaN where the function fails, or gives another the second time."""
        results = [self._quietly(probe) or {} for _ in range(2)]
        first, again = np.array([[result.get(label, np.nan) for label in self.labels or [""]] for result in results])
        return np.where((first == again) & np.isfinite(first), first, np.nan)


def _as_stored(value: float) -> float | None:
    """To five digits, and with what is only rounding as zero."""
    if np.isnan(value):
        return None
    return float(f"{value:.5g}") if abs(value) > 1e-12 else 0.0


def _is_undefined(result: dict[str, float]) -> bool:
    """A lone NaN, which may stand for a whole vector."""
    return list(result) == [""] and bool(np.isnan(result[""]))
