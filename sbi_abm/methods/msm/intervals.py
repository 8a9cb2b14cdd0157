"""Draws that hold every region which the moments cannot rule out: ABC, started from the minima of the search.

A normal around the estimate would miss a rival minimum, leave a curved valley, and take the moments' noise at the
estimate for their noise everywhere. Simulations that land near the data assume none of that.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri
from scipy.stats import mannwhitneyu

from sbi_abm.diagnostics.mixture import Mixture
from sbi_abm.methods.distance import root
from sbi_abm.methods.msm.search import Minima
from sbi_abm.methods.population import FEW_DRAWS, Particles, Proposal, generations
from sbi_abm.methods.problem import Problem
from sbi_abm.methods.simulator import Simulator
from sbi_abm.moments.covariance import covariance
from sbi_abm.simulation.observed import Data

# An exact posterior's intervals cover at their level on average over the prior, and so less often at some truths.
# Adding this share to the variance of the moments lifts those, for intervals that are about a tenth wider.
ADDED_NOISE = 0.2
FIRST_WIDENING = 4.0  # of the covariance around each minimum
HARM_LEVEL = 0.01  # of the test that regression takes draws further from the data


def sample(
    problem: Problem, simulator: Simulator, simulated: np.ndarray, proposal: Proposal
) -> tuple[Particles, Callable[[Data], np.ndarray]]:
    """Spends the rest of the budget on ABC, with the moments in units of their noise.

    Args:
        problem: The data and the prior.
        simulator: Runs the paths.
        simulated: Rows of all the task's moments at the estimate, which measure that noise.
        proposal: Where to look first.

    Returns:
        The particles, and a function that gives the draws for these data or for slightly different ones.
    """
    rng = problem.rng("added noise")
    noise = covariance(problem.offsets(simulated, problem.values))
    whiten = root(noise + 1e-8 * np.eye(len(noise)), inverse=True)  # a moment may have no noise

    def offsets(moments: np.ndarray) -> np.ndarray:
        return problem.offsets(moments, problem.values) @ whiten.T

    def measure(moments: np.ndarray) -> np.ndarray:
        return rng.normal(offsets(moments), np.sqrt(ADDED_NOISE))

    for_regression = 4 * (len(noise) + 1)
    wanted = max(FEW_DRAWS, for_regression, min(int(7 * np.sqrt(simulator.left)), simulator.left // 4, 1000))
    trials = min(simulator.left // 40, 200)
    # A learnt distance sees less of a curved valley than this one, so it pays only where many moments are spare.
    learn = len(noise) > 2 * len(problem.prior)
    (population,) = deque(generations(problem, simulator, measure, wanted, proposal, learn, 2 * trials), maxlen=1)
    particles = population.nearest(wanted)

    def misses(target: np.ndarray | None) -> np.ndarray:
        moments = simulator.moments(particles.draws(problem, target)[:trials])
        return np.nan_to_num(np.linalg.norm(offsets(moments), axis=1), nan=np.inf)

    # Regression moves draws along a plane, which can take them off a valley that curves. Fresh paths show if it does.
    centre = np.zeros(len(noise))
    harmful = trials > 0 and mannwhitneyu(misses(centre), misses(None), alternative="greater").pvalue < HARM_LEVEL

    def respond(data: Data) -> np.ndarray:
        target = offsets(data.moments.to_numpy()[None])
        if harmful:
            return replace(population, offsets=population.offsets - target).nearest(wanted).draws(problem, None)
        return particles.draws(problem, target)

    return particles, respond


def around(descents: list[Minima], noise: np.ndarray) -> Proposal:
    """A normal at each minimum: the prior times a widened Laplace approximation, so flat directions stay free."""
    points = np.concatenate([minima.points for minima in descents])
    steps = np.concatenate([minima.steps for minima in descents])
    slopes = np.concatenate([minima.slopes for minima in descents])
    scores = ndtri(np.clip(points, steps / 2, 1 - steps / 2))  # a bound's own score is infinite
    unit_per_score = np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi)
    whitened = root(noise, inverse=True) @ slopes * unit_per_score[:, None]
    information = whitened.swapaxes(1, 2) @ whitened / FIRST_WIDENING
    covariances = np.linalg.inv(information + np.eye(points.shape[1]))
    means = scores - np.einsum("kij,kj->ki", covariances, scores)
    mixture = Mixture(np.full(len(points), 1 / len(points)), means, covariances)
    return Proposal(np.ones(points.shape[1], bool), mixture)
