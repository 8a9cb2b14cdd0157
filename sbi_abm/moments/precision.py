"""Paths are measured in single precision. This finds those whose small changes on a large level it would round away."""

import numpy as np

NARROW = 1e-3  # a series whose range is below this share of its level keeps under four digits of its changes
CONSTANT = 1e-10  # and below this, what varies is rounding even in double precision


def far_from_zero(paths: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For paths (n, rows, length), True in (n, rows) where single precision would lose much of a row's changes."""
    far = np.zeros(paths.shape[:2], bool)
    if paths.dtype == np.float32:
        return far
    level = abs(paths[:, :, 0])
    starts_narrow = np.ptp(paths[:, :, :2], axis=2) < NARROW * level  # spares a pass over nearly every other row
    for path, row in np.argwhere(starts_narrow):
        x = paths[path, row, : lengths[path]]
        is_narrow = CONSTANT * level[path, row] < np.ptp(x) < NARROW * level[path, row]
        far[path, row] = is_narrow and (x != x.astype(np.float32)).any()
    return far
