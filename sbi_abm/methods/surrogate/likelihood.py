"""The likelihood that an emulator gives, and its calibration on simulations that the emulator had not seen.

A few hundred runs measure the noise of dozens of moments only roughly, and that noise changes with the parameters.
So the likelihood is Student's t, which lets the data say how noisy they are, and its scale is widened until it is no
surer of the parameters behind new runs than it has a right to be: temperature scaling (Guo and others 2017).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import fdtri, log_softmax

FREEDOM = 10
WIDEST = 30.0  # the largest factor on the variances


@dataclass(frozen=True, eq=False)
class Residuals:
    """All that the likelihood needs of moments less their emulated means, in outputs whose noise has variance one.

    Attributes:
        squares: Their sum of squares, each over its noise plus the emulator's own variance.
        log_determinants: Of those variances.
        outputs: How many were summed.
    """

    squares: np.ndarray
    log_determinants: np.ndarray
    outputs: int

    @classmethod
    def of(cls, residuals: np.ndarray, variances: np.ndarray) -> "Residuals":
        """From arrays (..., outputs) that broadcast."""
        squares = (residuals**2 / (1 + variances)).sum(axis=-1)
        return cls(squares, np.log1p(variances).sum(axis=-1), variances.shape[-1])

    def log_likelihood(self, widening: float) -> np.ndarray:
        """Up to a term that the parameters do not change."""
        return -((FREEDOM + self.outputs) * np.log1p(self.squares / (widening * FREEDOM)) + self.log_determinants) / 2


def calibrated_widening(batches: Sequence[Residuals]) -> float:
    """The factor on the variances, at least one, that best matches each run to its own point among its batch's.

    Args:
        batches: Each of shape (runs, points), with the point that made each run on the diagonal.
    """
    if not batches:
        return 1.0

    def loss(log_widening: float) -> float:
        matched = (np.trace(log_softmax(batch.log_likelihood(np.exp(log_widening)), axis=1)) for batch in batches)
        return log_widening**2 / 2 - sum(matched)  # where the runs say little, the first term keeps the factor at one

    return float(np.exp(minimize_scalar(loss, bounds=(0, np.log(WIDEST)), options={"xatol": 0.01}).x))


def largest_distance(outputs: int, tail: float) -> float:
    """The distance that data from the model exceed with probability `tail`."""
    return float(outputs * fdtri(outputs, FREEDOM, 1 - tail))
