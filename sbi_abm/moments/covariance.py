"""How much moments vary from sample to sample."""

from math import ceil

import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.moments.pipeline import Moments

VALUES_AT_ONCE = 2**22


def bootstrap(moments: Moments, series: np.ndarray, block: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """The moments of data pieced together from the data's consecutive blocks, drawn with replacement.

    Args:
        moments: what to measure. Its inputs are cut into the same blocks.
        series: an array (length,) or (length, k).
        block: the periods in a block.
        n: the number of samples.
        rng: draws the blocks.

    Returns:
        An array (n, moments).
    """
    length = len(series)
    if not 1 <= block <= length // 2:
        raise InputError(f"block must lie between 1 and half the series' length, {length // 2:,}, but it is {block}.")
    inputs = [] if moments.inputs is None else [moments.inputs[:length]]
    table = np.column_stack([series, *inputs])
    count = ceil(length / block)
    blocks = np.resize(table, (count, block, table.shape[1]))  # the last one wraps round to the start
    picks = rng.integers(count, size=(n, count))
    values = []
    batches = min(n, ceil(n * table.size / VALUES_AT_ONCE))
    for batch in np.array_split(picks, batches):
        samples = blocks[batch].reshape(len(batch), count * block, -1)[:, :length]
        values.append(moments.compute(samples.transpose(0, 2, 1)))
    return np.concatenate(values)


def covariance(rows: np.ndarray) -> np.ndarray:
    """Over the finite rows. Few rows for many moments give a singular matrix, so then correlations are shrunk."""
    rows = rows[np.isfinite(rows).all(axis=1)].astype(float)
    if len(rows) < 2:
        raise InputError("Nearly every simulation near the best fit failed. Narrow the prior, or raise budget=.")
    return shrunk(np.atleast_2d(np.cov(rows.T)), len(rows))


def shrunk(sample: np.ndarray, rows: int) -> np.ndarray:
    """A covariance that was estimated from this many rows, with its correlations drawn towards zero."""
    shrinkage = min(1.0, len(sample) / rows) ** 3 + 1e-9
    return (1 - shrinkage) * sample + shrinkage * np.diag(np.diag(sample))
