"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra 2006), for methods that have learnt a likelihood.

The particles are normal scores of theta. They pass through the targets N(0, I) x likelihood^t as t rises from 0 to 1.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from sbi_abm.errors import InputError

KEPT = 0.5  # the effective share of particles that each rise in temperature keeps
ACCEPTED = 0.3  # the share of moves that the step_size is tuned to
IMPOSSIBLE = -1e30  # stands for a log likelihood of minus infinity


def effective_size(weights: np.ndarray) -> float:
    """The number of equally weighted draws that these weights are worth (Kish 1965)."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def resample(weights: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """`n` row numbers, shuffled, by systematic resampling (Kitagawa 1996): each about as often as its weight says."""
    points = (np.arange(n) + rng.random()) / n * weights.sum()
    return rng.permutation(np.minimum(np.searchsorted(np.cumsum(weights), points), len(weights) - 1))


def largest_power(log_weights: np.ndarray, size: float, most: float = 1.0) -> float:
    """The largest power of the weights, up to `most`, at which they are worth `size` equally weighted draws."""

    def surplus(log_power: float) -> float:
        return effective_size(softmax(np.exp(log_power) * log_weights)) - size

    return most if surplus(np.log(most)) >= 0 else float(np.exp(brentq(surplus, -100, np.log(most))))


def temper(
    log_likelihood: Callable[[np.ndarray], np.ndarray],
    dimension: int,
    particles: int,
    moves: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draws from N(0, I) times a likelihood.

    Args:
        log_likelihood: From scores (particles, dimension) to an array (particles,). NaN counts as impossible.
        dimension: The number of parameters.
        particles: The number of draws.
        moves: Metropolis moves after each rise in temperature, and twice as many after the last.
        rng: The source of all randomness.

    Returns:
        Equally weighted scores, (particles, dimension).

    Example:
        One observation of 2, with unit noise, moves the mean half way there:

        >>> from sbi_abm.methods.tempering import temper
        >>> draws = temper(lambda z: -((z[:, 0] - 2) ** 2) / 2, 1, 4000, 5, np.random.default_rng(0))
        >>> draws.mean(axis=0).round(1)
        array([1.])
    """

    def evaluate(scores: np.ndarray) -> np.ndarray:
        return np.nan_to_num(log_likelihood(scores), nan=IMPOSSIBLE, neginf=IMPOSSIBLE)

    scores = rng.standard_normal((particles, dimension))
    log_likelihoods = evaluate(scores)
    if log_likelihoods.max() <= IMPOSSIBLE:
        raise InputError("No point of the prior gives this data any likelihood. Widen the prior, or check the data.")
    temperature = 0.0
    step_size = 2.38 / np.sqrt(2 * dimension)  # the best for differential evolution on a normal (ter Braak 2006)
    while temperature < 1:
        possible = log_likelihoods[log_likelihoods > IMPOSSIBLE]
        rise = largest_power(possible, KEPT * len(possible), 1 - temperature)
        temperature = 1.0 if rise == 1 - temperature else temperature + rise
        chosen = resample(softmax(rise * log_likelihoods), particles, rng)
        scores = scores[chosen]
        log_likelihoods = log_likelihoods[chosen]
        for _ in range(moves if temperature < 1 else 2 * moves):
            # Differences between particles give steps of the posterior's own shape, and can cross between its modes.
            steps = scores[rng.permutation(particles)] - scores[rng.permutation(particles)]
            sizes = step_size * rng.lognormal(0, 0.7, (particles, 1))
            proposed = scores + sizes * steps + 1e-5 * rng.standard_normal(scores.shape)
            at_proposed = evaluate(proposed)
            prior_change = ((scores**2).sum(axis=1) - (proposed**2).sum(axis=1)) / 2
            accepted = np.log(rng.random(particles)) < temperature * (at_proposed - log_likelihoods) + prior_change
            scores[accepted] = proposed[accepted]
            log_likelihoods[accepted] = at_proposed[accepted]
            step_size *= np.exp(accepted.mean() - ACCEPTED)
    return scores
