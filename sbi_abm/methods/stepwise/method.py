"""Stepwise fits: learn the density of each period given theta and the past, and multiply along the series.

    log p(x | theta) = sum over periods t and series j of log q(x_tj | theta, x before t, x_t before j, inputs up to t)

The network sees only a summary of the past. That is exact only where the summary carries the model's whole state, so
every fit checks its own coverage.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd

from sbi_abm.diagnostics.reach import Reach
from sbi_abm.errors import InputError, whole_number
from sbi_abm.files import sealed
from sbi_abm.files.sealed import under, within
from sbi_abm.files.writing import PathLike
from sbi_abm.kernels import seeding
from sbi_abm.methods.problem import Answer, Method, Options, Problem
from sbi_abm.methods.run import run
from sbi_abm.methods.simulator import Simulator, usual_budget
from sbi_abm.methods.stepwise import coverage, real_steps
from sbi_abm.methods.stepwise.likelihood import Likelihood
from sbi_abm.methods.stepwise.rounds import Simulated, inputs_of, learn, simulate
from sbi_abm.methods.stepwise.sampling import Normal, flattened, sample, sample_again
from sbi_abm.methods.survey import Survey, explore, noise_probe
from sbi_abm.models.model import Model
from sbi_abm.moments.pipeline import MomentsLike
from sbi_abm.networks.next_step.learnt import exploded
from sbi_abm.results.findings import Finding
from sbi_abm.results.fit import Fit
from sbi_abm.results.tables import cell
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.fingerprint import check_fingerprint, take_fingerprint
from sbi_abm.simulation.observed import Data, DataLike
from sbi_abm.simulation.task import Task, as_task

BUDGET = 24_000
SMALLEST_BUDGET = 500
REUSE_BUDGET = 5000
FOR_ADVICE = 200  # paths from the prior, which tell a rejected fit which prior to widen
FROM_PRIOR = (2000, 6000)  # paths, budget permitting: the fewer where they are long, since all are held
VALUES_HELD = 100_000_000
PARTICLES = 1000
KIND = "stepwise network"


def fit_stepwise(
    task: Task | Model | str, returns: DataLike, *, epochs: int | None = None, **options: Unpack[Options]
) -> Fit:
    """A posterior from a likelihood that is learnt one period at a time, and so uses the whole series.

    Args:
        task: Of one series or several, with or without inputs. Its moments bear on the verdict alone.
        returns: The data: a series, or a DataFrame with a column for each.
        epochs: Passes over the simulated steps in the last training; by default 2 to 8, by their number.
        options: Those of every fit; see `Options`.

    Returns:
        The fit, with no draws if it fails its check. Its `learnt` is a `Stepwise`, which serves other series.

    Example:
        >>> fit = sa.fit_stepwise(task, returns)  # doctest: +SKIP
        >>> fit.learnt.save("steps.safetensors")  # doctest: +SKIP
    """
    task = as_task(task)
    solve = partial(_learn_and_answer, epochs=None if epochs is None else whole_number("epochs", epochs))
    method = Method(
        "stepwise", _first_round, solve, usual_budget(task, BUDGET), SMALLEST_BUDGET, check_data=_check_series
    )
    return run(method, task, returns, **options)


def _check_series(task: Task, data: Data, wanted: np.ndarray) -> None:
    if not task.series:
        raise InputError("A stepwise fit needs series, but this task has only moments. Use another method.")
    if data.frame is None:
        raise InputError("A stepwise fit needs the series itself, but got only moments. Use another method.")


def _first_round(simulator: Simulator) -> list[Survey]:
    """The same paths give the verdict, and then start the training."""
    task = simulator.task
    fingerprint = noise_probe(simulator)
    wanted = np.clip(VALUES_HELD // (task.lengths[0] * len(task.series)), *FROM_PRIOR)
    paths = min(int(wanted), (simulator.left - coverage.SERIES) // 2)
    scores = Normal.prior(len(task.prior)).sample(paths, seeding.generator(simulator.data_seed, "stepwise prior"))
    pieces = list(simulate(simulator, scores))
    moments = np.concatenate([piece.moments for piece in pieces])
    bank = Bank.from_arrays(task, task.prior.from_normal(scores), moments=moments)
    return [replace(Survey.of(bank, fingerprint), learnt=pieces)]


def _learn_and_answer(problem: Problem, simulator: Simulator, epochs: int | None) -> Answer:
    first = cast(list[Simulated], problem.survey.learnt)
    likelihood, history = learn(problem, simulator, first, simulator.left - coverage.SERIES, epochs)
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

    def fit(self, returns: DataLike, without: Iterable[str] = (), seed: int = 0, **options: Any) -> Fit:
        """Fits other data, with no training. Paths go to its own check and, at a new length or inputs, its verdict."""
        budget = usual_budget(self.task, REUSE_BUDGET)
        method = Method("stepwise", self._survey, self.answer, budget, SMALLEST_BUDGET, check_data=_check_series)
        return run(method, self.task, returns, without=without, seed=seed, **options)

    def _survey(self, simulator: Simulator) -> list[Survey]:
        task = simulator.task
        if task.length == self.task.length and np.array_equal(inputs_of(task), inputs_of(self.task)):
            return [Survey(self.reach, simulator.bank(FOR_ADVICE))]
        return [explore(simulator, 0.5, REUSE_BUDGET)]

    def answer(self, problem: Problem, simulator: Simulator) -> Answer:
        def rows_of(data: Data) -> np.ndarray:
            return self.likelihood.next_step.past(data.paths, inputs_of(problem.task))[0]

        rows = rows_of(problem.data)
        findings = _wild_steps(rows, problem.data)
        if exploded(rows):
            return Answer(findings=tuple(findings), learnt=self)

        prior = Normal.prior(len(problem.prior))
        rng = problem.rng("stepwise draws")
        log_likelihood = self.likelihood.given(rows)
        scores = sample(log_likelihood, prior, PARTICLES, rng)
        checked, widening, simulated = coverage.check(problem, simulator, self.likelihood, scores)
        real = np.median(scores, axis=0, keepdims=True), problem.data.paths
        task = problem.task
        findings += real_steps.findings(self.likelihood.next_step, task.series, inputs_of(task), real, simulated)
        passed = coverage.passed(checked)
        if passed and widening > 1:
            log_likelihood = flattened(log_likelihood, widening)
            scores = sample(log_likelihood, prior, PARTICLES, rng)

        def respond(other: Data) -> np.ndarray:
            changed = flattened(self.likelihood.given(rows_of(other)), widening)
            again = sample_again(scores, log_likelihood, changed, prior, problem.rng("stepwise response"))
            return problem.prior.from_normal(again)

        findings += _coverage_findings(checked, widening)
        if (task.fitted & ~problem.used).any():
            text = "Moments were left out of the verdict only: a stepwise fit reads the whole series."
            findings.append(Finding("moments left out", "note", text))
        lowest = float(checked["coverage_90"].min())
        return Answer(
            problem.prior.from_normal(scores) if passed else None,
            respond=respond,
            findings=tuple(findings),
            details={"coverage_passed": passed, "lowest_coverage_90": lowest, "widening": widening},
            tables={"coverage": checked},
            learnt=self,
        )

    def save(self, path: PathLike) -> None:
        past, arrays = self.likelihood.to_record()
        arrays |= under("reach", self.reach.to_arrays())
        fingerprint = take_fingerprint(self.task, usual_budget(self.task, 1000))
        arrays |= {"probe": self.likelihood.probe(), "fingerprint": fingerprint}
        sealed.save(KIND, path, ({"task": self.task.to_record(), "past": past}, arrays))


def _wild_steps(rows: np.ndarray, data: Data) -> list[Finding]:
    """No finding or one: of the data's steps that the network cannot read."""
    wild = np.flatnonzero(rows[:, -1] == 0)
    if not len(wild):
        return []
    assert data.frame is not None
    dates = data.frame.index
    first = cell(dates[wild[0]]) if isinstance(dates, pd.DatetimeIndex) else f"position {wild[0]}"
    what = f"{len(wild):,} of the {len(rows):,} periods, the first at {first}, are far out of scale for the network"
    if exploded(rows):
        text = f"No estimate: {what}. Check the data's units, or fit them afresh with fit_stepwise."
        return [Finding("wild steps", "caution", text, "the data are out of scale, so there is no answer")]
    text = f"The likelihood leaves out some steps: {what}. Check the data there."
    return [Finding("wild steps", "caution", text, "wild steps were left out")]


