"""One fit in the making: the steps before and after, which every method shares."""

import time
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from sbi_abm.diagnostics.divergence import describe_failures
from sbi_abm.diagnostics.identifiability import shifts
from sbi_abm.diagnostics.reach import FEWEST_ROWS, Reach
from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.errors import InputError, whole_number
from sbi_abm.inference import predictive
from sbi_abm.inference.fit import Fit
from sbi_abm.inference.tables import cell
from sbi_abm.models.model import Model
from sbi_abm.models.registry import BUILT_IN
from sbi_abm.models.step import StepModel
from sbi_abm.moments.observed import observe
from sbi_abm.moments.scaling import check_distinct
from sbi_abm.simulation import seeding
from sbi_abm.simulation.bank import Bank, draw_bank
from sbi_abm.simulation.fingerprint import POINTS, check_noisy, take_fingerprint
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task, as_task

DRAWS = 4000
DRIVING_SHIFT = 0.75  # posterior standard deviations
_reaches: WeakKeyDictionary[Bank, Reach] = WeakKeyDictionary()  # one bank often serves many series


def usual_budget(task: Task | Model | str, for_a_step_model: int) -> int:
    """Other compiled models get a quarter of that, and plain Python a tenth."""
    model = as_task(task).model
    return for_a_step_model // (1 if isinstance(model, StepModel) else 4 if model.is_compiled else 10)


