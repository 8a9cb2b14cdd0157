"""Sequential Monte Carlo ABC with adaptive tolerances.

Each generation is drawn from a Gaussian mixture fitted to the nearest simulations so far. None is thrown away: every
one is weighted by the prior over the blend of all proposals, and the tolerance is the smallest at which those weights
still amount to the wanted number of particles.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from sbi_abm.diagnostics.mixture import Mixture
from sbi_abm.errors import whole_number
from sbi_abm.inference.abc import adjusted, check_tolerance, offsets_from
from sbi_abm.inference.fit import Fit
from sbi_abm.inference.problem import DRAWS, Problem, usual_budget
from sbi_abm.inference.tempering import effective_size, resample
from sbi_abm.models.model import Model
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.task import Task

WIDENING = 1.5  # of a proposal's covariance, so that its tails cover the posterior's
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
    budget: int | None = None,
    without: Iterable[str] = (),
    strict: bool = False,
    seed: int = 0,
    threads: int | None = None,
    client: Any = None,
) -> Fit:
    """Lowers the tolerance until it reaches `tolerance`, on `fit_abc`'s distance, or the budget is spent."""
    check_tolerance(tolerance)
    budget = usual_budget(task, 200_000) if budget is None else budget
    options: dict = {"without": without, "strict": strict, "seed": seed, "threads": threads, "client": client}
    problem = Problem(task, returns, budget=budget, smallest_budget=100, **options)
    particles = int(np.clip(budget // 30, 30, 1000)) if particles is None else whole_number("particles", particles, 10)
    problem.runner.require_memory(budget, 40 * (len(problem.prior) + len(problem.values)))  # every row is kept
    bank = explore(problem)
    if problem.rejected:
        return problem.finish("smc")

    prior, rng, dimension = problem.prior, problem.rng("smc"), len(problem.prior)
    moments = bank.moments.to_numpy()[~bank.failed]
    standard = Mixture(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None])
    scores = prior.to_normal(bank.theta.to_numpy()[~bank.failed])
    population = Population(scores, moments, offsets_from(problem, moments, problem.values), [standard], [len(bank)])
    history = []
    while True:
        distances = np.linalg.norm(population.offsets, axis=1)
        rows, weights = population.nearest(distances, particles, tolerance or 0.0)
        reached = distances[rows[-1]]
        history.append((problem.runner.spent, reached, np.mean(distances[-len(moments) :] <= reached)))
        if not problem.left or (tolerance is not None and reached <= tolerance):
            break
        proposal = _propose(population, distances, max(particles // 2, 20), rng)
        size = min(problem.left, max(3 * particles, problem.runner.spent // 4))
        scores = proposal.sample(size, rng)
        moments = problem.simulate(prior.from_normal(scores), "smc")
        finite = np.isfinite(moments[:, 0])
        population = Population(
            np.concatenate([population.scores, scores[finite]]),
            np.concatenate([population.moments, moments[finite]]),
            np.concatenate([population.offsets, offsets_from(problem, moments[finite], problem.values)]),
            [*population.proposals, proposal],
            [*population.sizes, size],
        )
    if tolerance is not None and reached > tolerance:
        problem.notes.append(f"The budget ran out at a tolerance of {reached:.3g}: {tolerance:g} was not reached.")

    def respond(values: np.ndarray) -> np.ndarray:
        theta, offsets = (
            prior.from_normal(population.scores[rows]),
            offsets_from(problem, population.moments[rows], values),
        )
        theta = adjusted(problem, theta, offsets, weights) if adjust else theta
        return theta[resample(weights, DRAWS, problem.rng("smc draws"))]

    details = {
        "tolerance": reached,
        "acceptance_rate": len(rows) / problem.runner.spent,
        "effective_sample_size": effective_size(weights),
    }
    tables = {"history": pd.DataFrame(history, columns=["simulations", "tolerance", "acceptance_rate"])}
    return problem.finish("smc", respond(problem.values), respond=respond, details=details, tables=tables)


def explore(problem: Problem) -> Bank:
    """The first generation. It sets the distance's scale, so it does not depend on the number of particles."""
    return problem.explore(0.2, most=4000)


def _propose(population: Population, distances: np.ndarray, particles: int, rng: np.random.Generator) -> Mixture:
    rows, weights = population.nearest(distances, particles)
    chosen = population.scores[rows[resample(weights, 2 * particles, rng)]]
    centre, spread = chosen.mean(axis=0), chosen.std(axis=0) + 1e-9
    components = int(np.clip(effective_size(weights) // (15 * chosen.shape[1] + 30), 1, 4))
    fitted = Mixture.fit((chosen - centre) / spread, components, floor=1e-3)
    covariances = WIDENING * fitted.covariances * np.outer(spread, spread)
    return replace(fitted, means=centre + fitted.means * spread, covariances=covariances)
