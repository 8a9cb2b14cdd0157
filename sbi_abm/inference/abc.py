"""Rejection ABC: keep the simulations whose moments lie nearest the data's, then adjust them by regression."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sbi_abm.errors import InputError, whole_number
from sbi_abm.inference.fit import Fit
from sbi_abm.inference.problem import Problem, check_length_served, usual_budget
from sbi_abm.models.model import Model
from sbi_abm.simulation.bank import Bank, draw_bank
from sbi_abm.simulation.task import Task

FEWEST_KEPT = 30
FURTHEST = 2.0  # standard deviations of the kept rows, beyond which regression does not extrapolate
LENGTH_FACTOR = 1.5  # in a bank of many lengths, rows further than this from the data's are passed over


def fit_abc(
    source: Bank | Task | Model | str,
    returns: Any,
    quantile: float | None = None,
    tolerance: float | None = None,
    *,
    adjust: bool = True,
    budget: int | None = None,
    without: Iterable[str] = (),
    strict: bool = False,
    seed: int = 0,
    threads: int | None = None,
    client: Any = None,
) -> Fit:
    """Keeps the nearest `quantile` of a bank's rows, or those within `tolerance`. Given a task, it simulates the bank.

    The distance is Euclidean over moments in units of their spread under the prior, so their own units do not matter.
    """
    if quantile is not None and (tolerance is not None or not 0 < quantile <= 1):
        raise InputError(
            f"Give either a quantile above 0 and at most 1, or a tolerance; got {quantile!r}, {tolerance!r}."
        )
    check_tolerance(tolerance)
    options: dict = {"without": without, "strict": strict, "seed": seed, "threads": threads, "client": client}
    if isinstance(source, Bank):
        problem, bank = Problem(source.task, returns, **options), source
        if budget is not None:
            bank = source.take(slice(whole_number("budget", budget, 20)))
        check_length_served(bank.task, problem.observed.length, "bank")
    else:
        budget = usual_budget(source, 200_000) if budget is None else budget
        problem = Problem(source, returns, budget=budget, smallest_budget=20, **options)
        bank = draw_bank(problem.runner, problem.left, seed, "abc")
    problem.judge_by(bank)
    spent: dict = {"simulations": len(bank)} if isinstance(source, Bank) else {}
    if problem.rejected:
        return problem.finish("abc", **spent)

    stretch = np.log(bank.lengths / problem.observed.length)
    near = abs(stretch) <= max(np.log(LENGTH_FACTOR), np.quantile(abs(stretch), 0.05))
    rows = np.flatnonzero(near & ~bank.failed)
    theta, moments = bank.theta.to_numpy()[rows], bank.moments.to_numpy()[rows]
    offsets = offsets_from(problem, moments, problem.values)
    distances = np.linalg.norm(offsets, axis=1)
    if tolerance is not None:
        count = int((distances <= tolerance).sum())
    else:
        count = int(
            np.clip(near.sum() // 100, min(200, near.sum() // 5), 2000)
            if quantile is None
            else round(quantile * near.sum())
        )
    if count < FEWEST_KEPT:
        asked = f"The tolerance {tolerance:g} was not reached: only" if tolerance is not None else "Only"
        problem.notes.append(
            f"{asked} {count} of {near.sum():,} simulations qualify. The nearest {FEWEST_KEPT} are kept."
        )
    count = min(max(count, FEWEST_KEPT), len(rows))

    def respond(values: np.ndarray) -> np.ndarray:
        gaps = offsets_from(problem, moments, values)
        kept = np.argsort(np.linalg.norm(gaps, axis=1))[:count]
        regressors = np.column_stack([gaps[kept], stretch[rows[kept]]])
        return adjusted(problem, theta[kept], regressors, np.ones(count)) if adjust else theta[kept]

    details = {
        "tolerance": float(np.sort(distances)[count - 1]),
        "acceptance_rate": count / near.sum(),
        "effective_sample_size": count,
        "adjusted": adjust,
    }
    return problem.finish("abc", respond(problem.values), respond=respond, details=details, **spent)


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"tolerance must be zero or more, but it is {tolerance!r}.")


def offsets_from(problem: Problem, moments: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Scaled differences in the moments in use, whose length is the ABC distance."""
    return (problem.reach.scaling(moments) - problem.reach.scaling(values))[:, problem.used]


def adjusted(problem: Problem, theta: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Moves each draw along the fitted plane to where its offsets would be zero (Beaumont, Zhang and Balding).

    It works on normal scores, so that draws stay inside the prior. Too few rows to fit a plane stay as they are.
    """
    weights = weights / weights.sum()
    spent_freedom = (1 + offsets.shape[1]) * (weights**2).sum()
    if spent_freedom > 1 / 3:
        return theta
    centre, scores = weights @ offsets, problem.prior.to_normal(theta)
    variances, axes = np.linalg.eigh((offsets - centre).T * weights @ (offsets - centre))
    varying = variances > 1e-12 * variances[-1]
    whiten = axes[:, varying] / np.sqrt(variances[varying])
    # Real data often lie off the thin side of the kept rows, where the plane would be confident and wrong.
    places, target = (offsets - centre) @ whiten, np.clip(-centre @ whiten, -FURTHEST, FURTHEST)
    slopes, mean = places.T * weights @ scores, weights @ scores
    # Residuals of a fitted plane are too small, and its height is uncertain: both would narrow the posterior.
    widening = np.sqrt((1 + (1 + target @ target) * (weights**2).sum()) / (1 - spent_freedom))
    return problem.prior.from_normal(mean + target @ slopes + widening * (scores - mean - places @ slopes))
