"""The one function that runs every fit: observe, explore, judge, call the method, check the answer."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Unpack

import numpy as np
import pandas as pd

from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.errors import InputError, unknown, whole_number
from sbi_abm.kernels import seeding
from sbi_abm.methods import influence
from sbi_abm.methods.problem import Answer, Method, Options, Problem
from sbi_abm.methods.simulator import Simulator
from sbi_abm.methods.survey import Survey
from sbi_abm.moments.pipeline import Moments
from sbi_abm.results import conclusion
from sbi_abm.results.blemishes import zero_shares
from sbi_abm.results.conclusion import Concluder
from sbi_abm.results.fit import Fit, medians
from sbi_abm.simulation.learning import learnt_on_the_prior
from sbi_abm.simulation.observed import Data, DataLike, observe
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task

CHECKING_SHARE = 12  # at most one path in so many goes to checking the answer
NEEDS_THE_SERIES = "Learned summaries need the series itself, but got only moments. Choose named moments."
LEARNING_SHARE = 0.4  # of the budget, where summaries have yet to be learnt


def run(method: Method, task: Task, given: DataLike, **options: Unpack[Options]) -> Fit:
    """Fits `task` to the series, or the table of moments, that the user has `given`."""
    started = time.perf_counter()
    for name in options.keys() - Options.__annotations__.keys():
        raise unknown(f"option of {method.name}:", name, Options.__annotations__)
    seed = whole_number("seed", options.get("seed", 0), 0)

    if not method.allows_blemishes:
        task = task.replace(blemishes=False)
    unlearnt = task.moments if task.moments.awaits_learning else None
    task, data = observe(task if unlearnt is None else task.replace(moments=unlearnt.named()), given)
    wanted = wanted_moments(task, data, options.get("without", ()))
    method.check_data(task, data, wanted)
    data_seed = seeding.mixed(seed, data.moments.to_numpy()[wanted & task.moments.is_fact])
    simulator = _simulator(method, task, seed, data_seed, options)
    if unlearnt is not None:
        task, data = observe(_learn_summaries(simulator, task.replace(moments=unlearnt), data), data)
        wanted = wanted_moments(task, data, options.get("without", ()))
        simulator = _simulator(method, task, seed, data_seed, options, simulator.spent)

    for survey in method.explore(simulator):
        verdict = judge(survey, task, data, wanted, options.get("strict", False), options.get("verdict"))
        if verdict.status == "rejected":
            break
    wanted = wanted & survey.reach.informative & task.fitted
    problem = Problem(task, data, wanted, wanted & task.moments.mask(verdict.set_aside), survey, data_seed)

    # Where the scale itself is out of reach, even the nearest point would mean nothing.
    worth_solving = verdict.status != "rejected" or (method.finds_nearest and not verdict.cause)
    answer = method.solve(problem, simulator) if worth_solving else Answer()
    answer, verdict = _checked(answer, verdict, problem, simulator, options.get("strict", False))

    draws = pd.DataFrame(answer.draws if verdict.status != "rejected" else None, columns=list(task.prior), dtype=float)
    keeps_estimate = answer.estimate is not None and (len(draws) > 0 or method.finds_nearest)
    settings = {"budget": None if method.stored_rows else simulator.runner.budget, "strict": options.get("strict")}
    return Fit(
        task=task,
        method=method.name,
        observed=data,
        verdict=verdict,
        estimate=pd.Series(answer.estimate, list(task.prior)) if keeps_estimate else medians(draws, task.prior),
        draws=draws,
        used=problem.names,
        seed=seed,
        simulations=method.stored_rows or simulator.spent,
        seconds=time.perf_counter() - started,
        found=answer.findings,
        details={name: value for name, value in settings.items() if value} | dict(answer.details),
        tables=dict(answer.tables),
        predicted=answer.predicted,
        learnt=answer.learnt,
    )


def wanted_moments(task: Task, data: Data, without: Iterable[str]) -> np.ndarray:
    wanted = task.moments.mask(without) & np.isfinite(data.moments.to_numpy())
    if not wanted.any():
        raise InputError("Every observed moment was left out. Keep at least one.")
    if task.moments.summaries is not None and not (wanted & task.fitted).any():
        raise InputError(NEEDS_THE_SERIES)
    return wanted


def _learn_summaries(simulator: Simulator, task: Task, data: Data) -> Task:
    """Spends a share of the budget on them."""
    if data.frame is None:
        raise InputError(NEEDS_THE_SERIES)
    runner = Runner(task, threads=simulator.runner.threads, client=simulator.runner.client)
    learnt = learnt_on_the_prior(runner, int(LEARNING_SHARE * simulator.left), simulator.seed, "summaries")
    simulator.runner.spent += runner.spent
    return learnt


def judge(
    survey: Survey, task: Task, data: Data, wanted: np.ndarray, strict: bool = False, earlier: Verdict | None = None
) -> Verdict:
    """Whether the data are within the model's reach. What an `earlier` verdict set aside stays so."""
    survey.refuse_useless(wanted)
    aside = earlier.set_aside if earlier else ()
    (verdict,) = survey.reach.judge(
        data.moments.to_numpy()[None],
        task.lengths[0],
        wanted & task.moments.mask(aside),
        strict or not (survey.can_set_aside or task.moments.is_witness.any()),
        _persistence(task, data),
    )
    if not aside:
        return verdict
    failed = (*aside, *verdict.failed)
    if verdict.status == "rejected":
        return replace(verdict, failed=failed)
    return replace(verdict, status="partial", failed=failed, set_aside=failed)


