"""A model's fingerprint: its moments at a few parameter values, compared within Monte Carlo error.

A hash of paths would differ between processors. The same shocks are used each time, so the comparison is paired:
it notices an edit far smaller than a moment's noise, yet passes a run whose paths rounding has sent elsewhere.
"""

import warnings
from typing import Any

import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.kernels.digest import mentions
from sbi_abm.simulation import seeding
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task

POINTS = 3
MOST_REPEATS = 64
FALSE_ALARMS = 1e-3  # of the whole comparison, were every path different
ROUNDING = 0.05  # standard deviations


def usual_repeats(rows: int) -> int:
    """About 3% on top of a bank's cost, so that a slow simulator pays little."""
    return int(np.clip(rows // 100, 8, MOST_REPEATS))


def take_fingerprint(task: Task, repeats: int = MOST_REPEATS, **workers: Any) -> np.ndarray:
    """An array (repeats, points, moments)."""
    points = task.prior.from_unit(0.2 + 0.6 * seeding.uniforms(0, "fingerprint points", POINTS, len(task.prior)))
    keys = seeding.keys(0, "fingerprint", repeats * POINTS)
    length = min(np.clip(2000, *task.lengths), max(30_000, task.moments.shortest))  # so that loading stays cheap
    values = Runner(task, **workers).moments(np.tile(points, (repeats, 1)), keys, length)
    return values.reshape(repeats, POINTS, -1)


def check_fingerprint(task: Task, stored: np.ndarray | None, **workers: Any) -> None:
    """Refuses a model, or a user's moment, that no longer behaves as it did when `stored` was taken."""
    if stored is None or not task.can_simulate:
        return
    old = stored[:MOST_REPEATS].astype(float)
    new = take_fingerprint(task, len(old), **workers)
    if np.allclose(new, old, rtol=1e-4, atol=1e-4 * _size(old), equal_nan=True):
        return
    new = new if len(new) == MOST_REPEATS else take_fingerprint(task, **workers)
    moved = _moved(old, new.astype(float))
    if moved.any():
        raise InputError(
            f"The model {task.model.name!r} has changed since these simulations were made: it now gives other values "
            f"of {', '.join(np.array(task.moments.names)[moved][:5])}. Use the original, or simulate and train again."
        )


def check_noisy(task: Task, fingerprint: np.ndarray | None) -> tuple[str, ...]:
    """With no noise between runs, every method claims to know the parameters exactly. Returns any note on that."""
    if fingerprint is None or np.isnan(fingerprint).all() or not np.array_equal(fingerprint[0], fingerprint[1], True):
        return ()
    finding = f"The model {task.model.name!r} gives the same moments on every run"
    if mentions(task.model.function, "seed", "default_rng", "RandomState"):
        raise InputError(
            f"{finding}, so a fit would claim a certainty that the data cannot give. "
            "Remove the seed that it sets itself, and draw from rng."
        )
    return (f"{finding}, so the intervals leave out all sampling error. If it should be random, draw from rng.",)


def _size(values: np.ndarray) -> np.ndarray:
    return abs(np.nan_to_num(values)).mean(axis=0)


def _moved(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """For each moment. The paired tests see a small edit on the same shocks; the ranks see a large one on any."""
    from scipy import stats

    level = FALSE_ALARMS / (3 * old[0].size)
    with warnings.catch_warnings(action="ignore"):  # of failed and constant rows, which give NaN and so no alarm
        unit = np.nanstd(new, axis=0) + 2e-3 * _size(old) + 1e-300
        change = (new[: len(old)] - old) / unit
        moved = np.zeros(old.shape[1:], bool)
        for paired in (change, change.reshape(-1, 1, old.shape[2])):  # at each point, then all points together
            significant = stats.ttest_1samp(paired, 0, nan_policy="omit").pvalue < level
            moved |= significant & (abs(np.nanmean(paired, axis=0)) > ROUNDING)
        apart = stats.mannwhitneyu(old, new, nan_policy="omit").pvalue < level
        moved |= apart & (abs(np.nanmedian(new, axis=0) - np.nanmedian(old, axis=0)) > ROUNDING * unit)
    failing = abs(np.isnan(new).mean(axis=0) - np.isnan(old).mean(axis=0)) > min(0.99, 2.5 / np.sqrt(len(old)))
    return (moved | failing).any(axis=0)
