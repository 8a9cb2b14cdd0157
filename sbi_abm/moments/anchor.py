"""An auxiliary model of mispricing: drift and volatility depend on the price's distance from an unknown anchor.

Blocks of days are sorted into bands by that distance, each with a variance of its own. The anchor is the price level
under which those variances, and a pull towards it, explain the returns best. The unit is the mean absolute return.
"""

import numpy as np

from sbi_abm.kernels.jit import jit
from sbi_abm.kernels.maths import exp, log_of_positive
from sbi_abm.moments.auxiliary import DAYS, Auxiliary, blocks, regress

f32, u64 = np.float32, np.uint64
PRICE_BINS, DISTANCE_BINS = 48, 128
EDGES = (1, 3, 8, 15, 24, 35, 48, 62, 76, 90, 100)  # of the bands, in percent of days, nearest first
BANDS = len(EDGES)
NORMAL = np.log(np.pi / 2) / 2  # the log sd of a normal variable whose mean absolute value is one
REACHES = (1, 2, 4, 6, 9)  # the bands whose outer distance is reported


@jit
def _tally(places: np.ndarray, squares: np.ndarray, bins: int) -> np.ndarray:
    """Days and squared returns, by the whole part of each block's place."""
    tally = np.zeros((bins, 2))
    for t in range(len(places)):
        place = min(u64(places[t]), u64(bins - 1))
        tally[place, 0] += 1
        tally[place, 1] += squares[t]
    return DAYS * tally


@jit
def _bands(tally: np.ndarray, n: int, variances: np.ndarray, reaches: np.ndarray) -> float:
    """Fills each band's variance and outer edge from a tally by distance, and returns their log likelihood."""
    place, days, squares, inner_days, inner_squares, height = 0, 0.0, 0.0, 0.0, 0.0, 0.0
    for band in range(BANDS):
        wanted = n * (EDGES[band] / 100)
        while days + tally[place, 0] < wanted:
            days, squares, place = days + tally[place, 0], squares + tally[place, 1], place + 1
        part = (wanted - days) / tally[place, 0]
        outer_squares = squares + part * tally[place, 1]
        variances[band] = (outer_squares - inner_squares + 1) / (wanted - inner_days + 1)  # never zero
        reaches[band] = place + part
        height -= (wanted - inner_days) / 2 * log_of_positive(f32(variances[band]))
        inner_days, inner_squares = wanted, outer_squares
    return height


@jit
def _locate(
    price: np.ndarray, moves: np.ndarray, squares: np.ndarray, places: np.ndarray
) -> tuple[float, float, float]:
    """The anchor, as a likelihood-weighted mean over a grid; its offset from the mean price; the farthest distance."""
    n = len(price)
    low = high = mean = square = drift = pull = noise = f32(0)
    for t in range(n):
        low, high = min(low, price[t]), max(high, price[t])
    for t in range(n):
        mean, square, noise = mean + price[t], square + price[t] ** 2, noise + squares[t]
        drift, pull = drift + moves[t], pull + moves[t] * price[t]
    width = float(high - low + 1e-3) / PRICE_BINS
    for t in range(n):
        places[t] = (price[t] - low) * f32(1 / width)
    tally, folded = _tally(places, squares, PRICE_BINS), np.empty((PRICE_BINS, 2))
    centre, spread = float(mean / n), max(float(square / n - (mean / n) ** 2), 1e-6)
    heights, variances, reaches = np.empty(PRICE_BINS + 1), np.empty(BANDS), np.empty(BANDS)
    for edge in range(PRICE_BINS + 1):
        for step in range(max(edge, PRICE_BINS - edge)):
            for column in range(2):
                above = tally[edge + step, column] if edge + step < PRICE_BINS else 0.0
                folded[step, column] = above + (tally[edge - step - 1, column] if step < edge else 0.0)
        level = low + edge * width
        reversion = DAYS * max(float(level * drift - pull), 0.0) ** 2 / (2 * noise * (spread + (level - centre) ** 2))
        heights[edge] = _bands(folded, DAYS * n, variances, reaches) + reversion
    best, total, anchor = heights.max(), 0.0, 0.0
    for edge in range(PRICE_BINS + 1):
        weight = exp(heights[edge] - best)
        total, anchor = total + weight, anchor + weight * (low + edge * width)
    anchor /= total
    return anchor, abs(anchor - centre) / np.sqrt(spread), float(max(high - anchor, anchor - low)) + 1e-3


