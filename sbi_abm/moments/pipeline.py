"""The one pipeline from series to moments."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any, cast

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, unknown
from sbi_abm.models.packing import HoldsCode
from sbi_abm.moments import sets
from sbi_abm.moments.catalogue import ONE_SERIES, SETS, define
from sbi_abm.moments.definition import Definition, Layout, Learned, Measure, Role
from sbi_abm.moments.own import Absent, OwnFunction
from sbi_abm.moments.precision import far_from_zero
from sbi_abm.moments.series import as_frame, as_numbers, as_series, check_series, is_bare

MomentsLike = str | Callable | Iterable[str | Callable | Mapping[str, Callable]] | Mapping[str, Callable]
Choice = tuple[str, Callable | None]  # a name, with the user's function if it is not built in
LEARNED = "learned"
SHEDDING = ("default", "signed", LEARNED)  # the sets that hold only what a short series can give
FEWEST_PERIODS = 20  # the default set sheds moments to suit a short series, down to this length


class Moments(HoldsCode):
    """An ordered set of moments of some series. Call it on data for a Series, or on many paths for a DataFrame.

    Args:
        chosen: names, sets and functions; None for the default set. A moment chosen twice is counted once.
        kinds: "returns" or "levels" by the name of each observed series; None for one series.
        inputs: a column for each input and a row for each period, oldest first. Without rows it only names them.
        length: that of the shortest series to be measured, if known. The default set holds only what that can give.
    """

    def __init__(
        self,
        chosen: "MomentsLike | Moments | None" = None,
        kinds: Mapping[str, str] | None = None,
        inputs: pd.DataFrame | None = None,
        length: int | None = None,
    ) -> None:
        if kinds is None and isinstance(chosen, Moments):
            kinds = chosen.kinds
            inputs = chosen.inputs if inputs is None else inputs
        self.inputs: pd.DataFrame | None = inputs
        self.layout = _layout(kinds, inputs)
        self._choices: list[Choice] = list(_choices("default" if chosen is None else chosen))
        self._definitions: dict[str, Definition] = {}
        self._unchosen: set[str] = set()  # those that only the default set brought in
        if isinstance(chosen, Moments) and chosen.layout == self.layout:
            self._definitions = chosen._definitions
            self._unchosen = chosen._unchosen
        else:
            self._add(self._choices, length)
        self._definitions = {
            name: one
            for name, one in self._definitions.items()
            if name not in self._unchosen or length is None or one.shortest <= max(length, FEWEST_PERIODS)
        }
        if not self._definitions:
            raise InputError(f"No moments were chosen. Name some, or one of the sets {', '.join(SETS)}.")

    @classmethod
    def given(cls, names: Iterable[str]) -> "Moments":
        """Bare numbers with these names, which a simulator gives and nothing here computes."""
        return cls(names, {})

    def _add(self, choices: Iterable[Choice], length: int | None = None) -> None:
        for choice, function in choices:
            for name, definition in self._define(choice, function, length).items():
                known = self._definitions.get(name)
                if known and (not self.kinds or _function_of(known) is not function):
                    raise InputError(f"Two different moments are called {name!r}. Name them apart.")
                if choice not in SHEDDING:
                    self._unchosen.discard(name)
                elif not known:
                    self._unchosen.add(name)
                if not known or known.role == "witness":
                    self._definitions[name] = definition

    def _define(self, name: str, function: Callable | None, length: int | None) -> dict[str, Definition]:
        if not self.kinds:
            if function is not None or name == "default":
                raise InputError("There is no series to measure, so moments must be the names of the numbers given.")
            return {name: Definition(_not_computed, (), "", shortest=1)}
        if function is not None:
            return OwnFunction.tried(name, function, self.layout, length).definitions()
        if name == LEARNED:
            facts = {member: define(member, self.layout) for member in sets.default(self.layout)}
            unlearnt = Definition(_not_learnt, (), "", self.layout.series, 2, role="learned")
            return {member: replace(fact, role="witness") for member, fact in facts.items()} | {LEARNED: unlearnt}
        return {member: define(member, self.layout) for member in sets.expand(name, self.layout)}

    def _holding(self, definitions: dict[str, Definition]) -> "Moments":
        """Other moments of the same series."""
        other = Moments(self)
        other._definitions = definitions
        other._unchosen = self._unchosen & set(definitions)
        other._choices = [
            (one.measure.name, one.measure.function) if isinstance(one.measure, OwnFunction) else (name, None)
            for name, one in definitions.items()
            if one.role not in ("learned", "witness")
        ]
        other._choices += [(LEARNED, None)] * bool(other._has("learned").any())
        return other

    @property
    def kinds(self) -> dict[str, str]:
        """The kind of each series, by name. It is empty for given moments."""
        return dict(zip(self.layout.series, self.layout.kinds, strict=True))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self._definitions)

    @cached_property
    def functions(self) -> dict[str, Callable]:
        """The user's function behind each moment that is not built in."""
        return {name: own for name, one in self._definitions.items() if (own := _function_of(one)) is not None}

    def _has(self, *roles: Role) -> np.ndarray:
        return np.array([one.role in roles for one in self._definitions.values()])

    @cached_property
    def is_fact(self) -> np.ndarray:
        """For each moment, whether a verdict judges it. Signs of blemishes and learned summaries are not facts."""
        return self._has("fact", "witness")

    @cached_property
    def is_sign(self) -> np.ndarray:
        return self._has("sign")

    @cached_property
    def is_witness(self) -> np.ndarray:
        """For each moment, whether it is a fact that only came along with learned summaries, for the verdict."""
        return self._has("witness")

    @property
    def awaits_learning(self) -> bool:
        return LEARNED in self._definitions and LEARNED not in self.functions

    @cached_property
    def summaries(self) -> Learned | None:
        """The learned summaries among these moments, once they have been learnt."""
        measures = [one.measure for one in self._definitions.values() if one.role == "learned"]
        return cast(Learned, measures[0]) if measures and not self.awaits_learning else None

    def with_summaries(self, summaries: Learned) -> "Moments":
        """These moments, with these learned ones in place of any others."""
        definitions = {name: one for name, one in self._definitions.items() if one.role != "learned"}
        for place, name in enumerate(summaries.names):
            definitions[name] = Definition(summaries, (place,), "learned", self.layout.series, 2, role="learned")
        return self._holding(definitions)

    def named(self) -> "Moments":
        """These moments without the learned ones."""
        return self._holding({name: one for name, one in self._definitions.items() if one.role != "learned"})

    def general(self, length: int) -> "Moments":
        """The statistics of such series that learned summaries start from, as far as this length allows."""
        names = [name for name in sets.general(self.layout) if define(name, self.layout).shortest <= length]
        return Moments(names, self.kinds, self.inputs)

    @property
    def can_compute(self) -> bool:
        """False where a file named a user's function that was not supplied again."""
        return not any(isinstance(function, Absent) for function in self.functions.values())

    @property
    def shortest(self) -> int:
        return max(one.shortest for one in self._definitions.values())

    @cached_property
    def dimensions(self) -> np.ndarray:
        """Above zero for the moments that measure the size of a series: the power of its unit."""
        return np.array(
            [
                one.measure.dimensions[one.key] if isinstance(one.measure, OwnFunction) else one.dimension
                for one in self._definitions.values()
            ]
        )

    def meaning(self, name: str) -> str:
        return self._definitions[name].meaning

    def series_of(self, name: str) -> tuple[str, ...]:
        """The series that a moment is about. A user's function reads all of them."""
        return self._definitions[name].series

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __repr__(self) -> str:
        return f"Moments({', '.join(self.names)})"

    def __call__(self, data: Any) -> Any:
        """Checks and measures data.

        Args:
            data: for one series, that series, an array (n, length), or a frame with an asset in each column.
                For several, a frame with a column named for each, an array (length, k) or an array (n, length, k).

        Returns:
            A Series by moment; for many paths or assets, a DataFrame with a row for each.
        """
        if not self.kinds:
            _not_computed()
        series = self.layout.series
        if isinstance(data, Mapping) or (isinstance(data, pd.DataFrame) and not is_bare(data)):
            is_unnamed = series[0] not in data or series[0] in ("returns", "levels")
            if isinstance(data, pd.DataFrame) and self.layout.is_single and is_unnamed:
                assets = np.array([as_series(column) for _, column in data.items()])
                return self(assets).set_axis(data.columns)
            return self._of_frame(as_frame(data, series, self.layout.inputs))
        if len(series) == 1 and isinstance(data, pd.DataFrame) and data.shape[1] == 1:
            return self(as_numbers(data).T).set_axis(data.columns)
        values = as_numbers(data)
        if len(series) == 1 and values.ndim == 1:
            one = as_series(data)
            return self._of_frame(one.to_frame(series[0])).rename(one.name)
        if len(series) > 1 and values.shape[1:] == (len(series),):
            return self._of_frame(pd.DataFrame(values, columns=series))
        if len(series) == 1 and values.ndim == 2:
            values = values[:, :, None]
        if values.shape[2:] != (len(series),):
            expected = "one series or an array (n, length)"
            if len(series) > 1:
                expected = f"a column for each of {', '.join(series)}"
            raise InputError(f"Expected {expected}, but got shape {values.shape}.")
        self.check_length(values.shape[1])
        return pd.DataFrame(self.compute(values.transpose(0, 2, 1)), columns=self.names)

    def _of_frame(self, frame: pd.DataFrame) -> pd.Series:
        """From the series as columns. The inputs are the frame's own, or else this set's, by date if both have them."""
        self.check_length(len(frame))
        for name in self.layout.series:
            check_series(frame[name], "The series" if self.layout.is_single else f"The series {name!r}")
        if self.inputs is None or self.inputs.empty or set(self.layout.inputs) <= set(frame):
            frame = as_frame(frame, self.layout.rows)
        elif isinstance(frame.index, pd.DatetimeIndex) and isinstance(self.inputs.index, pd.DatetimeIndex):
            if len(lacking := frame.index.difference(self.inputs.index)):
                raise InputError(f"The inputs have no row for {lacking[0]}. Give inputs that cover the data.")
            frame = frame[list(self.layout.series)].join(self.inputs)
        else:
            frame = frame[list(self.layout.series)]
        return pd.Series(self.compute(frame.to_numpy().T[None])[0], index=self.names)

    def compute(self, paths: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
        """Measures paths, unchecked.

        Args:
            paths: an array (n, k, length), or (n, length) for one series. Further rows after the k series stand in
                for the inputs.
            lengths: the periods of each path that count; all by default.

        Returns:
            An array (n, moments). A path that is not finite up to its length gives NaNs.
        """
        lengths = np.require(np.full(len(paths), paths.shape[-1]) if lengths is None else lengths, np.int64, ["C", "W"])
        values = np.empty((len(paths), len(self)))
        with np.errstate(all="ignore"):
            paths = self._with_inputs(paths[:, None] if paths.ndim == 2 else paths, lengths)
            single = np.require(paths, np.float32, ["C", "W"])
            far = far_from_zero(paths, lengths)[:, :, None]
            precise = np.where(far, paths, single) if far.any() else single
            for measure, (columns, keys) in self._plan.items():
                values[:, columns] = measure(precise if isinstance(measure, OwnFunction) else single, lengths, keys)
            if far.any():  # the moments that ignore the level are taken again without it
                changes = np.require(precise - far * precise[:, :, :1], np.float32, ["C"])
                free = [column for column, one in enumerate(self._definitions.values()) if one.ignores_level]
                if free:
                    values[:, free] = self.only(self.names[column] for column in free).compute(changes, lengths)
        if not self.layout.is_single:  # each measure sees only the rows that it reads
            counts = np.arange(paths.shape[2]) < lengths[:, None]
            values[(counts & ~np.isfinite(single).all(axis=1)).any(axis=1)] = np.nan
        return values

    def _with_inputs(self, paths: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The paths with every row of the layout."""
        if self.inputs is not None and self.layout.inputs and paths.shape[1] == len(self.layout.series):
            longest = lengths.max(initial=0)
            if len(self.inputs) < longest:
                raise InputError(
                    f"The inputs ({', '.join(self.layout.inputs)}) have {len(self.inputs):,} rows, but the series "
                    f"have {longest:,}. Give a row of inputs for each period."
                )
            inputs = self.inputs.to_numpy(float)[:longest].T
            if not far_from_zero(inputs[None], np.array([longest])).any():
                inputs = inputs.astype(np.float32)
            paths = np.hstack([paths[:, :, :longest], np.broadcast_to(inputs, (len(paths), *inputs.shape))])
        if self.kinds and paths.shape[1] != len(self.layout.rows):
            raise InputError(f"Expected the series {', '.join(self.layout.series)}, but a path has {paths.shape[1]}.")
        return paths

    @cached_property
    def _plan(self) -> dict[Measure, tuple[list[int], np.ndarray]]:
        """For each measure, the columns that it fills and their keys."""
        definitions = list(self._definitions.values())
        columns: dict[Measure, list[int]] = {}
        for column, one in enumerate(definitions):
            columns.setdefault(one.measure, []).append(column)
        return {
            measure: (its, np.array([definitions[column].key for column in its], np.int64))
            for measure, its in columns.items()
        }

    def check_length(self, length: int) -> None:
        if length < self.shortest:
            demanding = [name for name, one in self._definitions.items() if one.shortest > length]
            raise InputError(
                f"A series of {length:,} values is too short: these moments need {self.shortest:,}. "
                f"Use a longer series, or moments other than {', '.join(demanding[:6])}."
            )

    def mask(self, without: Iterable[str] | str = ()) -> np.ndarray:
        """True for each moment that is not among `without`. A bare name, such as `hill`, means it for every series."""
        left_out: set[str] = set()
        for name in [without] if isinstance(without, str) else without or ():
            found = [name] if name in self.names else [one for one in self.names if one.startswith(f"{name}[")]
            if not found:
                raise unknown("moment to leave out", name, self.names)
            left_out.update(found)
        if left_out == set(self.names):
            raise InputError("Every moment was left out. Keep at least one.")
        return np.array([name not in left_out for name in self.names])

    def only(self, names: Iterable[str]) -> "Moments":
        """These moments, in this order. Built-in ones need not be among the present ones."""
        return self._holding({name: self._definitions.get(name) or define(name, self.layout) for name in names})

    def plus(self, names: Iterable[str]) -> "Moments":
        """These moments, followed by those of `names` that are not yet among them."""
        new = [name for name in names if name not in self.names]
        added = Moments(new, self.kinds, self.inputs)._definitions if new else {}
        return self._holding(self._definitions | {name: one for name, one in added.items() if name not in self.names})

    def facts(self, length: int) -> "Moments":
        """These moments, followed by the facts that are always shown and the signs of blemishes, length allowing."""
        shown = sets.always_shown(self.layout) + sets.signs(self.layout) if self.kinds else []
        return self.plus(name for name in shown if define(name, self.layout).shortest <= length)

    def to_record(self) -> dict:
        """The entries of a stored task: the names, and for each of a user's moments its values on fixed series."""
        signatures = {
            name: one.measure.signature(*one.key)
            for name, one in self._definitions.items()
            if isinstance(one.measure, OwnFunction)
        }
        record = {"moments": list(self.names), "own_moments": signatures}
        if self.summaries is None:
            return record
        witnesses = list(compress(self.names, self.is_witness))
        return record | {"summaries": self.summaries.to_record(), "witnesses": witnesses}

    @classmethod
    def from_record(
        cls,
        record: Mapping,
        supplied: Any = None,
        kinds: Mapping[str, str] | None = None,
        inputs: pd.DataFrame | None = None,
        restore: Callable[[dict, Layout], Learned] | None = None,
    ) -> "Moments":
        """The moments of a stored task. A user's own are taken from `supplied`, or else fail on being computed.

        `restore` makes learned summaries from their record.
        """
        if kinds is not None and not kinds:
            return cls.given(record["moments"])
        moments = cls("mean", kinds, inputs)
        length = record["lengths"][0] if "lengths" in record else None
        own: dict[str, Definition] = {}
        for name, function in _choices([supplied]):
            if function is not None:
                own |= moments._define(name, function, length)
        definitions = {}
        summaries = restore(record["summaries"], moments.layout) if restore and "summaries" in record else None
        if summaries is not None:
            own |= moments.with_summaries(summaries)._definitions
        for name in record["moments"]:
            if summaries is not None and name in summaries.names:
                definitions[name] = own[name]
            elif name in record.get("witnesses", ()):
                definitions[name] = replace(define(name, moments.layout), role="witness")
            elif name not in record["own_moments"]:
                definitions[name] = define(name, moments.layout)
            elif name in own:
                definitions[name] = own[name]
            else:
                absent = Absent(f"moment {name!r}", "moments", record["own_moments"][name])
                definitions |= moments._define(name, absent, length)
        moments = moments._holding(definitions)
        for name, signature in moments.to_record()["own_moments"].items():
            now = np.array(signature, float)
            if not np.allclose(now, np.array(record["own_moments"][name], float), rtol=1e-3, atol=0, equal_nan=True):
                raise InputError(
                    f"The moment {name!r} has changed since this file was made. Use the original, or simulate again."
                )
        return moments


def _layout(kinds: Mapping[str, str] | None, inputs: pd.DataFrame | None) -> Layout:
    layout = ONE_SERIES if kinds is None else Layout(tuple(kinds), tuple(kinds.values()))
    layout = replace(layout, inputs=() if inputs is None else tuple(inputs.columns))
    for name in () if layout.is_single else layout.rows:
        if not str(name).isidentifier() or layout.rows.count(name) > 1:
            raise InputError(f"Series and inputs need distinct names of letters, digits and _, but one is {name!r}.")
    return layout


def _choices(chosen: object) -> Iterator[Choice]:
    if isinstance(chosen, Moments):
        yield from chosen._choices
    elif isinstance(chosen, str):
        yield chosen, None
    elif isinstance(chosen, Mapping):
        yield from chosen.items()
    elif callable(chosen):
        yield getattr(getattr(chosen, "func", chosen), "__name__", type(chosen).__name__), chosen
    elif isinstance(chosen, Iterable):
        for item in chosen:
            yield from () if item is None else _choices(item)
    else:
        raise InputError(f"A moment is a name or a function of the series, but got {chosen!r}.")


def _function_of(definition: Definition) -> Callable | None:
    return definition.measure.function if isinstance(definition.measure, OwnFunction) else None


def _not_computed(*arguments: np.ndarray) -> np.ndarray:
    raise InputError("These moments are given, not computed from a series. Pass their values, as sa.Observed({...}).")


def _not_learnt(*arguments: np.ndarray) -> np.ndarray:
    raise InputError("These summaries have not been learnt yet. Simulate a bank, and use bank.task.moments.")


def as_table(what: str, table: Any, names: list[str]) -> np.ndarray:
    """A new array (rows, names), from columns by name where they have names and otherwise by position."""
    if isinstance(table, pd.DataFrame | pd.Series | dict):
        if missing := [name for name in names if name not in table]:
            if missing[0].startswith(f"{LEARNED}_"):
                raise InputError(f"{what} were not learnt with this posterior's. Make them with its own `task`.")
            raise InputError(f"{what} lacks {', '.join(missing)}. Give every one of {', '.join(names)}.")
        table = np.column_stack([as_numbers(table[name]) for name in names])
    values = np.array(as_numbers(table), float, ndmin=2)
    if values.shape[1:] != (len(names),) or not len(values):
        raise InputError(f"{what} needs a column for each of {', '.join(names)}, but has shape {values.shape}.")
    return values
