"""Surrogate search, for simulators that allow only hundreds of runs: Bayesian optimisation on an emulator."""

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy.special import ndtr
from scipy.stats import chi2

from sbi_abm.methods.distance import evaluate, inverse
from sbi_abm.methods.problem import Answer, Method, Options, Problem
from sbi_abm.methods.run import run
from sbi_abm.methods.simulator import Simulator
from sbi_abm.methods.surrogate.emulator import MOST_ROWS, Emulator
from sbi_abm.methods.survey import exploring
from sbi_abm.methods.tempering import temper
from sbi_abm.models.model import Model
from sbi_abm.moments.covariance import covariance
from sbi_abm.progress import progress
from sbi_abm.results.findings import Finding
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.observed import Data
from sbi_abm.simulation.task import Task, as_task

# Each batch is drawn from the emulator's posterior and pulled this far towards its minimiser: the first rounds learn
# the whole valley, and the last ones repeat its lowest point, which pins the moments there and measures their noise.
PULLS = (0, 0, 0, 0, 0, 0, 0.5, 0.7, 0.9, 1, 1, 1)
CAUTION = 4.0  # so that a dip where little was simulated is not taken for the minimum
MISSED = 1e-4  # a lowest distance this far into the chi-squared tail earns a note
CANDIDATES, PARTICLES = 300, 1000


def fit_surrogate(task: Task | Model | str, returns: Any, **options: Unpack[Options]) -> Fit:
    """The estimate has the lowest emulated distance. The draws are the posterior of the emulator, which is `learnt`."""
    task = as_task(task)
    method = Method("surrogate", exploring(0.2, most=4000), _solve, 500, 40 + 10 * len(task.prior))
    return run(method, task, returns, **options)


def _solve(problem: Problem, simulator: Simulator) -> Answer:
    bank = problem.survey.bank
    prior, rng, history = problem.prior, problem.rng("surrogate"), []
    points, moments = prior.to_unit(bank.theta.to_numpy()), bank.moments.to_numpy().astype(float)
    emulator = Emulator.fit(problem, points, moments, None)
    with progress("emulating", len(PULLS), " rounds") as bar:
        for done, pull in enumerate(PULLS):
            candidates = _posterior(emulator, CANDIDATES, 3, rng)
            best = minimise(
                partial(emulator.distance, caution=CAUTION), np.vstack([candidates, points[-CANDIDATES:]]), rng
            )
            batch = candidates[: min(simulator.left // (len(PULLS) - done), MOST_ROWS // len(PULLS))]
            batch += pull * (best - batch)
            points = np.concatenate([points, batch])
            moments = np.concatenate([moments, simulator.moments(prior.from_unit(batch))])
            emulator = Emulator.fit(problem, points, moments, emulator)
            history.append((simulator.spent, emulator.distance(points).min()))
            bar.update()
    draws = _posterior(emulator, PARTICLES, 6, rng)
    best = points[emulator.distance(points, CAUTION).argmin()]  # a point that was simulated, never an extrapolation
    estimate = prior.from_unit(best)

    predicted = simulator.facts(estimate[None])
    fresh, details = (
        predicted[list(problem.names)].dropna().to_numpy(),
        {"emulated_distance": emulator.distance(best[None])[0]},
    )
    if len(fresh) >= 3 * len(problem.names) + 2:  # fewer cannot weigh the moments
        result = evaluate(fresh, problem.values[problem.used], inverse(covariance(fresh)))
        details |= {"distance": result.distance, "distance_error": result.error}
    tables = {"history": pd.DataFrame(history, columns=["simulations", "distance"])}

    def respond(data: Data) -> np.ndarray:
        return prior.from_unit(_posterior(emulator, CANDIDATES, 6, rng, data.moments.to_numpy()[problem.used]))

    findings = _miss(history[-1][1], len(problem.names))
    return Answer(prior.from_unit(draws), estimate, respond, findings, details, tables, predicted, emulator)


def _miss(lowest: float, moments: int) -> tuple[Finding, ...]:
    if lowest <= chi2.isf(MISSED, moments):
        return ()
    text = f"Even the best point found misses the data, by a distance of {lowest:,.0f} where about {moments} is usual."
    return (Finding("distance", "misfit", text, "the best point found misses the data"),)


def _posterior(
    emulator: Emulator, particles: int, moves: int, rng: np.random.Generator, moments: Any = None
) -> np.ndarray:
    """Draws in the unit cube."""
    dimension = len(emulator.task.prior)
    return ndtr(temper(lambda scores: emulator.log_likelihood(ndtr(scores), moments), dimension, particles, moves, rng))


def minimise(height: Callable[[np.ndarray], np.ndarray], points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The cross-entropy method in the unit cube, starting from the lowest of these points."""
    for _ in range(10):
        elite = points[np.argsort(height(points))[: CANDIDATES // 6]]
        spread = 1.5 * np.atleast_2d(np.cov(elite.T))
        points = np.vstack([elite, np.clip(rng.multivariate_normal(elite.mean(axis=0), spread, CANDIDATES), 0, 1)])
    return elite[0]
