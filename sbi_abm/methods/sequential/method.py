"""Truncated sequential NPE (Deistler et al., 2022): each round simulates only where the last posterior has mass.

Rows are draws from the prior within that highest-density region, so every round is plain NPE with no correction.
"""

from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np
import pandas as pd

from sbi_abm.errors import whole_number
from sbi_abm.kernels import seeding
from sbi_abm.methods.npe.posterior import Posterior
from sbi_abm.methods.npe.training import train
from sbi_abm.methods.problem import DRAWS, Answer, Method, Options, Problem
from sbi_abm.methods.run import run
from sbi_abm.methods.sequential.likelihood import MOST_MOMENTS, Likelihood
from sbi_abm.methods.sequential.region import Region
from sbi_abm.methods.simulator import Simulator, usual_budget
from sbi_abm.methods.survey import Survey, explore
from sbi_abm.methods.tempering import temper
from sbi_abm.models.model import Model
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.learning import learnt_from_paths
from sbi_abm.simulation.observed import Data, DataLike
from sbi_abm.simulation.task import Task, as_task

BUDGET = 24_000
SMALLEST_BUDGET = 300
FEWEST_IN_A_ROUND = 200
FEWEST_TO_RELEARN = 1000
REGION_DRAWS = 10_000
UNUSUAL_DATA = 6.0  # nats of doubt where the data are unlike the simulations, so that the network has had to guess
BLUNT_SUMMARIES = 1.0  # and where the last round will learn sharper ones
MOVES = 8  # of each particle at each temperature, where a likelihood is sampled; more for many parameters


