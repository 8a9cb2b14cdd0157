"""The part of the prior that is still in play: a box in the prior's quantiles, with its corners cut off by slabs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.models.priors import Prior, Share

TAIL = 1e-3  # of the draws, beyond each side before the margin is added
MARGIN = 1.0  # standard deviations, for a network that is still rough
THINNEST = 1e-3  # the least share of its box that a region fills, so that drawing from it stays quick


@dataclass(frozen=True, eq=False)
class Region:
    low: np.ndarray
    high: np.ndarray
    directions: np.ndarray  # (parameters, slabs)
    limits: np.ndarray  # (2, slabs)

    @classmethod
    def whole(cls, parameters: int) -> "Region":
        return cls(np.zeros(parameters), np.ones(parameters), np.empty((parameters, 0)), np.empty((2, 0)))

    def holds(self, unit: np.ndarray) -> np.ndarray:
        places = unit @ self.directions
        in_slabs = ((self.limits[0] <= places) & (places <= self.limits[1])).all(axis=1)
        return in_slabs & ((self.low <= unit) & (unit <= self.high)).all(axis=1)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        found = np.empty((0, len(self.low)))
        while len(found) < n:
            points = self._in_box(rng)
            found = np.concatenate([found, points[self.holds(points)]])
        return found[:n]

    def share(self, rng: np.random.Generator) -> float:
        """Of the prior's mass."""
        return float(np.prod(self.high - self.low) * self.holds(self._in_box(rng)).mean())

    def _in_box(self, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self.low, self.high, (50_000, len(self.low)))

    def around(self, unit: np.ndarray, rng: np.random.Generator) -> "Region":
        """The part of this region that spans these draws, along each parameter and each of their principal axes.

        Regions only ever shrink, so the earlier simulations that fall in one are still uniform draws from it.
        """
        low, high = _span(unit)
        boxed = replace(self, low=np.maximum(self.low, low), high=np.minimum(self.high, high))
        axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(unit.T)))[1] / unit.std(axis=0)[:, None]
        cut = replace(
            boxed, directions=np.hstack([self.directions, axes]), limits=np.hstack([self.limits, _span(unit @ axes)])
        )
        return next((one for one in (cut, boxed) if one.holds(one._in_box(rng)).mean() >= THINNEST), self)

    def table(self, prior: Prior) -> pd.DataFrame:
        """A row for each cut: weights on the parameters' prior quantiles, and the bounds on their weighted sum."""
        weights = np.hstack([np.eye(len(prior)), self.directions])
        bounds = np.hstack([np.stack([self.low, self.high]), self.limits])
        return pd.DataFrame(np.vstack([weights, bounds]).T, columns=[*prior, "at least", "at most"])

    def narrow(self, prior: Prior) -> dict[str, Any]:
        """The priors that the box leaves. Shares depend on each other, so theirs stay whole."""
        marginals: Any = prior.items()
        return {
            name: one.cut(low, high)
            for (name, one), low, high in zip(marginals, *prior.from_unit(np.stack([self.low, self.high])), strict=True)
            if not isinstance(one, Share)
        }


def _span(places: np.ndarray) -> np.ndarray:
    return np.quantile(places, [TAIL, 1 - TAIL], axis=0) + np.outer([-MARGIN, MARGIN], places.std(axis=0))
