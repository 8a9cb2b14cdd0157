"""What a stored file says of its task: names and numbers, never code."""

from typing import Any

from sbi_abm.errors import InputError
from sbi_abm.models.model import Model
from sbi_abm.models.priors import Prior
from sbi_abm.models.registry import BUILT_IN, find_model
from sbi_abm.moments.own import Absent
from sbi_abm.moments.pipeline import Moments, MomentsLike


def write(task: Any) -> dict:
    return {
        "model": task.model.name,
        "built_in": BUILT_IN.get(task.model.name) is task.model,
        "observes": task.model.observes,
        "parameters": task.model.prior.to_record(),
        "prior": task.prior.to_record(),
        "fixed": task.fixed,
        **task.moments.to_record(),
        "lengths": list(task.lengths),
    }


def read(record: dict, model: str | Model | None, moments: MomentsLike | None) -> tuple:
    """The arguments of the task."""
    name, parameters = record["model"], Prior.from_record(record["parameters"])
    if model is None and record["built_in"] and name in BUILT_IN:
        model = BUILT_IN[name]
    found = find_model(
        model or Model(name, Absent(f"model {name!r}", "model"), parameters, observes=record["observes"])
    )
    if list(found.prior) != list(parameters):
        raise InputError(
            f"This file was made with a model of {', '.join(parameters)}, but {found.name!r} has "
            f"{', '.join(found.prior)}. Use the original model, or simulate again."
        )
    chosen = Moments.from_record(record, [found.moments, moments])
    return found, chosen, tuple(record["lengths"]), Prior.from_record(record["prior"]), record["fixed"]
