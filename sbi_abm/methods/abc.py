"""Rejection ABC: keep the simulations whose moments lie nearest the data's, then adjust them by regression."""

from collections.abc import Mapping
from functools import partial
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from sbi_abm.errors import InputError, whole_number
from sbi_abm.methods.problem import Answer, Method, Options, Problem
from sbi_abm.methods.run import run
from sbi_abm.methods.simulator import Simulator, usual_budget
from sbi_abm.methods.summary import ROWS_A_MOMENT, Summary
from sbi_abm.methods.survey import Survey, exploring, in_random_order
from sbi_abm.models.model import Model
from sbi_abm.models.priors import Prior
from sbi_abm.results import predictive
from sbi_abm.results.findings import Finding
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.observed import Data, Observed, check_served
from sbi_abm.simulation.task import Task, as_task

BUDGET = 200_000
SMALLEST_BUDGET = 20
FEWEST_KEPT = 30
FURTHEST = 2.0  # standard deviations of the kept rows, beyond which regression does not extrapolate
LENGTH_FACTOR = 1.5  # in a bank of many lengths, rows further than this from the data's are passed over


def fit_abc(
    source: Bank | Task | Model | str,
    returns: ArrayLike | Mapping | Observed | Data,
    quantile: float | None = None,
    tolerance: float | None = None,
    *,
    adjust: bool = True,
    **options: Unpack[Options],
) -> Fit:
    """Rejection ABC, with the regression adjustment of Beaumont, Zhang and Balding (2002).

    The distance is Euclidean over moments in units of their spread under the prior, so their own units do not matter.
    By default it is then sharpened by regression. A `quantile`, a `tolerance` or `adjust=False` keeps it plain.

    Args:
        source: A bank, or a task to simulate one from.
        returns: The data: a series, shape (periods,); a frame with a column for each series; or an `Observed`.
        quantile: The share of rows to keep. By default 1%, but between 200 and 2,000 rows.
        tolerance: Keep the rows within this distance instead.
        adjust: Whether to move the kept rows by regression to where their distance would be zero.
        **options: Those of [every fit][sbi_abm.methods.problem.Options]. Of a bank, `budget` rows are used.

    Returns:
        The fit. Its `details` hold the tolerance reached and the acceptance rate.

    Example:
        >>> fit = sa.fit_abc(bank, returns, quantile=0.05)
        >>> fit.draws.shape
        (100, 5)
    """
    if quantile is not None and (tolerance is not None or not 0 < quantile <= 1):
        raise InputError(
            f"Give either a quantile above 0 and at most 1, or a tolerance; got {quantile!r}, {tolerance!r}."
        )
    check_tolerance(tolerance)
    solve = partial(_solve, quantile=quantile, tolerance=tolerance, adjust=adjust)
    if not isinstance(source, Bank):
        task = as_task(source)
        everything = exploring(share=1.0, most=np.iinfo(np.int64).max)
        method = Method("abc", everything, solve, usual_budget(task, BUDGET), SMALLEST_BUDGET)
        return run(method, task, returns, **options)

    bank = source
    if (budget := options.get("budget")) is not None:
        bank = in_random_order(source).take(slice(whole_number("budget", budget, SMALLEST_BUDGET)))
    check_served(bank.task, returns, "bank")
    method = Method(
        "abc",
        lambda _: [Survey.of(bank)],
        solve,
        usual_budget=None,
        stored_rows=len(bank),
        allows_blemishes=True,
        checking_paths=predictive.paths_to_check(bank.task, len(bank), bank.fingerprint),
    )
    return run(method, bank.task, returns, **options)


