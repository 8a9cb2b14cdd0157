"""Tempered sequential Monte Carlo, for methods that have learnt a likelihood. Particles are normal scores of theta."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from sbi_abm.errors import InputError

KEPT = 0.5  # the effective share of particles that each rise in temperature keeps


def effective_size(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights**2).sum())


def resample(weights: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers by systematic resampling, shuffled."""
    points = (np.arange(n) + rng.random()) / n * weights.sum()
    return rng.permutation(np.minimum(np.searchsorted(np.cumsum(weights), points), len(weights) - 1))


def temper(
    log_likelihood: Callable[[np.ndarray], np.ndarray],
    dimension: int,
    particles: int,
    moves: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Equally weighted draws from N(0, I) times the likelihood, which takes and returns a row for each particle."""

    def evaluate(scores: np.ndarray) -> np.ndarray:
        return np.nan_to_num(log_likelihood(scores), nan=-1e30, neginf=-1e30)

    scores = rng.standard_normal((particles, dimension))
    heights, temperature, stride = evaluate(scores), 0.0, 2.38 / np.sqrt(2 * dimension)
    if heights.max() <= -1e30:
        raise InputError("No point of the prior gives this data any likelihood. Widen the prior, or check the data.")
    while temperature < 1:
        rise = _rise(heights, 1 - temperature)
        temperature = 1.0 if rise == 1 - temperature else temperature + rise
        chosen = resample(softmax(rise * heights), particles, rng)
        scores, heights = scores[chosen], heights[chosen]
        for _ in range(moves if temperature < 1 else 2 * moves):
            # Differences between particles give steps of the posterior's own shape, and can cross between its modes.
            steps = scores[rng.permutation(particles)] - scores[rng.permutation(particles)]
            sizes = stride * rng.lognormal(0, 0.7, (particles, 1))
            proposed = scores + sizes * steps + 1e-5 * rng.standard_normal(scores.shape)
            new = evaluate(proposed)
            odds = temperature * (new - heights) - ((proposed**2).sum(axis=1) - (scores**2).sum(axis=1)) / 2
            accepted = np.log(rng.random(particles)) < odds
            scores[accepted], heights[accepted] = proposed[accepted], new[accepted]
            stride *= np.exp(accepted.mean() - 0.3)
    return scores


def _rise(heights: np.ndarray, most: float) -> float:
    possible = heights[heights > -1e30]

    def surplus(log_rise: float) -> float:
        return effective_size(softmax(np.exp(log_rise) * possible)) - KEPT * len(possible)

    return most if surplus(np.log(most)) >= 0 else float(np.exp(brentq(surplus, -100, np.log(most))))
