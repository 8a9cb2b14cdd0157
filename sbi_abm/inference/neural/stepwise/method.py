"""Stepwise fits: learn the density of each observation given theta and the past, and multiply along the series.

    log p(x | theta) = sum over t of log q(x_t | theta, summary of x_1 .. x_{t-1})

That is exact only where the summary carries the model's whole state, so every fit checks its own coverage.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.diagnostics.reach import Reach
from sbi_abm.errors import InputError, whole_number
from sbi_abm.files.sealed import PathLike, reading, replacing, seal, under, unseal, within
from sbi_abm.inference.fit import Fit
from sbi_abm.inference.neural.network import seeded
from sbi_abm.inference.neural.stepwise.coverage import PASSING, check, series_to_check
from sbi_abm.inference.neural.stepwise.likelihood import Likelihood, Normal
from sbi_abm.inference.neural.stepwise.series_problem import SeriesProblem
from sbi_abm.inference.neural.stepwise.steps import Round, learn
from sbi_abm.inference.problem import usual_budget
from sbi_abm.models.model import Model
from sbi_abm.moments.pipeline import MomentsLike
from sbi_abm.simulation import seeding
from sbi_abm.simulation.fingerprint import check_fingerprint, take_fingerprint
from sbi_abm.simulation.task import Task

BUDGET, SMALLEST_BUDGET = 24_000, 500
REUSE_BUDGET = 5000
PARTICLES = 1000
DOUBTFUL = 0.85  # coverage that a check of so few series lets through, but that a reader should hear of
KIND = "stepwise network"


def fit_stepwise(
    task: Task | Model | str,
    returns: Any,
    *,
    budget: int | None = None,
    without: Iterable[str] = (),
    strict: bool = False,
    seed: int = 0,
    threads: int | None = None,
    client: Any = None,
    epochs: int | None = None,
) -> Fit:
    """A posterior from the whole series, or no draws if it fails its check. `fit.learnt` serves other series.

    The task's moments, `without` and `strict` bear on the verdict alone.
    """
    budget = usual_budget(task, BUDGET) if budget is None else budget
    epochs = None if epochs is None else whole_number("epochs", epochs)
    options: dict = {"without": without, "strict": strict, "seed": seed, "threads": threads, "client": client}
    problem = SeriesProblem(task, returns, budget=budget, smallest_budget=SMALLEST_BUDGET, **options)
    paths = problem.left - series_to_check(problem.observed.length)
    first = Round.simulate(problem, Normal.prior(len(problem.prior)).sample(paths // 2, problem.rng("stepwise prior")))
    bank = first.bank(problem)
    problem.judge_by(bank)
    if problem.rejected:
        return problem.finish("stepwise")
    with seeded(seeding.integer(seed, "stepwise network"), threads=1):
        likelihood, history = learn(problem, first, bank.failed, paths - len(bank), epochs)
    return Stepwise(problem.task, likelihood, problem.reach).answer(problem, history=pd.DataFrame(history))


@dataclass(frozen=True, eq=False, repr=False)
class Stepwise:
    """A trained network. It covers the whole prior, and is most precise near the series that it was trained for."""

    task: Task
    likelihood: Likelihood
    reach: Reach

    def __repr__(self) -> str:
        return f"Stepwise({self.task.model.name!r}, trained at length {self.task.length})"

    def fit(
        self,
        returns: Any,
        without: Iterable[str] = (),
        seed: int = 0,
        *,
        strict: bool = False,
        budget: int | None = None,
        threads: int | None = None,
        client: Any = None,
    ) -> Fit:
        """Another series, with no training. Paths go to its own check and, at a new length, to its verdict."""
        budget = usual_budget(self.task, REUSE_BUDGET) if budget is None else budget
        options: dict = {"without": without, "strict": strict, "seed": seed, "threads": threads, "client": client}
        problem = SeriesProblem(self.task, returns, budget=budget, smallest_budget=SMALLEST_BUDGET, **options)
        if problem.observed.length == self.task.length:
            problem.judge(self.reach)
        else:
            problem.explore(0.5, REUSE_BUDGET)
        return problem.finish("stepwise", learnt=self) if problem.rejected else self.answer(problem)

    def answer(self, problem: SeriesProblem, **tables: pd.DataFrame) -> Fit:
        """Finishes a problem whose verdict has been taken."""
        with seeded(0, threads=1):
            prior = Normal.prior(len(problem.prior))
            scores = self.likelihood.sample(problem.series, prior, PARTICLES, problem.rng("stepwise draws"))
            checked = check(problem, self.likelihood, scores)
        faults = checked[~checked["finding"].isin(PASSING)]
        lowest = float(checked["coverage_90"].min())
        if len(faults):
            named = ", ".join(
                f"{name} ({row.finding}, 90% intervals cover {row.coverage_90:.0%})" for name, row in faults.iterrows()
            )
            problem.notes.append(
                f"No estimate: on simulated series like this one, the posterior failed its check for {named}. "
                "The network is not precise enough here, or the model has state that the past does not reveal. "
                "Fit afresh with a larger budget= or more epochs=, or use NPE."
            )
        elif lowest < DOUBTFUL:
            problem.notes.append(
                f"The check passed, but 90% intervals of {checked['coverage_90'].idxmin()} covered only {lowest:.0%} "
                f"of {checked['series'].iloc[0]} simulated series. That may be chance, or they may be somewhat narrow."
            )
        if not problem.used.all():
            problem.notes.append("Moments were left out of the verdict only: a stepwise fit reads the whole series.")
        details = {"coverage_passed": faults.empty, "lowest_coverage_90": lowest}
        draws = problem.prior.from_normal(scores) if faults.empty else None
        return problem.finish("stepwise", draws, learnt=self, details=details, tables={"coverage": checked, **tables})

    def save(self, path: PathLike) -> None:
        past, arrays = self.likelihood.to_record()
        arrays |= under("reach", self.reach.to_arrays())
        arrays |= {"probe": self.likelihood.probe(), "fingerprint": take_fingerprint(self.task, 8)}
        with replacing(path) as file:
            file.write(seal(KIND, {"task": self.task.to_record(), "past": past}, arrays))


def load_stepwise(path: PathLike, model: str | Model | None = None, moments: MomentsLike | None = None) -> Stepwise:
    """Supply your own `model` and `moments` again: every fit simulates, to check itself."""
    with reading(KIND, path) as file:
        header, arrays = unseal(KIND, file.read())
        task = Task.from_record(header["task"], model, moments)
        likelihood = Likelihood.from_record(header["past"], arrays)
        reach, fingerprint = Reach.from_arrays(task.moments, within("reach", arrays)), arrays["fingerprint"]
        agrees = np.allclose(likelihood.probe(), arrays["probe"], rtol=1e-3, atol=0.02)
    if not agrees:
        raise InputError(
            f"The network in {os.fspath(path)!r} no longer gives the density that it was saved with. Train it again."
        )
    check_fingerprint(task, fingerprint)
    return Stepwise(task, likelihood, reach)
