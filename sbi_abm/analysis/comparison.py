"""Fits of one series, side by side."""

from collections.abc import Iterable, Mapping
from itertools import compress

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError
from sbi_abm.kernels import seeding
from sbi_abm.methods.distance import evaluate, inverse
from sbi_abm.moments.covariance import covariance
from sbi_abm.results.findings import SEPARATOR
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.runner import Runner

Fits = Iterable[Fit] | Mapping[str, Fit]


def compare(fits: Fits, level: float = 0.9, *, paths: int | None = None, seed: int = 0) -> pd.DataFrame:
    """Fits of one series side by side, with two like-for-like measures.

    Args:
        fits: As a list, or by label.
        level: Of the intervals.
        paths: Fresh paths at each estimate; by default a tenth of the largest budget, and at most 1,000.
        seed: Fixes those paths.

    Returns:
        A row for each fit: its verdict, cost, estimates, intervals and findings. `distance` is the efficient MSM
        distance at the estimate, under one W for all rows. `gap_to_X` is the Wasserstein distance to X's marginals, in
        posterior standard deviations, averaged over parameters.

    Example:
        >>> sa.compare([fit, sa.fit_abc(bank, returns)], paths=100).index.tolist()
        ['npe', 'abc']
    """
    named = labelled(fits)
    rows = {
        label: {"verdict": fit.verdict.status, "simulations": fit.simulations, "seconds": fit.seconds}
        | {"distance": np.nan, "distance_error": np.nan}
        | {
            name + part: value
            for name, (low, high) in fit.interval(level).iterrows()
            for part, value in (("", fit.estimate[name]), ("_low", low), ("_high", high))
        }
        | {f"gap_to_{other}": gap(fit, named[other]) for other in named}
        | {"findings": SEPARATOR.join(fit.findings())}
        for label, fit in named.items()
    }
    for label, (distance, error) in _distances(named, paths, seed).items():
        rows[label] |= {"distance": distance, "distance_error": error}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")


def labelled(fits: Fits) -> dict[str, Fit]:
    """By method, numbered where one occurs twice; checked to be fits of the same data."""
    fits = fits if isinstance(fits, Iterable) else []
    named = dict(fits) if isinstance(fits, Mapping) else {}
    for fit in [] if isinstance(fits, Mapping) else fits:
        label = getattr(fit, "method", "")
        named[label if label not in named else f"{label} {len(named) + 1}"] = fit
    if not named or not all(isinstance(fit, Fit) for fit in named.values()):
        raise InputError("Expected a list of fits, or a dict of them by label.")
    first, *others = (fit.observed for fit in named.values())
    for other in others:
        ours, theirs = first.moments.dropna().align(other.moments.dropna(), join="inner")
        if first.length != other.length or not np.allclose(ours, theirs, rtol=1e-5, atol=0):
            raise InputError("These fits are of different data. Compare fits of one series.")
    return named


def gap(fit: Fit, other: Fit) -> float:
    shared = fit.draws.columns.intersection(other.draws.columns)
    if fit.draws.empty or other.draws.empty or shared.empty:
        return np.nan
    ours, theirs = (np.quantile(one.draws[shared], np.linspace(0.005, 0.995, 100), axis=0) for one in (fit, other))
    return float(np.mean(abs(ours - theirs).mean(axis=0) / np.sqrt((ours.var(axis=0) + theirs.var(axis=0)) / 2)))


def _distances(fits: dict[str, Fit], paths: int | None, seed: int) -> dict[str, tuple[float, float]]:
    fits = {label: fit for label, fit in fits.items() if fit.estimate.notna().all() and fit.task.can_simulate}
    if not fits:
        return {}
    first = next(iter(fits.values()))
    signs = set(compress(first.task.moments.names, first.task.moments.is_sign))
    shared = [name for name in first.used if name not in signs and all(name in fit.used for fit in fits.values())]
    if not shared:
        return {}
    paths = paths or int(np.clip(max(fit.simulations for fit in fits.values()) // 10, 5 * len(shared), 1000))
    simulated = {}
    for label, fit in fits.items():
        runner = Runner(fit.task.replace(blemishes=False))
        moments = runner.moments(np.tile(fit.estimate, (paths, 1)), seeding.keys(seed, "compare", paths))
        finite = moments[np.isfinite(moments[:, 0])][:, [fit.task.moments.names.index(name) for name in shared]]
        if len(finite) > paths / 2:
            simulated[label] = finite.astype(float)
    if not simulated:
        return {}
    weights = inverse(np.mean([covariance(rows) for rows in simulated.values()], axis=0))
    results = {
        label: evaluate(rows, first.observed.moments[shared].to_numpy(), weights) for label, rows in simulated.items()
    }
    return {label: (result.distance, result.error) for label, result in results.items()}
