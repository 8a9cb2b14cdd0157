"""A task's inputs, the series that its model is given: from what a user holds, and to and from a stored record."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError
from sbi_abm.models.model import Model
from sbi_abm.moments.series import TableLike, as_numbers, as_series
from sbi_abm.simulation.labels import REORDERED, counts_periods, labelled

InputsLike: TypeAlias = TableLike


def as_inputs(given: InputsLike, model: Model) -> pd.DataFrame:
    """The model's input columns as floats, in its order and oldest first, on their dates where they have them."""
    names = list(model.inputs)
    if not names:
        raise InputError(f"The model {model.name!r} takes no inputs. Leave out inputs=, or declare them in the model.")
    if isinstance(given, pd.Series) and given.name in model.outputs:
        raise InputError(f"The inputs hold only the series {given.name!r}, where {', '.join(names)} is needed.")
    table = _named(given, names)
    for name in names:
        if (count := list(table.columns).count(name)) != 1:
            found = f"{count} columns" if count else "no column"
            raise InputError(
                f"The inputs have {found} named {name!r}, where {model.name!r} needs "
                f"one. They hold: {', '.join(map(str, table.columns))}."
            )
    table = labelled(table, model.inputs)
    columns = [as_series(table[name]) for name in names]
    index = columns[0].index
    has_labels = isinstance(index, pd.DatetimeIndex) or counts_periods(index)
    inputs = pd.DataFrame(np.column_stack(columns), index if has_labels else None, names)
    inputs.attrs[REORDERED] = table.attrs.get(REORDERED, False)
    _check_complete(inputs)
    return inputs


def _named(given: InputsLike, names: list[str]) -> pd.DataFrame:
    """Columns that have no names are taken in the model's order."""
    if isinstance(given, Mapping):
        try:
            return pd.DataFrame({name: given[name] for name in names if name in given} or dict(given))
        except ValueError as error:
            raise InputError(f"The inputs must be series of one length, but {error}.") from None
    if isinstance(given, pd.Series):
        return given.to_frame(names[0] if len(names) == 1 else given.name)
    if not isinstance(given, pd.DataFrame):
        values = as_numbers(given)
        if values.ndim not in (1, 2):
            raise InputError(f"The inputs need a row for each period, but they have shape {values.shape}.")
        given = pd.DataFrame(values)
    if not pd.api.types.is_integer_dtype(given.columns):
        return given
    if given.shape[1] != len(names):
        raise InputError(f"The inputs need a column for each of {', '.join(names)}, but they have shape {given.shape}.")
    return given.set_axis(names, axis="columns")


def _check_complete(inputs: pd.DataFrame) -> None:
    if inputs.empty:
        raise InputError("The inputs have no rows. Give one for each period.")
    if inputs.index.hasnans:
        raise InputError("A row of the inputs has no date. Give it one, or drop it.")
    for name, column in inputs.items():
        if len(bad := column.index[~np.isfinite(column)]):
            where = bad[0] if isinstance(bad, pd.DatetimeIndex) else f"row {bad[0]}"
            raise InputError(
                f"The input {name!r} has {len(bad):,} NaN or infinite values, the first at {where}. "
                "A model needs its inputs in every period, so fill them in or cut the period short."
            )


def to_record(inputs: pd.DataFrame | None) -> dict | None:
    if inputs is None:
        return None
    record: dict = {"values": inputs.to_dict("list"), "dates": None, "zone": None}
    if counts_periods(inputs.index):
        record["steps"] = inputs.index.tolist()
    if isinstance(inputs.index, pd.DatetimeIndex):
        record["dates"] = [date.isoformat() for date in inputs.index]
        if zone := inputs.index.tz:
            # The dates hold their offsets, so a zone that has no name still gives the right instants in UTC.
            name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's under pandas 2
            record["zone"] = name or ("UTC" if zone.utcoffset(None) is None else str(zone))
    return record


def from_record(record: dict | None) -> pd.DataFrame | None:
    if record is None:
        return None
    if record["dates"] is None:
        return pd.DataFrame(record["values"], pd.Index(record["steps"], name="step") if "steps" in record else None)
    dates = pd.to_datetime(record["dates"], format="ISO8601", utc=True).tz_convert(record["zone"])
    return pd.DataFrame(record["values"], dates)
