"""The separate modes of one parameter's posterior, found as valleys in a smoothed histogram."""

from itertools import pairwise

import numpy as np

BINS = 48
SMOOTHING = np.array([1, 4, 6, 4, 1]) / 16
VALLEY = 0.35  # between two modes the density falls below this share of the lower one's
SIGNIFICANCE = 4.0  # standard errors by which the valley must lie below that mode
LIGHTEST = 0.04  # a smaller share of the draws is no mode


def split_modes(ordered: np.ndarray) -> list[list[slice]]:
    """Parts the draws of many posteriors at their valleys.

    Args:
        ordered: One parameter's draws, shape (posteriors, draws), with each row sorted.

    Returns:
        For each row, the run of draws that belongs to each mode: one run where there is no clear valley.
    """
    counts = _histograms(ordered)
    mirrored = np.pad(counts, ((0, 0), (2, 2)), "symmetric")
    density = np.lib.stride_tricks.sliding_window_view(mirrored, len(SMOOTHING), axis=1) @ SMOOTHING
    peak_below = np.maximum.accumulate(density, axis=1)
    peak_above = np.maximum.accumulate(density[:, ::-1], axis=1)[:, ::-1]
    lower_peak = np.minimum(peak_below, peak_above)

    # Resampled draws repeat, and then count for less than their number.
    ranks = np.arange(ordered.shape[1])
    first_copy = np.maximum.accumulate(ranks * (ordered != np.roll(ordered, 1, axis=1)), axis=1)
    repeats = (2 * (ranks - first_copy) + 1).mean(axis=1, keepdims=True)  # the sum of squared counts, over their sum
    error = np.sqrt(repeats * (SMOOTHING**2).sum() * (lower_peak + density))
    in_a_valley = (density < VALLEY * lower_peak) & (lower_peak - density > SIGNIFICANCE * error)
    runs = [[slice(0, ordered.shape[1])] for _ in ordered]
    for row in np.flatnonzero(in_a_valley.any(axis=1)):
        runs[row] = _cut(counts[row], density[row], np.flatnonzero(in_a_valley[row]))
    return runs


def _histograms(ordered: np.ndarray) -> np.ndarray:
    """An array (rows, BINS), each over its own row's range."""
    lowest = ordered[:, :1]
    width = np.maximum(ordered[:, -1:] - lowest, 1e-300) * (1 + 1e-9)
    bins = ((ordered - lowest) / width * BINS).astype(int) + BINS * np.arange(len(ordered))[:, None]
    return np.bincount(bins.ravel(), minlength=BINS * len(ordered)).reshape(-1, BINS)


def _cut(counts: np.ndarray, density: np.ndarray, valley_bins: np.ndarray) -> list[slice]:
    """Cuts one row at the floor of each valley that leaves enough draws on both sides."""
    total = int(counts.sum())
    cuts = [0]
    for valley in np.split(valley_bins, 1 + np.flatnonzero(np.diff(valley_bins) > 1)):
        floor = valley[density[valley].argmin()]
        below = int(counts[:floor].sum())
        if min(below - cuts[-1], total - below) >= LIGHTEST * total:
            cuts.append(below)
    return [slice(start, stop) for start, stop in pairwise([*cuts, total])]
