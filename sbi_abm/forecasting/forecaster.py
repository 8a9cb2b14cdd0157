"""A fit's forecasts: where their network comes from, and that none is used before it has passed its check."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, whole_number
from sbi_abm.files.sealed import Record
from sbi_abm.forecasting import ahead, checking, following
from sbi_abm.forecasting.shipped import shipped_network
from sbi_abm.forecasting.tracking import Stretch, Tracker
from sbi_abm.forecasting.training import hidden_names, learn_next_step
from sbi_abm.kernels import seeding
from sbi_abm.models.priors import Prior
from sbi_abm.networks.next_step.learnt import NextStep
from sbi_abm.simulation.inputs import InputsLike
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task

FORECAST_DRAWS = 1000
HIDDEN_DRAWS = 64
PATHS_AT_ONCE = 10_000


@dataclass(frozen=True, eq=False)
class Checked:
    """A network, and the table of its check on a fit's draws."""

    next_step: NextStep
    table: pd.DataFrame
    is_own: bool = False  # trained on these draws

    def faults(self, names: Sequence[str]) -> str:
        return checking.faults(self.table.loc[list(names)])


@dataclass(eq=False)
class Forecaster:
    """Serves each series with the first network that passes its check for it, and trains one where none does.

    Attributes:
        task: The fit's.
        frame: Its data.
        draws: Its draws.
        seed: Its seed.
        untried: Networks that are on offer, best first.
        checked: Those that have been tried.
    """

    task: Task
    frame: pd.DataFrame
    draws: np.ndarray
    seed: int
    untried: list[NextStep] = field(default_factory=list)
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
            if header["draws"] == made._digest:
                table = pd.DataFrame(**header["check"]).rename_axis("series")
                made.checked.append(Checked(next_step, table, header["is_own"]))
            else:
                made.untried.append(next_step)
        offered = learnt or shipped_network(task, made._runner.complete(draws))
        made.untried += [offered] if offered else []
        return made

    def to_records(self) -> tuple[Record, ...]:
        """The networks that have been checked, each with its table, which holds for these draws only."""
        records = []
        for one in self.checked:
            header, arrays = one.next_step.to_record()
            header |= {"prior": one.next_step.prior.to_record(), "check": one.table.to_dict("split")}
            records.append((header | {"draws": self._digest, "is_own": one.is_own}, arrays))
        return tuple(records)

    def forecast(self, horizon: int, n: int, seed: int, inputs: InputsLike | None) -> np.ndarray:
        horizon, n = whole_number("horizon", horizon), whole_number("n", n)
        rng = seeding.generator(seed, "forecast")
        future = following.scenario(self.task, inputs, horizon)
        Runner(self.task).require_memory(n, 24 * horizon * len(self.task.series))
        tracker = self._tracker
        next_step = tracker.next_step
        all_inputs = np.hstack([self._inputs, future.T])
        memories = ahead.remembered(next_step, self._path, all_inputs)
        pieces = []
        for start in range(0, n, PATHS_AT_ONCE):
            count = min(PATHS_AT_ONCE, n - start)
            theta = tracker.encode(rng.choice(self._particles, min(count, FORECAST_DRAWS)))
            copies = [memory.repeat(-(-count // len(theta)) * len(theta)) for memory in memories]
            paths = ahead.continued(next_step, theta, copies, all_inputs, horizon, rng)
            pieces.append(paths[rng.permutation(len(paths))[:count]].transpose(0, 2, 1))
        paths = np.concatenate(pieces)
        if not np.isfinite(paths).all():
            raise InputError(f"Some forecast paths exploded within {horizon:,} periods. Use a shorter horizon.")
        return paths[:, :, 0] if len(self.task.series) == 1 else paths

    def backtest(self, later: Any, inputs: InputsLike | None) -> pd.DataFrame:
        rows, future = following.later_rows(self.task, self.frame, later, inputs)
        pieces = []
        for stretch in self.track(rows.to_numpy(), future):
            each = list(zip(stretch.predictions, stretch.values, strict=True))
            first, *others = (one.cdf(values) for one, values in each)
            log_density = np.sum([one.log_density(values) for one, values in each], axis=0)
            pieces.append([log_density, first, *map(each[0][0].quantile, (0.01, 0.05)), *others])
        names = ["log_density", "pit", "var_1", "var_5", *(f"pit_{name}" for name in self.task.series[1:])]
        return pd.DataFrame(np.hstack(pieces).T, rows.index, names)

    def track(self, later: np.ndarray, inputs: np.ndarray) -> Iterator[Stretch]:
        """Through the `later` rows (length, series), with their `inputs` (length, inputs)."""
        path = np.dstack([self._path, later.T[None]])
        rng = seeding.generator(self.seed, "backtest")
        return self._tracker.through(self._particles, path, np.hstack([self._inputs, inputs.T]), len(self.frame), rng)

    @property
    def _tracker(self) -> Tracker:
        next_step = self.network(self.task.series).next_step
        prior = self.task.prior
        return Tracker(
            next_step, prior.to_normal(self.draws), lambda scores: self._encoded(next_step, prior.from_normal(scores))
        )

    @cached_property
    def _particles(self) -> np.ndarray:
        """The parameters at the end of the data, from which forecasts and backtests both start.

        Only the built-in models' networks are known to be precise enough in theta to improve on a fit.
        """
        if self.network(self.task.series).is_own or not self.task.model.is_built_in:
            return self._tracker.scores
        return self._tracker.at_the_end(self._path, self._inputs, seeding.generator(self.seed, "particles"))

    def hidden(self, names: Sequence[str]) -> pd.DataFrame:
        next_step = self.network(names).next_step
        theta = self._encoded(next_step, seeding.generator(self.seed, "hidden").permutation(self.draws)[:HIDDEN_DRAWS])
        found = ahead.filtered(next_step, theta, self._path, self._inputs)
        chosen = found[:, [next_step.hidden.index(name) for name in names]].reshape(len(found), -1)
        return pd.DataFrame(chosen, self.frame.index, [name + end for name in names for end in ("", "_low", "_high")])

    def table(self, hidden: Sequence[str]) -> pd.DataFrame:
        """The check of each observed series and of these hidden ones, by the network that serves it."""
        groups = [list(names) for names in (self.task.series, hidden) if names]
        return pd.concat([self.best(names).table.loc[names] for names in groups])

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

    def at_hand(self, names: Sequence[str]) -> Checked | None:
        """A network that passes for these series, if there is one without training."""
        return next((one for one in self._tried() if _serves(one, names) and not one.faults(names)), None)

    def best(self, names: Sequence[str]) -> Checked:
        """One that passes, or else the one that was trained for this fit."""
        if (found := self.at_hand(names)) is not None:
            return found
        return next((one for one in self.checked if one.is_own and _serves(one, names)), None) or self.train()

    def network(self, names: Sequence[str]) -> Checked:
        found = self.best(names)
        if faults := found.faults(names):
            raise InputError(
                f"No answer: on fresh simulations from this fit, the network failed its check for {faults}. Train it "
                "for longer with fit.train_forecasts(steps=5_000_000). If that fails too, the model has state or jumps "
                "that the network cannot follow."
            )
        return found

    def train(self, steps: int | None = None, device: str = "cpu", afresh: bool = False) -> Checked:
        """With `afresh`, the new network replaces all others."""
        logging.getLogger("sbi_abm").info("Training a network for this fit's forecasts.")
        trained = self._check(learn_next_step(self._runner, self.draws, self.seed, steps, device), is_own=True)
        if afresh:
            self.checked.clear()
            self.untried.clear()
            vars(self).pop("_particles", None)
        self.checked.append(trained)
        return trained

    def _encoded(self, next_step: NextStep, draws: np.ndarray) -> np.ndarray:
        """These draws as the network reads them. It may know parameters that the fit held fixed."""
        columns = [list(self.task.model.prior).index(name) for name in next_step.prior]
        return next_step.encode(next_step.prior.to_normal(self._runner.complete(draws)[:, columns]))

    def _tried(self) -> Iterator[Checked]:
        """A network is checked only when those before it will not do."""
        yield from self.checked
        while self.untried and self.task.can_simulate:
            self.checked.append(self._check(self.untried[0]))
            del self.untried[0]
            yield self.checked[-1]

    def _check(self, next_step: NextStep, is_own: bool = False) -> Checked:
        table = checking.check(next_step, self._runner, self.draws, self._encoded(next_step, self.draws), self.seed)
        return Checked(next_step, table, is_own)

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


def _serves(checked: Checked, names: Sequence[str]) -> bool:
    return set(names) <= set(checked.table.index)
