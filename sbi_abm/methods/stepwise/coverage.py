"""The check of a stepwise fit: do its intervals hold the truth, on simulated series like the data?

Truths are drawn from a normal distribution a few times as wide as the fit, which then serves as their prior, so a
right likelihood gives exactly uniform ranks. An average over the whole prior could hide a fault where the data lie.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtr
from scipy.stats import binom

from sbi_abm.diagnostics.calibration import SIGNIFICANCE, coverage, fault, ranks
from sbi_abm.methods.problem import Problem
from sbi_abm.methods.simulator import Simulator
from sbi_abm.methods.stepwise.likelihood import Likelihood, Normal
from sbi_abm.progress import progress

FEWEST_SERIES, MOST_SERIES = 50, 200
PARTICLES, WIDENING, REDRAWS = 128, 3.0, 10
PASSING = ("ok", "too wide")


def series_to_check(length: int) -> int:
    return min(max(400_000 // length, 2 * FEWEST_SERIES), MOST_SERIES)


def check(problem: Problem, simulator: Simulator, likelihood: Likelihood, scores: np.ndarray) -> pd.DataFrame:
    """A row for each parameter, from series simulated around the draws `scores`."""
    prior, rng = Normal.around(scores, WIDENING), problem.rng("coverage")
    truth = prior.sample(series_to_check(problem.task.lengths[0]), rng)
    for _ in range(REDRAWS):  # so as not to spend the check where every path is known to fail
        doomed = np.isinf(likelihood.log_survival(ndtr(truth)))
        truth[doomed] = prior.sample(doomed.sum(), rng)
    paths, moments = simulator.paths(problem.prior.from_normal(truth))
    survived = ~np.isnan(moments[:, 0])
    draws = np.empty((survived.sum(), PARTICLES, truth.shape[1]))
    with progress("checking", len(draws), " series") as bar:
        for row, path in enumerate(paths[survived]):
            draws[row] = likelihood.sample(path, prior, PARTICLES, rng)
            bar.update()
    return judge(draws, truth[survived]).set_axis(list(problem.prior))


def judge(draws: np.ndarray, truth: np.ndarray) -> pd.DataFrame:
    """Both the ranks and the 90% intervals are tested: ranks show a shift best, and intervals a thin tail."""
    series, parameters = truth.shape
    if series < FEWEST_SERIES:
        return pd.DataFrame({"series": series, "coverage_90": np.nan, "finding": ["too few series"] * parameters})
    covered, least = coverage(draws, truth), binom.ppf(SIGNIFICANCE / parameters, series, 0.9) / series
    faults = [fault(column, parameters) for column in ranks(draws, truth).T]
    findings = ["too narrow" if one in PASSING and c < least else one for one, c in zip(faults, covered, strict=True)]
    return pd.DataFrame({"series": series, "coverage_90": covered, "finding": findings})
