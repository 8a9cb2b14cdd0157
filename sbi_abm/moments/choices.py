"""From the names, sets and functions that were chosen, or from a stored task, to the definitions of moments."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.moments import sets
from sbi_abm.moments.catalogue import define
from sbi_abm.moments.definition import LEARNED, Definition, Layout, Learned
from sbi_abm.moments.own import Absent, OwnFunction, Signature

Definitions = dict[str, Definition]  # by the moments' names, in order
SHEDDING = ("default", "signed", LEARNED)  # the sets that hold only what a short series can give


class Choice(NamedTuple):
    name: str  # of a moment or a set
    function: Callable | None = None  # the user's, if it is not built in


def define_choices(choices: Iterable[Choice], layout: Layout, length: int | None) -> tuple[Definitions, set[str]]:
    """The definitions, each once, and the names of those that may be shed: only a SHEDDING set brought them in."""
    definitions: Definitions = {}
    sheddable: set[str] = set()
    for choice in choices:
        for name, definition in _define_choice(choice, layout, length).items():
            known = definitions.get(name)
            if known and (not layout.series or function_of(known) is not choice.function):
                raise InputError(f"Two different moments are called {name!r}. Name them apart.")
            if choice.name not in SHEDDING:
                sheddable.discard(name)
            elif not known:
                sheddable.add(name)
            if not known or known.role == "witness":
                definitions[name] = definition
    return definitions, sheddable


def _define_choice(choice: Choice, layout: Layout, length: int | None) -> Definitions:
    name, function = choice
    if not layout.series:
        if function is not None or name == "default":
            raise InputError("There is no series to measure, so moments must be the names of the numbers given.")
        return {name: Definition(not_computed, (), "", shortest=1)}
    if function is not None:
        return OwnFunction.tried(name, function, layout, length).definitions()
    if name == LEARNED:
        witnesses = {member: _define_witness(member, layout) for member in sets.default(layout)}
        return witnesses | {LEARNED: Definition(_not_learnt, (), "", layout.series, shortest=2, role="learned")}
    return {member: define(member, layout) for member in sets.expand(name, layout)}


def _define_witness(name: str, layout: Layout) -> Definition:
    return replace(define(name, layout), role="witness")


def define_summaries(summaries: Learned, layout: Layout) -> Definitions:
    return {
        name: Definition(summaries, (place,), "learned", layout.series, shortest=2, role="learned")
        for place, name in enumerate(summaries.names)
    }


def define_stored(record: Mapping, supplied: Iterable[Choice], layout: Layout, learned: Definitions) -> Definitions:
    """The moments of a stored task. Each of a user's own is among those `supplied`, unchanged, or else `Absent`."""
    length = record["lengths"][0] if "lengths" in record else None
    own: Definitions = {}
    for choice in supplied:
        if choice.function is not None:
            own |= _define_choice(choice, layout, length)
    stored_signatures = record["own_moments"]
    definitions = {}
    for name in record["moments"]:
        if name in learned:
            definitions[name] = learned[name]
        elif name in record.get("witnesses", ()):
            definitions[name] = _define_witness(name, layout)
        elif name not in stored_signatures:
            definitions[name] = define(name, layout)
        elif name in own:
            definitions[name] = own[name]
        else:
            absent = Absent(f"moment {name!r}", "moments", stored_signatures[name])
            definitions |= _define_choice(Choice(name, absent), layout, length)
    for name, signature in signatures(definitions).items():
        now = np.array(signature, float)
        then = np.array(stored_signatures[name], float)
        if not np.allclose(now, then, rtol=1e-3, atol=0, equal_nan=True):
            raise InputError(
                f"The moment {name!r} has changed since this file was made. Use the original, or simulate again."
            )
    return definitions


def choices_behind(definitions: Definitions) -> list[Choice]:
    """What to choose to get these moments again, of other series too."""
    choices = []
    for name, definition in definitions.items():
        if isinstance(definition.measure, OwnFunction):
            choices.append(Choice(definition.measure.name, definition.measure.function))
        elif definition.role not in ("learned", "witness"):
            choices.append(Choice(name))
    if any(definition.role == "learned" for definition in definitions.values()):
        choices.append(Choice(LEARNED))
    return choices


def signatures(definitions: Definitions) -> dict[str, Signature | None]:
    """For each of a user's own moments, its values on fixed series."""
    return {
        name: definition.measure.signature(*definition.key)
        for name, definition in definitions.items()
        if isinstance(definition.measure, OwnFunction)
    }


def function_of(definition: Definition) -> Callable | None:
    """The user's function behind a moment, if it is not built in."""
    return definition.measure.function if isinstance(definition.measure, OwnFunction) else None


def not_computed(*arguments: np.ndarray) -> np.ndarray:
    raise InputError("These moments are given, not computed from a series. Pass their values, as sa.Observed({...}).")


def _not_learnt(*arguments: np.ndarray) -> np.ndarray:
    raise InputError("These summaries have not been learnt yet. Simulate a bank, and use bank.task.moments.")
