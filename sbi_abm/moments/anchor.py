"""An auxiliary model of mispricing: drift and volatility depend on the price's distance from an unknown anchor.

Blocks of days are sorted into bands by that distance, each with a variance of its own. The anchor is the price level
under which those variances, and a pull towards it, explain the returns best. The unit is the mean absolute return.
"""

import numpy as np

from sbi_abm.kernels.jit import jit
from sbi_abm.kernels.maths import exp, log_of_positive
from sbi_abm.moments.auxiliary import DAYS, Auxiliary, blocks, ewma, regress

f32 = np.float32
u64 = np.uint64
PRICE_BINS = 48
DISTANCE_BINS = 128
EDGES = (1, 3, 8, 15, 24, 35, 48, 62, 76, 90, 100)  # of the bands, in percent of days, nearest first
BANDS = len(EDGES)
NORMAL = np.log(np.pi / 2) / 2  # the log sd of a normal variable whose mean absolute value is one
REPORTED = (1, 2, 4, 6, 9)  # the bands whose radius, or outer distance, is a moment
DAY_COUNT, SQUARE_SUM = range(2)  # the columns of a histogram
SURPRISE, CONSTANT, LAG_4, LAG_12, LAG_40, ECHO_12, ECHO_60, LAG_WILD = range(8)  # the rows of the first regression


@jit
def _histogram(positions: np.ndarray, squares: np.ndarray, bins: int) -> np.ndarray:
    """Days and squared returns, shape (bins, 2). A block's bin is the whole part of its position."""
    histogram = np.zeros((bins, 2))
    for t in range(len(positions)):
        bin = min(u64(positions[t]), u64(bins - 1))
        histogram[bin, DAY_COUNT] += 1
        histogram[bin, SQUARE_SUM] += squares[t]
    return DAYS * histogram


@jit
def _fit_bands(histogram: np.ndarray, n: int, variances: np.ndarray, radii: np.ndarray) -> float:
    """Fills each band's variance and radius from a histogram of `n` days by distance. Returns their log likelihood."""
    bin = 0
    days = squares = inner_days = inner_squares = log_likelihood = 0.0
    for band in range(BANDS):
        outer_days = n * (EDGES[band] / 100)
        while days + histogram[bin, DAY_COUNT] < outer_days:
            days += histogram[bin, DAY_COUNT]
            squares += histogram[bin, SQUARE_SUM]
            bin += 1
        fraction = (outer_days - days) / histogram[bin, DAY_COUNT]  # of the bin in which the band ends
        outer_squares = squares + fraction * histogram[bin, SQUARE_SUM]
        variances[band] = (outer_squares - inner_squares + 1) / (outer_days - inner_days + 1)  # never zero
        radii[band] = bin + fraction
        log_likelihood -= (outer_days - inner_days) / 2 * log_of_positive(f32(variances[band]))
        inner_days = outer_days
        inner_squares = outer_squares
    return log_likelihood


@jit
def _locate(price: np.ndarray, moves: np.ndarray, squares: np.ndarray, positions: np.ndarray) -> tuple[float, ...]:
    """The anchor, as a likelihood-weighted mean over a grid; its offset from the mean price; the farthest distance."""
    n = len(price)
    low = high = price_sum = price_squares = move_sum = move_squares = products = f32(0)
    for t in range(n):
        low = min(low, price[t])
        high = max(high, price[t])
    for t in range(n):
        price_sum += price[t]
        price_squares += price[t] ** 2
        move_sum += moves[t]
        move_squares += squares[t]
        products += moves[t] * price[t]
    mean = float(price_sum / n)
    variance = max(float(price_squares / n - (price_sum / n) ** 2), 1e-6)
    width = float(high - low + 1e-3) / PRICE_BINS
    for t in range(n):
        positions[t] = (price[t] - low) * f32(1 / width)
    by_price = _histogram(positions, squares, PRICE_BINS)

    # Each edge of a bin is tried as the anchor. Folded about it, the histogram by price is one by distance.
    by_distance = np.empty((PRICE_BINS, 2))
    variances = np.empty(BANDS)
    radii = np.empty(BANDS)
    log_likelihoods = np.empty(PRICE_BINS + 1)
    for edge in range(PRICE_BINS + 1):
        for step in range(max(edge, PRICE_BINS - edge)):
            for column in range(2):
                above = by_price[edge + step, column] if edge + step < PRICE_BINS else 0.0
                by_distance[step, column] = above + (by_price[edge - step - 1, column] if step < edge else 0.0)
        level = low + edge * width
        pull = max(float(level * move_sum - products), 0.0)  # the sum of each move times the way to the anchor
        gain_of_pull = DAYS * pull**2 / (2 * move_squares * (variance + (level - mean) ** 2))
        log_likelihoods[edge] = _fit_bands(by_distance, DAYS * n, variances, radii) + gain_of_pull
    best = log_likelihoods.max()
    total = anchor = 0.0
    for edge in range(PRICE_BINS + 1):
        weight = exp(log_likelihoods[edge] - best)
        total += weight
        anchor += weight * (low + edge * width)
    anchor /= total
    return anchor, abs(anchor - mean) / np.sqrt(variance), float(max(high - anchor, anchor - low)) + 1e-3