def _solve(problem: Problem, _: Simulator, quantile: float | None, tolerance: float | None, adjust: bool) -> Answer:
    bank = problem.survey.bank.unseen()
    log_length_ratio = np.log(bank.lengths / problem.task.lengths[0])
    near = abs(log_length_ratio) <= max(np.log(LENGTH_FACTOR), np.quantile(abs(log_length_ratio), 0.05))
    rows = np.flatnonzero(near & ~bank.failed)
    theta = bank.theta.to_numpy()[rows]
    moments = bank.moments.to_numpy()[rows]
    offsets = problem.offsets(moments, problem.values)
    distances = np.linalg.norm(offsets, axis=1)

    if tolerance is not None:
        qualifying = int((distances <= tolerance).sum())
    elif quantile is not None:
        qualifying = round(quantile * near.sum())
    else:
        qualifying = int(np.clip(near.sum() // 100, min(200, near.sum() // 5), 2000))
    count = min(max(qualifying, FEWEST_KEPT), len(rows))
    summary = Summary.plain(len(problem.names))
    if adjust and quantile is None and tolerance is None:
        summary = _learnt_summary(problem.prior.to_unit(theta, problem.rng("abc summary")), offsets, count)
    findings = []
    if qualifying < FEWEST_KEPT:
        opening = "Only" if tolerance is None else f"The tolerance {tolerance:g} was not reached: only"
        text = f"{opening} {qualifying} of {near.sum():,} simulations qualify. The nearest {FEWEST_KEPT} are kept."
        findings.append(Finding("tolerance", "caution", text, "few simulations came near the data"))

    def respond(data: Data) -> np.ndarray:
        offsets = problem.offsets(moments, data.moments.to_numpy())
        nearest = np.argsort(summary.distances(offsets))[:count]
        rng = problem.rng("abc draws")
        kept = rng.permutation(nearest)  # in order of distance, two fits from one bank would pair the same rows
        if not adjust:
            return theta[kept]
        regressors = np.column_stack([summary.regressors(offsets[kept], count), log_length_ratio[rows[kept]]])
        return adjusted(problem.prior, theta[kept], regressors, np.ones(count))

    details = {
        "tolerance": float(distances[np.argsort(summary.distances(offsets))[:count]].max()),
        "acceptance_rate": count / near.sum(),
        "effective_sample_size": count,
        "adjusted": adjust,
    }
    return Answer(respond(problem.data), respond=respond, findings=tuple(findings), details=details)


def _learnt_summary(points: np.ndarray, offsets: np.ndarray, count: int) -> Summary:
    """Learnt in rounds, each from fewer rows and nearer ones, where a plane fits better."""
    summary = Summary.plain(offsets.shape[1])
    fewest = max(2 * count, 3 * ROWS_A_MOMENT * offsets.shape[1])
    for rows in np.geomspace(40 * count, fewest, 4).astype(int):
        nearest = np.argsort(summary.distances(offsets))[:rows]
        summary = Summary.learnt(points[nearest], offsets[nearest])
    return summary


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"tolerance must be zero or more, but it is {tolerance!r}.")


def adjusted(prior: Prior, theta: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Moves each draw along the fitted plane to where its offsets would be zero.

    It works on normal scores, so that draws stay inside the prior. Too few rows to fit a plane stay as they are.

    Args:
        prior: Gives the scores.
        theta: The draws, shape (n, parameters).
        offsets: Each draw's simulated moments less the data's, shape (n, regressors).
        weights: Each draw's, shape (n,).

    Returns:
        The adjusted draws, in the shape of `theta`.
    """
    weights = weights / weights.sum()
    leverage = (1 + offsets.shape[1]) * (weights**2).sum()  # the mean share of a draw in its own fitted value
    if leverage > 1 / 3:
        return theta
    scores = prior.to_normal(theta)  # from the middle of its cell, an integer moves only for good reason
    centre = weights @ offsets
    variances, axes = np.linalg.eigh((offsets - centre).T * weights @ (offsets - centre))
    varying = variances > 1e-12 * variances[-1]
    whiten = axes[:, varying] / np.sqrt(variances[varying])
    regressors = (offsets - centre) @ whiten
    # Real data often lie off the thin side of the kept rows, where the plane would be confident and wrong.
    target = np.clip(-centre @ whiten, -FURTHEST, FURTHEST)
    slopes = regressors.T * weights @ scores
    mean = weights @ scores
    # Residuals of a fitted plane are too small, and its height is uncertain: both would narrow the posterior.
    widening = np.sqrt((1 + (1 + target @ target) * (weights**2).sum()) / (1 - leverage))
    return prior.from_normal(mean + target @ slopes + widening * (scores - mean - regressors @ slopes))
