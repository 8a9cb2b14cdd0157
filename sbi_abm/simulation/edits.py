"""Tells an edit to a model from another processor's rounding, given stored rows and the same rows made again.

Rounding moves a calm row by next to nothing, and a chaotic one as far as other shocks would, in no direction. Whether a
row is chaotic shows when its parameters are nudged by a little more than rounding. So there are three signs of an edit:

1. The rows that differ have moved in one direction, or no longer come from the same distribution.
2. A calm row has moved.
3. Some rows have moved, though most chaotic ones are the same to the last bit, so that the rounding is as it was.
"""

import warnings

import numpy as np

from sbi_abm.kernels import seeding
from sbi_abm.kernels.random import scramble
from sbi_abm.models.priors import Prior
from sbi_abm.simulation.runner import Runner

FALSE_ALARMS = 1e-3  # of the first sign, were every path different
MATERIAL = 0.05  # a move that matters, in standard deviations of a row's own noise
NUDGE = 3e-6  # of each parameter: fifty times the rounding of single precision
NUDGES = 6  # each is tried both ways, so that one of the two crosses any threshold that rounding could
TWINS = 4  # runs on other shocks, which measure a row's noise
FEWEST_EXAMINED = 32


def disagreement(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """For each row of moments: zero where they agree to four digits, and else the largest relative gap, up to one."""
    size = np.nan_to_num(abs(old) / 2 + abs(new) / 2).astype(float)
    floor = 10 * np.quantile(size, 0.1, axis=0) + 1e-300  # for a moment that happens to lie near zero
    gaps = (_distance(old, new) / (size + floor)).clip(max=1).max(axis=1)
    return np.where(gaps > 1e-4, gaps, 0)


def moved_moments(runner: Runner, rows: np.ndarray, again: np.ndarray, is_edited: bool) -> np.ndarray:
    """True for each moment that the model now gives otherwise.

    Args:
        runner: Of the model as it is now.
        rows: The stored records, with "theta", "key", "length" and "moments".
        again: (rows, moments), as the runner gives them.
        is_edited: Whether the model's code is not known to be the same.
    """
    gaps = disagreement(rows["moments"], again)
    differing = np.count_nonzero(gaps)
    if not differing:
        return np.zeros(again.shape[1], bool)
    examined = np.argsort(-gaps, kind="stable")[: min(differing, max(FEWEST_EXAMINED, len(rows) // 8))]
    old, new = rows["moments"][examined].astype(float), again[examined].astype(float)
    twins, unit = _twins(runner, rows[examined], new)
    moves = _distance(old, new) / unit
    if (shifted := _shifted(old, new, twins[0], unit)).any():
        return shifted

    # On other shocks every row moves, and so it does under chaos that no parameter touches.
    agreeing = 1 - differing / len(rows)
    near = np.mean(moves.max(axis=1) < 0.1 * (_distance(twins[0], new) / unit).max(axis=1))
    is_paired = agreeing > 0.3 or (is_edited and near > 0.3)
    suspects = np.flatnonzero(moves.max(axis=1) > MATERIAL)
    if is_paired and len(suspects):
        limits = np.minimum(moves[suspects].max(axis=1) / 10, MATERIAL)
        calm = _calm(runner, rows[examined][suspects], new[suspects], unit[suspects], limits)
        if calm.any():
            return (moves[suspects[calm]] > MATERIAL).any(axis=0)
        identical = (rows["moments"] == again).all(axis=1)
        if is_edited and _chaotic_count(runner, rows[identical]) > 2 * differing:
            return (moves > MATERIAL).any(axis=0)
    return np.zeros(again.shape[1], bool)


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A failed path is no distance from another, and infinitely far from one that did not fail."""
    gaps = np.nan_to_num(abs(first.astype(float) - second))
    return np.where(np.isnan(first) != np.isnan(second), np.inf, gaps)


def _twins(runner: Runner, rows: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows on other shocks, as (twins, rows, moments), and the unit in which each moment's move counts.

    They are nudged too, so that chaos counts as noise in a model that has no shocks.
    """
    twins = np.empty((TWINS, *moments.shape))
    for twin in range(TWINS):
        theta = _nudged(runner.task.prior, rows["theta"], twin + 1)
        twins[twin] = runner.moments(theta, scramble(rows["key"] + np.uint64(twin)), rows["length"])
    with warnings.catch_warnings(action="ignore"):  # of rows that always fail
        noise = np.nan_to_num(np.nanstd(twins, axis=0))
    return twins, noise + 2e-3 * np.nan_to_num(abs(moments)) + 1e-30


def _shifted(old: np.ndarray, new: np.ndarray, twin: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """For each moment. Were the model the same, old and new could be swapped, so these differences are symmetric."""
    from scipy import stats

    level = FALSE_ALARMS / (2 * old.shape[1] + 1)
    shifted = np.zeros(old.shape[1], bool)
    for change in (new - old, abs(new - twin) - abs(old - twin)):
        scores = np.nan_to_num(change / unit)
        with warnings.catch_warnings(action="ignore"):  # of moments that never differ, which give NaN and no alarm
            significant = stats.wilcoxon(scores, method="asymptotic").pvalue < level
        shifted |= significant & (abs(scores.clip(-3, 3).mean(axis=0)) > MATERIAL)
    flipped = np.isnan(old[:, 0]) != np.isnan(new[:, 0])
    if flipped.any():
        shifted |= stats.binomtest(int(np.isnan(new[flipped, 0]).sum()), int(flipped.sum())).pvalue < level
    return shifted


def _calm(
    runner: Runner, rows: np.ndarray, moments: np.ndarray, unit: np.ndarray, limits: np.ndarray, nudges: int = NUDGES
) -> np.ndarray:
    """True for each row that no nudge of its parameters moves by its limit, in units."""
    directions = np.sign(seeding.uniforms(0, "nudges", nudges, len(runner.task.prior)) - 0.5)
    calm = np.ones(len(rows), bool)
    for direction in (*directions, *-directions):
        if calm.any():
            theta = _nudged(runner.task.prior, rows["theta"][calm], direction)
            nudged = runner.moments(theta, rows["key"][calm], rows["length"][calm])
            calm[calm] = (_distance(nudged, moments[calm]) / unit[calm]).max(axis=1) < limits[calm]
    return calm


def _nudged(prior: Prior, theta: np.ndarray, direction: np.ndarray | int) -> np.ndarray:
    return np.clip(theta * (1 + NUDGE * direction * ~prior.discrete), prior.low, prior.high)


def _chaotic_count(runner: Runner, rows: np.ndarray) -> float:
    """How many of these rows a nudge moves materially, at least, to judge by the first few."""
    some = rows[:FEWEST_EXAMINED]
    if not len(some):
        return 0
    _, unit = _twins(runner, some, some["moments"])
    chaotic = np.sum(~_calm(runner, some, some["moments"], unit, np.full(len(some), MATERIAL), nudges=1))
    return len(rows) * max(0, chaotic - 2 * np.sqrt(chaotic)) / len(some)
