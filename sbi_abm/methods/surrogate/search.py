"""Surrogate search, for simulators that allow only hundreds of runs: Bayesian optimisation on an emulator."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy.special import ndtr

from sbi_abm.methods.cube import snapped
from sbi_abm.methods.distance import evaluate, inverse
from sbi_abm.methods.problem import Answer, Method, Options, Problem
from sbi_abm.methods.run import run
from sbi_abm.methods.simulator import Simulator
from sbi_abm.methods.surrogate.emulator import MOST_ROWS, Emulator
from sbi_abm.methods.surrogate.likelihood import Residuals, calibrated_widening, largest_distance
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
MISSED = 1e-4  # a lowest distance this far into its tail is a misfit
CALIBRATING_ROUNDS = 8  # the latest; before them the emulator was much rougher than it is now
CANDIDATES = 300
PARTICLES = 1000
BUDGET = 500


def fit_surrogate(task: Task | Model | str, returns: Any, **options: Unpack[Options]) -> Fit:
    """Bayesian optimisation on a Gaussian process of the moments, for a simulator that allows only hundreds of runs.

    Args:
        task: The task, or just its model.
        returns: The data: a series, a frame of several, or an `Observed`.
        **options: Those of every fit.

    Returns:
        The fit. Its estimate is the simulated point of lowest emulated distance, and its draws are the posterior
        under the emulator, which is `learnt`.
    """
    task = as_task(task)
    method = Method("surrogate", exploring(0.2, most=4000), _solve, BUDGET, 40 + 10 * len(task.prior))
    return run(method, task, returns, **options)


def _solve(problem: Problem, simulator: Simulator) -> Answer:
    prior = problem.prior
    rng = problem.rng("surrogate")
    observed = problem.values[problem.used]
    bank = problem.survey.bank
    points = prior.to_unit(bank.theta.to_numpy())
    moments = bank.moments.to_numpy(float)[:, problem.used]
    emulator = Emulator.fit(problem, points, moments, None)
    unseen: deque[Residuals] = deque(maxlen=CALIBRATING_ROUNDS)
    widening = 1.0
    history = []
    with progress("emulating", len(PULLS), " rounds") as bar:
        for done, pull in enumerate(PULLS):
            candidates = _posterior(emulator, observed, widening, CANDIDATES, 3, rng)
            starts = np.vstack([candidates, points[-CANDIDATES:]])
            best = minimise(partial(emulator.distance, caution=CAUTION), starts, rng)
            batch = candidates[: min(simulator.left // (len(PULLS) - done), MOST_ROWS // len(PULLS))]
            batch = snapped(prior, batch + pull * (best - batch))
            found = simulator.moments(prior.from_unit(batch))[:, problem.used]
            if (ran := np.isfinite(found[:, 0])).any():
                unseen.append(emulator.cross_residuals(batch[ran], found[ran]))
            widening = calibrated_widening(unseen)
            points = np.concatenate([points, batch])
            moments = np.concatenate([moments, found])
            emulator = Emulator.fit(problem, points, moments, emulator)
            history.append((simulator.spent, emulator.distance(points).min()))
            bar.update()
    draws = prior.from_unit(_posterior(emulator, observed, widening, PARTICLES, 6, rng))
    best = points[emulator.distance(points, CAUTION).argmin()]  # a point that was simulated, never an extrapolation
    estimate = prior.from_unit(best)

    predicted = simulator.facts(estimate[None])
    fresh = predicted[list(problem.names)].dropna().to_numpy()
    details = {"emulated_distance": emulator.distance(best[None])[0], "widening": widening}
    if len(fresh) >= 3 * len(observed) + 2:  # fewer cannot weigh the moments
        result = evaluate(fresh, observed, inverse(covariance(fresh)))
        details |= {"distance": result.distance, "distance_error": result.error}
    tables = {"history": pd.DataFrame(history, columns=["simulations", "distance"])}

    def respond(data: Data) -> np.ndarray:
        other = data.moments.to_numpy()[problem.used]
        return prior.from_unit(_posterior(emulator, other, widening, CANDIDATES, 6, rng))

    findings = _miss(history[-1][1], len(observed))
    return Answer(draws, estimate, respond, findings, details, tables, predicted, emulator)


def _miss(lowest: float, moments: int) -> tuple[Finding, ...]:
    if lowest <= largest_distance(moments, MISSED):
        return ()
    text = f"Even the best point found misses the data, by a distance of {lowest:,.0f} where about {moments} is usual."
    return (Finding("distance", "misfit", text, "the best point found misses the data"),)


def _posterior(
    emulator: Emulator, moments: np.ndarray, widening: float, particles: int, moves: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws in the unit cube."""

    def log_likelihood(scores: np.ndarray) -> np.ndarray:
        return emulator.log_likelihood(ndtr(scores), moments, widening)

    return ndtr(temper(log_likelihood, len(emulator.task.prior), particles, moves, rng))


def minimise(height: Callable[[np.ndarray], np.ndarray], points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The cross-entropy method in the unit cube, starting from the lowest of these points."""
    for _ in range(10):
        elite = points[np.argsort(height(points))[: CANDIDATES // 6]]
        spread = 1.5 * np.atleast_2d(np.cov(elite.T))
        points = np.vstack([elite, np.clip(rng.multivariate_normal(elite.mean(axis=0), spread, CANDIDATES), 0, 1)])
    return elite[0]
