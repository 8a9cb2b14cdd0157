"""How much moments vary from sample to sample."""

import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.moments.pipeline import Moments


def bootstrap(moments: Moments, series: np.ndarray, block: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """The moments of `n` series, each pieced together from the data's consecutive blocks, drawn with replacement."""
    length = len(series)
    if not 1 <= block <= length // 2:
        raise InputError(f"block must lie between 1 and half the series' length, {length // 2:,}, but it is {block}.")
    count = -(-length // block)
    blocks = np.resize(np.asarray(series, np.float32), (count, block))  # the last one wraps round to the start
    picks = np.array_split(rng.integers(count, size=(n, count)), -(-n * length // 2**22))
    return np.concatenate(
        [moments.compute(blocks[rows].reshape(len(rows), -1)[:, :length]) for rows in picks if len(rows)]
    )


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
