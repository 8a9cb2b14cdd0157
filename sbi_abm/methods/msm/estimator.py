"""The two-step estimator: descend from many starts, weigh again, polish, and then sample around every minimum."""

from collections.abc import Mapping
from functools import partial
from typing import Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sbi_abm.errors import InputError, whole_number
from sbi_abm.methods.distance import distance, evaluate
from sbi_abm.methods.msm import errors, intervals
from sbi_abm.methods.msm.search import Minima, Surface, cost, descend, search
from sbi_abm.methods.msm.weights import Weighting, shrinkage_findings
from sbi_abm.methods.problem import Answer, Method, Options, Problem
from sbi_abm.methods.run import run
from sbi_abm.methods.simulator import Simulator, usual_budget
from sbi_abm.methods.survey import exploring
from sbi_abm.models.model import Model
from sbi_abm.results.findings import Finding
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.observed import Data, Observed
from sbi_abm.simulation.task import Task, as_task

BUDGET = 150_000
CHECKING_PATHS = 2000
POLISH_ITERATIONS = 5
FINALISTS = 3
AT_BOUND = 1e-3  # in the unit cube
FLAT = 0.25  # a standard error in the unit cube, where the prior's own standard deviation is 0.29
J_LEVEL = 0.05


def fit_msm(
    task: Task | Model | str,
    returns: ArrayLike | Mapping | Observed | Data,
    weights: str | ArrayLike = "efficient",
    paths: int | None = None,
    *,
    block: int | None = None,
    **options: Unpack[Options],
) -> Fit:
    """The method of simulated moments (Duffie and Singleton 1993): minimises (m_sim - m_real)' W (m_sim - m_real).

    Args:
        task: The task, or just its model.
        returns: The data: a series, shape (periods,); a frame with a column for each series; or an `Observed`.
        weights: W. "efficient" is the inverse covariance of simulations at a first-step estimate, "bootstrap" that of
            the data in blocks, and "diagonal" the inverse simulated variances; or "identity", or a matrix of your own.
        paths: How many paths, on common shocks, m_sim is the mean of. By default as many as the budget allows.
        block: The length of the bootstrap's blocks.
        **options: Those of [every fit][sbi_abm.methods.problem.Options].

    Returns:
        The fit. Its estimate is the minimiser, and its draws hold every region that the moments cannot rule out.
        `details` has the distance and the J-test, and `tables` the standard errors and sensitivities.

    Example:
        >>> fit = sa.fit_msm(task, returns, budget=2000)
        >>> list(fit.tables["parameters"])
        ['estimate', 'standard_error', 'at_bound', 'flat']
    """
    task = as_task(task)
    paths = None if paths is None else whole_number("paths", paths)
    method = Method(
        "msm",
        exploring(0.06),
        partial(_solve, weights=weights, paths=paths, block=block),
        usual_budget(task, BUDGET),
        smallest_budget=5 * cost(len(task.prior), POLISH_ITERATIONS) * (paths or 1) + 20 * len(task.moments),
        checking_paths=CHECKING_PATHS,
        check_data=_check_identified,
        finds_nearest=True,
    )
    return run(method, task, returns, **options)


def _check_identified(task: Task, data: Data, wanted: np.ndarray) -> None:
    if wanted.sum() < len(task.prior):
        names = ", ".join(np.array(task.moments.names)[wanted])
        raise InputError(
            f"MSM needs at least as many moments as parameters, but has {wanted.sum()} moments "
            f"({names}) for {len(task.prior)} parameters. Add moments, or hold parameters with fixed=."
        )


