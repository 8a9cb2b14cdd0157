"""A distance for ABC that is learnt from the simulations (Fearnhead and Prangle 2012).

Of dozens of moments, most are noise to any one model, and their chance misses decide which simulations are nearest.
Regressing the parameters on the moments finds the few combinations that matter. The plain distance keeps a small
part, for what a plane cannot see, such as two modes that mirror each other.
"""

from dataclasses import dataclass

import numpy as np

from sbi_abm.methods.distance import root
from sbi_abm.moments.covariance import covariance

ROWS_A_MOMENT = 20  # with fewer, the regression would fit their noise, and overstate what it knows
KEPT = 0.8  # the share of the rows that it is fitted to; the furthest would bend it
DRAWS_A_REGRESSOR = 50  # each regressor adds to the error of the adjustment


@dataclass(frozen=True, eq=False)
class Summary:
    """New axes for the offsets of moments from the data's.

    Attributes:
        axes: A square matrix. `offsets @ axes` has the distance as its norm, and the most telling columns first.
        telling: How many columns say more about the parameters than chance would.
    """

    axes: np.ndarray
    telling: int

    @classmethod
    def plain(cls, moments: int) -> "Summary":
        return cls(np.eye(moments), moments)

    @classmethod
    def learnt(cls, points: np.ndarray, offsets: np.ndarray) -> "Summary":
        """From parameters, as scores or in the unit cube, and their offsets (rows, moments). Plain if those are few."""
        parameters = points.shape[1]
        moments = offsets.shape[1]
        rows = np.argsort(np.linalg.norm(offsets, axis=1))[: int(KEPT * len(offsets))]
        if len(rows) < max(ROWS_A_MOMENT * moments, 3 * parameters):
            return cls.plain(moments)
        points = points[rows] - points[rows].mean(axis=0)
        offsets = offsets[rows] - offsets[rows].mean(axis=0)
        slopes = np.linalg.lstsq(offsets, points)[0]
        slopes = slopes @ root(covariance(points - offsets @ slopes), inverse=True).T  # in posterior deviations

        spread = offsets.T @ offsets / len(rows)
        signals, directions = np.linalg.eigh(slopes.T @ spread @ slopes)
        chance = (np.sqrt(parameters) + np.sqrt(moments) + 2) ** 2 / len(rows)  # the largest that pure noise gives
        slopes = slopes @ directions[:, signals > chance]

        axes = root(slopes @ slopes.T + np.eye(moments) / np.trace(spread)).T
        principal = np.linalg.eigh(axes.T @ spread @ axes)[1]
        return cls(axes @ principal[:, ::-1], slopes.shape[1])

    def distances(self, offsets: np.ndarray) -> np.ndarray:
        return np.linalg.norm(offsets @ self.axes, axis=1)

    def regressors(self, offsets: np.ndarray, draws: float) -> np.ndarray:
        """The telling columns, and as many more as so many effective `draws` can afford."""
        return offsets @ self.axes[:, : self.telling + int(draws // DRAWS_A_REGRESSOR)]