def _coverage_findings(checked: pd.DataFrame, widening: float) -> list[Finding]:
    """No finding or one."""
    if not coverage.passed(checked):
        faults = checked[~checked["finding"].isin(coverage.PASSING)]
        named = ", ".join(
            f"{name} ({row.finding}, 90% intervals cover {row.coverage_90:.0%})" for name, row in faults.iterrows()
        )
        text = (
            f"No estimate: on simulated series like this one, the posterior failed its check for {named}. "
            "The network is not precise enough here, or the model has state that the past does not reveal. "
            "Fit afresh with a larger budget= or more epochs=, or use NPE."
        )
        return [Finding("coverage", "caution", text, "the posterior failed its check, so there is none")]
    if widening > 1:
        text = (
            f"The posterior was widened by about {widening - 1:.0%}, since on simulated series like this one its "
            f"intervals were too narrow. Its 90% intervals now cover at least {checked['coverage_90'].min():.0%}."
        )
        return [Finding("coverage", "note", text)]
    return []


def load_stepwise(path: PathLike, model: str | Model | None = None, moments: MomentsLike | None = None) -> Stepwise:
    """Opens a network that `fit.learnt.save` wrote.

    Args:
        path: The file.
        model: Your own model, again: every fit simulates, to check itself.
        moments: Your own moments, again.

    Returns:
        The network, whose `fit` takes data.

    Example:
        >>> fit = sa.load_stepwise("steps.safetensors").fit(returns)  # doctest: +SKIP
    """
    with sealed.opened(KIND, path) as (header, arrays):
        task = Task.from_record(header["task"], model, moments)
        likelihood = Likelihood.from_record(task.prior, header["past"], arrays)
        reach = Reach.from_arrays(task.moments, within("reach", arrays))
        fingerprint = arrays["fingerprint"]
        agrees = np.allclose(likelihood.probe(), arrays["probe"], rtol=1e-3, atol=0.02)
    if not agrees:
        raise InputError(
            f"The network in {os.fspath(path)!r} no longer gives the density that it was saved with. Train it again."
        )
    check_fingerprint(task, fingerprint)
    return Stepwise(task, likelihood, reach)
