"""Counterfactuals: the fitted model run twice on the same draws and shocks, once with some parameters changed."""

import warnings
from collections.abc import Callable, Mapping
from numbers import Real

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, unknown
from sbi_abm.kernels import seeding
from sbi_abm.results import predictive
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task

Changes = Mapping[str, float | Callable[[float], float]]
FEWEST_PAIRS = 0.5  # the share that must run to the end


def effect(task: Task, draws: np.ndarray, changes: Changes, n: int, seed: int, level: float) -> pd.DataFrame:
    """By fact: the median and the interval of its change over `n` pairs of paths, and its medians before and after."""
    if not (isinstance(changes, Mapping | pd.Series) and len(changes)):
        raise InputError(f"Give the changes as a dict by parameter name, but they are {changes!r}.")
    theta = pd.DataFrame(
        draws[seeding.generator(seed, "effect").integers(len(draws), size=n)], columns=list(task.prior)
    )
    changed = theta.copy()
    fixed = {}
    for name, change in changes.items():
        if name not in task.model.prior:
            raise unknown(f"parameter of {task.model.name}:", name, task.model.prior)
        if name in task.fixed:
            fixed[name] = _changed(task, name, change, task.fixed[name])
        else:
            changed[name] = [_changed(task, name, change, value) for value in theta[name]]

    task = task.replace(blemishes=False)
    facts = predictive.facts(task)
    keys = seeding.keys(seed, "effect", n)
    before, after = (
        pd.DataFrame(Runner(one).moments(values.to_numpy(), keys, moments=facts), columns=facts.names, dtype=float)
        for one, values in ((task, theta), (task.replace(fixed=fixed), changed))
    )
    ran = before.notna().any(axis=1) & after.notna().any(axis=1)
    failures = f"In {(~ran).sum():,} of {n:,} pairs a path failed or diverged, {after.isna().all(axis=1).sum():,} times"
    if ran.mean() < FEWEST_PAIRS:
        raise InputError(f"{failures} after the change. Try a smaller one.")
    if not ran.all():
        warnings.warn(f"{failures} after the change. The effect is that among the other pairs.", stacklevel=3)
    table = (
        (after - before).quantile([0.5, (1 - level) / 2, (1 + level) / 2]).T.set_axis(["change", "low", "high"], axis=1)
    )
    return table.assign(before=before[ran].median(), after=after[ran].median())[facts.is_fact]


def _changed(task: Task, name: str, change: float | Callable[[float], float], value: float) -> float:
    new = change(value) if callable(change) else change
    if not (isinstance(new, Real) and np.isfinite(float(new))):
        raise InputError(f"The new value of {name!r} must be a finite number, but it is {new!r}.")
    if task.model.prior[name].discrete and new % 1:
        raise InputError(f"{name!r} is an integer, so give it whole numbers.")
    return float(new)