@jit
def _profile(variances: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """Log volatility for each bin of distance, along straight lines between the middles of the bands."""
    profile, band = np.empty(DISTANCE_BINS, f32), 0
    for place in range(DISTANCE_BINS):
        while band < BANDS - 2 and place + 0.5 > (reaches[band] + reaches[band + 1]) / 2:
            band += 1
        inner = (reaches[band] + (reaches[band - 1] if band else 0.0)) / 2
        part = min(max((place + 0.5 - inner) / ((reaches[band] + reaches[band + 1]) / 2 - inner), 0.0), 1.0)
        profile[place] = log_of_positive(f32(variances[band] * (1 - part) + variances[band + 1] * part)) / 2
    return profile


@jit
def _fit(x: np.ndarray, size: float, work: np.ndarray, out: np.ndarray) -> None:
    moves, sizes, squares, products = blocks(x, size, work)
    n, now = len(moves), f32(0)
    price, places, logs, inverse = work[8][:n], work[9][:n], work[10][:n], work[11][:n]
    for t in range(n):
        price[t] = now
        now += moves[t] * f32(DAYS)
    anchor, out[0], farthest = _locate(price, moves, squares, places)
    centre, scale = f32(anchor), f32(DISTANCE_BINS / farthest)
    for t in range(n):
        places[t] = min(abs(price[t] - centre) * scale, f32(DISTANCE_BINS - 1))
    variances, reaches = np.empty(BANDS), np.empty(BANDS)
    _bands(_tally(places, squares, DISTANCE_BINS), DAYS * n, variances, reaches)
    for band in range(BANDS):
        out[1 + band] = np.log(variances[band]) / 2 - NORMAL
    for i in range(len(REACHES)):
        out[1 + BANDS + i] = reaches[REACHES[i]] / scale
    rest = out[1 + BANDS + len(REACHES) :]

    # What the bands miss: volatility that trails the distance, or that persists for reasons of its own.
    profile = _profile(variances, reaches)
    for t in range(n):
        logs[t] = profile[u64(places[t])]
    for t in range(n):
        inverse[t] = exp(-logs[t])
    for t in range(n):
        work[0, t], work[1, t] = sizes[t] * inverse[t] - f32(np.exp(-NORMAL)), 1
    a = b = c = logs[0]
    d = e = f32(0)
    for t in range(n):
        level, surprise = logs[t], work[0, t]
        work[2, t], work[3, t], work[4, t], work[5, t], work[6, t] = a - level, b - level, c - level, d, e
        a, b, c = level, b * f32(2 / 3) + level * f32(1 / 3), c * f32(9 / 10) + level * f32(1 / 10)
        d, e = d * f32(2 / 3) + surprise * f32(1 / 3), e * f32(14 / 15) + surprise * f32(1 / 15)
    for t in range(n):
        wildness = logs[t] - f32(NORMAL)
        work[7, t] = work[3, t] * wildness
    regress(work, n, 0.25, rest[:7])

    # The drift, with slopes that may differ between calm and wild bands.
    for t in range(n):
        work[0, t], work[1, t] = moves[t] * inverse[t], (centre - price[t]) * inverse[t]
    for t in range(n):
        work[2, t] = work[1, t] * (logs[t] - f32(NORMAL))
    regress(work, n, n / 50, rest[7:9])
    for t in range(n):
        work[0, t], work[1, t], work[2, t] = products[t] * inverse[t] ** 2, 1, logs[t] - f32(NORMAL)
    regress(work, n, n / 50, rest[9:])


ANCHOR = Auxiliary(
    _fit,
    {
        "anchor_offset": "distance of the anchor from the mean price, in sds",
        **{
            f"anchor_vol_{high}": f"log relative volatility on days {low}-{high}% of the way out from the anchor"
            for low, high in zip((0, *EDGES), EDGES, strict=False)
        },
        **{
            f"anchor_distance_{EDGES[band]}": f"distance from the anchor that holds {EDGES[band]}% of days"
            for band in REACHES
        },
        "anchor_shape": "size of shocks left by the bands (0 if normal)",
        **{f"anchor_lag_{span}": f"volatility trailing the distance by {span} days" for span in (4, 12, 40)},
        **{f"anchor_echo_{span}": f"clustering left by the bands, over {span} days" for span in (12, 60)},
        "anchor_lag_wild": "change of that trailing with volatility",
        "anchor_pull": "daily pull towards the anchor",
        "anchor_pull_wild": "change of that pull with volatility",
        "anchor_momentum": "weight of the last return",
        "anchor_momentum_wild": "change of that weight with volatility",
    },
    shortest=250,
)
