"""Signs of blemishes in returns: of stale prices, filled holidays, rounding to a tick, a drift, and a wild day or two.

They describe how a price was measured, and not the model. Their unit is the mean absolute return.
"""

import numpy as np

from sbi_abm.kernels.jit import jit
from sbi_abm.kernels.maths import bits_of, float_of
from sbi_abm.moments.auxiliary import Auxiliary

f32 = np.float32
i32 = np.int32
SMALL = 0.15  # a tick leaves few moves below this
NEIGHBOURS = 15  # days on each side of the largest move
ORDINARY_DAYS = 3  # that are counted among those after a zero, so that a series with none has a value


@jit
def _largest_below(sizes: np.ndarray, limit: f32) -> f32:
    """Sizes order as their bits do, and a maximum of whole numbers vectorises."""
    largest = i32(0)
    for t in range(len(sizes)):
        largest = max(largest, bits_of(sizes[t]) if sizes[t] < limit else i32(0))
    return float_of(largest)


@jit
def _fit(x: np.ndarray, size: float, work: np.ndarray, out: np.ndarray) -> None:
    n = len(x)
    unit = f32(1 / size)
    sizes = work[0][:n]
    total = zeros = small = f32(0)
    for t in range(n):
        sizes[t] = abs(x[t]) * unit
        total += x[t] * unit
        zeros += f32(1) if sizes[t] == f32(0) else f32(0)
        small += f32(1) if sizes[t] < f32(SMALL) else f32(0)
    moving_size = n / (n - zeros)

    before = sizes[:-1]
    after = sizes[1:]
    resumptions = resumed = f32(0)
    for t in range(n - 1):
        resumed += after[t] if before[t] == f32(0) else f32(0)
        resumptions += f32(1) if (before[t] == f32(0)) & (after[t] > f32(0)) else f32(0)

    largest = _largest_below(sizes, f32(np.inf))
    second = _largest_below(sizes, largest)
    squares = fourths = f32(0)
    day = i32(0)
    for t in range(n):
        square = sizes[t] * sizes[t] if sizes[t] < second else f32(0)
        squares += square
        fourths += square * square
    for t in range(n):
        day = max(day, i32(t) if sizes[t] == largest else i32(0))
    around = sizes[max(0, day - NEIGHBOURS) : day + NEIGHBOURS + 1]

    out[0] = total / n
    out[1] = zeros / n
    out[2] = (small - zeros) / (n - zeros)
    out[3] = (resumed / moving_size + ORDINARY_DAYS) / (resumptions + ORDINARY_DAYS)
    out[4] = largest
    out[5] = second
    out[6] = largest * len(around) / (around.sum() - largest + 1)
    out[7] = squares / n
    out[8] = fourths * n / (squares**2 + 1e-20)


SIGNS = Auxiliary(
    _fit,
    {
        "blemish_drift": "mean return",
        "blemish_zeros": "share of days with no move",
        "blemish_small": "share of the other days with a very small one",
        "blemish_after_zero": "size of a move after a day with none, over the usual",
        "blemish_largest": "largest move",
        "blemish_second": "second largest move",
        "blemish_leap": "largest move, over the size of those around it",
        "blemish_squares": "mean square without the two largest moves",
        "blemish_tails": "kurtosis without them",
    },
    shortest=20,
)
