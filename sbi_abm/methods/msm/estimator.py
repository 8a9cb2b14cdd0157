"""The two-step estimator: explore the prior, descend from many starts, weigh again, polish, and check afresh."""

from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, unknown, whole_number
from sbi_abm.methods.distance import distance, evaluate, inverse, root, weight_matrix
from sbi_abm.methods.msm import errors
from sbi_abm.methods.msm.search import WIDEST_STEP, Descents, Surface, cost, descend
from sbi_abm.methods.problem import DRAWS, Answer, Method, Options, Problem
from sbi_abm.methods.run import run
from sbi_abm.methods.simulator import Simulator, usual_budget
from sbi_abm.methods.survey import exploring
from sbi_abm.models.model import Model
from sbi_abm.moments.covariance import bootstrap, covariance
from sbi_abm.moments.series import as_numbers
from sbi_abm.results.findings import Finding
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.observed import Data
from sbi_abm.simulation.task import Task, as_task

WEIGHTS = ("efficient", "bootstrap", "diagonal", "identity")
SEARCH_ITERATIONS, POLISH_ITERATIONS, FINALISTS = 8, 5, 3
AT_BOUND, FLAT = 1e-3, 0.25  # in the unit cube, where the prior's own standard deviation is 0.29


def fit_msm(
    task: Task | Model | str,
    returns: Any,
    weights: Any = "efficient",
    paths: int | None = None,
    *,
    block: int | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Minimises (m_sim - m_real)' W (m_sim - m_real), with m_sim the mean over `paths` paths on common shocks.

    `weights` is a matrix of your own; "efficient", the inverse covariance of simulations at a first-step estimate;
    "bootstrap", that of the data in blocks of `block`; "diagonal", the simulated variances alone; or "identity".
    """
    task = as_task(task)
    parameters = len(task.prior)
    polish = cost(parameters, POLISH_ITERATIONS)
    paths = None if paths is None else whole_number("paths", paths)
    smallest = 5 * polish * (paths or 1) + 20 * len(task.moments)
    method = Method(
        "msm",
        exploring(0.08),
        partial(_solve, weights=weights, paths=paths, block=block),
        usual_budget(task, 150_000),
        smallest,
        checking_paths=2000,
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


def _solve(problem: Problem, simulator: Simulator, weights: Any, paths: int | None, block: int | None) -> Answer:
    given = _given_weights(problem, weights, block)
    polish = cost(len(problem.prior), POLISH_ITERATIONS)
    bank = problem.survey.bank
    moments = bank.moments.to_numpy()[~bank.failed].astype(float)
    points = problem.prior.to_unit(bank.theta.to_numpy()[~bank.failed])
    used = np.ix_(problem.used, problem.used)
    # A moment with no noise of its own still gets a little, or its weight would be infinite.
    floor = np.diag((1e-4 * np.subtract(*np.quantile(moments, [0.9, 0.1], axis=0))) ** 2)[used]

    def surface_at(point: np.ndarray, share: float) -> Surface:
        count = int(np.clip(share * simulator.left, 3 * problem.used.sum() + 5, 3000))
        theta = np.tile(problem.prior.from_unit(point), (count, 1))
        noise = covariance(simulator.moments(theta)[:, problem.used]) + floor
        if given is None:
            return Surface(
                problem, simulator, inverse(np.diag(np.diag(noise)) if weights == "diagonal" else noise), noise
            )
        return Surface(
            problem,
            simulator,
            inverse(given[used]) if isinstance(weights, str) and weights == "bootstrap" else given[used],
            noise,
        )

    surface = surface_at(points[np.linalg.norm(problem.offsets(moments, problem.values), axis=1).argmin()], 0.02)
    ranked = points[np.argsort(distance(moments[:, problem.used], problem.values[problem.used], surface.weights))]
    searched = _search(surface, ranked, int(0.4 * simulator.left))
    surface = surface_at(searched.points[0], 0.08)
    affordable = int(0.7 * simulator.left) // polish
    finalists = int(np.clip(affordable // (paths or 40), 1, min(FINALISTS, len(searched.points))))
    paths = min(paths or 500, max(1, affordable // finalists))
    best = descend(surface, searched.points[:finalists], searched.steps[:finalists], paths, POLISH_ITERATIONS)
    history = pd.DataFrame(searched.history + best.history, columns=["simulations", "distance"])
    return _conclude(surface, best, paths, weights if isinstance(weights, str) else "own", history)


def _given_weights(problem: Problem, weights: Any, block: int | None) -> np.ndarray | None:
    """What needs no simulation, over all the task's moments: W, or for the bootstrap its inverse."""
    names, series = list(problem.task.moments.names), problem.data.series
    if not isinstance(weights, str):
        chosen = list(problem.names)
        if isinstance(weights, pd.DataFrame | pd.Series) and set(chosen) <= set(weights.index):
            weights = weights.loc[chosen, chosen] if weights.ndim == 2 else weights[chosen]
        covered = problem.used if np.shape(as_numbers(weights))[:1] == (len(chosen),) else np.ones(len(names), bool)
        matrix = np.zeros((len(names), len(names)))
        matrix[np.ix_(covered, covered)] = weight_matrix(weights, covered.sum())
        root(matrix)  # refuses one that is not positive semi-definite
        return matrix
    if weights not in WEIGHTS:
        raise unknown("weights", weights, WEIGHTS)
    if weights != "bootstrap":
        return np.eye(len(names)) if weights == "identity" else None
    if series is None:
        raise InputError("Bootstrap weights need the series, and not only its moments. Use weights='efficient'.")
    block = min(250, len(series) // 20 + 1) if block is None else whole_number("block", block)
    return covariance(bootstrap(problem.task.moments, series.to_numpy(), block, 2000, problem.rng("bootstrap")))


def _search(surface: Surface, ranked: np.ndarray, allowance: int) -> Descents:
    parameters = ranked.shape[1]
    iterations = int(np.clip((allowance - 1) // (cost(parameters, 1) - 1), 1, SEARCH_ITERATIONS))
    affordable = max(1, allowance // cost(parameters, iterations))
    starts = ranked[: int(np.clip(affordable // 4, 1, 24))]
    return descend(surface, starts, np.full(starts.shape, WIDEST_STEP), min(affordable // len(starts), 50), iterations)


def _conclude(surface: Surface, best: Descents, paths: int, weighting: str, history: pd.DataFrame) -> Answer:
    simulator = surface.simulator
    findings = []
    problem, prior, point = surface.problem, surface.problem.prior, best.points[0]
    names, estimate = list(prior), prior.from_unit(point)
    many = int(np.clip(simulator.left // (2 * len(names) + 1), 1, 1000))
    (slopes,) = surface.slopes(point[None], surface.residuals(point[None], many), best.steps[:1], many)
    predicted = simulator.facts(estimate[None])
    fresh, observed = predicted[list(problem.names)].dropna().to_numpy(), problem.values[problem.used]
    result = evaluate(fresh, observed, surface.weights)
    # Simulations at the estimate itself, unless those at the first step were many more.
    noise = covariance(fresh) + 1e-6 * surface.noise if len(fresh) >= 20 * len(observed) else surface.noise
    noise = inverse(surface.weights) if weighting == "bootstrap" else noise

    precision = errors.precision(slopes, surface.weights, noise, paths)
    spread, response = np.sqrt(np.diag(np.linalg.inv(precision))), errors.sensitivity(slopes, surface.weights)
    at_bound, flat = np.minimum(point, 1 - point) < AT_BOUND, spread > FLAT
    nudge = 1e-6 * np.eye(len(names)) * np.where(point < 0.5, 1, -1)
    jacobian = (prior.from_unit(point + nudge) - estimate).T / np.diag(nudge)
    standard_errors = np.sqrt(np.diag(jacobian @ np.linalg.inv(precision) @ jacobian.T))
    parameters = pd.DataFrame({"estimate": estimate, "standard_error": standard_errors}, index=names)
    parameters = parameters.assign(standard_error=parameters["standard_error"].mask(flat), at_bound=at_bound, flat=flat)
    for flags, remark in (
        (at_bound, "At a bound of the prior, where standard errors do not hold"),
        (
            flat,
            "In a flat valley, so given the whole prior as their interval (a posterior method can trace the valley)",
        ),
    ):
        if flags.any():
            findings.append(Finding("standard errors", "note", f"{remark}: {', '.join(parameters.index[flags])}."))

    test = errors.j_test(result.residuals, slopes[:, ~at_bound], noise, fresh)
    if test.get("j_p_value", 1) < 0.05:
        text = f"The J-test rejects the model at the estimate (p = {test['j_p_value']:.2g})."
        findings.append(Finding("J-test", "misfit", text, f"the J-test rejects it (p = {test['j_p_value']:.2g})"))
    by_moment = {"observed": observed, "simulated": observed + result.residuals, "share_of_distance": result.shares}
    tables = {
        "parameters": parameters,
        "moments": pd.DataFrame(by_moment, index=problem.names),
        "sensitivity": pd.DataFrame(jacobian @ response * np.sqrt(np.diag(noise)), names, problem.names),
        "weights": pd.DataFrame(surface.weights, problem.names, problem.names),
        "history": history,
    }
    details = {"weights": weighting, "paths": paths, "distance": result.distance, "distance_error": result.error} | test

    def respond(data: Data) -> np.ndarray:
        centre = np.clip(point + ~flat * (response @ (data.moments.to_numpy()[problem.used] - observed)), 0, 1)
        return prior.from_unit(np.clip(cube + centre - point, 0, 1))

    cube = errors.normal_in_cube(point, precision, DRAWS, problem.rng("msm draws"))
    # A valley curves away from its tangent, so a normal cut to the cube would still claim too much along it.
    cube[:, flat] = (cube[:, flat].argsort(axis=0).argsort(axis=0) + 0.5) / DRAWS
    return Answer(prior.from_unit(cube), estimate, respond, tuple(findings), details, tables, predicted)
