"""The names and kinds of what a model gives, and what it returned as an array in their order."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, ModelError, unknown

KINDS = ("returns", "levels")
Observes = str | Sequence[str] | Mapping[str, str]


def as_names(argument: str, names: Iterable[str] | None) -> tuple[str, ...]:
    """The names given as `argument`, checked. None gives none."""
    if isinstance(names, str):
        raise InputError(f"{argument}= takes a list of names: write {argument}=[{names!r}].")
    if not (names is None or isinstance(names, Iterable)) or isinstance(names, set | frozenset):
        raise InputError(f"{argument}= takes a list of names, in order, but it is {names!r}.")
    listed = () if names is None else tuple(names)
    for position, name in enumerate(listed):
        if not (isinstance(name, str) and name):
            raise InputError(f"{argument}= takes a list of names, but it holds {name!r}.")
        if name in listed[:position]:
            raise InputError(f"{argument}= names {name!r} twice. Give each a name of its own.")
    return listed


def declare_kinds(observes: Observes, series: Iterable[str] | None, hidden: tuple[str, ...]) -> dict[str, str]:
    """The kind of each output, in order: the series, then the hidden ones. Empty where a model gives moments."""
    named = as_names("series", series)
    if isinstance(observes, str) and observes == "moments":
        if named or hidden:
            raise InputError("A model that observes moments has no series. Name its numbers with moments= alone.")
        return {}
    if isinstance(observes, Mapping):
        named = named or tuple(name for name in as_names("observes", observes) if name not in hidden)
        kinds = _kinds_by_name(observes, named, hidden)
    elif isinstance(observes, tuple | list):
        if len(observes) not in (len(named), len(named + hidden)):
            raise InputError(f"observes= lists {len(observes)} kinds, but series= has {len(named)}. Give one for each.")
        kinds = _kinds_by_name(dict(zip(named + hidden, observes, strict=False)), named, hidden)
    else:
        named = named or (str(observes),)
        kinds = _kinds_by_name(dict.fromkeys(named, observes), named, hidden)  # type: ignore[arg-type]
    for kind in kinds.values():
        if kind not in KINDS:
            raise unknown("value of observes", kind, (*KINDS, "moments") if kind is observes else KINDS)
    if not named:
        raise InputError("A model needs a series that is not hidden. Name one with series=.")
    if twice := [name for name in hidden if name in named]:
        raise InputError(f"{twice[0]!r} is named twice, in series= and in hidden=. Keep it in one of them.")
    return kinds


def _kinds_by_name(given: Mapping[str, str], series: tuple[str, ...], hidden: tuple[str, ...]) -> dict[str, str]:
    for name in given:
        if name not in series + hidden:
            raise unknown("series in observes=:", name, series + hidden)
    if missing := [name for name in series if name not in given]:
        raise InputError(f"observes= gives no kind for {missing[0]!r}. Add it, as 'returns' or 'levels'.")
    return {name: given.get(name, "levels") for name in series + hidden}


def as_outputs(returned: object, names: tuple[str, ...], shape: tuple[int, ...], optional: int = 0) -> np.ndarray:
    """What a model returned, as an array (names, *shape).

    Args:
        returned: An array with the outputs on its last axis, a tuple of them, or a dict or DataFrame by name.
        names: The outputs that the model declares.
        shape: Of one output: (length,) for a series, and () for a moment.
        optional: How many of the last names are not wanted, and may be left out.

    Raises:
        ModelError: With the rest of a sentence that begins with the model's name.
    """
    wanted = names[: len(names) - optional]
    counts = len(names), len(wanted)
    if isinstance(returned, pd.DataFrame):
        is_unnamed = pd.api.types.is_integer_dtype(returned.columns)
        if is_unnamed or (returned.shape[1] == 1 and names in (("returns",), ("levels",))):
            returned = returned.to_numpy()
    if isinstance(returned, pd.Series) and not shape and not pd.api.types.is_integer_dtype(returned.index):
        returned = returned.to_dict()
    if isinstance(returned, Mapping | pd.DataFrame):
        if missing := [name for name in wanted if name not in returned]:
            raise ModelError(f"returned no {missing[0]!r}, but only {', '.join(map(str, returned)) or 'nothing'}")
        columns = [_numbers(returned[name]) for name in wanted]
    elif isinstance(returned, tuple) and shape and returned and np.shape(returned[0]) == shape:
        columns = [_numbers(column) for column in returned]
        if len(columns) not in counts:
            raise ModelError(f"returned {len(columns)} outputs, but it declares {len(names)}: {', '.join(names)}")
    else:
        table = _numbers(returned)
        if (table.shape == shape and 1 in counts) or table.shape in [(*shape, count) for count in counts]:
            return table.reshape(*shape, -1).T
        if returned is not None and table.size and np.isnan(table).all():  # a failed run, whatever its shape
            return np.full((len(names), *shape), np.nan)
        expected = shape if len(names) == 1 else (*shape, len(names))
        raise ModelError(f"returned shape {table.shape}, where {expected} was expected for {', '.join(names)}")
    for name, column in zip(names, columns, strict=False):
        if column.shape != shape:
            raise ModelError(f"returned {name!r} with shape {column.shape}, where {shape} was expected")
    return np.array(columns)


def _numbers(values: object) -> np.ndarray:
    try:
        return values if isinstance(values, np.ndarray) and values.dtype == np.float32 else np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"returned something other than an array of numbers ({error})") from error