def _solve(
    problem: Problem, simulator: Simulator, weights: str | ArrayLike, paths: int | None, block: int | None
) -> Answer:
    used = problem.used
    observed = problem.values[used]
    weighting = Weighting.chosen(problem, weights, block)

    def simulate_at(point: np.ndarray, share: float) -> np.ndarray:
        """Rows of moments at one point of the unit cube, for this share of the paths that are left."""
        count = int(np.clip(share * simulator.left, 3 * used.sum() + 5, CHECKING_PATHS))
        rows = simulator.moments(np.tile(problem.prior.from_unit(point), (count, 1)))
        return rows[np.isfinite(rows[:, 0])]

    def surface_for(rows: np.ndarray) -> Surface:
        return Surface(problem, simulator, weighting.weights(rows[:, used]), weighting.noise(rows[:, used]))

    # The first step: W from near the data, and descents from the best points of the survey.
    bank = problem.survey.bank
    moments = bank.moments.to_numpy(float)[~bank.failed]
    points = problem.prior.to_unit(bank.theta.to_numpy()[~bank.failed])
    nearest = np.linalg.norm(problem.offsets(moments, problem.values), axis=1).argmin()
    surface = surface_for(simulate_at(points[nearest], 0.01))
    ranked = points[np.argsort(distance(moments[:, used], observed, surface.weights))]
    searched = search(surface, ranked, int(0.25 * simulator.left))

    # The second step: W from the first estimate.
    first_step = simulate_at(searched.points[0], 0.05)
    surface = surface_for(first_step)
    polished, paths = _polish(surface, searched, paths)
    point = polished.points[0]
    repeats = int(np.clip(0.08 * simulator.left // (2 * len(point) + 1), 1, 1000))
    (slopes,) = surface.slopes(point[None], surface.residuals(point[None], repeats), polished.steps[:1], repeats)
    at_estimate = simulate_at(point, 0.08)
    noise = weighting.noise(at_estimate[:, used])

    proposal = intervals.around([searched, polished], noise)
    particles, respond = intervals.sample(problem, simulator, at_estimate, proposal)
    draws = respond(problem.data)
    predicted = simulator.facts(draws)

    parameters, sensitivity = _local_tables(surface, polished, slopes[used], noise, paths, draws)
    # Paths from the draws, and not from the estimate, so that neither W nor a rough search is held against the model.
    null = predicted[list(problem.task.moments.names)].to_numpy()[:, problem.wanted]
    free_slopes = slopes[np.ix_(problem.wanted, ~parameters["at_bound"].to_numpy())]
    test = errors.j_test(problem.values[problem.wanted], free_slopes, null[np.isfinite(null).all(axis=1)])
    result = evaluate(at_estimate[:, used], observed, surface.weights)
    shrinkage = weighting.shrinkage(first_step[:, used])

    details = {
        "weights": weighting.name,
        "paths": paths,
        "distance": result.distance,
        "distance_error": result.error,
        **test,
        "effective_sample_size": particles.effective_size,
    }
    by_moment = {"observed": observed, "simulated": observed + result.residuals, "share_of_distance": result.shares}
    tables = {
        "parameters": parameters,
        "moments": pd.DataFrame(by_moment, index=problem.names),
        "sensitivity": sensitivity,
        "weights": pd.DataFrame(surface.weights, problem.names, problem.names),
        "history": pd.DataFrame(searched.history + polished.history, columns=["simulations", "distance"]),
    }
    findings = (*_findings(parameters, test), *shrinkage_findings(shrinkage), *particles.findings())
    return Answer(draws, parameters["estimate"].to_numpy(), respond, findings, details, tables, predicted)


def _polish(surface: Surface, searched: Minima, paths: int | None) -> tuple[Minima, int]:
    """Descends again from the lowest minima, on more paths, and says on how many."""
    share = 0.3 if paths is None else 0.6  # a number that the user chose comes before the intervals' share
    affordable = int(share * surface.simulator.left) // cost(searched.points.shape[1], POLISH_ITERATIONS)
    finalists = int(np.clip(affordable // (paths or 40), 1, min(FINALISTS, len(searched.points))))
    paths = min(paths or 500, max(1, affordable // finalists))
    return descend(surface, searched.points[:finalists], searched.steps[:finalists], paths, POLISH_ITERATIONS), paths


def _local_tables(
    surface: Surface, minima: Minima, slopes: np.ndarray, noise: np.ndarray, paths: int, draws: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """What the slopes at the lowest minimum say: the tables of parameters and of sensitivities."""
    prior = surface.problem.prior
    point = minima.points[0]
    # Parameters per unit of the cube, over the same steps as the slopes. Shares make this more than a diagonal.
    below, above = surface.sides(point[None], minima.steps[:1])[:, 0]
    jacobian = (prior.from_unit(above) - prior.from_unit(below)).T / np.diag(above - below)
    sandwich = np.linalg.inv(errors.precision(slopes, surface.weights, noise, paths))
    spread = np.sqrt(np.diag(sandwich))
    drawn_spread = prior.to_unit(draws).std(axis=0)
    flat = (spread > FLAT) | (drawn_spread > np.maximum(3 * spread, FLAT / 3))
    on_low = (point < AT_BOUND) & np.isfinite(prior.low)
    on_high = (point > 1 - AT_BOUND) & np.isfinite(prior.high)
    columns = {
        "estimate": prior.from_unit(point),
        "standard_error": np.where(flat, np.nan, np.sqrt(np.diag(jacobian @ sandwich @ jacobian.T))),
        "at_bound": on_low | on_high,
        "flat": flat,
    }
    sensitivity = jacobian @ errors.sensitivity(slopes, surface.weights) * np.sqrt(np.diag(noise))
    return pd.DataFrame(columns, list(prior)), pd.DataFrame(sensitivity, list(prior), surface.problem.names)


def _findings(parameters: pd.DataFrame, test: dict[str, float]) -> list[Finding]:
    findings = []
    p_value = test.get("j_p_value", 1.0)
    if p_value < J_LEVEL:
        text = f"The J-test rejects the model (p = {p_value:.2g}): no parameters match all the moments at once."
        findings.append(Finding("J-test", "misfit", text, f"the J-test rejects it (p = {p_value:.2g})"))
    remarks = {
        "at_bound": "At a bound of the prior, where standard errors do not hold",
        "flat": "In a flat valley or with a rival minimum, so given an interval but no standard error",
    }
    for column, remark in remarks.items():
        if names := list(parameters.index[parameters[column]]):
            findings.append(Finding("standard errors", "note", f"{remark}: {', '.join(names)}."))
    return findings