@jit
def _profile(variances: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Log volatility for each bin of distance, along straight lines between the middles of the bands."""
    profile = np.empty(DISTANCE_BINS, f32)
    band = 0
    for bin in range(DISTANCE_BINS):
        while band < BANDS - 2 and bin + 0.5 > (radii[band] + radii[band + 1]) / 2:
            band += 1
        middle = (radii[band] + (radii[band - 1] if band else 0.0)) / 2
        fraction = min(max((bin + 0.5 - middle) / ((radii[band] + radii[band + 1]) / 2 - middle), 0.0), 1.0)
        profile[bin] = log_of_positive(f32(variances[band] * (1 - fraction) + variances[band + 1] * fraction)) / 2
    return profile


@jit
def _fit(x: np.ndarray, size: float, work: np.ndarray, out: np.ndarray) -> None:
    moves, sizes, squares, products = blocks(x, size, work)
    n = len(moves)
    price = work[8][:n]
    positions = work[9][:n]
    log_vol = work[10][:n]
    inverse_vol = work[11][:n]
    level = f32(0)
    for t in range(n):
        price[t] = level
        level = level + moves[t] * f32(DAYS)
    anchor, out[0], farthest = _locate(price, moves, squares, positions)

    # The volatility in each band of distance from that anchor.
    bins_per_unit = f32(DISTANCE_BINS / farthest)
    for t in range(n):
        positions[t] = min(abs(price[t] - f32(anchor)) * bins_per_unit, f32(DISTANCE_BINS - 1))
    variances = np.empty(BANDS)
    radii = np.empty(BANDS)
    _fit_bands(_histogram(positions, squares, DISTANCE_BINS), DAYS * n, variances, radii)
    for band in range(BANDS):
        out[1 + band] = np.log(variances[band]) / 2 - NORMAL
    for i in range(len(REPORTED)):
        out[1 + BANDS + i] = radii[REPORTED[i]] / bins_per_unit
    slopes = out[1 + BANDS + len(REPORTED) :]
    profile = _profile(variances, radii)
    for t in range(n):
        log_vol[t] = profile[u64(positions[t])]
    for t in range(n):
        inverse_vol[t] = exp(-log_vol[t])

    # What the bands miss: volatility that lags the distance, or that echoes its own surprises.
    for t in range(n):
        work[SURPRISE, t] = sizes[t] * inverse_vol[t] - f32(np.exp(-NORMAL))
        work[CONSTANT, t] = 1
    lag_4 = lag_12 = lag_40 = log_vol[0]
    echo_12 = echo_60 = f32(0)
    for t in range(n):
        now = log_vol[t]
        surprise = work[SURPRISE, t]
        work[LAG_4, t] = lag_4 - now
        lag_4 = now
        work[LAG_12, t] = lag_12 - now
        lag_12 = ewma(lag_12, now, 12 // DAYS)
        work[LAG_40, t] = lag_40 - now
        lag_40 = ewma(lag_40, now, 40 // DAYS)
        work[ECHO_12, t] = echo_12
        echo_12 = ewma(echo_12, surprise, 12 // DAYS)
        work[ECHO_60, t] = echo_60
        echo_60 = ewma(echo_60, surprise, 60 // DAYS)
    for t in range(n):
        work[LAG_WILD, t] = work[LAG_12, t] * (log_vol[t] - f32(NORMAL))
    regress(work, n, 0.25, slopes[:7])

    # The drift: on the way to the anchor, and on the last return. Each slope may change with volatility.
    response = work[0]
    regressor = work[1]
    interaction = work[2]
    for t in range(n):
        response[t] = moves[t] * inverse_vol[t]
        regressor[t] = (f32(anchor) - price[t]) * inverse_vol[t]
    for t in range(n):
        interaction[t] = regressor[t] * (log_vol[t] - f32(NORMAL))
    regress(work, n, n / 50, slopes[7:9])
    for t in range(n):
        response[t] = products[t] * inverse_vol[t] ** 2
        regressor[t] = 1
        interaction[t] = log_vol[t] - f32(NORMAL)
    regress(work, n, n / 50, slopes[9:])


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
            for band in REPORTED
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
