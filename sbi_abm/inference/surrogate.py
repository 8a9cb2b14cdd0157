"""Surrogate search, for simulators that allow only hundreds of runs: Bayesian optimisation on an emulator."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from sbi_abm.inference import predictive
from sbi_abm.inference.distance import evaluate, inverse
from sbi_abm.inference.emulator import MOST_ROWS, Emulator
from sbi_abm.inference.fit import Fit
from sbi_abm.inference.problem import Problem, as_task
from sbi_abm.inference.tempering import temper
from sbi_abm.models.model import Model
from sbi_abm.moments.covariance import covariance
from sbi_abm.progress import progress
from sbi_abm.simulation.task import Task

# Each batch is drawn from the emulator's posterior and pulled this far towards its minimiser: the first rounds learn
# the whole valley, and the last ones its lowest point and the noise there.
PULLS = (0, 0.3, 0.6, 0.7, 0.7, 0.8)
ROUNDS = len(PULLS)
CANDIDATES, PARTICLES = 300, 1000


def fit_surrogate(
    task: Task | Model | str,
    returns: Any,
    *,
    budget: int | None = None,
    without: Iterable[str] = (),
    strict: bool = False,
    seed: int = 0,
    threads: int | None = None,
    client: Any = None,
) -> Fit:
    """The estimate minimises the emulated distance, the draws are the emulator's posterior, and `learnt` is the emulator."""
    task = as_task(task)
    options: dict = {"without": without, "strict": strict, "seed": seed, "threads": threads, "client": client}
    problem = Problem(task, returns, budget=500 if budget is None else budget, smallest_budget=40 + 10 * len(task.prior), **options)
    bank = problem.explore(0.3, most=4000)
    if problem.rejected:
        return problem.finish("surrogate")

    prior, rng, history = problem.prior, problem.rng("surrogate"), []
    points, moments = prior.to_unit(bank.theta.to_numpy()), bank.moments.to_numpy().astype(float)
    emulator = Emulator.fit(problem, points, moments, None)
    with progress("emulating", ROUNDS, " rounds") as bar:
        for rounds_left in range(ROUNDS, 0, -1):
            candidates = ndtr(temper(emulator.log_likelihood, len(prior), CANDIDATES, 3, rng))
            size = min(problem.left // rounds_left, MOST_ROWS // ROUNDS)
            best = _minimise(emulator, np.vstack([candidates, points[-size:]]), rng)
            pull = PULLS[ROUNDS - rounds_left]
            batch = candidates[:size] + pull * (best - candidates[:size])
            points = np.concatenate([points, batch])
            moments = np.concatenate([moments, problem.simulate(prior.from_unit(batch), "surrogate")])
            emulator = Emulator.fit(problem, points, moments, emulator.noise)
            history.append((problem.runner.spent, _expected_distance(emulator, candidates).min()))
            bar.update()
    scores = temper(emulator.log_likelihood, len(prior), PARTICLES, 4, rng)
    estimate = prior.from_unit(_minimise(emulator, np.vstack([ndtr(scores), batch]), rng))

    predicted = predictive.simulate_facts(problem.runner, estimate[None], problem.reserve, seed)
    fresh, details = predicted[list(problem.names)].dropna().to_numpy(), {"emulated_distance": history[-1][1]}
    if len(fresh) >= 3 * len(problem.names) + 2:  # fewer cannot weigh the moments
        result = evaluate(fresh, problem.values[problem.used], inverse(covariance(fresh)))
        details |= {"distance": result.distance, "distance_error": result.error}
    tables = {"history": pd.DataFrame(history, columns=["simulations", "distance"])}
    fields: dict = {"details": details, "tables": tables, "predicted": predicted, "learnt": emulator}
    return problem.finish("surrogate", prior.from_normal(scores), estimate=estimate, **fields)


def _expected_distance(emulator: Emulator, points: np.ndarray) -> np.ndarray:
    """The emulator's uncertainty adds to it, so the minimiser is not a dip where nothing was simulated."""
    means, variances = emulator.predict(points)
    distances = ((means**2 + variances) / emulator.simulator_variances - 1).sum(axis=1)
    return distances - 2 * np.log(emulator.chance_of_running(points))


def _minimise(emulator: Emulator, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The cross-entropy method, from the posterior's draws."""
    for _ in range(6):
        elite = points[np.argsort(_expected_distance(emulator, points))[: CANDIDATES // 6]]
        spread = 1.5 * np.atleast_2d(np.cov(elite.T))
        points = np.vstack([elite, np.clip(rng.multivariate_normal(elite.mean(axis=0), spread, CANDIDATES), 0, 1)])
    return elite[0]
