"""What a model is, and the decorator that makes one from any function."""

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, cached_property, partial, wraps
from typing import Any, ClassVar, SupportsIndex

import numpy as np
from numba import typeof, types
from numba.core.dispatcher import Dispatcher

from sbi_abm.errors import InputError, ModelError, unknown, whole_number
from sbi_abm.kernels.compiler import cached, fresh
from sbi_abm.models.outputs import Observes, as_names, as_outputs, declare_kinds
from sbi_abm.models.packing import HoldsCode
from sbi_abm.models.priors import Prior
from sbi_abm.models.surroundings import seed_globals, surroundings_kept

# (theta, keys, lengths) for up to 64 rows -> paths (rows, outputs, periods), each valid up to its row's length.
Simulator = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
PERIODS = {"daily": 1, "weekly": 5, "monthly": 21, "quarterly": 63, "yearly": 252}  # in trading days
# Bound for each model when `_call` is compiled.
black_box: Any = None
seed_numba: Any = None


@dataclass(frozen=True, eq=False)
class Request:
    """What a simulator will be asked for."""

    outputs: tuple[str, ...]  # series, or the numbers of a model that gives moments
    inputs: np.ndarray  # (periods, the model's inputs), from the first period after the burn-in
    sample: np.ndarray  # rows of all the parameters, which span those to be run
    longest: int


