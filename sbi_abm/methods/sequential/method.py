"""Truncated sequential NPE (Deistler et al., 2022): each round simulates only where the last posterior has mass.

Rows are always draws from the prior, cut down to a region, so every round is plain NPE with no correction.
"""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from sbi_abm.errors import whole_number
from sbi_abm.methods.npe.posterior import Posterior
from sbi_abm.methods.npe.training import train
from sbi_abm.methods.problem import DRAWS, Answer, Method, Options, Problem
from sbi_abm.methods.run import run
from sbi_abm.methods.sequential.region import Region
from sbi_abm.methods.simulator import Simulator, usual_budget
from sbi_abm.methods.survey import Survey, explore
from sbi_abm.models.model import Model
from sbi_abm.results.fit import Fit
from sbi_abm.simulation import seeding
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.observed import Data
from sbi_abm.simulation.task import Task, as_task

BUDGET = 24_000
SMALLEST_BUDGET = 300
FEWEST_IN_A_ROUND = 200
REGION_DRAWS = 10_000


def fit_sequential(
    task: Task | Model | str, returns: Any, *, rounds: int = 4, members: int = 3, **options: Unpack[Options]
) -> Fit:
    """Spends a small budget near one set of data, in rounds of NPE.

    Args:
        task: A task, a model, or a model's name.
        returns: The data: a series, a frame of several, or an `Observed`.
        rounds: How many; fewer if a round would get under 200 paths.
        members: Networks in the last round's ensemble.
        **options: Those of every fit.

    Returns:
        The fit. Its `learnt` is the last round's posterior, which refuses any other data.
    """
    task = as_task(task)
    rounds = whole_number("rounds", rounds)
    solve = partial(_solve, rounds=rounds, members=whole_number("members", members))
    method = Method("sequential", partial(_explore, rounds=rounds), solve, usual_budget(task, BUDGET), SMALLEST_BUDGET)
    return run(method, task, returns, **options)


def _explore(simulator: Simulator, rounds: int) -> list[Survey]:
    share = max(1 / rounds, min(1, FEWEST_IN_A_ROUND / simulator.left))
    return [explore(simulator, share, most=simulator.left)]


def _solve(problem: Problem, simulator: Simulator, rounds: int, members: int) -> Answer:
    prior = problem.prior
    rng = problem.rng("sequential")
    unit = prior.to_unit(problem.survey.bank.theta.to_numpy(), rng)
    moments = problem.survey.bank.moments.to_numpy()
    region = Region.whole(len(prior))
    log = []
    affordable = 1 + -(-simulator.left // FEWEST_IN_A_ROUND)
    for to_come in reversed(range(min(rounds, affordable))):
        inside = region.holds(unit)
        seed = seeding.integer(problem.seed, f"round {to_come}")
        posterior = _train(problem, region, unit[inside], moments[inside], 1 if to_come else members, seed)
        log.append({"simulations": simulator.spent, "rows": inside.sum(), "prior_kept": region.share(rng)})
        if to_come:
            region = region.around(prior.to_unit(_draws(problem, posterior, problem.data, REGION_DRAWS), rng), rng)
            new = region.sample(simulator.left // to_come, rng)
            unit = np.concatenate([unit, new])
            moments = np.concatenate([moments, simulator.moments(prior.from_unit(new))])
    return Answer(
        _draws(problem, posterior, problem.data),
        respond=partial(_draws, problem, posterior),
        # Its other findings describe failures within the region, where those of the whole prior have been given.
        findings=tuple(finding for finding in posterior.found if finding.kind == "miscalibration"),
        details={"rounds": len(log), "prior_kept": log[-1]["prior_kept"]},
        tables={"rounds": pd.DataFrame(log, index=range(1, len(log) + 1)), "region": region.table(prior)},
        learnt=replace(posterior, only_for=problem.values[problem.used]),
    )


def _train(
    problem: Problem, region: Region, unit: np.ndarray, moments: np.ndarray, members: int, seed: int
) -> Posterior:
    """Under the narrowed prior, theta and the moments are standardised afresh, so each round resolves finer detail."""
    task = problem.task.replace(prior=region.narrow(problem.prior), moments=problem.task.moments.only(problem.names))
    theta = pd.DataFrame(problem.prior.from_unit(unit), columns=list(task.prior))
    table = pd.DataFrame(moments[:, problem.used], columns=task.moments.names)
    bank = Bank(task, theta, table, np.full(len(theta), task.lengths[0]))
    epochs = int(np.clip(25_000 / len(bank), 12, 60))  # on so few rows, a longer schedule overfits before it cools
    return train(bank, seed, epochs=epochs, members=members, masking=False)


def _draws(problem: Problem, posterior: Posterior, data: Data, n: int = DRAWS) -> np.ndarray:
    return posterior.sample(data.moments.to_numpy()[problem.used], n, problem.seed)[0]
