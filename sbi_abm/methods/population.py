"""Adaptive importance sampling for ABC, which `fit_smc` and the intervals of `fit_msm` share.

Each generation is drawn from a Gaussian mixture fitted to the nearest simulations so far. None is thrown away: every
one is weighted by the prior over the blend of all proposals (Cornuet, Marin, Mira and Robert 2012). The prior is part
of that blend, so the weights are bounded, and a wide enough tolerance always leaves as many effective draws as were
drawn from it. Parameters are normal scores throughout, in which the prior is N(0, I).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, eval_legendre, logsumexp, ndtr

from sbi_abm.diagnostics.mixture import Mixture
from sbi_abm.methods.abc import adjusted
from sbi_abm.methods.problem import DRAWS, Problem
from sbi_abm.methods.simulator import Simulator
from sbi_abm.methods.summary import ROWS_A_MOMENT, Summary
from sbi_abm.methods.tempering import effective_size, largest_power, resample
from sbi_abm.moments.covariance import shrunk
from sbi_abm.results.findings import Finding

FALSE_ALARMS = 0.1  # the chance, in each of two tests, that some idle parameter is taken for an informed one
FEW_DRAWS = 50  # effective draws, below which the ends of an interval are rough

Measure = Callable[[np.ndarray], np.ndarray]  # rows of moments to their offsets from the data's


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mixture over the `informed` parameters. The others are left at the prior, and so add nothing to a weight."""

    informed: np.ndarray
    mixture: Mixture

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        scores = rng.standard_normal((n, len(self.informed)))
        scores[:, self.informed] = self.mixture.sample(n, rng)
        return scores

    def log_ratio(self, scores: np.ndarray) -> np.ndarray:
        """The log of its density over the prior's."""
        scores = scores[:, self.informed]
        return self.mixture.log_density(scores) + (scores**2 + np.log(2 * np.pi)).sum(axis=1) / 2


@dataclass(frozen=True, eq=False)
class Particles:
    """The simulations that are nearest the data by the distance of `summary`, with their importance weights."""

    scores: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray
    summary: Summary

    @property
    def tolerance(self) -> float:
        """The plain distance within which they all lie."""
        return float(np.linalg.norm(self.offsets, axis=1).max())

    @property
    def effective_size(self) -> float:
        return effective_size(self.weights)

    def draws(self, problem: Problem, target: np.ndarray | None) -> np.ndarray:
        """Equally weighted rows of theta, moved by regression to the offsets `target`. None leaves them in place."""
        theta = problem.prior.from_normal(self.scores)
        if target is not None:
            # One plane for all the modes would move draws into the gaps between them.
            for mode in _modes(self.scores):
                weights = self.weights[mode]
                regressors = self.summary.regressors(self.offsets[mode] - target, effective_size(weights))
                theta[mode] = adjusted(problem.prior, theta[mode], regressors, weights)
        return theta[resample(self.weights, DRAWS, problem.rng("particles"))]

    def findings(self) -> list[Finding]:
        if round(self.effective_size) >= FEW_DRAWS:
            return []
        text = (
            f"The intervals rest on only {self.effective_size:.0f} effective draws, so their ends are rough. "
            "Raise budget=."
        )
        return [Finding("effective draws", "caution", text, "the intervals rest on few draws")]


