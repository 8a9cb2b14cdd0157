"""The part of the prior that is still in play: where every posterior so far has had its highest density.

Points are normal scores of theta, so the prior is N(0, I). A region may have any shape, and several pieces.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from sbi_abm.diagnostics.mixture import Mixture
from sbi_abm.methods.tempering import resample
from sbi_abm.models.priors import Marginal, Prior, Share

LogRatio = Callable[[np.ndarray], np.ndarray]  # of a posterior to the prior, at rows of scores

TAIL = 5e-4  # the share of a posterior's own draws that lie below its threshold
MARGIN = 2.0  # nats by which that threshold is then lowered, for a network that is still rough
LEAST_KEPT = 0.04  # of the last region: a network that would cut deeper has seen too few rows near the data
POOL = 30_000  # weighted points that stand for a region
COMPONENTS = 8
FROM_THE_PRIOR = 0.05  # of the pool, which bounds the weights
BOX_MARGIN = 0.1  # of the pool's span, on each side


@dataclass(frozen=True, eq=False)
class Region:
    """Regions only ever shrink, so the earlier simulations that fall in one are still draws from the prior within it.

    Attributes:
        cuts: Each posterior's log ratio with its threshold, newest first.
        points: With `weights`, an importance sample of the prior within the region.
        share: Of the prior's mass.
    """

    cuts: tuple[tuple[LogRatio, float], ...] = ()
    points: np.ndarray | None = None
    weights: np.ndarray | None = None
    share: float = 1.0

    def holds(self, scores: np.ndarray) -> np.ndarray:
        inside = np.ones(len(scores), bool)
        for log_ratio, threshold in self.cuts:
            if inside.any():
                inside[inside] = log_ratio(scores[inside]) >= threshold
        return inside

    def around(self, log_ratio: LogRatio, draws: np.ndarray, rng: np.random.Generator, doubt: float = 0) -> "Region":
        """The part of this region where a posterior, of which these are draws, has nearly all its mass.

        The cut lies `doubt` nats lower, for a posterior that a later one may contradict.
        """
        earlier = self.sample(POOL // 3, rng) if self.cuts else rng.standard_normal((POOL // 3, draws.shape[1]))
        ratios = log_ratio(earlier)
        threshold = min(
            np.quantile(log_ratio(draws), TAIL, method="lower") - MARGIN,
            np.quantile(ratios, 1 - LEAST_KEPT, method="lower"),
        )
        threshold -= doubt
        region = Region(((log_ratio, float(threshold)), *self.cuts), share=self.share)
        guide = np.concatenate([draws[:500], earlier[ratios >= threshold][:2500]])
        rough = region._pooled(guide, widening=2.0, rng=rng)
        return region._pooled(rough.sample(3000, rng), widening=1.5, rng=rng)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draws from the prior within the region. A few may repeat, which does no harm on fresh shocks."""
        assert self.points is not None and self.weights is not None
        return self.points[resample(self.weights, n, rng)]

    def box(self, prior: Prior) -> dict[str, Marginal]:
        """The priors cut to a box around the region. Shares depend on each other, so theirs stay whole."""
        if self.points is None:
            return {}
        lowest = ndtr(self.points.min(axis=0))
        highest = ndtr(self.points.max(axis=0))
        margin = BOX_MARGIN * (highest - lowest)
        corners = np.stack([lowest - margin, highest + margin])
        lows, highs = prior.from_unit(corners.clip(0, 1))
        lows = np.where(corners[0] > 0, lows, prior.low)
        highs = np.where(corners[1] < 1, highs, prior.high)
        return {
            name: one.cut(float(low), float(high))
            for (name, one), low, high in zip(prior.items(), lows, highs, strict=True)
            if not isinstance(one, Share)
        }

    def _pooled(self, guide: np.ndarray, widening: float, rng: np.random.Generator) -> "Region":
        """With points from a Gaussian mixture that is fitted to `guide` and then widened."""
        dimension = guide.shape[1]
        centre = guide.mean(axis=0)
        spread = guide.std(axis=0) + 1e-9
        fitted = Mixture.fit((guide - centre) / spread, COMPONENTS, floor=1e-4)
        prior = Mixture(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None])
        proposal = Mixture(
            np.append((1 - FROM_THE_PRIOR) * fitted.weights, FROM_THE_PRIOR),
            np.concatenate([centre + fitted.means * spread, prior.means]),
            np.concatenate([widening * fitted.covariances * np.outer(spread, spread), prior.covariances]),
        )
        points = proposal.sample(POOL, rng)
        points = points[self.holds(points)]
        weights = np.exp(prior.log_density(points) - proposal.log_density(points))
        share = min(float(weights.sum() / POOL), self.share)  # only the estimate's noise could make it grow
        return replace(self, points=points, weights=weights, share=share)
