"""Sequential Monte Carlo ABC: generations of simulations, each nearer the data than the last."""

from collections.abc import Mapping
from functools import partial
from typing import Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sbi_abm.errors import whole_number
from sbi_abm.methods.abc import check_tolerance
from sbi_abm.methods.population import FEW_DRAWS, generations
from sbi_abm.methods.problem import Answer, Method, Options, Problem
from sbi_abm.methods.run import run
from sbi_abm.methods.simulator import Simulator, usual_budget
from sbi_abm.methods.survey import exploring
from sbi_abm.models.model import Model
from sbi_abm.results.findings import Finding
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.observed import Data, Observed
from sbi_abm.simulation.task import Task, as_task

BUDGET = 200_000
SMALLEST_BUDGET = 100
FIRST_GENERATION = exploring(0.2, most=4000)  # it sets the distance's scale, so the particles have no say in it


def fit_smc(
    task: Task | Model | str,
    returns: ArrayLike | Mapping | Observed | Data,
    tolerance: float | None = None,
    particles: int | None = None,
    *,
    adjust: bool = True,
    **options: Unpack[Options],
) -> Fit:
    """ABC with a tolerance that falls as the simulations gather around the data.

    It is population Monte Carlo ABC (Beaumont, Cornuet, Marin and Robert 2009), with all generations weighted together.

    Args:
        task: The task, or just its model.
        returns: The data: a series, shape (periods,); a frame with a column for each series; or an `Observed`.
        tolerance: Stop once this is reached, on `fit_abc`'s plain distance. By default the whole budget is spent, on a
            distance that is learnt on the way.
        particles: The effective draws to keep. By default four times the root of the budget, from 50 to 1,000.
        adjust: Whether to move the particles by regression to where their distance would be zero. Without it
            the distance is always the plain one.
        **options: Those of [every fit][sbi_abm.methods.problem.Options].

    Returns:
        The fit. Its `details` hold the tolerance reached, the acceptance rate and the effective sample size.

    Example:
        >>> fit = sa.fit_smc(task, returns, particles=100, budget=1000)
        >>> list(fit.tables["history"])
        ['simulations', 'tolerance', 'acceptance_rate']
    """
    check_tolerance(tolerance)
    task = as_task(task)
    particles = None if particles is None else whole_number("particles", particles, 10)
    solve = partial(_solve, tolerance=tolerance, particles=particles, adjust=adjust)
    method = Method("smc", FIRST_GENERATION, solve, usual_budget(task, BUDGET), SMALLEST_BUDGET)
    return run(method, task, returns, **options)


def _solve(
    problem: Problem, simulator: Simulator, tolerance: float | None, particles: int | None, adjust: bool
) -> Answer:
    budget = simulator.spent + simulator.left + simulator.reserve
    particles = particles or int(np.clip(4 * np.sqrt(budget), FEW_DRAWS, 1000))
    measure = partial(problem.offsets, values=problem.values)
    history = []
    earlier_rows = 0
    for population in generations(problem, simulator, measure, particles, learn=adjust and tolerance is None):
        kept = population.nearest(particles, tolerance or 0.0)
        distances = population.summary.distances
        accepted = distances(population.offsets[earlier_rows:]) <= distances(kept.offsets).max()
        history.append((simulator.spent, kept.tolerance, accepted.sum() / population.sizes[-1]))
        earlier_rows = len(population.offsets)
        if tolerance is not None and kept.tolerance <= tolerance:
            break

    findings = kept.findings()
    if tolerance is not None and kept.tolerance > tolerance:
        text = f"The budget ran out at a tolerance of {kept.tolerance:.3g}: {tolerance:g} was not reached."
        findings.append(Finding("tolerance", "caution", text, "the tolerance was not reached"))

    def respond(data: Data) -> np.ndarray:
        return kept.draws(problem, measure(data.moments.to_numpy()[None]) if adjust else None)

    details = {
        "tolerance": kept.tolerance,
        "acceptance_rate": len(kept.weights) / simulator.spent,
        "effective_sample_size": kept.effective_size,
    }
    tables = {"history": pd.DataFrame(history, columns=["simulations", "tolerance", "acceptance_rate"])}
    return Answer(respond(problem.data), respond=respond, findings=tuple(findings), details=details, tables=tables)