class Problem:
    """Holds the task at the data's length, the budget, and the moments in use: those wanted, less any set aside."""

    def __init__(
        self,
        task: Task | Model | str,
        returns: Any,
        *,
        budget: int | None = None,
        smallest_budget: int = 1,
        without: Iterable[str] = (),
        strict: bool = False,
        seed: int = 0,
        threads: int | None = None,
        client: Any = None,
    ) -> None:
        self.started = time.perf_counter()
        task = as_task(task)
        self.observed = observe(returns, task.moments)
        self.task = task.replace(length=self.observed.length)
        self.prior = self.task.prior
        self.values = self.observed.moments.to_numpy()
        self.used = self.wanted = task.moments.mask(without) & np.isfinite(self.values)
        if not self.used.any():
            raise InputError("Every observed moment was left out. Keep at least one.")
        self.strict, self.seed = strict, whole_number("seed", seed, 0)
        budget = None if budget is None else whole_number("budget", budget, smallest_budget)
        self.runner = Runner(self.task, budget, threads, client)
        self.reserve = 0 if budget is None else min(predictive.PATHS, budget // 12)  # for the predictive check
        self.verdict, model = Verdict("unchecked"), self.task.model
        self.notes: list[str] = []
        if budget is not None and not (isinstance(model, StepModel) or model in BUILT_IN.values()):
            self.notes += check_noisy(self.task, self.fingerprint(2))

    @property
    def left(self) -> int:
        """Paths that the method may still spend."""
        return self.runner.left - self.reserve

    @property
    def rejected(self) -> bool:
        return self.verdict.status == "rejected"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(np.array(self.task.moments.names, object)[self.used])

    def rng(self, purpose: str) -> np.random.Generator:
        return seeding.generator(self.seed, purpose)

    def simulate(self, theta: np.ndarray, purpose: str) -> np.ndarray:
        """All the task's moments for each row, on shocks that no other path of this fit has had."""
        rows = self.runner.spent + np.arange(len(theta))
        return self.runner.moments(theta, seeding.keys(self.seed, purpose, rows)).astype(float)

    def fingerprint(self, repeats: int) -> np.ndarray:
        self.runner.spent += POINTS * repeats
        return take_fingerprint(self.task, repeats, threads=self.runner.threads, client=self.runner.client)

    def explore(self, share: float, most: int = 20_000) -> Bank:
        """Spends about `share` of the budget on the prior, or up to half if that buys a verdict, and takes it."""
        wanted = min(most, int(share * self.left))
        enough = max(FEWEST_ROWS, 20 * len(self.task.moments))
        bank = draw_bank(self.runner, max(wanted, enough if enough <= self.left / 2 else 1), self.seed, "explore")
        usable = len(bank) - bank.n_failed
        if 0 < usable < enough and (topped_up := int(1.1 * enough * len(bank) / usable)) <= (self.left + len(bank)) / 2:
            bank = draw_bank(self.runner, topped_up, self.seed, "explore", bank.arrays())
        self.judge_by(bank)
        return bank

    def judge_by(self, bank: Bank) -> None:
        self.notes += describe_failures(bank.theta.to_numpy(), bank.failed, self.prior)
        values = bank.moments.to_numpy()[~bank.failed]
        self.notes += check_noisy(self.task, bank.fingerprint)
        check_distinct(values[:, self.used], self.names)
        if bank not in _reaches:
            _reaches[bank] = Reach.fit(self.task.moments, values, bank.lengths[~bank.failed])
        self.judge(_reaches[bank])

    def judge(self, reach: Reach) -> None:
        self.reach = reach
        persistence = np.array([self.observed.persistence]) if self.task.model.observes == "returns" else None
        (self.verdict,) = reach.judge(self.values[None], self.observed.length, self.wanted, self.strict, persistence)
        self.used = self.wanted & self.task.moments.mask(self.verdict.set_aside)

    def finish(
        self,
        method: str,
        draws: np.ndarray | None = None,
        *,
        estimate: np.ndarray | None = None,
        respond: Callable[[np.ndarray], np.ndarray] | None = None,
        **fields: Any,
    ) -> Fit:
        """`respond` gives the draws that other moments would have had; `fields` are further fields of the Fit."""
        table = pd.DataFrame(np.empty((0, len(self.prior))) if draws is None else draws, columns=list(self.prior))
        if draws is not None and respond is not None:
            self._note_driving_day(draws, respond)
        if draws is not None and self.reserve and "predicted" not in fields:
            fields["predicted"] = predictive.simulate_facts(self.runner, draws, self.reserve, self.seed)
        settings = {name: value for name, value in (("budget", self.runner.budget), ("strict", self.strict)) if value}
        fields["details"] = settings | fields.get("details", {})
        return Fit(
            task=self.task,
            method=method,
            observed=self.observed,
            verdict=self.verdict,
            estimate=table.median() if estimate is None else pd.Series(estimate, list(self.prior)),
            draws=table,
            used=self.names,
            seed=self.seed,
            simulations=fields.pop("simulations", self.runner.spent),
            seconds=time.perf_counter() - self.started,
            notes=tuple(self.notes),
            **fields,
        )

    def _note_driving_day(self, draws: np.ndarray, respond: Callable[[np.ndarray], np.ndarray]) -> None:
        """The verdict does not notice one crash, which can still move the answer a long way."""
        series = self.observed.series
        if series is None or self.task.model.observes != "returns":
            return
        day = int(series.abs().argmax())
        calmer = self.task.moments.compute(np.delete(series.to_numpy(), day)[None])[0]
        if not np.isfinite(calmer[self.used]).all():
            return
        other = respond(calmer)
        moved = shifts(draws, other, self.prior).abs().fillna(0)
        if moved.max() > DRIVING_SHIFT:
            column = int(moved.argmax())
            when = cell(series.index[day]) if isinstance(series.index, pd.DatetimeIndex) else f"position {day}"
            self.notes.append(
                f"One day drives this answer: without {when} ({series.iloc[day]:+.1f}%), {moved.index[column]} moves "
                f"from {np.median(draws[:, column]):.3g} to {np.median(other[:, column]):.3g}, by {moved.max():.1f} "
                "standard deviations."
            )


def check_length_served(task: Task, length: Any, what: str) -> None:
    shortest, longest = task.lengths
    if np.min(length) < shortest or np.max(length) > longest:
        served = f"{shortest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
        size, advice = (np.min(length), "a longer") if np.min(length) < shortest else (np.max(length), "a shorter")
        raise InputError(
            f"A series of {size:,} values is too {'short' if size < shortest else 'long'}: this {what} serves "
            f"lengths of {served}. Use {advice} period, or simulate at this length "
            "(on the command line, --budget does)."
        )
