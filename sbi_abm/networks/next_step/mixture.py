"""What the network predicts: a mixture of normals for each step, with its density, ranks, quantiles and draws.

Normals have thin far tails, and a currency that loses its peg moves by a hundred standard deviations. So a mixture may
give a small weight to a wild day, which is a wide Student t with three degrees of freedom.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from sbi_abm.networks.isolation import seeded

WILD_WIDTH = 4.0
WILD_REACH = 100.0  # beyond any quantile of a wild day that is asked for
TOLERANCE = 1e-4  # of a quantile, as a normal score
MOST_ITERATIONS = 60
FAINTEST = -80.0  # a log density; a lower one would be a denormal number, which is slow


@dataclass(frozen=True, eq=False)
class Mixture:
    """Each tensor is (components, *shape). Values, in and out, are arrays that broadcast to the shape."""

    log_weights: Tensor
    means: Tensor
    precisions: Tensor  # 1 / sd
    wild: float = 0.0  # the chance of a wild day

    @seeded(0)
    def pooled(self, log_weights: np.ndarray | None = None) -> "Mixture":
        """The mixture over the shape's first axis, with equal weights or with these, which need not sum to one."""
        weights = self.log_weights if log_weights is None else self.log_weights + _tensor(log_weights)
        return replace(
            self,
            log_weights=weights.flatten(0, 1).log_softmax(dim=0).clamp(min=FAINTEST / 2),
            means=self.means.flatten(0, 1),
            precisions=self.precisions.flatten(0, 1),
        )

    @seeded(0)
    def log_density(self, values: np.ndarray) -> np.ndarray:
        at = _tensor(values)
        heights = self.log_weights + self.precisions.log() - self._scores(at).square() / 2
        usual = heights.logsumexp(dim=0) - math.log(2 * math.pi) / 2
        if self.wild:
            usual = torch.logaddexp(usual + math.log1p(-self.wild), (self.wild * _wild_density(at)).log())
        return usual.double().numpy()

    @seeded(0)
    def cdf(self, values: np.ndarray) -> np.ndarray:
        return self._cdf_and_density(_tensor(values))[0].double().numpy()

    @seeded(0)
    def quantile(self, share: float) -> np.ndarray:
        """By Newton's method on the normal score of the cdf, which is nearly straight, and by bisection at need."""
        target = float(ndtri(share))
        own = self.means + target / self.precisions
        low = own.amin(dim=0).clamp(max=-WILD_REACH if self.wild else math.inf)
        high = own.amax(dim=0).clamp(min=WILD_REACH if self.wild else -math.inf)
        guess = (self.log_weights.exp() * own).sum(dim=0).flatten()
        low, high = low.flatten(), high.flatten()
        parts = [part.flatten(1) for part in (self.log_weights, self.means, self.precisions)]
        found = guess.clone()
        open_places = torch.arange(len(guess))
        for _ in range(MOST_ITERATIONS):
            cdf, density = Mixture(parts[0], parts[1], parts[2], self.wild)._cdf_and_density(guess)
            score = torch.special.ndtri(cdf.clamp(1e-7, 1 - 1e-7))
            low = torch.where(score < target, guess, low)
            high = torch.where(score < target, high, guess)
            newton = guess - (score - target) * (-score.square() / 2).exp() / math.sqrt(2 * math.pi) / density
            found[open_places] = guess
            guess = torch.where((low < newton) & (newton < high), newton, (low + high) / 2)
            is_open = (score - target).abs() > TOLERANCE
            if not is_open.any():
                break
            if not is_open.all():
                open_places, guess, low, high = (part[is_open] for part in (open_places, guess, low, high))
                parts = [part[:, is_open] for part in parts]
        return found.view(own.shape[1:]).double().numpy()

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """An array (2, *shape): draws, and the same with a usual draw in the place of each wild day."""
        log_weights, means, precisions = (part.numpy() for part in (self.log_weights, self.means, self.precisions))
        shape = means.shape[1:]
        chosen = (np.exp(log_weights[:-1]).cumsum(axis=0) < rng.random(shape)).sum(axis=0, keepdims=True)
        mean, precision = (np.take_along_axis(part, chosen, axis=0)[0] for part in (means, precisions))
        draws = mean + rng.standard_normal(shape) / precision
        is_wild = rng.random(shape) < self.wild
        both = np.stack([draws, draws])
        both[0, is_wild] = WILD_WIDTH * rng.standard_t(3, is_wild.sum())
        return both

    def _scores(self, values: Tensor) -> Tensor:
        return (values - self.means) * self.precisions

    def _cdf_and_density(self, values: Tensor) -> tuple[Tensor, Tensor]:
        scores = self._scores(values).clamp(-8, 8)
        weights = self.log_weights.exp()
        cdf = (weights * torch.erfc(-scores / math.sqrt(2))).sum(dim=0) / 2
        density = (weights * self.precisions * (-scores.square() / 2).exp()).sum(dim=0) / math.sqrt(2 * math.pi)
        if not self.wild:
            return cdf.clamp(max=1), density
        return cdf.lerp(_wild_cdf(values), self.wild).clamp(max=1), density.lerp(_wild_density(values), self.wild)


def _wild_density(values: Tensor) -> Tensor:
    width = WILD_WIDTH * math.sqrt(3)
    return 2 / (math.pi * width * (1 + (values / width).square()).square())


def _wild_cdf(values: Tensor) -> Tensor:
    ratio = values.double() / (WILD_WIDTH * math.sqrt(3))
    return (0.5 + (ratio.atan() + ratio / (1 + ratio.square())) / math.pi).float()


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
