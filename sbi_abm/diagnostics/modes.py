"""The separate modes of one parameter's posterior."""

from itertools import pairwise

import numpy as np

BINS = 48
SMOOTHING = np.array([1, 4, 6, 4, 1]) / 16
VALLEY = 0.35  # between two modes the density falls below this share of the lower one's
SIGNIFICANCE = 4.0  # standard errors by which the valley must lie below that mode
LIGHTEST = 0.04  # a smaller share of the draws is no mode


def split_modes(ordered: np.ndarray) -> list[slice]:
    """The run of these sorted draws that belongs to each mode: one run where there is no clear valley."""
    edges = np.linspace(ordered[0], ordered[-1], BINS + 1)
    starts = np.searchsorted(ordered, edges[:-1])
    counts = np.diff(starts, append=len(ordered))
    density = np.convolve(np.pad(counts, 2, "symmetric"), SMOOTHING, "valid")
    lower_peak = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    deep = density < VALLEY * lower_peak
    if not deep.any():
        return [slice(0, len(ordered))]

    # Resampled draws repeat, and then count for less than their number.
    repeats = len(ordered) / (1 + np.count_nonzero(np.diff(ordered)))
    error = np.sqrt(repeats * (SMOOTHING**2).sum() * (lower_peak + density))
    valleys = np.flatnonzero(deep & (lower_peak - density > SIGNIFICANCE * error))
    cuts = [0]
    for run in np.split(valleys, 1 + np.flatnonzero(np.diff(valleys) > 1)) if len(valleys) else ():
        cut = int(starts[run[density[run].argmin()]])
        if min(cut - cuts[-1], len(ordered) - cut) >= LIGHTEST * len(ordered):
            cuts.append(cut)
    return [slice(start, stop) for start, stop in pairwise([*cuts, len(ordered)])]
