"""Step models: one period of scalar code, which the lane engine runs.

They run in single precision where that gives the right paths. A path that overflows is run again in double precision,
and so is every path of a request in which single precision would lose the small changes (kernels/precision.py).
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar

import numpy as np
from numba import types
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from sbi_abm.errors import InputError, ModelError, whole_number
from sbi_abm.kernels import lanes, precision
from sbi_abm.models.model import Model, Request, Simulator, by_keyword, model
from sbi_abm.models.outputs import Observes


@dataclass(frozen=True, eq=False, repr=False)
class StepModel(Model):
    initial: tuple[float, ...] = ()
    shocks: int = 1

    ARGUMENTS: ClassVar[tuple[str, ...]] = ("theta", "state", "shocks")

    @property
    def is_compiled(self) -> bool:
        return True

    @property
    def _may_skip_hidden(self) -> bool:
        return False  # the compiler leaves out those that are not wanted

    def simulator(self, request: Request) -> Simulator:
        self.check_arguments()
        wanted = [self.outputs.index(name) for name in request.outputs]
        sizes = lanes.Sizes(
            parameters=len(self.prior),
            states=len(self.initial),
            shocks=self.shocks,
            inputs=len(self.inputs),
            outputs=len(self.outputs),
            kept=max(wanted) + 1,
        )
        # Picking by a list would copy every block.
        picked = slice(None) if wanted == list(range(sizes.kept)) else wanted
        needs_double = self._needs_double(sizes, wanted, request)
        if needs_double:
            message = (
                f"The step {self.name!r} does not reach vector speed: it needs double precision, as when small changes "
                "are added to a large level. Keep its state in gaps, logs or shares."
            )
            warnings.warn(message, lanes.SlowStepWarning, stacklevel=1)
        usual = self._engine(sizes, needs_double)
        double = cache(partial(self._engine, sizes, True))

        def simulate(theta: np.ndarray, keys: np.ndarray, lengths: np.ndarray) -> np.ndarray:
            paths, failed = self._run(usual, theta, keys, lengths, request.inputs)
            if len(failed) and not needs_double:
                again, _ = self._run(double(), theta[failed], keys[failed], lengths[failed], request.inputs)
                with np.errstate(over="ignore"):  # beyond a row's length
                    paths[failed, :, : again.shape[2]] = again
            return paths[:, picked]

        return simulate

    def _needs_double(self, sizes: lanes.Sizes, wanted: list[int], request: Request) -> bool:
        # The tests hold the built-in models to this within their priors, which spares a first run the compilation.
        if self.is_built_in and ((self.prior.low <= request.sample) & (request.sample <= self.prior.high)).all():
            return False
        trial = precision.Trial(request.sample, self.initial, request.inputs, self.burn_in, request.longest, wanted)
        with self._compiling(sizes):
            return precision.is_lost(self.function, sizes, trial)

    def _engine(self, sizes: lanes.Sizes, double: bool) -> lanes.Engine:
        with self._compiling(sizes):
            return lanes.engine(self.function, sizes, double)

    @contextmanager
    def _compiling(self, sizes: lanes.Sizes) -> Iterator[None]:
        try:
            yield
        except (NumbaError, UnsupportedBytecodeError) as error:
            if fault := self._fault_in(lanes.returned_type(self.function, sizes)):
                raise ModelError(f"The step {self.name!r} {fault}.") from None
            inputs = f", then inputs, a tuple of {sizes.inputs}" if sizes.inputs else ""
            takes = (
                f"must take (theta, state, shocks), tuples of {sizes.parameters}, {sizes.states} and {sizes.shocks} "
                f"numbers{inputs}"
            )
            if miscount := self._miscount():
                raise ModelError(f"The step {self.name!r} {takes}, but on those it raised: {miscount}.") from None
            raise ModelError(
                f"The step {self.name!r} did not compile. It {takes}, and return (new state, observed). "
                f"Code that numba cannot compile belongs under @sa.model.\n\n{error}"
            ) from error

    def _miscount(self) -> str:
        """Python's own words, if the step unpacks or indexes a tuple wrongly. Numba's fill a page."""
        theta = tuple(self.prior.from_unit(np.full(len(self.prior), 0.5)))
        inputs = [(1.0,) * len(self.inputs)] if self.inputs else []
        try:
            with np.errstate(all="ignore"):
                getattr(self.function, "py_func", self.function)(theta, self.initial, (1.0,) * self.shocks, *inputs)
        except Exception as error:
            return str(error) if isinstance(error, IndexError) or "values to unpack" in str(error) else ""
        return ""

    def _fault_in(self, returned: types.Type | None) -> str:
        """What is wrong with the type that the step returns, if it has one."""
        if returned is None:
            return ""
        if not (isinstance(returned, types.BaseTuple) and len(returned) == 2):
            return "must return a pair, (new state, observed), with the state as a tuple of its own"
        state, outputs = returned.types  # type: ignore[attr-defined]
        if not isinstance(state, types.BaseTuple) or lanes.count_numbers(state) != len(self.initial):
            return f"must return its new state as a tuple of {len(self.initial)} numbers, as state= declares"
        count = lanes.count_numbers(outputs)
        declared = f"{len(self.outputs)}: {', '.join(self.outputs)}"
        if count is None:
            return f"must return its outputs as a number or a tuple of numbers, of which it declares {declared}"
        if count != len(self.outputs):
            return f"returns {count} output{'s' * (count != 1)}, but declares {declared}. Return one for each name"
        return ""

    def _run(
        self, engine: lanes.Engine, theta: np.ndarray, keys: np.ndarray, lengths: np.ndarray, inputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The paths, each output NaN from where it stops being finite, and the rows in which one does so."""
        paths = engine.room(len(keys), lengths.max())
        try:
            finite = engine.fill(paths, theta, self.initial, keys, inputs, self.burn_in)
        except (Exception, SystemExit) as error:
            if len(keys) == 1:
                raise self.failure(f"raised {type(error).__name__}: {error}", theta[0]) from error
            finite = np.zeros((len(keys), paths.shape[1]), bool)
            for row in range(len(keys)):  # find the row, unless it raised only beyond its own length
                (path,), _ = self._run(engine, theta[[row]], keys[[row]], lengths[[row]], inputs)
                paths[row, :, : path.shape[1]] = path
        failed = set()
        for row, output in np.argwhere(~finite).tolist():
            path = paths[row, output]
            in_range = abs(path[: lengths[row]]) <= np.finfo(np.float32).max
            if not in_range.all():
                path[in_range.argmin() :] = np.nan
                failed.add(row)
        return paths[: len(keys)], np.array(sorted(failed), int)


