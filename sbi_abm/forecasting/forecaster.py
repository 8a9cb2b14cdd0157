"""A fit's forecasts: where their network comes from, and that none is used before it has passed its check."""

import hashlib
import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, whole_number
from sbi_abm.files.sealed import Record
from sbi_abm.forecasting import ahead, checking, following
from sbi_abm.forecasting.checking import Checked
from sbi_abm.forecasting.risk import SHARES
from sbi_abm.forecasting.shipped import shipped_network
from sbi_abm.forecasting.tracking import Stretch, Tracker
from sbi_abm.forecasting.training import hidden_names, learn_next_step, periods_for
from sbi_abm.kernels import seeding
from sbi_abm.models.priors import Prior
from sbi_abm.networks.next_step.learnt import NextStep
from sbi_abm.networks.next_step.past import natural_bounds
from sbi_abm.simulation.inputs import InputsLike
from sbi_abm.simulation.observed import DataLike
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task

FORECAST_DRAWS = 1000
HIDDEN_DRAWS = 64
PATHS_AT_ONCE = 10_000
RUNAWAY = 10.0  # times the range of a level in the check's simulations
SETTLED = 1200  # periods, after which a built-in model is as it will stay, so a check need go no further


@dataclass(eq=False)
class Forecaster:
    """Serves each series with the first network that passes its check for it, and trains one where none does.

    Attributes:
        task: The fit's.
        frame: Its data.
        draws: Its draws.
        seed: Its seed.
        offered: The networks, best first.
        checked: Their checks so far. One that is asked to look further ahead is checked again.
    """

    task: Task
    frame: pd.DataFrame
    draws: np.ndarray
    seed: int
    offered: list[NextStep] = field(default_factory=list)
    checked: list[Checked] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        task: Task,
        frame: pd.DataFrame,
        draws: np.ndarray,
        seed: int,
        records: Sequence[Record],
        learnt: NextStep | None,
    ) -> "Forecaster":
        """With the networks of `to_records`, then the one that the fit's method learnt, then a shipped one."""
        made = cls(task, frame, draws, seed)
        for header, arrays in records:
            next_step = NextStep.from_record(Prior.from_record(header["prior"]), header, arrays)
            made.offered.append(next_step)
            if header["draws"] == made._digest:
                table = pd.DataFrame(**header["check"]).rename_axis("series")
                extent = arrays.get("extent", np.full((2, len(task.series)), np.nan))
                periods = header.get("periods", made._periods())
                made.checked.append(Checked(next_step, table, periods, extent, header["is_own"]))
        last = learnt or shipped_network(task, made._runner.complete(draws))
        made.offered += [last] if last else []
        return made

    def to_records(self) -> tuple[Record, ...]:
        """The networks that have been checked, each with its table, which holds for these draws only."""
        records = []
        for one in self.checked:
            header, arrays = one.next_step.to_record()
            header |= {"prior": one.next_step.prior.to_record(), "check": one.table.to_dict("split")}
            header |= {"draws": self._digest, "periods": one.periods, "is_own": one.is_own}
            records.append((header, arrays | {"extent": one.extent}))
        return tuple(records)

    def forecast(self, horizon: int, n: int, seed: int, inputs: InputsLike | None) -> np.ndarray:
        horizon, n = whole_number("horizon", horizon), whole_number("n", n)
        rng = seeding.generator(seed, "forecast")
        future = following.scenario(self.task, inputs, horizon)
        Runner(self.task).require_memory(n, 24 * horizon * len(self.task.series))
        checked = self.network(self.task.series, horizon)
        self._warn_if_far(self.frame[-following.ENOUGH_ROWS :], future, checked)
        next_step, bounds = checked.next_step, natural_bounds(*checked.extent)
        tracker = self._tracker(next_step)
        all_inputs = np.hstack([self._inputs, future.to_numpy().T])
        memories = ahead.remembered(next_step, self._path, all_inputs)
        pieces = []
        for start in range(0, n, PATHS_AT_ONCE):
            count = min(PATHS_AT_ONCE, n - start)
            theta = tracker.encode(rng.choice(self._particles, min(count, FORECAST_DRAWS)))
            copies = [memory.repeat(-(-count // len(theta)) * len(theta)) for memory in memories]
            paths = ahead.continued(next_step, theta, copies, all_inputs, horizon, rng, bounds)
            pieces.append(paths[rng.permutation(len(paths))[:count]].transpose(0, 2, 1))
        paths = np.concatenate(pieces)
        is_level = [scale.levels for scale in next_step.past.series]
        reach = np.where(is_level, RUNAWAY * np.ptp(checked.extent, axis=0), np.inf)
        exploded = (~np.isfinite(paths) | (abs(paths - self._path[0, :, -1]) > reach)).any(axis=(0, 2))
        if exploded.any():
            raise InputError(f"Some paths exploded {exploded.argmax() + 1:,} periods ahead. Use a shorter horizon.")
        return paths[:, :, 0] if len(self.task.series) == 1 else paths

    def backtest(self, later: DataLike, inputs: InputsLike | None) -> pd.DataFrame:
        rows, future = following.later_rows(self.task, self.frame, later, inputs)
        checked = self.network(self.task.series, len(rows))
        self._warn_if_far(rows, future, checked)
        bounds = natural_bounds(*checked.extent)[:, 0]
        pieces = []
        for stretch in self.track(rows.to_numpy(), future.to_numpy()):
            each = list(zip(stretch.predictions, stretch.values, strict=True))
            first, *others = (one.cdf(values) for one, values in each)
            log_density = np.sum([one.log_density(values) for one, values in each], axis=0)
            at_risk = (each[0][0].quantile(share).clip(*bounds) for share in SHARES)
            pieces.append([log_density, first, *at_risk, *others])
        names = ["log_density", "pit", "var_1", "var_5", *(f"pit_{name}" for name in self.task.series[1:])]
        return pd.DataFrame(np.hstack(pieces).T, rows.index, names)

    def track(self, later: np.ndarray, inputs: np.ndarray) -> Iterator[Stretch]:
        """Through the `later` rows (length, series), with their `inputs` (length, inputs)."""
        path = np.dstack([self._path, later.T[None]])
        rng = seeding.generator(self.seed, "backtest")
        tracker = self._tracker(self.network(self.task.series, len(later)).next_step)
        return tracker.through(self._particles, path, np.hstack([self._inputs, inputs.T]), len(self.frame), rng)

    def _warn_if_far(self, rows: pd.DataFrame, future: pd.DataFrame, checked: Checked) -> None:
        following.warn_if_far(rows, checked.extent, "the fitted model's")
        following.warn_if_far(future, np.array([self._inputs.min(axis=1), self._inputs.max(axis=1)]), "the data's")

    def _tracker(self, next_step: NextStep) -> Tracker:
        prior = self.task.prior
        return Tracker(
            next_step, prior.to_normal(self.draws), lambda scores: self._encoded(next_step, prior.from_normal(scores))
        )

    @cached_property
    def _particles(self) -> np.ndarray:
        """The parameters at the end of the data, from which forecasts and backtests both start.

        Only the built-in models' networks are known to be precise enough in theta to improve on a fit.
        """
        if not self.task.model.is_built_in or (checked := self.network(self.task.series)).is_own:
            return self.task.prior.to_normal(self.draws)
        rng = seeding.generator(self.seed, "particles")
        return self._tracker(checked.next_step).at_the_end(self._path, self._inputs, rng)

    def hidden(self, names: Sequence[str]) -> pd.DataFrame:
        next_step = self.network(names).next_step
        theta = self._encoded(next_step, seeding.generator(self.seed, "hidden").permutation(self.draws)[:HIDDEN_DRAWS])
        found = ahead.filtered(next_step, theta, self._path, self._inputs)
        chosen = found[:, [next_step.hidden.index(name) for name in names]].reshape(len(found), -1)
        return pd.DataFrame(chosen, self.frame.index, [name + end for name in names for end in ("", "_low", "_high")])

    def table(self, hidden: Sequence[str], ahead: int = 0) -> pd.DataFrame:
        """The check of each observed series and of these hidden ones, by the network that serves it."""
        groups = (list(self.task.series), ahead), (list(hidden), 0)
        return pd.concat([self.best(names, far).table.loc[names] for names, far in groups if names])

    @property
    def hidden_names(self) -> tuple[str, ...]:
        """A fit that was opened without its model knows them from its networks."""
        return hidden_names(self.task) or next(
            (one.next_step.hidden for one in self.checked if one.next_step.hidden), ()
        )

    def hidden_at_hand(self) -> list[str]:
        """The hidden series that one network gives without training."""
        names = [name for name in self.hidden_names if self.at_hand([name])]
        return names if names and self.at_hand(names) else names[:1]

    def at_hand(self, names: Sequence[str], ahead: int = 0) -> Checked | None:
        """A network that passes for these series so far beyond the data, if there is one without training."""
        return next((one for one in self._tried(names, self._periods(ahead)) if not one.faults(names)), None)

    def best(self, names: Sequence[str], ahead: int = 0) -> Checked:
        """One that passes, or else the one that was trained for this."""
        periods = self._periods(ahead)
        own = (one for one in self.checked if one.is_own and one.periods == periods and one.serves(names))
        return self.at_hand(names, ahead) or next(own, None) or self._train(periods)

    def network(self, names: Sequence[str], ahead: int = 0) -> Checked:
        found = self.best(names, ahead)
        if faults := found.faults(names):
            fewer = "" if names[0] in self.task.series else ", or ask for the others with series=[...]"
            raise InputError(
                f"No answer: on {found.periods:,} periods of fresh simulations from this fit, the network failed its "
                f"check for {faults}. Train it for longer with fit.train_forecasts(steps=5_000_000){fewer}. If that "
                "fails too, the model has state or jumps that the network cannot follow."
            )
        if found.periods < self._periods(ahead):
            warnings.warn(
                f"The network was checked to {found.periods - len(self.frame):,} periods ahead. To have it checked "
                "further, load the fit with model=.",
                stacklevel=4,
            )
        return found

    def train_afresh(self, steps: int | None, device: str) -> Checked:
        """The new network replaces all others, so it looks as far ahead as any was asked to."""
        trained = self._train(max([self._periods(), *(one.periods for one in self.checked)]), steps, device)
        self.offered, self.checked = [trained.next_step], [trained]
        vars(self).pop("_particles", None)
        return trained

    def _train(self, periods: int, steps: int | None = None, device: str = "cpu") -> Checked:
        logging.getLogger("sbi_abm").info("Training a network for this fit's forecasts.")
        self.offered.append(learn_next_step(self._runner, self.draws, self.seed, steps, device, None, periods))
        return self._check(self.offered[-1], periods, is_own=True)

    def _periods(self, ahead: int = 0) -> int:
        periods = periods_for(self.task, ahead)
        return min(periods, SETTLED) if self.task.model.is_built_in else periods

    def _encoded(self, next_step: NextStep, draws: np.ndarray) -> np.ndarray:
        """These draws as the network reads them. It may know parameters that the fit held fixed."""
        columns = [list(self.task.model.prior).index(name) for name in next_step.prior]
        return next_step.encode(next_step.prior.to_normal(self._runner.complete(draws)[:, columns]))

    def _tried(self, names: Sequence[str], periods: int) -> Iterator[Checked]:
        """A network is checked only when those before it will not do. Without the model, shorter checks must serve."""
        done = [one for one in self.checked if one.serves(names)]
        yield from (far := [one for one in done if one.periods >= periods])
        if not self.task.can_simulate:
            yield from done
            return
        for next_step in self.offered:
            if set(names) <= {*self.task.series, *next_step.hidden} and all(next_step != one.next_step for one in far):
                yield self._check(next_step, periods)

    def _check(self, next_step: NextStep, periods: int, is_own: bool = False) -> Checked:
        encoded = self._encoded(next_step, self.draws)
        self.checked.append(checking.check(next_step, self._runner, self.draws, encoded, periods, self.seed, is_own))
        return self.checked[-1]

    @property
    def _digest(self) -> str:
        return hashlib.sha256(self.draws.astype("<f8").tobytes()).hexdigest()

    @property
    def _runner(self) -> Runner:
        return Runner(self.task)

    @property
    def _path(self) -> np.ndarray:
        return self.frame.to_numpy(float).T[None]

    @property
    def _inputs(self) -> np.ndarray:
        return self.task.input_values(len(self.frame)).T
