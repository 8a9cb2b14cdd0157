"""NPE from nothing: a small bank to see that the data is within reach, then the rest, and training."""

import logging
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from sbi_abm.inference.fit import Fit
from sbi_abm.inference.neural.optimise import usual_epochs
from sbi_abm.inference.neural.training import train
from sbi_abm.inference.problem import Problem, usual_budget
from sbi_abm.models.model import Model
from sbi_abm.simulation.bank import draw_bank
from sbi_abm.simulation.fingerprint import usual_repeats
from sbi_abm.simulation.task import Task

ROWS_A_SECOND = 80_000  # of training, roughly, on one core; it serves only the forecast


def fit_npe(
    task: Task | Model | str,
    returns: Any,
    *,
    budget: int | None = None,
    without: Iterable[str] = (),
    strict: bool = False,
    seed: int = 0,
    threads: int | None = None,
    client: Any = None,
    **training: Any,
) -> Fit:
    """`fit.learnt` is the posterior, which serves series of this length; `training` goes to `train`."""
    budget = usual_budget(task, 100_000) if budget is None else budget
    options: dict = {"without": without, "strict": strict, "seed": seed, "threads": threads, "client": client}
    problem = Problem(task, returns, budget=budget, smallest_budget=200, **options)
    runner = problem.runner
    fingerprint = problem.fingerprint(usual_repeats(budget))
    pilot = problem.explore(0.1, most=2000)
    if problem.rejected:
        return problem.finish("npe")

    rows, started = len(pilot) + problem.left, time.perf_counter()
    timed = draw_bank(runner, min(rows, 2 * len(pilot)), seed, "explore", pilot.arrays())  # now that all is compiled
    seconds = (time.perf_counter() - started) * (rows - len(timed)) / max(1, len(timed) - len(pilot))
    seconds += max(5, rows * usual_epochs(rows) / ROWS_A_SECOND)
    logging.getLogger("sbi_abm").info(
        "The first %s paths do not rule the data out. Simulating the rest of %s and training will take about %s.",
        f"{len(pilot):,}",
        f"{rows:,}",
        f"{np.ceil(seconds / 5) * 5:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min",
    )
    bank = replace(draw_bank(runner, rows, seed, "explore", timed.arrays()), fingerprint=fingerprint)
    posterior = train(bank, seed, **training)
    problem.notes.clear()  # the whole bank now says better what the first one said
    problem.strict |= not posterior.masking
    problem.judge(posterior.reach)
    return posterior.answer(problem)
