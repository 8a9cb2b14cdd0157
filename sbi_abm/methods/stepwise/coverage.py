"""The check of a stepwise fit: do its intervals hold the truth, on simulated series like the data?

Truths are drawn from a normal distribution a few times as wide as the fit, which then serves as their prior, so a
right likelihood gives exactly uniform ranks (Talts et al., 2018). An average over the whole prior could hide a fault
where the data lie. Intervals that are a little narrow are widened, by a power of the likelihood that is chosen for its
coverage (Syring and Martin, 2019), and checked again.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import chi2

from sbi_abm.diagnostics.calibration import coverage, fault, ranks
from sbi_abm.methods.problem import Problem
from sbi_abm.methods.simulator import Simulator
from sbi_abm.methods.stepwise.likelihood import Likelihood
from sbi_abm.methods.stepwise.rounds import inputs_of
from sbi_abm.methods.stepwise.sampling import Normal, flattened, sample_quickly
from sbi_abm.networks.next_step.learnt import exploded
from sbi_abm.progress import progress

SERIES = 250
ALIKE = 0.8  # the share of them that is used
FEWEST_SERIES = 50
PARTICLES = 128
TRUTHS_WIDENING = 3.0
REDRAWS = 10
LEAST_COVERAGE = 0.85  # of 90% intervals
FALSE_ALARMS = 0.05  # they cost only a little width
MOST_WIDENING = 1.6
NOISE = 1.04  # about so much of a measured shortfall is chance
ATTEMPTS = 3
PASSING = ("ok", "too wide")


def check(
    problem: Problem, simulator: Simulator, likelihood: Likelihood, scores: np.ndarray
) -> tuple[pd.DataFrame, float, tuple[np.ndarray, np.ndarray]]:
    """Checks the posterior on series that are simulated around the draws `scores`.

    Returns:
        A row for each parameter, the widening that it is for, and those series' truths and paths.
    """
    rng = problem.rng("coverage")
    prior = Normal.around(scores, TRUTHS_WIDENING)
    truth = prior.sample(SERIES, rng)
    for _ in range(REDRAWS):  # so as not to spend the check where every path is known to fail
        doomed = np.isinf(likelihood.log_survival(truth))
        truth[doomed] = prior.sample(doomed.sum(), rng)
    paths, moments = simulator.paths(problem.prior.from_normal(truth))
    inputs = inputs_of(problem.task)

    def rows_of(path: np.ndarray) -> np.ndarray:
        return likelihood.next_step.past(path[None], inputs)[0]

    finite = np.flatnonzero(~np.isnan(moments[:, 0]))
    kept = finite[_most_alike(rows_of(problem.data.paths[0]), map(rows_of, paths[finite]))]

    def table_at(widening: float) -> pd.DataFrame:
        draws = []
        with progress("checking", len(kept), " series") as bar:
            for path in paths[kept]:
                log_likelihood = flattened(likelihood.given(rows_of(path)), widening)
                draws.append(sample_quickly(log_likelihood, prior, PARTICLES, rng))
                bar.update()
        return judge(np.array(draws), truth[kept]).set_axis(list(problem.prior))

    widening = 1.0
    table = table_at(widening)
    for _ in range(ATTEMPTS - 1):
        needed = widening * max(table["shortfall"].max() / NOISE, NOISE)
        if passed(table) or not needed <= MOST_WIDENING:
            break
        widening = float(needed)
        table = table_at(widening)
    return table, widening, (truth[kept], paths[kept])


def _most_alike(observed: np.ndarray, simulated: Iterable[np.ndarray]) -> np.ndarray:
    """The places of the series whose rows are nearest in size to the data's, never of one that exploded.

    A choice that looks at the series alone, and not at their truths, leaves the ranks of a right posterior uniform.
    """

    def sizes(rows: np.ndarray) -> np.ndarray:
        return np.log1p(abs(rows).mean(axis=0))

    wanted = sizes(observed)
    distances = np.array([np.inf if exploded(rows) else np.linalg.norm(sizes(rows) - wanted) for rows in simulated])
    return np.argsort(distances)[: round(ALIKE * np.isfinite(distances).sum())]


def passed(table: pd.DataFrame) -> bool:
    return bool(table["finding"].isin(PASSING).all())


def judge(draws: np.ndarray, truth: np.ndarray) -> pd.DataFrame:
    """From draws (series, n, parameters). "shortfall" is how many times wider the posterior should have been."""
    series, parameters = truth.shape
    if series < FEWEST_SERIES:
        unknown = {"coverage_90": np.nan, "shortfall": np.nan}
        return pd.DataFrame({"series": series, **unknown, "finding": ["too few series"] * parameters})
    ranked = ranks(draws, truth)
    covered = coverage(draws, truth)
    # As normal scores the ranks are errors in posterior sds. Their size tells a wrong width far sooner than coverage.
    error = np.sqrt((ndtri(ranked) ** 2).mean(axis=0))
    narrow = (series * error**2 > chi2.isf(FALSE_ALARMS / parameters, series)) | (covered < LEAST_COVERAGE)
    faults = np.array([fault(column, parameters) for column in ranked.T], object)
    faults[narrow & np.isin(faults, PASSING)] = "too narrow"
    shortfall = np.maximum(error, ndtri(0.95) / ndtri((1 + covered.clip(0.01)) / 2))
    return pd.DataFrame({"series": series, "coverage_90": covered, "shortfall": shortfall, "finding": faults})
