"""Whether posteriors can be believed, judged on simulations whose truth is known.

Throughout, `draws` is an array (series, draws, parameters) and `truth` is (series, parameters).
A posterior that equals the prior is perfectly calibrated, so read `contraction` beside the rest.

Example:
    Draws that are half as wide as they should be:

    >>> from sbi_abm.diagnostics.calibration import coverage, fault, ranks
    >>> rng = np.random.default_rng(0)
    >>> truth, draws = rng.normal(0, 1, (500, 1)), rng.normal(0, 0.5, (500, 200, 1))
    >>> coverage(draws, truth, 0.9).round(1), fault(ranks(draws, truth)[:, 0])
    (array([0.6]), 'too narrow')
"""

import numpy as np
import pandas as pd
from scipy.special import kolmogorov

from sbi_abm.kernels import seeding
from sbi_abm.models.priors import Prior

SIGNIFICANCE = 0.001  # of a whole table
TOLERATED_GAP = 0.04  # in the distribution of ranks; enough series would show any network to be imperfect


def untied(values: np.ndarray, prior: Prior, purpose: str) -> np.ndarray:
    """With each integer parameter spread over its cell, since ties would spoil ranks and coverage."""
    if not prior.discrete.any():
        return values
    return values + prior.discrete * seeding.generator(0, purpose).uniform(-0.5, 0.5, values.shape)


def ranks(draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Simulation-based calibration (Talts et al. 2018): the share of draws below the truth.

    Returns:
        Shape (series, parameters). Each column is uniform for a right posterior.
    """
    return ((draws < truth[:, None]).sum(axis=1) + 0.5) / (draws.shape[1] + 1)


def coverage(draws: np.ndarray, truth: np.ndarray, level: float = 0.9) -> np.ndarray:
    """How often the central interval of this `level` holds the truth; shape (parameters,)."""
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1, method="weibull")  # unbiased cover
    return ((low <= truth) & (truth <= high)).mean(axis=0)


def tarp_ranks(draws: np.ndarray, truth: np.ndarray, references: np.ndarray) -> np.ndarray:
    """The joint test of Lemos et al. (2023): the share of draws nearer than the truth to a random reference point.

    Args:
        draws: Shape (series, draws, parameters).
        truth: Shape (series, parameters).
        references: A point for each series, shape (series, parameters), drawn without regard to the truth.

    Returns:
        Shape (series,), uniform for a right posterior.
    """
    radius = np.linalg.norm(truth - references, axis=-1, keepdims=True)
    return ranks(np.linalg.norm(draws - references[:, None], axis=-1, keepdims=True), radius)[:, 0]


def gap_from_uniform(values: np.ndarray) -> np.ndarray:
    """The Kolmogorov-Smirnov distance, down the first axis."""
    steps = (np.arange(len(values)) + 0.5) / len(values)
    return abs(np.sort(values, axis=0).T - steps).max(axis=-1) + 0.5 / len(values)


def contraction(draws: np.ndarray, prior_variance: np.ndarray | float) -> np.ndarray:
    """One less the posterior's variance over the prior's: zero where the data say nothing, one where they say all."""
    return 1 - draws.var(axis=1).mean(axis=0) / prior_variance


def recovery(draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The share of the truth's variance that the posterior median explains."""
    return 1 - ((np.median(draws, axis=1) - truth) ** 2).mean(axis=0) / truth.var(axis=0)


def information_gain(log_posterior: np.ndarray, log_prior: np.ndarray) -> tuple[float, float]:
    """The mean log ratio at the truth, in nats, and its standard error. It punishes overconfidence."""
    gains = log_posterior - log_prior
    return float(gains.mean()), float(gains.std() / np.sqrt(len(gains)))


def fault(values: np.ndarray, tests: int = 1) -> str:
    """What one column of ranks says of a posterior.

    Args:
        values: Ranks, shape (series,).
        tests: How many columns are judged together, and so share the chance of a false alarm.

    Returns:
        "ok", "too narrow", "too wide", "too high" or "too low".
    """
    # A wrong width moves both tails at once, which shows best when the ranks are folded about the middle.
    folded = abs(2 * values - 1)
    shift = float(gap_from_uniform(values))
    width = float(gap_from_uniform(folded))
    gap = max(shift, width)
    if gap < TOLERATED_GAP or 2 * tests * kolmogorov(gap * np.sqrt(len(values))) > SIGNIFICANCE:
        return "ok"
    if shift > width:
        return "too low" if values.mean() > 0.5 else "too high"
    return "too narrow" if folded.mean() > 0.5 else "too wide"


def calibration_table(draws: np.ndarray, truth: np.ndarray, prior: Prior) -> pd.DataFrame:
    """A row for each parameter. Variances are those of the prior's quantiles, so that units do not matter."""
    unit_draws = prior.to_unit(draws)
    unit_truth = prior.to_unit(truth)
    draws = untied(draws, prior, "draws")
    truth = untied(truth, prior, "truth")
    ranked = ranks(draws, truth)
    table = {
        "coverage_50": coverage(draws, truth, 0.5),
        "coverage_90": coverage(draws, truth, 0.9),
        "rank_gap": gap_from_uniform(ranked),
        "recovery": recovery(unit_draws, unit_truth),
        "contraction": contraction(unit_draws, 1 / 12),
        "finding": [fault(column, len(prior)) for column in ranked.T],
    }
    return pd.DataFrame(table, index=list(prior))
