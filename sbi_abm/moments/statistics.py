"""The compiled statistics. A plan has a row for each moment: (statistic, series, first lag, last lag)."""

import numpy as np

from sbi_abm.kernels.jit import inline, jit
from sbi_abm.kernels.maths import bits_of, exponent_and_mantissa, float_of, log_of_positive

f32 = np.float32
i32 = np.int32
u64 = np.uint64
MEAN, VARIANCE, SKEWNESS, KURTOSIS, HILL, ACF, CROSS, HURST, VARIANCE_RATIO, LEVERAGE, MEAN_CHANGE = range(11)
RAW, ABSOLUTE, SQUARED = range(3)
BLOCK = 8192  # float32 sums restart this often, so that long series lose no accuracy
FACTORS = 256  # so many mantissas have a product that float32 can hold
RESOLUTION = 1e-11  # a variance this small, relative to the squared mean, is float32 rounding
HURST_SCALES = 4  # windows of 8, 16, 32 and 64 periods
INTERPOLATIONS = 12  # of a quantile, before bisection takes over
USUAL_SLOPE = 0.35 * 2**23 / np.log(2)  # bits by which a quantile of returns rises as its tail shrinks by a factor e


@jit
def _dot(x: np.ndarray, y: np.ndarray, lag: int) -> float:
    """The sum of x[t] y[t + lag]."""
    total = 0.0
    count = len(x) - lag
    for start in range(0, count, BLOCK):
        part = f32(0)
        for t in range(u64(start), u64(min(start + BLOCK, count))):  # unsigned, so numba adds no wraparound check
            part += x[t] * y[t + u64(lag)]
        total += float(part)
    return total


@inline
def _of_kind(value: f32, series: int) -> f32:
    if series == RAW:
        return value
    return abs(value) if series == ABSOLUTE else value * value


@jit
def _mean(x: np.ndarray, series: int, unit: float) -> float:
    """The mean of x, |x| or x^2 in the given unit."""
    total = 0.0
    scale = f32(1 / unit)
    for start in range(0, len(x), BLOCK):
        part = f32(0)
        for t in range(u64(start), u64(min(start + BLOCK, len(x)))):
            part += _of_kind(x[t] * scale, series)
        total += float(part)
    return total / len(x)


@jit
def _transform(x: np.ndarray, series: int, unit: float, shift: float, out: np.ndarray) -> tuple[float, float]:
    """Fills `out` with x, |x| or x^2 in the given unit, less `shift`. Returns its mean and its sum of squares."""
    total = squares = 0.0
    scale = f32(1 / unit)
    for start in range(0, len(x), BLOCK):
        part = squared_part = f32(0)
        for t in range(u64(start), u64(min(start + BLOCK, len(x)))):
            value = _of_kind(x[t] * scale, series) - f32(shift)
            out[t] = value
            part += value
            squared_part += value * value
        total += float(part)
        squares += float(squared_part)
    return total / len(x), squares


@jit
def _sum_ahead(x: np.ndarray, span: int, out: np.ndarray) -> None:
    """Fills `out` with x[t] + ... + x[t + span - 1], so that one product with it covers that many lags."""
    for t in range(len(x) - 1):
        out[t] = x[t] + x[t + 1]
    out[-1] = x[-1]
    for lag in range(2, span):
        for t in range(u64(len(x) - lag)):
            out[t] += x[t + u64(lag)]


