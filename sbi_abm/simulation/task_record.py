"""What a stored file says of its task: names and numbers, never code."""

from typing import Any

import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.models.model import Model
from sbi_abm.models.priors import Prior
from sbi_abm.models.registry import BUILT_IN, find_model
from sbi_abm.moments.pipeline import Moments, MomentsLike
from sbi_abm.moments.probes import signature


class Absent:
    """Stands in for a user's function that a file names but does not hold."""

    def __init__(self, what: str, argument: str, signature: list | None = None) -> None:
        self.__doc__, self.signature = "", signature
        self.message = f"The {what} is your own code, which no file holds. Supply it on loading, with {argument}=."

    def __call__(self, *arguments: Any) -> Any:
        raise InputError(self.message)


def write(task: Any) -> dict:
    return {
        "model": task.model.name,
        "built_in": BUILT_IN.get(task.model.name) is task.model,
        "observes": task.model.observes,
        "parameters": task.model.prior.to_record(),
        "prior": task.prior.to_record(),
        "fixed": task.fixed,
        "moments": list(task.moments.names),
        "own_moments": {
            name: function.signature if isinstance(function, Absent) else signature(function)
            for name, function in task.moments.functions.items()
        },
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
    supplied, own = (
        Moments(found.moments or "mean").functions | Moments(moments or "mean").functions,
        record["own_moments"],
    )
    chosen = [{one: _own_moment(one, supplied.get(one), own[one])} if one in own else one for one in record["moments"]]
    return found, chosen, tuple(record["lengths"]), Prior.from_record(record["prior"]), record["fixed"]


def _own_moment(name: str, function: Any, stored: list) -> Any:
    if function is None:
        return Absent(f"moment {name!r}", "moments", stored)
    then, now = np.array(stored, float), np.array(signature(function), float)
    if not np.allclose(now, then, rtol=1e-3, atol=0, equal_nan=True):
        raise InputError(
            f"The moment {name!r} has changed since this file was made. Use the original, or simulate again."
        )
    return function
