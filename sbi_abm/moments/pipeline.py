"""The one pipeline from series to moments."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, ModelError, unknown
from sbi_abm.kernels.compiler import cached
from sbi_abm.moments import statistics
from sbi_abm.moments.catalogue import AUXILIARIES, SETS, define
from sbi_abm.moments.probes import dimension
from sbi_abm.moments.series import as_numbers, as_series

MomentsLike = str | Callable | Iterable[str | Callable] | Mapping[str, Callable]


@cache
def _measure() -> Callable:
    return cached(statistics.measure)


class Moments:
    """An ordered set of moments. Call it on one series for a Series, or on an array (n, length) for a DataFrame."""

    def __init__(self, chosen: "MomentsLike | Moments") -> None:
        entries = list(_entries(chosen))
        self.names = tuple(name for name, _ in entries)
        if not entries:
            raise InputError(f"No moments were chosen. Name some, or one of the sets {', '.join(SETS)}.")
        if twice := [name for i, name in enumerate(self.names) if name in self.names[:i]]:
            raise InputError(
                f"The moment {twice[0]!r} is listed twice. List it once, and name your own functions apart."
            )
        self.functions = {name: function for name, function in entries if function is not None}
        self.definitions = {name: define(name) for name, function in entries if function is None}
        self.shortest = max((one.shortest for one in self.definitions.values()), default=2)
        plans = {name: one.plan for name, one in self.definitions.items() if one.plan}
        self._plan = np.array(list(plans.values()), np.int64).reshape(-1, 4)
        self._planned = [self.names.index(name) for name in plans]

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Any:
        return iter(self.names)

    def __repr__(self) -> str:
        return f"Moments({', '.join(self.names)})"

    def __call__(self, series: Any) -> Any:
        # A frame with dates or names holds a series in each column; any other is an array of paths.
        if isinstance(series, pd.DataFrame) and (series.shape[1] == 1 or not _is_bare(series)):
            columns = np.array([as_series(column) for _, column in series.items()])
            return self(columns).set_axis(series.columns)
        values = as_numbers(series)
        if values.ndim not in (1, 2):
            raise InputError(f"Expected one series or an array (n, length), but got shape {values.shape}.")
        self.check_length(values.shape[-1])
        if values.ndim == 2:
            return pd.DataFrame(self.compute(values), columns=self.names)
        series = as_series(series)
        _check_series(series.to_numpy(), series.index)
        return pd.Series(self.compute(series.to_numpy()[None])[0], index=self.names, name=series.name)

    def compute(self, paths: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
        """An array (n, moments), unchecked. A path that is not finite up to its length gives NaNs."""
        lengths = np.full(len(paths), paths.shape[1]) if lengths is None else lengths
        moments, measured = np.empty((len(paths), len(self))), np.empty((len(paths), len(self._plan)))
        with np.errstate(all="ignore"):
            single, lengths = np.require(paths, np.float32, ["C", "W"]), np.require(lengths, np.int64, ["C", "W"])
            _measure()(single, lengths, self._plan, measured)
            moments[:, self._planned] = measured
            for auxiliary in AUXILIARIES:
                if wanted := {i: name for i, name in enumerate(auxiliary.meanings) if name in self.definitions}:
                    columns = [self.names.index(name) for name in wanted.values()]
                    moments[:, columns] = auxiliary(single, lengths)[:, list(wanted)]
            for name, function in self.functions.items():
                values = [_apply(name, function, path[:n]) for path, n in zip(single, lengths, strict=True)]
                moments[:, self.names.index(name)] = values
        return moments

    def meaning(self, name: str) -> str:
        if name in self.functions:
            return (self.functions[name].__doc__ or "").strip().partition("\n")[0]
        return self.definitions[name].meaning

    @cached_property
    def dimensions(self) -> np.ndarray:
        """Above zero for the moments that measure the scale of the series: the power of its unit."""
        own = {name: dimension(function) for name, function in self.functions.items()}
        return np.array([own[name] if name in own else self.definitions[name].dimension for name in self.names])

    def check_length(self, length: int) -> None:
        if length < self.shortest:
            demanding = [name for name, one in self.definitions.items() if one.shortest > length]
            raise InputError(
                f"A series of {length:,} values is too short: these moments need {self.shortest:,}. "
                f"Use a longer series, or moments other than {', '.join(demanding[:6])}."
            )

    def mask(self, without: Iterable[str] | str = ()) -> np.ndarray:
        """True for each moment that is not among `without`."""
        without = [without] if isinstance(without, str) else list(without or ())
        for name in without:
            if name not in self.names:
                raise unknown("moment to leave out", name, self.names)
        if set(without) == set(self.names):
            raise InputError("Every moment was left out. Keep at least one.")
        return np.array([name not in without for name in self.names])

    def only(self, names: Iterable[str]) -> "Moments":
        entries: dict = {name: self.functions.get(name) for name in names}
        return Moments(entries)

    def plus(self, names: Iterable[str]) -> "Moments":
        """These moments, followed by those of `names` that are not yet among them."""
        return Moments([self, *(name for name in dict.fromkeys(names) if name not in self.names)])


def _is_bare(frame: pd.DataFrame) -> bool:
    return pd.api.types.is_integer_dtype(frame.index) and pd.api.types.is_integer_dtype(frame.columns)


def _entries(chosen: Any) -> Iterable[tuple[str, Callable | None]]:
    if isinstance(chosen, Moments):
        yield from ((name, chosen.functions.get(name)) for name in chosen.names)
    elif isinstance(chosen, str):
        yield from ((name, None) for name in SETS.get(chosen, [chosen]))
    elif isinstance(chosen, Mapping):
        yield from chosen.items()
    elif callable(chosen):
        yield getattr(getattr(chosen, "func", chosen), "__name__", type(chosen).__name__), chosen
    elif isinstance(chosen, Iterable):
        for item in chosen:
            yield from _entries(item)
    else:
        raise InputError(f"A moment is a name or a function of the series, but got {chosen!r}.")


def _apply(name: str, function: Callable, path: np.ndarray) -> float:
    if not np.isfinite(path).all():
        return np.nan
    try:
        return float(function(path.astype(float)))
    except InputError:
        raise
    except Exception as error:
        message = f"The moment {name!r} must turn a series into one number, but raised {type(error).__name__}: {error}"
        raise ModelError(message) from error


def as_table(what: str, table: Any, names: list[str]) -> np.ndarray:
    """A new array (rows, names), from columns by name where they have names and otherwise by position."""
    if isinstance(table, pd.DataFrame | pd.Series | dict):
        if missing := [name for name in names if name not in table]:
            raise InputError(f"{what} lacks {', '.join(missing)}. Give every one of {', '.join(names)}.")
        table = np.column_stack([as_numbers(table[name]) for name in names])
    values = np.array(as_numbers(table), float, ndmin=2)
    if values.shape[1:] != (len(names),) or not len(values):
        raise InputError(f"{what} needs a column for each of {', '.join(names)}, but has shape {values.shape}.")
    return values


def _check_series(values: np.ndarray, index: pd.Index) -> None:
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        where = index[bad[0]] if isinstance(index, pd.DatetimeIndex) else f"position {bad[0]}"
        raise InputError(
            f"The series has {len(bad):,} NaN or infinite values, the first at {where}. "
            "Drop them, or read the prices with sa.read_returns, which bridges gaps."
        )
    if values.var() <= statistics.RESOLUTION * values.mean() ** 2:
        raise InputError("The series is constant, or varies only beyond its sixth digit. Check the column chosen.")