@jit
def _cut(x: np.ndarray, tail: int, size: float) -> int:
    """The bits of a float that `tail` of |x| exceed; among ties, of the lowest that no more exceed.

    Bits rise with the logarithm, in which the log of a tail's count is nearly straight, so a few interpolations find
    what bisection needs twenty passes for. `size` is the mean of |x|.
    """
    low = -1
    high = 0x7F800000
    excess_at_low = excess_at_high = 0.0  # the log of the count over `tail`; zero until it is known
    guess = float(bits_of(f32(2.7 * size)))
    tries = 0
    while high - low > 1:
        middle = i32(min(max(int(guess), low + 1), high - 1) if tries < INTERPOLATIONS else (low + high) >> 1)
        above = i32(0)
        for t in range(len(x)):
            above = i32(above + i32(bits_of(abs(x[t])) > middle))
        if above == tail:
            return int(middle)
        excess = float(log_of_positive(f32((above + 0.5) / (tail + 0.5))))
        if above > tail:
            low = int(middle)
            excess_at_low = excess
        else:
            high = int(middle)
            excess_at_high = excess
        guess = middle + USUAL_SLOPE * excess
        if excess_at_low and excess_at_high:
            guess = low + (high - low) * excess_at_low / (excess_at_low - excess_at_high)
        tries += 1
    return high


@jit
def _sum_of_logs(x: np.ndarray, floor: f32) -> float:
    """The sum of log(|x| / floor) where |x| is the larger. Multiplying first spares most of the logarithms."""
    inverse = f32(1) / floor
    total = 0.0
    for start in range(0, len(x), FACTORS):
        exponents = i32(0)
        product = f32(1)
        for t in range(u64(start), u64(min(start + FACTORS, len(x)))):
            ratio = abs(x[t]) * inverse
            exponent, mantissa = exponent_and_mantissa(ratio if ratio > f32(1) else f32(1))
            exponents = i32(exponents + exponent)
            product *= mantissa
        total += exponents * np.log(2) + log_of_positive(product)
    return total


@jit
def _hill(x: np.ndarray, size: float) -> float:
    """The mean log of the largest 5% of |x| over the next largest. `size` is the mean of |x|."""
    tail = len(x) // 20
    cut = i32(_cut(x, tail, size))
    next_largest = i32(0)
    for t in range(len(x)):
        bits = bits_of(abs(x[t]))
        next_largest = max(next_largest, bits if bits <= cut else i32(0))
    return _sum_of_logs(x, float_of(next_largest)) / tail if next_largest > 0 else np.nan


@jit
def _hurst(x: np.ndarray, windows: np.ndarray) -> float:
    """Detrended fluctuation analysis (Peng et al., 1994). A window's line follows from those of its two halves."""
    level = windows[0]
    slope = windows[1]
    residual = windows[2]  # the sum of squares about the line
    count = len(x) // 8
    start = 0.0
    for w in range(count):
        y = total = tilt = squares = 0.0
        for t in range(8):
            y += x[u64(8 * w + t)]
            total += y
            tilt += (t - 3.5) * y
            squares += y * y
        level[w] = start + total / 8
        slope[w] = tilt / 42
        residual[w] = squares - total**2 / 8 - tilt**2 / 42
        start += y
    size = 8.0
    exponent = 0.5
    for scale in range(HURST_SCALES):
        total = 0.0
        for w in range(count):
            total += residual[w]
        # White noise leaves (size^2 - 4) / 15 in a window; dividing by it removes the small-window bias.
        centred_scale = scale - (HURST_SCALES - 1) / 2
        exponent += centred_scale * np.log2(total / count / (size**2 - 4)) * 6 / (HURST_SCALES**3 - HURST_SCALES)
        spread = size * (size**2 - 1) / 12
        merged_spread = size * (4 * size**2 - 1) / 6
        count //= 2
        for w in range(count):
            left = u64(2 * w)
            right = u64(2 * w + 1)
            rise = level[right] - level[left]
            merged = (spread * (slope[left] + slope[right]) + size**2 * rise / 2) / merged_spread
            lost = spread * (slope[left] ** 2 + slope[right] ** 2) + size * rise**2 / 2 - merged_spread * merged**2
            level[w] = level[left] + rise / 2
            slope[w] = merged
            residual[w] = residual[left] + residual[right] + lost
        size *= 2
    return exponent


