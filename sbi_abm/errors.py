"""The errors for wrong input, and the checks that many callers share."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Real
from typing import Any


class InputError(ValueError):
    """Wrong input. The message says what was expected, what came, and what to do.

    Example:
        >>> sa.Uniform(1, 0)
        Traceback (most recent call last):
        sbi_abm.errors.InputError: The prior uniform 1..0 is empty: low must be below high. ...
    """


class ModelError(InputError):
    """A user's model or moment raised, did not compile, or returned the wrong shape.

    Example:
        >>> @sa.model(size=sa.Uniform(0, 1))
        ... def short(theta, length, rng):
        ...     return np.zeros(3)
        >>> sa.Task(short).paths()
        Traceback (most recent call last):
        sbi_abm.errors.ModelError: ...
    """


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    choices = list(choices)
    guess = "".join(f" Did you mean {match!r}?" for match in get_close_matches(str(name), choices, n=1))
    return InputError(f"Unknown {kind} {name!r}.{guess} Choose from: {', '.join(choices)}.")


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    """`value` as an int. A float such as 1e6 is accepted."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or value % 1 != 0 or value < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum:,}, but it is {value!r}.")
    return int(value)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, as in 0.9, but it is {level!r}.")