@by_keyword
def step_model(
    *,
    state: int | Sequence[float] = 0,
    shocks: int = 1,
    burn_in: int = 0,
    observes: Observes = "returns",
    series: Iterable[str] | None = None,
    hidden: Iterable[str] = (),
    inputs: Iterable[str] = (),
    held: Iterable[str] = (),
    moments: str | Sequence | None = None,
    **prior: object,
) -> Callable[[Callable], StepModel]:
    """Makes a model of `function(theta, state, shocks) -> (new state, outputs)`, all on tuples of numbers.

    One output may be a bare number. The other arguments are those of `model`.

    Args:
        state: The number of state variables, which start at zero, or their initial values.
        shocks: How many N(0, 1) numbers the step gets in each period.
        burn_in: As in `model`.
        observes: As in `model`.
        series: As in `model`.
        hidden: As in `model`.
        inputs: The names of series that are given. The step then takes a last argument, a tuple of this period's.
        held: As in `model`.
        moments: As in `model`.
        **prior: The prior of each parameter, in the order of `theta`, and `period=` as in `model`.

    Returns:
        The decorator.

    Example:
        >>> @sa.step_model(state=1, shocks=1, memory=sa.Uniform(0, 0.9))
        ... def autoregression(theta, state, shocks):
        ...     x = theta[0] * state[0] + shocks[0]
        ...     return (x,), x
        >>> autoregression((0.5,), (2.0,), (0.25,))  # one period, by hand
        ((1.25,), 1.25)
    """
    if isinstance(observes, str) and observes == "moments":
        raise InputError("A step model gives series. For a simulator that returns moments, use @sa.model.")
    initial = tuple(map(float, np.zeros(whole_number("state", state, 0)) if np.isscalar(state) else state))  # type: ignore[arg-type]
    shocks = whole_number("shocks", shocks, 0)
    as_model = model(
        burn_in=burn_in,
        observes=observes,
        series=series,
        hidden=hidden,
        inputs=inputs,
        held=held,
        moments=moments,
        **prior,
    )
    return lambda step: StepModel(**vars(as_model(step)), initial=initial, shocks=shocks)