def _persistence(task: Task, data: Data) -> np.ndarray | None:
    if data.frame is not None:
        return persistence_of_returns(task, data.paths)
    if list(task.kinds.values()) != ["returns"]:
        return None
    return np.nan_to_num([data.moments.get("acf_1", data.moments.get("acf_1to2", 0.0))])


def persistence_of_returns(task: Task, paths: np.ndarray) -> np.ndarray | None:
    """The highest lag-1 autocorrelation among each path's returns, which tells prices from returns; None if none."""
    acf = Moments("acf_1")
    each = [acf.compute(paths[:, row])[:, 0] for row, kind in enumerate(task.kinds.values()) if kind == "returns"]
    return np.max(each, axis=0) if each else None


def _simulator(method: Method, task: Task, seed: int, data_seed: int, options: Options, spent: int = 0) -> Simulator:
    budget = options.get("budget")
    if budget is not None:
        budget = whole_number("budget", budget, method.smallest_budget)
    if method.usual_budget is None:  # only the check is left to simulate
        reserve = method.checking_paths
        budget = None
    else:
        budget = budget or max(method.usual_budget, method.smallest_budget)
        reserve = min(method.checking_paths, budget // CHECKING_SHARE)
    runner = Runner(task, budget, options.get("threads"), options.get("client"))
    runner.spent = spent
    return Simulator(runner, seed, data_seed, reserve)


def _checked(
    answer: Answer, verdict: Verdict, problem: Problem, simulator: Simulator, strict: bool
) -> tuple[Answer, Verdict]:
    """The answer with its predictive check and every finding, and the verdict that answers for them."""
    findings = [*problem.survey.findings, *answer.findings]
    predicted = answer.predicted
    if answer.draws is not None and verdict.status != "rejected":
        if answer.respond is not None:
            findings += influence.driving_day(problem.task, problem.data, answer.draws, answer.respond)
        if predicted is None and simulator.reserve:
            predicted = simulator.facts(answer.draws, zero_shares(problem.task, problem.names, problem.data.moments))
    concluder = Concluder(problem.task, problem.survey.reach, problem.survey.bank, strict)
    verdict, found = concluder.conclude_fit(verdict, problem.data, problem.names, answer.draws, predicted, findings)
    if conclusion.calls_for_widening(verdict, found) and answer.if_partial is not None:
        answer = replace(answer, draws=answer.if_partial())
        findings.append(conclusion.WIDENED)
        verdict, found = concluder.conclude_fit(verdict, problem.data, problem.names, answer.draws, predicted, findings)
    return replace(answer, findings=found, predicted=predicted), verdict
