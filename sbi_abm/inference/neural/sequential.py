"""Truncated sequential NPE (Deistler et al., 2022): each round simulates only where the last posterior has mass.

Rows are always draws from the prior, cut down to a region, so every round is plain NPE with no correction.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.errors import whole_number
from sbi_abm.inference.fit import Fit
from sbi_abm.inference.neural.posterior import Posterior
from sbi_abm.inference.neural.region import Region
from sbi_abm.inference.neural.training import train
from sbi_abm.inference.problem import DRAWS, Problem, usual_budget
from sbi_abm.models.model import Model
from sbi_abm.simulation import seeding
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.task import Task

BUDGET, SMALLEST_BUDGET = 24_000, 300
FEWEST_IN_A_ROUND = 200
REGION_DRAWS = 10_000


def fit_sequential(
    task: Task | Model | str,
    returns: Any,
    *,
    budget: int | None = None,
    without: Iterable[str] = (),
    strict: bool = False,
    seed: int = 0,
    threads: int | None = None,
    client: Any = None,
    rounds: int = 4,
    members: int = 3,
) -> Fit:
    """Spends a small budget near one series. The last round trains an ensemble of `members`.

    `fit.learnt` is that round's posterior, whose prior is the box that was left; `fit.tables` tells the rest.
    """
    budget = usual_budget(task, BUDGET) if budget is None else budget
    rounds, members = whole_number("rounds", rounds), whole_number("members", members)
    options: dict = {"without": without, "strict": strict, "seed": seed, "threads": threads, "client": client}
    problem = Problem(task, returns, budget=budget, smallest_budget=SMALLEST_BUDGET, **options)
    bank = problem.explore(max(1 / rounds, min(1, FEWEST_IN_A_ROUND / problem.left)), problem.left)
    if problem.rejected:
        return problem.finish("sequential")
    prior, rng, log = problem.prior, problem.rng("sequential"), []
    unit, moments, region = prior.to_unit(bank.theta.to_numpy()), bank.moments.to_numpy(), Region.whole(len(prior))
    for to_come in reversed(range(min(rounds, 1 + -(-problem.left // FEWEST_IN_A_ROUND)))):
        inside = region.holds(unit)
        posterior = _train(problem, region, prior.from_unit(unit[inside]), moments[inside], 1 if to_come else members)
        log.append({"simulations": problem.runner.spent, "rows": inside.sum(), "prior_kept": region.share(rng)})
        if to_come:
            region = region.around(prior.to_unit(_draws(problem, posterior, problem.values, REGION_DRAWS)), rng)
            new = region.sample(problem.left // to_come, rng)
            unit = np.concatenate([unit, new])
            moments = np.concatenate([moments, problem.simulate(prior.from_unit(new), "sequential")])
    # Its other notes describe failures within the region, where those of the whole prior have been given.
    problem.notes += [note for note in posterior.notes if "miscalibrated" in note]
    return problem.finish(
        "sequential",
        _draws(problem, posterior, problem.values, DRAWS),
        respond=lambda other: _draws(problem, posterior, other, DRAWS),
        learnt=posterior,
        details={"rounds": len(log), "prior_kept": log[-1]["prior_kept"]},
        tables={"rounds": pd.DataFrame(log, index=range(1, len(log) + 1)), "region": region.table(prior)},
    )


def _train(problem: Problem, region: Region, theta: np.ndarray, moments: np.ndarray, members: int) -> Posterior:
    """Under the narrowed prior, theta and the moments are standardised afresh, so each round resolves finer detail."""
    task = problem.task.replace(prior=region.narrow(problem.prior), moments=problem.task.moments.only(problem.names))
    table = pd.DataFrame(moments[:, problem.used], columns=task.moments.names)
    bank = Bank(task, pd.DataFrame(theta, columns=list(task.prior)), table, np.full(len(theta), task.length))
    epochs = int(np.clip(25_000 / len(bank), 12, 60))  # on so few rows, a longer schedule overfits before it cools
    seed = seeding.integer(problem.seed, f"round at {problem.runner.spent}")
    return train(bank, seed, epochs=epochs, members=members, masking=False)


def _draws(problem: Problem, posterior: Posterior, moments: np.ndarray, n: int) -> np.ndarray:
    return posterior.sample(moments[problem.used], n, problem.seed)[0]
