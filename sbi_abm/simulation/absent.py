"""Stand-ins for code that a task names but does not have: that of a stored file, or of another program."""

from collections.abc import Iterable, Mapping
from typing import NoReturn

import pandas as pd

from sbi_abm.errors import InputError
from sbi_abm.models.model import Model
from sbi_abm.models.outputs import as_names, declare_kinds
from sbi_abm.models.priors import Prior
from sbi_abm.moments.catalogue import SETS
from sbi_abm.moments.own import Absent

EXTERNAL = "external"  # the name of the model of a task that has none


def _no_model(*arguments: object) -> NoReturn:
    raise InputError("This task has no model to run. Bring in your simulations with sa.Bank.from_arrays.")


def is_absent(model: Model) -> bool:
    return model.function is _no_model or isinstance(model.function, Absent)


def absent_model(
    name: str, prior: Prior, kinds: dict[str, str], inputs: Iterable[str], moment_names: Iterable[str]
) -> Model:
    """A model with all but its function. Without `kinds` it is one that gives `moment_names`."""
    function = _no_model if name == EXTERNAL else Absent(f"model {name!r}", "model")
    moments = None if kinds else tuple(moment_names)
    return Model(name, function, prior, kinds, inputs=tuple(inputs), moments=moments)


def external_model(
    prior: Prior, moments: object, has_length: bool, series: Iterable[str] | None, inputs: object
) -> Model:
    """The model of `Task(None, ...)`. It gives series where the task speaks of any, and else bare moments."""
    if not prior:
        raise InputError("A task without a model needs prior=, with an entry for each parameter.")
    names_a_set = isinstance(moments, str) and moments in SETS
    if not (has_length or names_a_set or series is not None or inputs is not None):
        if moments is None:
            raise InputError("A task without a model needs moments=, the names of the numbers that each run gives.")
        return absent_model(EXTERNAL, prior, {}, (), as_names("moments", moments))  # type: ignore[arg-type]
    if series is None:
        series = ["levels" if names_a_set and moments in ("levels", "dynamics") else "returns"]
    if not isinstance(series, Mapping):
        series = {name: "returns" if name == "returns" else "levels" for name in as_names("series", series)}
    input_names = () if inputs is None else as_names("inputs", pd.DataFrame(inputs).columns)
    return absent_model(EXTERNAL, prior, declare_kinds(series, None, ()), input_names, ())
