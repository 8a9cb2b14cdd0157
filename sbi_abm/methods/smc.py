"""Sequential Monte Carlo ABC with adaptive tolerances.

Each generation is drawn from a Gaussian mixture fitted to the nearest simulations so far. None is thrown away: every
one is weighted by the prior over the blend of all proposals, and the tolerance is the smallest at which those weights
still amount to the wanted number of particles.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from sbi_abm.diagnostics.mixture import Mixture
from sbi_abm.errors import whole_number
from sbi_abm.methods.abc import adjusted, check_tolerance
from sbi_abm.methods.problem import DRAWS, Answer, Method, Options, Problem
from sbi_abm.methods.run import run
from sbi_abm.methods.simulator import Simulator, usual_budget
from sbi_abm.methods.survey import exploring
from sbi_abm.methods.tempering import effective_size, resample
from sbi_abm.models.model import Model
from sbi_abm.results.findings import Finding
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.observed import Data
from sbi_abm.simulation.task import Task, as_task

WIDENING = 1.5  # of a proposal's covariance, so that its tails cover the posterior's
FIRST_GENERATION = exploring(0.2, most=4000)  # it sets the distance's scale, so the particles have no say in it
CANDIDATES = 8  # the nearest rows that are weighted, for each particle


@dataclass
class Population:
    """Every simulation that did not fail, with theta as normal scores, and the proposals that they came from."""

    scores: np.ndarray
    moments: np.ndarray
    offsets: np.ndarray
    proposals: list[Mixture]
    sizes: list[int]

    def nearest(self, distances: np.ndarray, particles: int, tolerance: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Rows and weights, within the smallest tolerance from this one up that leaves `particles` effective draws."""
        rows = np.argsort(distances)[: max(CANDIDATES * particles, (distances <= tolerance).sum())]
        densities = np.array([proposal.log_density(self.scores[rows]) for proposal in self.proposals])
        weights = np.exp(densities[0] - logsumexp(densities, axis=0, b=np.array(self.sizes)[:, None]))
        enough = (np.cumsum(weights) ** 2 / np.cumsum(weights**2) >= particles - 1e-6) & (
            np.append(distances[rows[1:]], np.inf) > tolerance
        )
        count = enough.argmax() + 1 if enough.any() else len(rows)
        return rows[:count], weights[:count]


def fit_smc(
    task: Task | Model | str,
    returns: Any,
    tolerance: float | None = None,
    particles: int | None = None,
    *,
    adjust: bool = True,
    **options: Unpack[Options],
) -> Fit:
    """Lowers the tolerance until it reaches `tolerance`, on `fit_abc`'s distance, or the budget is spent."""
    check_tolerance(tolerance)
    task = as_task(task)
    particles = None if particles is None else whole_number("particles", particles, 10)
    solve = partial(_solve, tolerance=tolerance, particles=particles, adjust=adjust)
    return run(Method("smc", FIRST_GENERATION, solve, usual_budget(task, 200_000), 100), task, returns, **options)


def _solve(
    problem: Problem, simulator: Simulator, tolerance: float | None, particles: int | None, adjust: bool
) -> Answer:
    budget = simulator.spent + simulator.left + simulator.reserve
    particles = particles or int(np.clip(budget // 30, 30, 1000))
    simulator.runner.require_memory(budget, 40 * (len(problem.prior) + len(problem.values)))  # every row is kept
    bank = problem.survey.bank
    prior, rng, dimension = problem.prior, problem.rng("smc"), len(problem.prior)
    moments = bank.moments.to_numpy()[~bank.failed]
    standard = Mixture(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None])
    scores = prior.to_normal(bank.theta.to_numpy()[~bank.failed])
    population = Population(scores, moments, problem.offsets(moments, problem.values), [standard], [len(bank)])
    history = []
    while True:
        distances = np.linalg.norm(population.offsets, axis=1)
        rows, weights = population.nearest(distances, particles, tolerance or 0.0)
        reached = distances[rows[-1]]
        history.append((simulator.spent, reached, np.mean(distances[-len(moments) :] <= reached)))
        if not simulator.left or (tolerance is not None and reached <= tolerance):
            break
        proposal = _propose(population, distances, max(particles // 2, 20), rng)
        size = min(simulator.left, max(3 * particles, simulator.spent // 4))
        scores = proposal.sample(size, rng)
        moments = simulator.moments(prior.from_normal(scores))
        finite = np.isfinite(moments[:, 0])
        population = Population(
            np.concatenate([population.scores, scores[finite]]),
            np.concatenate([population.moments, moments[finite]]),
            np.concatenate([population.offsets, problem.offsets(moments[finite], problem.values)]),
            [*population.proposals, proposal],
            [*population.sizes, size],
        )
    findings = []
    if tolerance is not None and reached > tolerance:
        text = f"The budget ran out at a tolerance of {reached:.3g}: {tolerance:g} was not reached."
        findings.append(Finding("tolerance", "caution", text, "the tolerance was not reached"))

    def respond(data: Data) -> np.ndarray:
        theta, offsets = (
            prior.from_normal(population.scores[rows]),
            problem.offsets(population.moments[rows], data.moments.to_numpy()),
        )
        theta = adjusted(prior, theta, offsets, weights) if adjust else theta
        return theta[resample(weights, DRAWS, problem.rng("smc draws"))]

    details = {
        "tolerance": reached,
        "acceptance_rate": len(rows) / simulator.spent,
        "effective_sample_size": effective_size(weights),
    }
    tables = {"history": pd.DataFrame(history, columns=["simulations", "tolerance", "acceptance_rate"])}
    return Answer(respond(problem.data), respond=respond, findings=tuple(findings), details=details, tables=tables)


def _propose(population: Population, distances: np.ndarray, particles: int, rng: np.random.Generator) -> Mixture:
    rows, weights = population.nearest(distances, particles)
    chosen = population.scores[rows[resample(weights, 2 * particles, rng)]]
    centre, spread = chosen.mean(axis=0), chosen.std(axis=0) + 1e-9
    components = int(np.clip(effective_size(weights) // (15 * chosen.shape[1] + 30), 1, 4))
    fitted = Mixture.fit((chosen - centre) / spread, components, floor=1e-3)
    covariances = WIDENING * fitted.covariances * np.outer(spread, spread)
    return replace(fitted, means=centre + fitted.means * spread, covariances=covariances)
