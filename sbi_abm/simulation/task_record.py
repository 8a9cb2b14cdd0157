"""What a stored file says of its task: names and numbers, never code."""

from typing import Any

import pandas as pd

from sbi_abm.errors import InputError
from sbi_abm.models.model import Model
from sbi_abm.models.priors import Prior
from sbi_abm.models.registry import BUILT_IN, find_model
from sbi_abm.moments.definition import Layout, Learned
from sbi_abm.moments.pipeline import Moments, MomentsLike
from sbi_abm.simulation import inputs as stored_inputs
from sbi_abm.simulation.absent import absent_model


def write(
    model: Model,
    moments: Moments,
    lengths: tuple[int, int],
    prior: Prior,
    fixed: dict[str, float],
    kinds: dict[str, str],
    inputs: pd.DataFrame | None,
) -> dict:
    """A task's parts as JSON (docs/formats.md). Hidden series are left out, so a model may gain some."""
    return {
        "model": model.name,
        "built_in": model.is_built_in,
        "observes": model.observes,
        "series": list(kinds),
        "kinds": list(kinds.values()),
        "input_names": list(model.inputs),
        "inputs": stored_inputs.to_record(inputs),
        "parameters": model.prior.to_record(),
        "prior": prior.to_record(),
        "fixed": fixed,
        **moments.to_record(),
        "lengths": list(lengths),
    }


def read(record: dict, model: str | Model | None, moments: MomentsLike | None) -> dict[str, Any]:
    """The arguments of the task."""
    # Format 1 knew one series, with no name but its kind, and no inputs.
    record = {"series": [record["observes"]], "kinds": [record["observes"]], "input_names": [], "inputs": None} | record
    found = _model(record, model)
    series = _series(record, found)
    kinds = {name: found.kinds[name] for name in series}
    no_inputs = pd.DataFrame(columns=found.inputs)
    gained = {name: one.default for name, one in found.prior.items() if name not in record["parameters"]}
    return {
        "model": found,
        "moments": Moments.from_record(record, [found.moments, moments], kinds, no_inputs, restore_summaries),
        "length": tuple(record["lengths"]) if series else None,
        "prior": Prior.from_record(record["prior"]),
        "fixed": record["fixed"] | gained,
        "series": series or None,
        "inputs": stored_inputs.from_record(record["inputs"]),
        "blemishes": None if record.get("blemishes") else False,
        "period": record.get("period"),
    }


def restore_summaries(record: dict, layout: Layout) -> Learned:
    from sbi_abm.networks.summaries.measure import Summaries

    return Summaries.from_record(record, layout)


def _model(record: dict, supplied: str | Model | None) -> Model:
    name = record["model"]
    parameters = Prior.from_record(record["parameters"])
    if supplied is None and not (record["built_in"] and name in BUILT_IN):
        kinds = dict(zip(record["series"], record["kinds"], strict=True))
        return absent_model(name, parameters, kinds, record["input_names"], record["moments"])
    found = find_model(supplied or name)
    # A parameter that the model has gained since is held at its default, where the model is as it was.
    may_be_new = found.prior if found.is_built_in and found.name == name else found.held
    older = [parameter for parameter in found.prior if parameter in parameters or parameter not in may_be_new]
    _check_same("parameters", list(parameters), older, found)
    _check_same("inputs", record["input_names"], list(found.inputs), found)
    return found


def _series(record: dict, found: Model) -> list[str]:
    stored = record["series"]
    was_unnamed = stored == record["kinds"] and len(stored) == 1
    if was_unnamed and stored[0] not in found.outputs and found.series:
        return [found.series[0]]
    if not set(stored) <= set(found.outputs) or (found.outputs and not stored):
        _check_same("series", stored, list(found.outputs), found)
    return stored


def _check_same(what: str, stored: list[str], now: list[str], found: Model) -> None:
    if stored != now:
        raise InputError(
            f"This file was made with a model of the {what} {', '.join(stored) or '(none)'}, but {found.name!r} has "
            f"{', '.join(now) or 'none'}. Use the original model, or simulate again."
        )
