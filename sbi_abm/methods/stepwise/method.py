"""Stepwise fits: learn the density of each observation given theta and the past, and multiply along the series.

    log p(x | theta) = sum over t of log q(x_t | theta, summary of x_1 .. x_{t-1})

That is exact only where the summary carries the model's whole state, so every fit checks its own coverage.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from sbi_abm.diagnostics.reach import Reach
from sbi_abm.errors import InputError, whole_number
from sbi_abm.files import sealed
from sbi_abm.files.sealed import under, within
from sbi_abm.files.writing import PathLike
from sbi_abm.methods.problem import Answer, Method, Options, Problem
from sbi_abm.methods.run import run
from sbi_abm.methods.simulator import Simulator, usual_budget
from sbi_abm.methods.stepwise.coverage import PASSING, check, series_to_check
from sbi_abm.methods.stepwise.likelihood import Likelihood, Normal
from sbi_abm.methods.stepwise.steps import Round, learn
from sbi_abm.methods.survey import Survey, exploring, noise_probe
from sbi_abm.models.model import Model
from sbi_abm.moments.pipeline import MomentsLike
from sbi_abm.networks.isolation import seeded
from sbi_abm.results.findings import Finding
from sbi_abm.results.fit import Fit
from sbi_abm.simulation import seeding
from sbi_abm.simulation.fingerprint import check_fingerprint, take_fingerprint
from sbi_abm.simulation.observed import Data
from sbi_abm.simulation.task import Task, as_task

BUDGET, SMALLEST_BUDGET = 24_000, 500
REUSE_BUDGET = 5000
PARTICLES = 1000
DOUBTFUL = 0.85  # coverage that a check of so few series lets through, but that a reader should hear of
KIND = "stepwise network"


def fit_stepwise(
    task: Task | Model | str, returns: Any, *, epochs: int | None = None, **options: Unpack[Options]
) -> Fit:
    """A posterior from the whole series, or no draws if it fails its check. `fit.learnt` serves other series.

    The task's moments, `without` and `strict` bear on the verdict alone.
    """
    task = as_task(task)
    solve = partial(_learn_and_answer, epochs=None if epochs is None else whole_number("epochs", epochs))
    method = Method(
        "stepwise", _first_round, solve, usual_budget(task, BUDGET), SMALLEST_BUDGET, check_data=_check_series
    )
    return run(method, task, returns, **options)


def _check_series(task: Task, data: Data, wanted: np.ndarray) -> None:
    if data.frame is None:
        raise InputError("A stepwise fit needs the series itself, but got only moments. Use another method.")


def _first_round(simulator: Simulator) -> list[Survey]:
    task = simulator.task
    fingerprint = noise_probe(simulator)
    paths = (simulator.left - series_to_check(task.lengths[0])) // 2
    rng = seeding.generator(simulator.data_seed, "stepwise prior")
    first = Round.simulate(simulator, Normal.prior(len(task.prior)).sample(paths, rng))
    return [replace(Survey.of(first.bank(task), fingerprint), learnt=first)]


def _learn_and_answer(problem: Problem, simulator: Simulator, epochs: int | None) -> Answer:
    first = problem.survey.learnt
    assert isinstance(first, Round)
    more = simulator.left - series_to_check(problem.task.lengths[0])
    with seeded(seeding.integer(problem.seed, "stepwise network"), threads=1):
        likelihood, history = learn(problem, simulator, first, problem.survey.bank.failed, more, epochs)
    answer = Stepwise(problem.task, likelihood, problem.survey.reach).answer(problem, simulator)
    return replace(answer, tables={**answer.tables, "history": pd.DataFrame(history)})


@dataclass(frozen=True, eq=False, repr=False)
class Stepwise:
    """A trained network. It covers the whole prior, and is most precise near the series that it was trained for."""

    task: Task
    likelihood: Likelihood
    reach: Reach

    def __repr__(self) -> str:
        return f"Stepwise({self.task.model.name!r}, trained at length {self.task.length})"

    def fit(self, returns: Any, without: Iterable[str] = (), seed: int = 0, **options: Any) -> Fit:
        """Another series, with no training. Paths go to its verdict and its own check."""
        budget = usual_budget(self.task, REUSE_BUDGET)
        explore = exploring(0.5, REUSE_BUDGET)
        method = Method("stepwise", explore, self.answer, budget, SMALLEST_BUDGET, check_data=_check_series)
        return run(method, self.task, returns, without=without, seed=seed, **options)

    def answer(self, problem: Problem, simulator: Simulator) -> Answer:
        findings = []
        with seeded(0, threads=1):
            prior = Normal.prior(len(problem.prior))
            scores = self.likelihood.sample(
                problem.data.series.to_numpy(), prior, PARTICLES, problem.rng("stepwise draws")
            )
            checked = check(problem, simulator, self.likelihood, scores)
        faults = checked[~checked["finding"].isin(PASSING)]
        lowest = float(checked["coverage_90"].min())
        if len(faults):
            named = ", ".join(
                f"{name} ({row.finding}, 90% intervals cover {row.coverage_90:.0%})" for name, row in faults.iterrows()
            )
            text = (
                f"No estimate: on simulated series like this one, the posterior failed its check for {named}. "
                "The network is not precise enough here, or the model has state that the past does not reveal. "
                "Fit afresh with a larger budget= or more epochs=, or use NPE."
            )
            findings.append(Finding("coverage", "caution", text, "the posterior failed its check, so there is none"))
        elif lowest < DOUBTFUL:
            text = (
                f"The check passed, but 90% intervals of {checked['coverage_90'].idxmin()} covered only {lowest:.0%} "
                f"of {checked['series'].iloc[0]} simulated series. That may be chance, or they may be somewhat narrow."
            )
            findings.append(Finding("coverage", "caution", text, "its intervals may be somewhat narrow"))
        if not problem.used.all():
            text = "Moments were left out of the verdict only: a stepwise fit reads the whole series."
            findings.append(Finding("moments left out", "note", text))
        details = {"coverage_passed": faults.empty, "lowest_coverage_90": lowest}
        draws = problem.prior.from_normal(scores) if faults.empty else None
        return Answer(draws, findings=tuple(findings), details=details, tables={"coverage": checked}, learnt=self)

    def save(self, path: PathLike) -> None:
        past, arrays = self.likelihood.to_record()
        arrays |= under("reach", self.reach.to_arrays())
        fingerprint = take_fingerprint(self.task, usual_budget(self.task, 1000))
        arrays |= {"probe": self.likelihood.probe(), "fingerprint": fingerprint}
        sealed.save(KIND, path, ({"task": self.task.to_record(), "past": past}, arrays))


def load_stepwise(path: PathLike, model: str | Model | None = None, moments: MomentsLike | None = None) -> Stepwise:
    """Supply your own `model` and `moments` again: every fit simulates, to check itself."""
    with sealed.opened(KIND, path) as (header, arrays):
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
