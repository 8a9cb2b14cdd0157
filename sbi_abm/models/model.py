"""What a model is, and the two decorators that make one from a function."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from sbi_abm.errors import InputError, ModelError, unknown, whole_number
from sbi_abm.kernels import lanes
from sbi_abm.kernels.compiler import cached, fresh
from sbi_abm.models.priors import Marginal, Prior

# (theta, keys, lengths) for up to 64 rows -> float32 paths, a row each, valid up to that row's length.
Simulator = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
OBSERVABLES = ("returns", "levels")
black_box: Any = None  # bound for each model when `_call` is compiled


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
        function = cached(_call, black_box=fresh(self.function)) if self.is_compiled else self._call_seeded

        def simulate(theta: np.ndarray, keys: np.ndarray, lengths: np.ndarray) -> np.ndarray:
            paths = np.zeros((len(keys), lengths.max()), np.float32)
            with _global_generators_kept(needed=not self.is_compiled), np.errstate(all="ignore"):
                for row, (key, length) in enumerate(zip(keys.tolist(), lengths.tolist(), strict=True)):
                    paths[row, :length] = self._path(function, theta[row], key, length + self.burn_in)[self.burn_in :]
            return paths

        return simulate

    def _call_seeded(self, theta: np.ndarray, length: int, rng: np.random.Generator, seed: int) -> Any:
        """Much existing code ignores `rng` and draws from the global generators, so those are seeded too."""
        random.seed(seed)
        np.random.seed(seed)
        return self.function(theta, length, rng)

    def _path(self, function: Callable, theta: np.ndarray, key: int, length: int) -> np.ndarray:
        try:
            path = np.asarray(function(theta.copy(), length, np.random.default_rng(key), key >> 32), float)
        except OverflowError:  # how plain Python says that a path diverged
            return np.full(length, np.nan)
        except InputError:
            raise
        except Exception as error:
            raise self._failure(f"raised {type(error).__name__}: {error}", theta) from error
        if path.shape != (length,):
            raise self._failure(f"returned shape {path.shape}, where ({length},) was expected", theta)
        return path

    def _failure(self, what: str, theta: np.ndarray) -> ModelError:
        values = ", ".join(f"{name}={value!r}" for name, value in zip(self.prior, theta.tolist(), strict=True))
        return ModelError(f"At {values}, the model {self.name!r} {what}. Mend it, or return NaNs for a failed path.")


@dataclass(frozen=True, eq=False, repr=False)
class StepModel(Model):
    """A model given as one period of scalar code, which the lane engine runs."""

    initial: tuple[float, ...] = ()
    shocks: int = 1

    @property
    def is_compiled(self) -> bool:
        return True

    def simulator(self) -> Simulator:
        try:
            run = lanes.engine(self.function, len(self.prior), len(self.initial), self.shocks)
        except (NumbaError, UnsupportedBytecodeError) as error:
            raise ModelError(
                f"The step {self.name!r} did not compile. It must take (theta, state, shocks), tuples of "
                f"{len(self.prior)}, {len(self.initial)} and {self.shocks} numbers, and return (new state, observed). "
                f"Code that numba cannot compile belongs under @sa.model.\n\n{error}"
            ) from error

        def simulate(theta: np.ndarray, keys: np.ndarray, lengths: np.ndarray) -> np.ndarray:
            # An odd number of cache lines a row keeps the rows of a tile out of each other's cache sets.
            tiles = np.array([-(-len(keys) // lanes.TILE), -(-lengths.max() // lanes.TILE) | 1])
            paths = np.empty(tiles * lanes.TILE, np.float32)
            try:
                run(
                    np.ascontiguousarray(theta), np.array(self.initial), np.ascontiguousarray(keys), self.burn_in, paths
                )
            except Exception as error:
                if len(keys) == 1:
                    raise self._failure(f"raised {type(error).__name__}: {error}", theta[0]) from error
                rows = [simulate(theta[[row]], keys[[row]], lengths[[row]])[0] for row in range(len(keys))]
                for row, path in enumerate(rows):  # it raised only beyond some row's own length
                    paths[row, : len(path)] = path
            return paths[: len(keys)]

        return simulate


def _call(theta: np.ndarray, length: int, rng: np.random.Generator, seed: int) -> np.ndarray:
    np.random.seed(seed)  # numba's generator for this thread, in case the model draws from it
    return black_box(theta, length, rng)


@contextmanager
def _global_generators_kept(needed: bool) -> Iterator[None]:
    states = (random.getstate(), np.random.get_state()) if needed else None
    try:
        yield
    finally:
        if states:
            random.setstate(states[0])
            np.random.set_state(states[1])


def model(
    *, burn_in: int = 0, observes: str = "returns", moments: str | Sequence | None = None, **prior: Marginal
) -> Callable[[Callable], Model]:
    """Makes a model of `function(theta, length, rng) -> array (length,)`, in plain Python or numba."""
    return lambda function: Model(
        getattr(function, "__name__", "model"), function, Prior(prior), burn_in, observes, moments
    )


def step_model(
    *,
    state: int | Sequence[float] = 0,
    shocks: int = 1,
    burn_in: int = 0,
    observes: str = "returns",
    moments: str | Sequence | None = None,
    **prior: Marginal,
) -> Callable[[Callable], StepModel]:
    """Makes a model of `function(theta, state, shocks) -> (new state, observed)`, all on tuples of float32.

    `state` is the number of state variables, which start at zero, or their initial values. Shocks are N(0, 1).
    """
    initial = tuple(map(float, np.zeros(whole_number("state", state, 0)) if np.isscalar(state) else state))  # type: ignore[arg-type]
    shocks = whole_number("shocks", shocks, 0)
    return lambda step: StepModel(step.__name__, step, Prior(prior), burn_in, observes, moments, initial, shocks)