def fit_sequential(
    task: Task | Model | str,
    returns: DataLike,
    *,
    rounds: int = 4,
    members: int | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Spends a small budget near one set of data, in rounds of NPE.

    Args:
        task: A task, a model, or a model's name.
        returns: The data: a series, a frame of several, or an `Observed`.
        rounds: How many; fewer if a round would get under 200 paths.
        members: Networks in the last round's ensemble. By default, held-out loss decides.
        **options: Those of every fit.

    Returns:
        The fit. Its `learnt` is the last round's posterior, which refuses any other data.

    Example:
        >>> sa.fit_sequential(task, returns, budget=2400).tables["rounds"]  # doctest: +SKIP
    """
    task = as_task(task)
    rounds = whole_number("rounds", rounds)
    members = None if members is None else whole_number("members", members)
    solve = partial(_solve, rounds=rounds, members=members)
    budget = usual_budget(task, BUDGET)
    method = Method(
        "sequential", partial(_explore, rounds=rounds), solve, budget, SMALLEST_BUDGET, allows_blemishes=True
    )
    return run(method, task, returns, **options)


def _explore(simulator: Simulator, rounds: int) -> list[Survey]:
    share = max(1 / rounds, FEWEST_IN_A_ROUND / simulator.left) if simulator.left >= 2 * FEWEST_IN_A_ROUND else 1
    return [explore(simulator, share, most=simulator.left)]


def _solve(problem: Problem, simulator: Simulator, rounds: int, members: int | None) -> Answer:
    prior = problem.prior
    rng = problem.rng("sequential")
    scores = prior.to_normal(problem.survey.bank.theta.to_numpy(), rng)
    moments = problem.survey.bank.moments.to_numpy()
    # Summaries that were learnt over the whole prior are blunt within a small region, so the last round learns afresh.
    relearns = problem.task.moments.summaries is not None and problem.data.frame is not None
    paths: list[np.ndarray] = []
    region = Region()
    is_typical = bool((problem.used == problem.wanted).all())  # or the verdict has set some moments aside
    doubt = (0 if is_typical else UNUSUAL_DATA) + (BLUNT_SUMMARIES if relearns else 0)
    log = []
    affordable = 1 + -(-simulator.left // FEWEST_IN_A_ROUND)
    for to_come in reversed(range(min(rounds, affordable))):
        task = problem.task.replace(prior=region.box(prior), moments=problem.task.moments.only(problem.names))
        inside = region.holds(scores) & np.isfinite(task.prior.log_prob(prior.from_normal(scores)))
        bank = _bank(task, prior.from_normal(scores[inside]), moments[inside][:, problem.used])
        seed = seeding.integer(problem.seed, f"round {to_come}")
        if paths and not to_come:
            bank = _relearnt(bank, np.concatenate(paths)[inside[-sum(map(len, paths)) :]], seed)
        posterior = train(bank, seed, members=None if to_come else members, masking=False)
        log.append({"simulations": simulator.spent, "rows": len(bank), "prior_kept": region.share})
        if to_come:
            draws = prior.to_normal(_draws(problem, posterior, problem.data, REGION_DRAWS), rng)
            region = region.around(partial(_log_ratio, problem, posterior), draws, rng, doubt)
            new = region.sample(simulator.left // to_come, rng)
            if relearns:
                new_paths, new_moments = simulator.paths(prior.from_normal(new))
                paths.append(new_paths)
            else:
                new_moments = simulator.moments(prior.from_normal(new))
            scores = np.concatenate([scores, new])
            moments = np.concatenate([moments, new_moments])

    # A likelihood knows nothing of where paths fail, which a posterior learns to avoid.
    likelihood = None
    if problem.used.sum() <= MOST_MOMENTS and not bank.n_failed and not paths:
        theta = prior.from_normal(scores)
        nearby = ~inside & np.isfinite(task.prior.log_prob(theta))
        others = _bank(task, theta[nearby], moments[nearby][:, problem.used])
        likelihood = Likelihood.train(posterior, bank, others, seed, members)
    if likelihood is not None and likelihood.beats_the_posterior(bank):
        learnt, respond = "likelihood", partial(_draws_by_likelihood, problem, likelihood, region)
    else:
        learnt, respond = "posterior", partial(_draws, problem, posterior)
    box = {name: (one.low, one.high) for name, one in bank.task.prior.items()}
    return Answer(
        respond(problem.data),
        respond=respond,
        # Its other findings describe failures within the region, where those of the whole prior have been given.
        findings=tuple(one for one in posterior.found if one.kind == "miscalibration" and learnt == "posterior"),
        details={"rounds": len(log), "prior_kept": log[-1]["prior_kept"], "answered_by": learnt},
        tables={
            "rounds": pd.DataFrame(log, index=range(1, len(log) + 1)),
            "region": pd.DataFrame.from_dict(box, orient="index", columns=["at least", "at most"]),
        },
        learnt=replace(posterior, only_for=_observed(problem, posterior, problem.data)),
    )


def _bank(task: Task, theta: np.ndarray, moments: np.ndarray) -> Bank:
    """Under the region's box, theta and the moments are standardised afresh, so each round resolves finer detail."""
    return Bank(
        task,
        pd.DataFrame(theta, columns=list(task.prior)),
        pd.DataFrame(moments, columns=task.moments.names),
        np.full(len(theta), task.lengths[0]),
    )


def _relearnt(bank: Bank, paths: np.ndarray, seed: int) -> Bank:
    """The bank's last rows, whose `paths` these are, with summaries that are learnt from them alone."""
    latest = bank.take(np.arange(len(bank) - len(paths), len(bank)))
    if len(latest) - latest.n_failed < FEWEST_TO_RELEARN:
        return bank
    theta = latest.theta.to_numpy()
    task = learnt_from_paths(bank.task, theta, list(paths.transpose(0, 2, 1)), seed)
    return _bank(task, theta, task.moments.compute(paths))


def _observed(problem: Problem, posterior: Posterior, data: Data) -> np.ndarray:
    """The data's values of the posterior's moments."""
    if posterior.task.moments.names == problem.names:
        return data.moments.to_numpy()[problem.used]
    return posterior.task.moments.compute(data.paths)[0]


def _log_ratio(problem: Problem, posterior: Posterior, scores: np.ndarray) -> np.ndarray:
    theta = problem.prior.from_normal(scores)
    return posterior.log_prob(theta, problem.values[problem.used], points=1) - problem.prior.log_prob(theta)


def _draws(problem: Problem, posterior: Posterior, data: Data, n: int = DRAWS) -> np.ndarray:
    return posterior.sample(_observed(problem, posterior, data), n, problem.seed)[0]


def _draws_by_likelihood(problem: Problem, likelihood: Likelihood, region: Region, data: Data) -> np.ndarray:
    """Within the box that it was trained on. Any draw outside the region, where it saw no rows, is then dropped."""
    box = likelihood.posterior.task.prior
    observed = data.moments.to_numpy()[None, problem.used]
    rng = problem.rng("likelihood draws")
    moves = max(MOVES, 2 * len(box))
    scores = temper(lambda scores: likelihood(box.from_normal(scores), observed), len(box), DRAWS, moves, rng)
    theta = box.from_normal(scores)
    inside = region.holds(problem.prior.to_normal(theta))
    if inside.mean() < 0.5:  # the two networks disagree
        return _draws(problem, likelihood.posterior, data)
    return np.resize(theta[inside], theta.shape)