@jit
def _variance_ratio(x: np.ndarray, horizon: int) -> float:
    """Lo and MacKinlay's overlapping, bias-corrected ratio, times the sum of squares of x."""
    window = 0.0
    for t in range(horizon):
        window += x[t]
    squares = window**2
    n = len(x)
    for t in range(horizon, n):
        window += x[u64(t)] - x[u64(t - horizon)]
        squares += window**2
    return squares * (n - 1) / (horizon * (n - horizon + 1) * (1 - horizon / n))


@jit
def _is_read(plan: np.ndarray, series: int) -> bool:
    for column in range(len(plan)):
        if plan[column, 1] == series or (series == ABSOLUTE and plan[column, 0] == LEVERAGE):
            return True
    return False


def measure(paths: np.ndarray, lengths: np.ndarray, plan: np.ndarray, moments: np.ndarray) -> None:
    """Fills a row of `moments` for each path; all NaN where the path is not finite."""
    width = (paths.shape[1] // 32 * 2 + 3) * 16  # an odd number of cache lines
    work = np.empty((5, width), f32)  # the three centred series, and two more rows
    windows = np.empty((3, width // 8))
    mean = np.empty(3)
    squares = np.empty(3)
    for row in range(len(paths)):
        n = lengths[row]
        x = paths[row][:n]
        spare = work[3][:n]
        ahead = work[4][:n]
        ahead_holds = (-1, 0)  # which series, summed over how many lags
        size = _mean(x, ABSOLUTE, 1.0)
        # Working in a power of two near the series' size rounds nothing, and keeps fourth powers in range.
        unit = 2.0 ** np.rint(np.log2(size)) if size > 0 else 1.0
        for series in range(3):
            if _is_read(plan, series):
                rough = f32(size / unit if series == ABSOLUTE else _mean(x, series, unit))
                rest, squares[series] = _transform(x, series, unit, rough, work[series][:n])
                mean[series] = rough + rest

        for column in range(len(plan)):
            statistic, series, first, last = plan[column]
            lags = last - first + 1
            centred = work[series][:n]
            dimension = unit**2 if series == SQUARED else unit
            variation = squares[series] if squares[series] > RESOLUTION * n * mean[series] ** 2 else np.nan
            value = 0.0
            if statistic == MEAN:
                value = mean[series] * dimension
            elif statistic == MEAN_CHANGE:
                value = (np.float64(x[n - 1]) - x[0]) / (n - 1)
            elif statistic == VARIANCE:
                value = squares[series] / n * dimension**2
            elif statistic == SKEWNESS:
                _transform(centred, SQUARED, np.sqrt(variation / n), 0.0, spare)
                value = _dot(spare, centred, 0) / np.sqrt(variation * n)
            elif statistic == KURTOSIS:
                _, fourth_powers = _transform(centred, SQUARED, np.sqrt(variation / n), 0.0, spare)
                value = fourth_powers / n - 3
            elif statistic == HILL:
                value = _hill(x, size)
            elif statistic == ACF and lags <= 2:
                for lag in range(first, last + 1):
                    value += _dot(centred, centred, lag) / variation / lags
            elif statistic == ACF:
                if ahead_holds != (series, lags):
                    _sum_ahead(centred, lags, ahead)
                    ahead_holds = (series, lags)
                value = _dot(centred, ahead, first) / variation / lags
            elif statistic == CROSS:
                _transform(x, series, unit, 0.0, spare)
                value = _dot(spare, spare, first) / (n - first) * dimension**2
            elif statistic == HURST:
                value = _hurst(centred, windows) * (variation / squares[series])
            elif statistic == VARIANCE_RATIO:
                value = _variance_ratio(centred, first) / variation
            elif statistic == LEVERAGE:
                value = _dot(centred, work[ABSOLUTE][:n], 1) / np.sqrt(variation * squares[ABSOLUTE])
            moments[row, column] = value if size < np.inf else np.nan
