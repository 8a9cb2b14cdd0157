"""`Moments`: the one way from series to moments. `choices` defines them, and a `Meter` takes them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import cast

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, unknown
from sbi_abm.models.packing import HoldsCode
from sbi_abm.moments import choices, sets
from sbi_abm.moments.catalogue import ONE_SERIES, SETS, define
from sbi_abm.moments.choices import Choice, Definitions
from sbi_abm.moments.definition import LEARNED, Layout, Learned, Role
from sbi_abm.moments.meter import Meter
from sbi_abm.moments.own import Absent, OwnFunction
from sbi_abm.moments.series import TableLike, as_frame, as_numbers, as_series, check_series, is_bare

MomentsLike = str | Callable | Iterable[str | Callable | Mapping[str, Callable]] | Mapping[str, Callable]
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
        self._choices: list[Choice] = list(_as_choices("default" if chosen is None else chosen))
        self._definitions: Definitions
        self._sheddable: set[str]
        if isinstance(chosen, Moments) and chosen.layout == self.layout:
            self._definitions = chosen._definitions
            self._sheddable = chosen._sheddable
        else:
            self._definitions, self._sheddable = choices.define_choices(self._choices, self.layout, length)
        if length is not None:
            self._definitions = {
                name: definition
                for name, definition in self._definitions.items()
                if name not in self._sheddable or definition.shortest <= max(length, FEWEST_PERIODS)
            }
        if not self._definitions:
            raise InputError(f"No moments were chosen. Name some, or one of the sets {', '.join(SETS)}.")

    @classmethod
    def given(cls, names: Iterable[str]) -> "Moments":
        """Bare numbers with these names, which a simulator gives and nothing here computes."""
        return cls(names, {})

    def _holding(self, definitions: Definitions) -> "Moments":
        """Other moments of the same series."""
        other = Moments(self)
        other._definitions = definitions
        other._sheddable = self._sheddable & set(definitions)
        other._choices = choices.choices_behind(definitions)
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
        functions = {name: choices.function_of(one) for name, one in self._definitions.items()}
        return {name: function for name, function in functions.items() if function is not None}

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
        return self._holding(self._named_definitions | choices.define_summaries(summaries, self.layout))

    def named(self) -> "Moments":
        """These moments without the learned ones."""
        return self._holding(self._named_definitions)

    @property
    def _named_definitions(self) -> Definitions:
        return {name: one for name, one in self._definitions.items() if one.role != "learned"}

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

    def __call__(self, data: TableLike) -> pd.Series | pd.DataFrame:
        """Checks and measures data.

        Args:
            data: for one series, that series, an array (n, length), or a frame with an asset in each column.
                For several, a frame with a column named for each, an array (length, k) or an array (n, length, k).

        Returns:
            A Series by moment; for many paths or assets, a DataFrame with a row for each.
        """
        if not self.kinds:
            choices.not_computed()
        if isinstance(data, Mapping):
            return self._of_frame(as_frame(data, self.layout.series, self.layout.inputs))
        if isinstance(data, pd.DataFrame):
            if self._holds_assets(data):
                assets = np.array([as_series(column) for _, column in data.items()])
                return self._of_array(assets).set_axis(data.columns)
            if not is_bare(data):
                return self._of_frame(as_frame(data, self.layout.series, self.layout.inputs))
            if len(self.layout.series) == 1 and data.shape[1] == 1:
                return self._of_array(as_numbers(data).T).set_axis(data.columns)
        values = as_numbers(data)
        if len(self.layout.series) == 1 and values.ndim == 1:
            series = as_series(data)
            return self._of_frame(series.to_frame(self.layout.series[0])).rename(series.name)
        return self._of_array(values)

    def _holds_assets(self, frame: pd.DataFrame) -> bool:
        """Whether each column is an asset: there is one series, and the frame has no column of its own name."""
        name = self.layout.series[0]
        is_named = name in frame and name not in ("returns", "levels")
        return self.layout.is_single and not is_named and not is_bare(frame)

    def _of_array(self, values: np.ndarray) -> pd.Series | pd.DataFrame:
        """From several series (length, k), or from paths: (n, length) of one series, or (n, length, k)."""
        series = self.layout.series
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
        if lengths is None:
            lengths = np.full(len(paths), paths.shape[-1])
        if paths.ndim == 2:
            paths = paths[:, None]
        return self._meter(paths, np.require(lengths, np.int64, ["C", "W"]))

    @cached_property
    def _meter(self) -> Meter:
        return Meter(list(self._definitions.values()), self.layout, self.inputs)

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
            of_each_series = [one for one in self.names if one.startswith(f"{name}[")]
            found = [name] if name in self.names else of_each_series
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
        record = {"moments": list(self.names), "own_moments": choices.signatures(self._definitions)}
        if self.summaries is None:
            return record
        witnesses = list(compress(self.names, self.is_witness))
        return record | {"summaries": self.summaries.to_record(), "witnesses": witnesses}

    @classmethod
    def from_record(
        cls,
        record: Mapping,
        supplied: MomentsLike | Iterable[MomentsLike | None] | None = None,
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
        layout = moments.layout
        learned = {}
        if restore and "summaries" in record:
            learned = choices.define_summaries(restore(record["summaries"], layout), layout)
        return moments._holding(choices.define_stored(record, _as_choices([supplied]), layout, learned))


def _layout(kinds: Mapping[str, str] | None, inputs: pd.DataFrame | None) -> Layout:
    layout = ONE_SERIES if kinds is None else Layout(tuple(kinds), tuple(kinds.values()))
    layout = replace(layout, inputs=() if inputs is None else tuple(inputs.columns))
    if not layout.is_single:  # their names go into those of the moments
        for name in layout.rows:
            if not str(name).isidentifier() or layout.rows.count(name) > 1:
                raise InputError(
                    f"Series and inputs need distinct names of letters, digits and _, but one is {name!r}."
                )
    return layout


def _as_choices(chosen: object) -> Iterator[Choice]:
    if isinstance(chosen, Moments):
        yield from chosen._choices
    elif isinstance(chosen, str):
        yield Choice(chosen)
    elif isinstance(chosen, Mapping):
        yield from (Choice(name, function) for name, function in chosen.items())
    elif callable(chosen):
        named = getattr(chosen, "func", chosen)  # a partial has no name of its own
        yield Choice(getattr(named, "__name__", type(chosen).__name__), chosen)
    elif isinstance(chosen, Iterable):
        for item in chosen:
            if item is not None:
                yield from _as_choices(item)
    else:
        raise InputError(f"A moment is a name or a function of the series, but got {chosen!r}.")