@dataclass(frozen=True, eq=False)
class Population:
    """Every simulation that did not fail, and where it came from.

    Attributes:
        scores: Their parameters, (rows, parameters).
        offsets: Of their moments from the data's, (rows, moments in use).
        proposals: Of each generation after the first, which is drawn from the prior.
        sizes: The paths of every generation, failed ones included.
        from_prior: How many of the rows, at the start, are the first generation's.
        summary: Gives the distance.
    """

    scores: np.ndarray
    offsets: np.ndarray
    proposals: tuple[Proposal, ...]
    sizes: tuple[int, ...]
    from_prior: int
    summary: Summary

    def nearest(self, particles: int, tolerance: float = 0.0) -> Particles:
        """Those within the smallest tolerance, from this one up, that leaves `particles` effective draws.

        Where none does, those within the tolerance that leaves the most. But a tolerance that has to leap out to the
        prior's own draws, from rows that are far nearer, would throw away all that was learnt. Those rows are then
        kept, with their weights flattened as little as will do (Koblents and Miguez 2015).
        """
        distances = self.summary.distances(self.offsets)
        order = np.argsort(distances)
        fewest = max(1, int((distances <= tolerance).sum()))
        candidates = max(2 * particles, fewest)
        while True:  # weighing is the costly part, and the nearest rows usually suffice
            weights = self._weights(order[:candidates])
            sizes = (np.cumsum(weights) ** 2 / np.cumsum(weights**2))[fewest - 1 :]
            if sizes.max() >= particles - 1e-6 or candidates >= len(order):
                break
            candidates *= 4
        count = fewest + int(np.argmax(sizes >= min(particles - 1e-6, sizes.max())))
        inside = int((distances < distances[: self.from_prior].min() / 2).sum())
        if count > inside >= max(2 * particles, fewest):
            count = max(2 * particles, fewest, inside // 2)
            weights = weights ** largest_power(np.log(weights[:count]), particles)
        rows = order[:count]
        return Particles(self.scores[rows], self.offsets[rows], weights[:count], self.summary)

    def _weights(self, rows: np.ndarray) -> np.ndarray:
        scores = self.scores[rows]
        log_ratios = [np.zeros(len(rows)), *(proposal.log_ratio(scores) for proposal in self.proposals)]
        log_weights = -logsumexp(log_ratios, axis=0, b=np.array(self.sizes)[:, None])
        return np.exp(np.maximum(log_weights - log_weights.max(), -300))  # so that no square underflows


def generations(
    problem: Problem,
    simulator: Simulator,
    measure: Measure,
    particles: int,
    proposal: Proposal | None = None,
    learn: bool = True,
    spare: int = 0,
) -> Iterator[Population]:
    """The population after each generation, from the survey's bank on, until the budget is spent.

    Args:
        problem: Its survey gives the first generation.
        simulator: Runs the rest.
        measure: Gives the offsets, whose norm is the plain distance.
        particles: The effective draws that are wanted in the end.
        proposal: For the second generation, where something is already known of the posterior.
        learn: Whether to learn a sharper distance from the latest simulations.
        spare: Paths of the budget to leave unspent.
    """
    rng = problem.rng("generations")
    bank = problem.survey.bank
    row_bytes = 40 * (len(problem.prior) + len(problem.values))
    simulator.runner.require_memory(len(bank) + simulator.left, row_bytes)
    scores = problem.prior.to_normal(bank.theta.to_numpy()[~bank.failed], rng)
    offsets = measure(bank.moments.to_numpy()[~bank.failed])
    from_prior = len(scores)
    proposals: tuple[Proposal, ...] = ()
    sizes: tuple[int, ...] = (len(bank),)
    while True:
        # The latest rows lie nearest the posterior, where a plane fits best.
        enough = max(sizes[-1], 10 * ROWS_A_MOMENT * offsets.shape[1])
        latest = slice(max(from_prior if proposals else 0, len(scores) - enough), None)
        summary = Summary.learnt(scores[latest], offsets[latest]) if learn else Summary.plain(offsets.shape[1])
        population = Population(scores, offsets, proposals, sizes, from_prior, summary)
        yield population
        if simulator.left <= spare:
            return
        if proposal is None or proposals:
            proposal = propose(population.nearest(max(particles // 2, 20)), rng)
        size = min(simulator.left - spare, max(3 * particles, sum(sizes) // 4))
        proposed = proposal.sample(size, rng)
        moments = simulator.moments(problem.prior.from_normal(proposed))
        ran = np.isfinite(moments[:, 0])
        scores = np.concatenate([scores, proposed[ran]])
        offsets = np.concatenate([offsets, measure(moments[ran])])
        proposals += (proposal,)
        sizes += (size,)


def propose(particles: Particles, rng: np.random.Generator) -> Proposal:
    """A mixture that covers these particles, in the parameters where they differ from the prior."""
    size = int(particles.effective_size)
    scores = particles.scores[resample(particles.weights, 2 * size + 2, rng)]
    informed = informed_parameters(scores, size)
    count = int(informed.sum())
    if not count:
        return Proposal(informed, Mixture(np.ones(1), np.zeros((1, 0)), np.zeros((1, 0, 0))))
    scores = scores[:, informed]
    centre = scores.mean(axis=0)
    spread = scores.std(axis=0) + 1e-9
    components = int(np.clip(size // (15 * count + 30), 1, 4))
    fitted = Mixture.fit((scores - centre) / spread, components, floor=1e-3)
    # Wider tails cover the posterior's, but every widened direction makes the weights more uneven.
    widening = 1 + min(1, np.sqrt(2 / count))
    covariances = np.array([shrunk(covariance, size) for covariance in fitted.covariances])
    covariances *= widening * np.outer(spread, spread)
    return Proposal(informed, Mixture(fitted.weights, centre + fitted.means * spread, covariances))


def informed_parameters(scores: np.ndarray, size: int) -> np.ndarray:
    """Which columns of `scores`, worth `size` independent draws, differ from the prior by more than chance.

    A column may differ by itself, by Neyman's (1937) smooth test, or be correlated with another, as along a valley.
    """
    parameters = scores.shape[1]
    degrees = np.arange(1, 5)[:, None]
    terms = eval_legendre(degrees[:, None], 2 * ndtr(scores) - 1).mean(axis=1)
    alone = size * ((2 * degrees + 1) * terms**2).sum(axis=0) > chdtri(len(degrees), FALSE_ALARMS / parameters)
    standardised = (scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-9)
    correlation = standardised.T @ standardised / len(scores) * (1 - np.eye(parameters))
    paired = (size - 3) * np.arctanh(correlation) ** 2 > chdtri(1, FALSE_ALARMS / parameters**2)
    return alone | paired.any(axis=0)


def _modes(scores: np.ndarray) -> list[np.ndarray]:
    """Masks of the groups of rows that an empty gap parts, in some parameter, by more than its standard deviation."""
    edge = len(scores) // 20  # gaps in the tails part nothing
    ordered = np.sort(scores, axis=0)[edge : len(scores) - edge]
    gaps, columns = np.nonzero(np.diff(ordered, axis=0) > scores.std(axis=0))
    sides = scores[:, columns] > ordered[gaps, columns]
    return [(sides == side).all(axis=1) for side in np.unique(sides, axis=0)]
