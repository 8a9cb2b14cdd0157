"""Whether one day drives an answer. The verdict does not notice one crash, which can still move a fit a long way."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from sbi_abm.diagnostics.identifiability import shifts
from sbi_abm.models.priors import Prior
from sbi_abm.results.findings import Finding
from sbi_abm.results.tables import cell, told_apart
from sbi_abm.simulation.observed import Data
from sbi_abm.simulation.task import Task

DRIVING_SHIFT = 0.75  # posterior standard deviations


def driving_day(task: Task, data: Data, draws: np.ndarray, respond: Callable[[Data], np.ndarray]) -> list[Finding]:
    """No finding or one. `respond` gives the draws for other data."""
    if data.frame is None or task.model.observes != "returns":
        return []
    (calmer,), (day,) = without_largest_day(data.frame.to_numpy().T)
    moments = pd.Series(task.moments.compute(calmer[None])[0], data.moments.index)
    if not np.isfinite(moments).all():
        return []
    frame = pd.DataFrame(calmer, data.frame.index, data.frame.columns)
    other = respond(replace(data, frame=frame, moments=moments))
    return describe(task.prior, draws, other, data.frame.index, day, data.frame.iloc[day, 0])


def without_largest_day(returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of returns with the largest of each set to zero, so that every other keeps its place, and where that was."""
    days = abs(returns).argmax(axis=1)
    calmer = returns.copy()
    calmer[np.arange(len(returns)), days] = 0
    return calmer, days


def describe(
    prior: Prior, draws: np.ndarray, other: np.ndarray, index: pd.Index, day: int, move: float
) -> list[Finding]:
    """No finding or one, from the draws with and without the `move` at position `day`."""
    moved = np.nan_to_num(abs(shifts(draws, other, prior)), posinf=0)
    column = int(moved.argmax())
    if moved[column] <= DRIVING_SHIFT:
        return []
    when = cell(index[day]) if isinstance(index, pd.DatetimeIndex) else f"position {day}"
    before, after = told_apart(np.median(draws[:, column]), np.median(other[:, column]))
    if before == after:  # on a bound, a move of many standard deviations can be no move at all
        return []
    text = (
        f"One day drives this answer: without {when} ({move:+.1f}%), {list(prior)[column]} moves from {before} to "
        f"{after}, by {moved[column]:.1f} standard deviations."
    )
    return [Finding("driving day", "caution", text, "one day drives the answer")]
