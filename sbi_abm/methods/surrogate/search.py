"""The surrogate, for simulators that allow only hundreds of runs.

Each round spreads its runs evenly over the region that the emulator cannot yet rule out, as in history matching
(Wilkinson 2014). The runs then give two posteriors. One is the emulator's, from parameters to moments. The other comes
from sbi_abm.simulation.observed import DataLike
from a regression the other way, from moments to parameters, plus its residuals (Blum and Francois 2010). The first
follows curved valleys, and the second copes better with many moments and uneven noise. The answer pools them, which
lowers the error, and widens the intervals just where the two disagree.
"""

from typing import Unpack

import numpy as np
import pandas as pd
from scipy.special import fdtri, ndtr

from sbi_abm.methods.cube import snapped
from sbi_abm.methods.problem import Answer, Method, Options, Problem
from sbi_abm.methods.run import run
from sbi_abm.methods.simulator import Simulator
from sbi_abm.methods.surrogate.emulator import FREEDOM, NEAR_SHARE, Emulator
from sbi_abm.methods.survey import exploring
from sbi_abm.methods.tempering import temper
from sbi_abm.models.model import Model
from sbi_abm.networks.gaussian_process import GaussianProcess
from sbi_abm.progress import progress
from sbi_abm.results.findings import Finding
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.observed import Data, DataLike
from sbi_abm.simulation.task import Task, as_task

BUDGET = 500
ROUNDS = 3
LARGEST_BATCH = 200
EDGE = 0.02  # the share of the posterior beyond the region in which runs are spread evenly
PARTICLES = 300
DRAWS = 600  # from each of the two posteriors
MISSED = 1e-4  # a lowest distance this far into its tail is a misfit


def fit_surrogate(task: Task | Model | str, returns: DataLike, **options: Unpack[Options]) -> Fit:
    """A posterior from Gaussian processes, for a simulator that allows only hundreds of runs.

    It follows Wilkinson (2014) in where it simulates, and pools the synthetic likelihood of Meeds and Welling (2014)
    with the nonlinear regression adjustment of Blum and Francois (2010).

    Args:
        task: The task, or just its model.
        returns: The data: a series, a frame of several, or an `Observed`.
        **options: Those of every fit. The `budget` is 500 by default. At most 600 runs follow those from the prior.

    Returns:
        The fit, whose estimate is the median of its draws. `learnt` is the emulator, and `details["widening"]` the
        factor that its variances needed.

    Example:
        >>> fit = sa.fit_surrogate(task, returns, budget=100)
        >>> fit.simulations, fit.draws.shape[1]
        (100, 5)
    """
    task = as_task(task)
    method = Method("surrogate", exploring(0.3, most=4000), _solve, BUDGET, 40 + 10 * len(task.prior))
    return run(method, task, returns, **options)


def _solve(problem: Problem, simulator: Simulator) -> Answer:
    prior = problem.prior
    rng = problem.rng("surrogate")
    observed = problem.values[problem.used]
    points = prior.to_unit(problem.survey.bank.theta.to_numpy())
    moments = problem.survey.bank.moments.to_numpy(float)[:, problem.used]
    emulator = Emulator.fit(problem, points, moments, None)
    history = []
    with progress("emulating", ROUNDS, " rounds") as bar:
        for done in range(ROUNDS):
            size = min(simulator.left // (ROUNDS - done), LARGEST_BATCH)
            batch = snapped(prior, _plausible(emulator, observed, rng)[:size])
            found = simulator.moments(prior.from_unit(batch))[:, problem.used]
            emulator = emulator.widened_for(batch, found)
            points = np.concatenate([points, batch])
            moments = np.concatenate([moments, found])
            emulator = Emulator.fit(problem, points, moments, emulator)
            distances, _ = emulator.distances(emulator.points, observed)
            history.append((simulator.spent, distances.min()))
            bar.update()
    regression = GaussianProcess.fit(emulator.features, emulator.points, emulator.relative_noise)
    findings = _miss(distances.min(), len(observed))
    best = prior.from_unit(emulator.points[[distances.argmin()]])

    def respond(data: Data) -> np.ndarray:
        values = data.moments.to_numpy()[problem.used]
        draws = _sample(emulator, values, DRAWS, 4, rng)
        if not findings:  # where no run is like the data, the regression could only extrapolate
            draws = np.concatenate([draws, _adjusted(regression, emulator.points, emulator.scaling(values))])
        return prior.from_unit(rng.permutation(draws))

    return Answer(
        respond(problem.data),
        respond=respond,
        findings=findings,
        details={"emulated_distance": distances.min(), "widening": emulator.widening},
        tables={"history": pd.DataFrame(history, columns=["simulations", "distance"])},
        # After a miss the draws are diffuse, and their paths would hide which facts are out of reach.
        predicted=simulator.facts(best) if findings else None,
        learnt=emulator,
    )


def _sample(
    emulator: Emulator,
    moments: np.ndarray,
    particles: int,
    moves: int,
    rng: np.random.Generator,
    ceiling: float = np.inf,
) -> np.ndarray:
    """Draws in the unit cube from the emulator's posterior, with its log likelihood cut off at the `ceiling`."""

    def log_likelihood(scores: np.ndarray) -> np.ndarray:
        return np.minimum(emulator.log_likelihood(ndtr(scores), moments), ceiling)

    return ndtr(temper(log_likelihood, len(emulator.task.prior), particles, moves, rng))


def _plausible(emulator: Emulator, moments: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Points that follow the prior across the posterior's bulk. A peak in them would narrow the regression."""
    draws = _sample(emulator, moments, PARTICLES, 2, rng)
    ceiling = float(np.quantile(emulator.log_likelihood(draws, moments), EDGE))
    return _sample(emulator, moments, PARTICLES, 3, rng, ceiling)


def _adjusted(regression: GaussianProcess, points: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Draws in the unit cube: the prediction at these features, plus the residuals of the runs most like them."""
    centre = regression.predict(features[None])[0]
    residuals = regression.residuals()
    gaps = (points - residuals - centre) / (residuals.std(axis=0) + 1e-12)
    nearest = np.argsort(np.linalg.norm(gaps, axis=1))[: 1 + int(NEAR_SHARE * len(points))]
    draws = centre + residuals[np.resize(nearest, DRAWS)]
    return np.clip(1 - abs(1 - abs(draws)), 0, 1)  # reflected at the prior's bounds


def _miss(lowest: float, moments: int) -> tuple[Finding, ...]:
    if lowest <= moments * fdtri(moments, FREEDOM, 1 - MISSED):
        return ()
    text = f"Even the best point found misses the data, by a distance of {lowest:,.0f} where about {moments} is usual."
    return (Finding("distance", "misfit", text, "the best point found misses the data"),)
