"""Posterior draws of normal scores, from a log likelihood that takes a row for each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from sbi_abm.methods.tempering import effective_size, resample, temper

LogLikelihood = Callable[[np.ndarray], np.ndarray]

MOVES = 6
ADAPTATIONS = 10  # of an importance sampler's proposal, at most
FREEDOM = 8  # degrees of it in that proposal, a Student t


@dataclass(frozen=True, eq=False)
class Normal:
    """A normal distribution of scores: the prior itself, or a part of it."""

    mean: np.ndarray
    factor: np.ndarray

    @classmethod
    def prior(cls, parameters: int) -> "Normal":
        return cls(np.zeros(parameters), np.eye(parameters))

    @classmethod
    def around(cls, scores: np.ndarray, widening: float, weights: np.ndarray | None = None) -> "Normal":
        """So many times as wide as these draws, but in no direction wider than the prior."""
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(scores.T, aweights=weights, ddof=0)))
        widths = np.sqrt(np.clip(widening**2 * variances, 1e-10, 1))
        return cls(np.average(scores, axis=0, weights=weights), (axes * widths).T)

    def __call__(self, standard: np.ndarray) -> np.ndarray:
        return self.mean + standard @ self.factor

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self(rng.standard_normal((n, len(self.mean))))


def sample(log_likelihood: LogLikelihood, prior: Normal, n: int, rng: np.random.Generator) -> np.ndarray:
    """By tempered sequential Monte Carlo, which serves a posterior of any shape."""
    return prior(temper(lambda standard: log_likelihood(prior(standard)), len(prior.mean), n, MOVES, rng))


def sample_quickly(log_likelihood: LogLikelihood, prior: Normal, n: int, rng: np.random.Generator) -> np.ndarray:
    """By adaptive importance sampling (Koblents and Miguez, 2015), or by `sample` where its weights stay uneven.

    For a posterior that is only a few times narrower than its prior, this takes a fraction of the evaluations.
    """
    dimension = len(prior.mean)
    size = max(2 * n, 40 * dimension)
    proposal = Normal.prior(dimension)
    for _ in range(ADAPTATIONS):
        student = rng.standard_normal((size, dimension)) / np.sqrt(rng.chisquare(FREEDOM, (size, 1)) / FREEDOM)
        standard = proposal(student)
        log_proposal = -(FREEDOM + dimension) / 2 * np.log1p((student**2).sum(axis=1) / FREEDOM)
        log_weights = log_likelihood(prior(standard)) - (standard**2).sum(axis=1) / 2 - log_proposal
        log_weights = np.nan_to_num(log_weights, nan=-1e30, neginf=-1e30)
        if np.median(log_weights) > -1e30 and effective_size(weights := softmax(log_weights)) >= 0.6 * n:
            return prior(standard[resample(weights, n, rng)])
        while effective_size(weights := softmax(log_weights)) < size / 6:  # move only as far as these points can tell
            log_weights *= 0.8
        proposal = Normal.around(standard, 1.0, weights)
    return sample(log_likelihood, prior, n, rng)


def sample_again(
    draws: np.ndarray, old: LogLikelihood, new: LogLikelihood, prior: Normal, rng: np.random.Generator
) -> np.ndarray:
    """Draws under a `new` likelihood: those under the `old` one reweighted, where the two are close enough."""
    weights = softmax(new(draws) - old(draws))
    if effective_size(weights) >= len(draws) / 4:
        return draws[resample(weights, len(draws), rng)]
    return sample(new, prior, len(draws), rng)


def flattened(log_likelihood: LogLikelihood, widening: float) -> LogLikelihood:
    """Raised to the power that makes a posterior about `widening` times as wide, and leaves its modes in place."""
    return lambda scores: log_likelihood(scores) / widening**2
