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
    if data.frame is None or "returns" not in task.kinds.values():
        return []
    calmer, (day,), (move,) = without_largest_day(task, data.paths)
    moments = pd.Series(task.moments.compute(calmer)[0], data.moments.index)
    if not np.isfinite(moments).all():
        return []
    frame = pd.DataFrame(calmer[0].T, data.frame.index, data.frame.columns)
    other = respond(replace(data, frame=frame, moments=moments))
    return describe(task.prior, draws, other, data.frame.index, day, move)


def without_largest_day(task: Task, paths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Paths (n, series, length) with no return on the day of their largest, so that every other day keeps its place.

    Returns:
        Those paths, and for each the day and the return that it had.
    """
    rows = [row for row, kind in enumerate(task.kinds.values()) if kind == "returns"]
    sizes = abs(paths[:, rows])
    sizes /= sizes.mean(axis=2, keepdims=True) + 1e-300
    largest, days = np.divmod(sizes.reshape(len(paths), -1).argmax(axis=1), paths.shape[2])
    every = np.arange(len(paths))
    calmer = paths.copy()
    for row in rows:
        calmer[every, row, days] = 0
    return calmer, days, paths[every, np.take(rows, largest), days]


def describe(
    prior: Prior, draws: np.ndarray, other: np.ndarray, index: pd.Index, day: int, move: float
) -> list[Finding]:
    """No finding or one, from the draws with and without the `move` at position `day`."""
    moved = np.nan_to_num(abs(shifts(draws, other, prior)), posinf=0)
    column = int(moved.argmax())
    if moved[column] <= DRIVING_SHIFT:
        return []
    # Between two modes of equal weight a median can leap by chance, where the mean stays.
    scores, other_scores = (prior.to_normal(one)[:, column] for one in (draws, other))
    if abs(scores.mean() - other_scores.mean()) < DRIVING_SHIFT / 2 * scores.std():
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
