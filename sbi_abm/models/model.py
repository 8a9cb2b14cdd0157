"""What a model is, and the decorator that makes one from any function."""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from sbi_abm.errors import InputError, ModelError, unknown, whole_number
from sbi_abm.kernels.compiler import cached, fresh
from sbi_abm.models.priors import Marginal, Prior

# (theta, keys, lengths) for up to 64 rows -> float32 paths, a row each, valid up to that row's length.
Simulator = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
OBSERVABLES = ("returns", "levels")
# Bound for each model when `_call` is compiled.
black_box: Any = None
seed_numba: Any = None


@dataclass(frozen=True, eq=False)
class Model:
    """A simulator with its prior. Calling it calls the decorated function."""

    name: str
    function: Callable
    prior: Prior
    burn_in: int = 0
    observes: str = "returns"
    moments: str | Sequence | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "burn_in", whole_number("burn_in", self.burn_in, 0))
        if self.observes not in OBSERVABLES:
            raise unknown("value of observes", self.observes, OBSERVABLES)
        if not self.prior:
            raise InputError(
                f"The prior of {self.name!r} is empty. Declare its parameters, as in phi=sa.Uniform(0, 1)."
            )

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {self.prior})"

    @property
    def description(self) -> str:
        return (self.function.__doc__ or "").strip().partition("\n")[0]

    @property
    def is_compiled(self) -> bool:
        """Compiled models run in threads, plain Python in processes."""
        return isinstance(self.function, Dispatcher) and not self.function.targetoptions.get("forceobj")

    def simulator(self) -> Simulator:
        """The model as its code reads now."""
        seed_numba = cached(_seed)
        seed_numba.compile("(int64,)")

        def plain(theta: np.ndarray, length: int, rng: np.random.Generator, seed: int) -> Any:
            _seed(seed)
            seed_numba(seed)  # for any compiled code that it calls
            return self.function(theta, length, rng)

        function = cached(_call, black_box=fresh(self.function), seed_numba=seed_numba) if self.is_compiled else plain

        def simulate(theta: np.ndarray, keys: np.ndarray, lengths: np.ndarray) -> np.ndarray:
            paths = np.zeros((len(keys), lengths.max()), np.float32)
            with nullcontext() if self.is_compiled else _surroundings_kept(), np.errstate(all="ignore"):
                for row, (key, length) in enumerate(zip(keys.tolist(), lengths.tolist(), strict=True)):
                    paths[row, :length] = self._path(function, theta[row], key, length + self.burn_in)[self.burn_in :]
            return paths

        return simulate

    def _path(self, function: Callable, theta: np.ndarray, key: int, length: int) -> np.ndarray:
        try:
            path = np.asarray(function(theta.copy(), length, np.random.default_rng(key), key >> 32), float)
        except OverflowError:  # how plain Python says that a path diverged
            return np.full(length, np.nan)
        except InputError:
            raise
        except Exception as error:
            raise self.failure(f"raised {type(error).__name__}: {error}", theta) from error
        if path.shape != (length,):
            raise self.failure(f"returned shape {path.shape}, where ({length},) was expected", theta)
        return path

    def failure(self, what: str, theta: np.ndarray) -> ModelError:
        values = ", ".join(f"{name}={value!r}" for name, value in zip(self.prior, theta.tolist(), strict=True))
        return ModelError(f"At {values}, the model {self.name!r} {what}. Mend it, or return NaNs for a failed path.")


def _seed(seed: int) -> None:
    """Much existing code ignores `rng` and draws from the global generators: Python's, or compiled, numba's own."""
    random.seed(seed)
    np.random.seed(seed)


def _call(theta: np.ndarray, length: int, rng: np.random.Generator, seed: int) -> np.ndarray:
    seed_numba(seed)
    return black_box(theta, length, rng)


@contextmanager
def _surroundings_kept() -> Iterator[None]:
    """Plain Python leaves the global generators as it found them, and what it prints stays out of the results."""
    states = random.getstate(), np.random.get_state()
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def by_keyword(decorator: Callable) -> Callable:
    @wraps(decorator)
    def checked(*positional: Any, **settings: Any) -> Callable:
        if positional:
            raise InputError(f"Name each prior in brackets, as in @sa.{decorator.__name__}(phi=sa.Uniform(0, 1)).")
        return decorator(**settings)

    return checked


@by_keyword
def model(
    *, burn_in: int = 0, observes: str = "returns", moments: str | Sequence | None = None, **prior: Marginal
) -> Callable[[Callable], Model]:
    """Makes a model of `function(theta, length, rng) -> array (length,)`, in plain Python or numba."""
    return lambda function: Model(
        getattr(function, "__name__", "model"), function, Prior(prior), burn_in, observes, moments
    )
