"""The compiled statistics. A plan has a row for each moment: (statistic, series, first lag, last lag)."""

import numpy as np

from sbi_abm.kernels.jit import jit
from sbi_abm.kernels.maths import bits_of, float_of, log_of_positive

f32, i32, u64 = np.float32, np.int32, np.uint64
MEAN, VARIANCE, SKEWNESS, KURTOSIS, HILL, ACF, CROSS, HURST, VARIANCE_RATIO, LEVERAGE, MEAN_CHANGE = range(11)
RAW, ABSOLUTE, SQUARED = range(3)
BLOCK = 8192  # float32 sums restart this often, so that long series lose no accuracy
RESOLUTION = 1e-11  # a variance this small, relative to the squared mean, is float32 rounding
HURST_SCALES = 4  # windows of 8, 16, 32 and 64 periods
INTERPOLATIONS = 12  # of a quantile, before bisection takes over
USUAL_SLOPE = 0.35 * 2**23 / np.log(2)  # bits by which a quantile of returns rises as its tail shrinks by a factor e


@jit
def _dot(x: np.ndarray, y: np.ndarray, lag: int) -> float:
    """The sum of x[t] y[t + lag]."""
    total, count = 0.0, len(x) - lag
    for start in range(0, count, BLOCK):
        part = f32(0)
        for t in range(u64(start), u64(min(start + BLOCK, count))):  # unsigned, so numba adds no wraparound check
            part += x[t] * y[t + u64(lag)]
        total += float(part)
    return total


@jit
def _transform(x: np.ndarray, series: int, unit: float, shift: float, out: np.ndarray) -> float:
    """Fills `out` with x, |x| or x^2 in the given unit, less `shift`, and returns its mean."""
    total, scale, offset = 0.0, f32(1 / unit), f32(shift)
    for start in range(0, len(x), BLOCK):
        part = f32(0)
        for t in range(u64(start), u64(min(start + BLOCK, len(x)))):
            v = x[t] * scale
            v = (v if series == RAW else abs(v) if series == ABSOLUTE else v * v) - offset
            out[t] = v
            part += v
        total += float(part)
    return total / len(x)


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
            low, excess_at_low = int(middle), excess
        else:
            high, excess_at_high = int(middle), excess
        guess = middle + USUAL_SLOPE * excess
        if excess_at_low and excess_at_high:
            guess = low + (high - low) * excess_at_low / (excess_at_low - excess_at_high)
        tries += 1
    return high


@jit
def _hill(x: np.ndarray, size: float) -> float:
    """The mean log of the largest 5% of |x| over the next largest. `size` is the mean of |x|."""
    tail = len(x) // 20
    cut = i32(_cut(x, tail, size))
    next_largest = i32(0)
    for t in range(len(x)):
        bits = bits_of(abs(x[t]))
        next_largest = max(next_largest, bits if bits <= cut else i32(0))
    inverse, total = f32(1) / float_of(next_largest), f32(0)
    for t in range(len(x)):
        total += log_of_positive(max(abs(x[t]) * inverse, f32(1)))
    return float(total) / tail if next_largest > 0 else np.nan


@jit
def _hurst(x: np.ndarray, windows: np.ndarray) -> float:
    """Detrended fluctuation analysis. The line fitted to a window follows from those of its two halves."""
    level, slope, residual = windows[0], windows[1], windows[2]
    count, start = len(x) // 8, 0.0
    for w in range(count):
        y = total = tilt = squares = 0.0
        for t in range(8):
            y += x[u64(8 * w + t)]
            total, tilt, squares = total + y, tilt + (t - 3.5) * y, squares + y * y
        level[w], slope[w], residual[w] = start + total / 8, tilt / 42, squares - total**2 / 8 - tilt**2 / 42
        start += y
    size, exponent = 8.0, 0.5
    for scale in range(HURST_SCALES):
        total = 0.0
        for w in range(count):
            total += residual[w]
        # White noise leaves (size^2 - 4) / 15 in a window; dividing by it removes the small-window bias.
        centred_scale = scale - (HURST_SCALES - 1) / 2
        exponent += centred_scale * np.log2(total / count / (size**2 - 4)) * 6 / (HURST_SCALES**3 - HURST_SCALES)
        spread, merged_spread = size * (size**2 - 1) / 12, size * (4 * size**2 - 1) / 6
        count //= 2
        for w in range(count):
            left, right = u64(2 * w), u64(2 * w + 1)
            rise = level[right] - level[left]
            merged = (spread * (slope[left] + slope[right]) + size**2 * rise / 2) / merged_spread
            lost = spread * (slope[left] ** 2 + slope[right] ** 2) + size * rise**2 / 2 - merged_spread * merged**2
            level[w], slope[w], residual[w] = level[left] + rise / 2, merged, residual[left] + residual[right] + lost
        size *= 2
    return exponent


