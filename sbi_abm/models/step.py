"""Step models: one period of scalar code, which the lane engine runs.

They run in single precision where that gives the same paths. A path that overflows is run again in double precision,
and so is the whole of a model that single precision gets wrong from its first periods.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from sbi_abm.errors import ModelError, whole_number
from sbi_abm.kernels import lanes
from sbi_abm.models.model import Model, Simulator, by_keyword
from sbi_abm.models.priors import Marginal, Prior

TRIAL_PATHS, TRIAL_PERIODS = 32, 16  # too few periods for chaos to amplify mere rounding
TOLERATED_ERROR = 0.02  # of a path's standard deviation


@dataclass(frozen=True, eq=False, repr=False)
class StepModel(Model):
    initial: tuple[float, ...] = ()
    shocks: int = 1

    @property
    def is_compiled(self) -> bool:
        return True

    def simulator(self) -> Simulator:
        single, double = self._engine(False), cache(partial(self._engine, True))
        # The tests hold the built-in models to double precision, which spares a first run the second compilation.
        if not str(self.function.__module__).startswith(f"{__package__}.") and self._needs_double(single, double()):
            message = (
                f"The step {self.name!r} does not reach vector speed: it needs double precision, as when small changes "
                "are added to a large level. Keep its state in gaps, logs or shares."
            )
            warnings.warn(message, lanes.SlowStepWarning, stacklevel=1)
            return lambda theta, keys, lengths: self._run(double(), theta, keys, lengths, self.burn_in)[0]

        def simulate(theta: np.ndarray, keys: np.ndarray, lengths: np.ndarray) -> np.ndarray:
            paths, failed = self._run(single, theta, keys, lengths, self.burn_in)
            if len(failed):
                again = self._run(double(), theta[failed], keys[failed], lengths[failed], self.burn_in)[0]
                paths[failed, : again.shape[1]] = again
            return paths

        return simulate

    def _engine(self, double: bool) -> Callable:
        try:
            return lanes.engine(self.function, len(self.prior), len(self.initial), self.shocks, double)
        except (NumbaError, UnsupportedBytecodeError) as error:
            raise ModelError(
                f"The step {self.name!r} did not compile. It must take (theta, state, shocks), tuples of "
                f"{len(self.prior)}, {len(self.initial)} and {self.shocks} numbers, and return (new state, observed). "
                f"Code that numba cannot compile belongs under @sa.model.\n\n{error}"
            ) from error

    def _run(
        self, engine: Callable, theta: np.ndarray, keys: np.ndarray, lengths: np.ndarray, burn_in: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The paths, NaN from where one stops being finite, and the rows that do so within their length."""
        # An odd number of cache lines a row keeps the rows of a tile out of each other's cache sets.
        tiles = -(-len(keys) // lanes.TILE), -(-lengths.max() // lanes.TILE) | 1
        paths = np.empty(np.multiply(tiles, lanes.TILE), np.float32)
        try:
            finite = engine(np.array(theta, order="C"), np.array(self.initial), np.array(keys), burn_in, paths)
        except Exception as error:
            if len(keys) == 1:
                raise self.failure(f"raised {type(error).__name__}: {error}", theta[0]) from error
            finite = np.zeros(len(keys), bool)
            for row in range(len(keys)):  # find the row, unless it raised only beyond its own length
                (path,), _ = self._run(engine, theta[[row]], keys[[row]], lengths[[row]], burn_in)
                paths[row, : len(path)] = path
        failed = []
        for row in np.flatnonzero(~finite).tolist():
            first = int(np.isfinite(paths[row, : lengths[row]]).argmin())
            if not np.isfinite(paths[row, first]):
                paths[row, first:] = np.nan
                failed.append(row)
        return paths[: len(keys)], np.array(failed, int)

    def _needs_double(self, single: Callable, double: Callable) -> bool:
        unit = (np.arange(1, TRIAL_PATHS + 1)[:, None] * np.sqrt(2.1 + np.arange(len(self.prior)))) % 1
        rows = self.prior.from_unit(unit), np.arange(TRIAL_PATHS, dtype=np.uint64), np.full(TRIAL_PATHS, TRIAL_PERIODS)
        try:
            ours, exact = (
                self._run(engine, *rows, 0)[0][:, :TRIAL_PERIODS].astype(float) for engine in (single, double)
            )
        except ModelError:  # perhaps only outside the task's prior; if not, the real run reports it
            return False
        rounding = 1e-6 * abs(exact).max(axis=1)
        return bool(np.mean(abs(ours - exact).max(axis=1) > TOLERATED_ERROR * exact.std(axis=1) + rounding) > 0.25)


@by_keyword
def step_model(
    *,
    state: int | Sequence[float] = 0,
    shocks: int = 1,
    burn_in: int = 0,
    observes: str = "returns",
    moments: str | Sequence | None = None,
    **prior: Marginal,
) -> Callable[[Callable], StepModel]:
    """Makes a model of `function(theta, state, shocks) -> (new state, observed)`, all on tuples of numbers.

    `state` is the number of state variables, which start at zero, or their initial values. Shocks are N(0, 1).
    """
    initial = tuple(map(float, np.zeros(whole_number("state", state, 0)) if np.isscalar(state) else state))  # type: ignore[arg-type]
    shocks = whole_number("shocks", shocks, 0)
    return lambda step: StepModel(step.__name__, step, Prior(prior), burn_in, observes, moments, initial, shocks)
