"""A model's fingerprint: its moments at a few parameter values, compared within Monte Carlo error.

A hash of paths would differ between processors. The same shocks are used each time, so the comparison is paired:
it notices an edit far smaller than a moment's noise, yet passes a run whose paths rounding has sent elsewhere.
"""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from sbi_abm.errors import InputError
from sbi_abm.simulation import seeding
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task

POINTS = 3
MOST_REPEATS = 64
FALSE_ALARMS = 1e-3  # of the whole comparison, were every path different


def usual_repeats(rows: int) -> int:
    """About 3% on top of a bank's cost, so that a slow simulator pays little."""
    return int(np.clip(rows // 100, 4, MOST_REPEATS))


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
    old = np.ma.masked_invalid(stored[:MOST_REPEATS].astype(float))
    new = np.ma.masked_invalid(take_fingerprint(task, len(old), **workers).astype(float))
    change, count = new - old, (new - old).count(axis=0)
    critical = -stdtrit(np.maximum(count - 1, 1), FALSE_ALARMS / (2 * count.size))
    noise = critical * change.std(axis=0, ddof=1) / np.sqrt(count)
    rounding = 0.05 * old.std(axis=0) + 1e-4 * abs(old).mean(axis=0)
    moved = np.ma.filled(abs(change.mean(axis=0)) > np.maximum(noise, rounding), False)
    moved |= abs(new.count(axis=0) - old.count(axis=0)) > len(old) / 2
    # With a handful of repeats only gross changes pass the t-test; shifts of many deviations need none.
    moved |= np.ma.filled(
        abs(np.ma.median(change, axis=0)) > 10 * (old.std(axis=0) + new.std(axis=0)) + rounding, False
    )
    if moved.any():
        names = np.array(task.moments.names)[moved.any(axis=0)]
        raise InputError(
            f"The model {task.model.name!r} has changed since these simulations were made: it now gives other values "
            f"of {', '.join(names[:5])}. Use the original model, or simulate and train again."
        )