@jit
def _variance_ratio(x: np.ndarray, horizon: int) -> float:
    """Lo and MacKinlay's overlapping, bias-corrected ratio, times the sum of squares of x."""
    window = 0.0
    for t in range(horizon):
        window += x[t]
    squares, n = window**2, len(x)
    for t in range(horizon, n):
        window += x[u64(t)] - x[u64(t - horizon)]
        squares += window**2
    return squares * (n - 1) / (horizon * (n - horizon + 1) * (1 - horizon / n))


def measure(paths: np.ndarray, lengths: np.ndarray, plan: np.ndarray, moments: np.ndarray) -> None:
    """Fills a row of `moments` for each path; all NaN where the path is not finite."""
    width = (paths.shape[1] // 32 * 2 + 3) * 16
    centred, scratch = np.empty((3, width), f32), np.empty(width, f32)
    windows, mean, squares = np.empty((3, width // 8)), np.empty(3), np.empty(3)
    for row in range(len(paths)):
        n = lengths[row]
        x, spare = paths[row][:n], scratch[:n]
        size = _transform(x, ABSOLUTE, 1.0, 0.0, spare)
        # Working in a power of two near the series' size rounds nothing, and keeps fourth powers in range.
        unit = 2.0 ** np.rint(np.log2(size)) if size > 0 else 1.0
        prepared = 0
        for column in range(len(plan)):
            statistic, series, first, last = plan[column, 0], plan[column, 1], plan[column, 2], plan[column, 3]
            missing = ((1 << series) | (statistic == LEVERAGE) << ABSOLUTE) & ~prepared
            for kind in range(3):
                if missing >> kind & 1:
                    rough = f32(size / unit if kind == ABSOLUTE else _transform(x, kind, unit, 0.0, spare))
                    mean[kind] = rough + _transform(x, kind, unit, rough, centred[kind][:n])
                    squares[kind] = _dot(centred[kind][:n], centred[kind][:n], 0)
            prepared |= missing
            c, dimension = centred[series][:n], unit**2 if series == SQUARED else unit
            variation = squares[series] if squares[series] > RESOLUTION * n * mean[series] ** 2 else np.nan
            value = 0.0
            if statistic == MEAN:
                value = mean[series] * dimension
            elif statistic == MEAN_CHANGE:
                value = (np.float64(x[n - 1]) - x[0]) / (n - 1)
            elif statistic == VARIANCE:
                value = squares[series] / n * dimension**2
            elif statistic in (SKEWNESS, KURTOSIS):
                _transform(c, SQUARED, np.sqrt(variation / n), 0.0, spare)
                if statistic == KURTOSIS:
                    value = _dot(spare, spare, 0) / n - 3
                else:
                    value = _dot(spare, c, 0) / np.sqrt(variation * n)
            elif statistic == HILL:
                value = _hill(x, size)
            elif statistic == ACF:
                for lag in range(first, last + 1):
                    value += _dot(c, c, lag) / variation / (last - first + 1)
            elif statistic == CROSS:
                _transform(x, series, unit, 0.0, spare)
                value = _dot(spare, spare, first) / (n - first) * dimension**2
            elif statistic == HURST:
                value = _hurst(c, windows) * (variation / squares[series])
            elif statistic == VARIANCE_RATIO:
                value = _variance_ratio(c, first) / variation
            elif statistic == LEVERAGE:
                value = _dot(c, centred[ABSOLUTE][:n], 1) / np.sqrt(variation * squares[ABSOLUTE])
            moments[row, column] = value if size < np.inf else np.nan