@dataclass(frozen=True, eq=False, repr=False)
class Model(HoldsCode):
    """A simulator with its prior. Calling it calls the decorated function.

    Attributes:
        name: The function's.
        function: As it was written.
        prior: Of all its parameters, in the order of `theta`.
        kinds: "returns" or "levels" for each output: the series, then the hidden ones. Empty if it gives moments.
        hidden: The outputs that data do not usually show.
        inputs: The series that it is given.
        held: The parameters that stay at their defaults unless a task gives them a prior.
        burn_in: Periods that are simulated first and dropped.
        moments: The set that a task takes unless given another; or the names of the moments that the function gives.
        period: What one period stands for, such as "daily". None if it is whatever a row of data is.

    Example:
        >>> task.model.name, task.model.series
        ('garch', ('returns',))
    """

    name: str
    function: Callable
    prior: Prior
    kinds: dict[str, str]
    hidden: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    burn_in: int = 0
    moments: str | Sequence | None = None
    period: str | None = None

    ARGUMENTS: ClassVar[tuple[str, ...]] = ("theta", "length", "rng")

    def __post_init__(self) -> None:
        if not self.prior:
            raise InputError(
                f"The prior of {self.name!r} is empty. Declare its parameters, as in phi=sa.Uniform(0, 1)."
            )
        if twice := [name for name in self.inputs if name in self.kinds]:
            raise InputError(f"{twice[0]!r} is named twice, as an output and as an input. Give each a name of its own.")
        for name in self.held:
            if name not in self.prior:
                raise unknown("parameter in held=:", name, self.prior)
            if self.prior[name].default is None:
                raise InputError(f"{name!r} is held, so its prior needs the value to hold it at. Give it default=.")
        if not self.kinds and not (self.moments and as_names("moments", self.moments)):
            raise InputError(f"Name the numbers that {self.name!r} returns, as in moments=['x0', 'x1'].")
        if self.period is not None and self.period not in PERIODS:
            raise unknown("period", self.period, PERIODS)
        if not self.kinds and (self.inputs or self.burn_in):
            raise InputError(f"{self.name!r} gives moments and has no periods, so leave out inputs= and burn_in=.")

    def __call__(self, *arguments: object) -> Any:
        return self.function(*arguments)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {self.prior})"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple:
        if self.is_built_in:
            return pkgutil.resolve_name, (f"{self.function.__module__}:{self.name}",)
        return super().__reduce_ex__(protocol)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The series, then the hidden series."""
        return tuple(self.kinds)

    @property
    def gives(self) -> tuple[str, ...]:
        """The names of what the function returns: its outputs, or else its moments."""
        return self.outputs or tuple(self.moments or ())

    @property
    def series(self) -> tuple[str, ...]:
        """The outputs that a task observes unless given others."""
        return tuple(name for name in self.kinds if name not in self.hidden)

    @property
    def observes(self) -> str:
        """In a word: "moments", "returns" where all of its `series` are, or else "levels"."""
        if not self.kinds:
            return "moments"
        return "returns" if all(self.kinds[name] == "returns" for name in self.series) else "levels"

    @property
    def description(self) -> str:
        return (self.function.__doc__ or "").strip().partition("\n")[0]

    @property
    def is_built_in(self) -> bool:
        home = inspect.getmodule(self.function)
        return home is not None and home.__package__ == __package__ and getattr(home, self.name, None) is self

    @property
    def is_compiled(self) -> bool:
        """Compiled models run in threads, plain Python in processes."""
        return isinstance(self.function, Dispatcher) and not self.function.targetoptions.get("forceobj")

    @cached_property
    def _may_skip_hidden(self) -> bool:
        return self._argument_names[-1:] == ["with_hidden"]

    @property
    def _argument_names(self) -> list[str]:
        try:
            return list(inspect.signature(self.function).parameters)
        except ValueError:  # compiled elsewhere, it has no signature to read
            return []

    def simulator(self, request: Request) -> Simulator:
        """The model as its code reads now. One that gives moments has them as its outputs, of one period."""
        self.check_arguments()
        function = self._seeded()
        wanted = [self.gives.index(name) for name in request.outputs]
        with_hidden = any(name in self.hidden for name in request.outputs)

        def simulate(theta: np.ndarray, keys: np.ndarray, lengths: np.ndarray) -> np.ndarray:
            with nullcontext() if self.is_compiled else surroundings_kept(), np.errstate(all="ignore"):
                for row, (key, length) in enumerate(zip(keys.tolist(), lengths.tolist(), strict=True)):
                    outputs = self._run_once(function, theta[row], key, length, request.inputs, with_hidden)
                    if row == 0:  # compiled code gives every row in one precision
                        number = outputs.dtype if self.is_compiled else float
                        paths = np.zeros((len(keys), len(wanted), lengths.max()), number)
                    for place, output in enumerate(wanted):
                        paths[row, place, :length] = outputs[output, self.burn_in :]
            return paths

        return simulate

    def check_arguments(self) -> None:
        """Refuses a function that does not take what its declaration will give it."""
        arguments = self.ARGUMENTS if self.kinds else ("theta", "rng")
        arguments += ("inputs",) if self.inputs else ()
        arguments += ("with_hidden",) if self._may_skip_hidden else ()
        try:
            if self._argument_names:
                inspect.signature(self.function).bind(*arguments)
        except TypeError:
            remedy = "Mend its arguments" + (", or declare its inputs=" if self.kinds and not self.inputs else "")
            taken = ", ".join(self._argument_names)
            raise ModelError(
                f"The model {self.name!r} must take ({', '.join(arguments)}), but it takes ({taken}). {remedy}."
            ) from None

    def failure(self, what: str, theta: np.ndarray) -> ModelError:
        values = ", ".join(f"{name}={value!r}" for name, value in zip(self.prior, theta.tolist(), strict=True))
        return ModelError(f"At {values}, the model {self.name!r} {what}. Mend it, or return NaNs for a failed path.")

    def _seeded(self) -> Callable[[int, tuple], object]:
        """The function as `call(seed, arguments)`, which first seeds the global generators."""
        seed_numba = cached(seed_globals)
        seed_numba.compile("(int64,)")

        def plain(seed: int, arguments: tuple) -> object:
            seed_globals(seed)
            seed_numba(seed)  # for any compiled code that it calls
            return self.function(*arguments)

        if not self.is_compiled:
            return plain
        call = cached(_call, black_box=fresh(self.function), seed_numba=seed_numba)
        # The types never change, and numba would work them out for each path, in Python.
        signature = types.int64, typeof(self._arguments(self.prior.low, 0, 2, np.zeros((2, len(self.inputs))), True))
        entry_point = cache(partial(call.compile, signature))
        return lambda seed, arguments: entry_point()(seed, arguments)

    def _arguments(self, theta: np.ndarray, key: int, length: int, inputs: np.ndarray, with_hidden: bool) -> tuple:
        periods = [self.burn_in + length] if self.kinds else []
        arguments = [np.array(theta, float), *periods, np.random.default_rng(key)]
        if self.inputs:
            arguments.append(np.ascontiguousarray(inputs[np.arange(-self.burn_in, length).clip(0)]))
        if self._may_skip_hidden:
            arguments.append(with_hidden)
        return tuple(arguments)

    def _run_once(
        self, function: Callable, theta: np.ndarray, key: int, length: int, inputs: np.ndarray, with_hidden: bool
    ) -> np.ndarray:
        """An array (outputs, periods), burn-in included."""
        names = self.gives
        periods = self.burn_in + length
        shape = (periods,) if self.kinds else ()
        try:
            returned = function(key >> 32, self._arguments(theta, key, length, inputs, with_hidden))
        except OverflowError:  # how plain Python says that a path diverged
            return np.full((len(names), periods), np.nan)
        except InputError:
            raise
        except SystemExit as error:
            raise self.failure(f"tried to end the program, with {error!r}", theta) from error
        except Exception as error:
            raise self.failure(f"raised {type(error).__name__}: {error}", theta) from error
        try:
            optional = len(self.hidden) if self._may_skip_hidden and not with_hidden else 0
            return as_outputs(returned, names, shape, optional).reshape(-1, periods)
        except ModelError as error:
            raise self.failure(str(error), theta) from None


def _call(seed: int, arguments: tuple) -> object:
    seed_numba(seed)
    return black_box(*arguments)


def by_keyword(decorator: Callable) -> Callable:
    @wraps(decorator)
    def checked(*positional: object, **settings: object) -> Callable:
        if positional:
            raise InputError(f"Name each prior in brackets, as in @sa.{decorator.__name__}(phi=sa.Uniform(0, 1)).")
        return decorator(**settings)

    return checked


@by_keyword
def model(
    *,
    burn_in: int = 0,
    observes: Observes = "returns",
    series: Iterable[str] | None = None,
    hidden: Iterable[str] = (),
    inputs: Iterable[str] = (),
    held: Iterable[str] = (),
    moments: str | Sequence | None = None,
    **prior: object,
) -> Callable[[Callable], Model]:
    """Makes a model of `function(theta, length, rng)`, in plain Python or numba.

    The function returns an array (length, outputs), or (length,) for one, or a dict or DataFrame by name. Its `length`
    includes the burn-in.

    Args:
        burn_in: Periods that are simulated first and dropped.
        observes: "returns" or "levels", for all outputs or as a dict by name. With "moments" the function is
            `function(theta, rng)`, and returns the numbers that `moments` names.
        series: The names of the outputs that are observed by default.
        hidden: The names of further outputs, which follow those. A function whose last argument is named `with_hidden`
            is told whether they are wanted, and may leave them out if not.
        inputs: The names of series that are given. The function then takes a fourth argument, an array
            (length, inputs) in which the burn-in repeats the first row.
        held: Parameters that stay at their defaults unless a task gives them a prior.
        moments: The model's default set.
        **prior: The prior of each parameter, in the order of `theta`. Beside them, `period=` may say what one period
            stands for: "daily", "weekly", "monthly", "quarterly" or "yearly". Slower data are then fitted by summing
            periods. By default a period is whatever a row of the data is.

    Returns:
        The decorator.

    Example:
        >>> @sa.model(size=sa.LogUniform(0.1, 5))
        ... def noise(theta, length, rng):
        ...     return theta[0] * rng.standard_normal(length)
        >>> sa.Task(noise, length=100).paths({"size": 2}, n=3).shape
        (3, 100)
    """
    # A parameter may be called `period` too, and has to keep its place among the others.
    period = prior.pop("period") if isinstance(prior.get("period"), str) else None
    hidden = as_names("hidden", hidden)
    declared: dict[str, Any] = {
        "prior": Prior(prior),
        "kinds": declare_kinds(observes, series, hidden),
        "hidden": hidden,
        "inputs": as_names("inputs", inputs),
        "held": as_names("held", held),
        "burn_in": whole_number("burn_in", burn_in, 0),
        "moments": moments,
        "period": period,
    }
    return lambda function: Model(getattr(function, "__name__", "model"), function, **declared)
