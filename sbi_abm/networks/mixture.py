"""The default estimator: each output in turn is a mixture of normals, given the features and the outputs before it.

    q(z | x) = prod_j sum_k w_jk N(z_j; m_jk, s_jk),    with w, m and s from a network of x and z_1 ... z_(j-1)

This is RNADE (Uria, Murray and Larochelle, 2013) with a small network, a head, for each output. It parts modes and
follows ridges, and a draw costs one pass through it.

Outputs come and go as normal scores. Under a flat prior, though, a posterior is a likelihood cut off at the bounds,
which normal scores would bend out of shape. So a `flat` output is modelled on the prior's own uniform scale, by normals
that are cut off there too. "Values" below are on that scale where it applies, and are normal scores elsewhere.

Rows run along the last axis, where elementwise work vectorises.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from sbi_abm.networks.embedding import GatedNetwork

COMPONENTS = 6
BOUND = math.sqrt(3)  # a uniform between -BOUND and BOUND has unit variance, as a normal score has
NO_BOUND = 1e4  # finite, because infinity has no gradient
FARTHEST = 3.7  # standard deviations that a component may lie beyond a bound, or rounding would lose its mass within
LEAST_MASS = 1e-5  # for one that is also absurdly wide
LOG_PRECISIONS = (-4.0, 10.0)  # these limits and the next keep absurd features from overflowing
LARGEST_RESIDUAL = 10.0
STRAIGHT = 3.0  # features arrive through asinh, which bends them beyond one spread; this unbends that many
ROOT_HALF = math.sqrt(0.5)
ALMOST_ONE = 1 - 1e-7


def as_features(values: np.ndarray) -> np.ndarray:
    """The features that the mixture reads as exactly these values, of about unit size."""
    return np.arcsinh(STRAIGHT * np.sinh(values / STRAIGHT))


class AutoregressiveMixture(nn.Module):
    """Each output has a rough location and precision (1 / sd). Its head models the residual that these leave."""

    flat: Tensor
    bounds: Tensor
    earlier: Tensor

    def __init__(self, flat: Sequence[bool], features: int, width: int) -> None:
        super().__init__()
        outputs = len(flat)
        hidden = width // 2
        self.embedding_net = GatedNetwork(features, width)
        self.rough = nn.Linear(width, 2 * outputs)
        nn.init.zeros_(self.rough.weight)
        nn.init.zeros_(self.rough.bias)
        # Straight lines, which a network is slow to learn exactly: from the features, and from the earlier outputs.
        self.feature_slopes = nn.Parameter(torch.zeros(outputs, features))
        self.output_slopes = nn.Parameter(torch.zeros(outputs, outputs))

        self.context = nn.Linear(width, outputs * hidden)
        self.first_weight = _weights(outputs, hidden, 2 * outputs)  # it reads each earlier value and residual
        self.middle_weight = _weights(outputs, hidden, hidden)
        self.middle_bias = nn.Parameter(torch.zeros(outputs, hidden, 1))
        self.last_weight = _weights(outputs, 3 * COMPONENTS, hidden, gain=0.1)
        logits = torch.zeros(COMPONENTS)
        means = torch.linspace(-1, 1, COMPONENTS)
        log_precisions = torch.full((COMPONENTS,), 0.3)
        self.last_bias = nn.Parameter(torch.cat([logits, means, log_precisions]).repeat(outputs, 1)[..., None])

        earlier = torch.ones(outputs, outputs).tril(-1).repeat_interleave(2, dim=1)
        self.register_buffer("earlier", earlier[:, None], persistent=False)
        self.register_buffer("flat", torch.tensor(flat, dtype=torch.bool)[:, None], persistent=False)
        self.register_buffer("bounds", torch.where(self.flat, BOUND, NO_BOUND), persistent=False)

    def loss(self, scores: Tensor, features: Tensor) -> Tensor:
        """Minus the log density, (rows,), of `scores`, (rows, outputs), given `features`, (rows, features)."""
        location, log_precision, context = self._read(features)
        scores = scores.T.contiguous()
        values = torch.where(self.flat, BOUND * torch.erf(ROOT_HALF * scores), scores)
        location = torch.addmm(location, self.output_slopes.tril(-1), values - location)
        precision = log_precision.exp()
        residuals = (values - location) * precision

        seen = torch.stack([values, residuals.clamp(-LARGEST_RESIDUAL, LARGEST_RESIDUAL)], dim=1).flatten(0, 1)
        hidden = torch.addmm(context, (self.first_weight * self.earlier).flatten(0, 1), seen)
        logits, means, log_precisions = self._heads(hidden.unflatten(0, (len(values), -1)), slice(None))

        units = ROOT_HALF * log_precisions.exp()  # those of the error function
        low = (((-self.bounds - location) * precision)[:, None] - means) * units
        high = (((self.bounds - location) * precision)[:, None] - means) * units
        too_far = (low - ROOT_HALF * FARTHEST).relu() - (-ROOT_HALF * FARTHEST - high).relu()
        masses = (torch.erf(high - too_far) - torch.erf(low - too_far)) / 2
        distances = ((residuals[:, None] - means) * units - too_far).square()
        components = logits.log_softmax(dim=1) + log_precisions - distances - masses.clamp(min=LEAST_MASS).log()
        over_values = components.logsumexp(dim=1) + log_precision - math.log(2 * math.pi) / 2
        log_jacobian = self.flat * (math.log(2 * BOUND**2 / math.pi) - scores.square()) / 2
        return -(over_values + log_jacobian).sum(dim=0)

    def sample(self, sample_shape: Sequence[int], features: Tensor, paired: bool = False) -> Tensor:
        """Scores (*sample_shape, rows, outputs), as sbi's estimators give them. A row is read once for its draws."""
        locations, log_precisions, contexts = (part[..., None] for part in self._read(features))
        outputs = len(locations)
        shape = (len(features), math.prod(sample_shape))
        noise = (1, shape[1]) if paired else shape
        seen = features.new_empty(2 * outputs, *shape)
        gaps = features.new_empty(outputs, *shape)  # from each rough location to its value
        for j, context in enumerate(contexts.chunk(outputs)):
            hidden = torch.tensordot(self.first_weight[j, :, : 2 * j], seen[: 2 * j], 1).add_(context) if j else context
            head = self._heads(hidden.flatten(1)[None], slice(j, j + 1))
            mean, log_precision = _pick_component(head, shape, torch.rand(noise))
            location = locations[j] + torch.tensordot(self.output_slopes[j, :j], gaps[:j], 1)
            precision = log_precisions[j].exp()
            centre = location + mean / precision
            value = _truncated_normal(centre, precision * log_precision.exp(), self.bounds[j], torch.rand(noise))
            seen[2 * j] = value
            seen[2 * j + 1] = ((value - location) * precision).clamp_(-LARGEST_RESIDUAL, LARGEST_RESIDUAL)
            gaps[j] = value - locations[j]
        values = seen[0::2]
        scores = torch.where(self.flat[..., None], _inverse_erf(values / BOUND) / ROOT_HALF, values)
        return scores.permute(2, 1, 0).reshape(*sample_shape, len(features), outputs)

    def _read(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each output's rough location and log precision, and the features' share of each head's first layer."""
        features = STRAIGHT * torch.asinh(features.sinh() / STRAIGHT)
        embedded = self.embedding_net(features).T
        location, log_precision = torch.addmm(self.rough.bias[:, None], self.rough.weight, embedded).chunk(2)
        location = torch.addmm(location, self.feature_slopes, features.T)
        context = torch.addmm(self.context.bias[:, None], self.context.weight, embedded)
        return location, log_precision.clamp(*LOG_PRECISIONS), context

    def _heads(self, hidden: Tensor, outputs: slice) -> tuple[Tensor, Tensor, Tensor]:
        """From first layers to the residuals' logits, means and log precisions, each (outputs, components, rows)."""
        in_place = not torch.is_grad_enabled()
        hidden = torch.baddbmm(self.middle_bias[outputs], self.middle_weight[outputs], silu(hidden, in_place))
        mixtures = torch.baddbmm(self.last_bias[outputs], self.last_weight[outputs], silu(hidden, in_place))
        logits, means, log_precisions = mixtures.chunk(3, dim=1)
        return logits, means, log_precisions.clamp(*LOG_PRECISIONS)


def _weights(heads: int, outputs: int, inputs: int, gain: float = 1.0) -> nn.Parameter:
    """A linear layer's weights for each head, started as torch starts them."""
    return nn.Parameter(gain * torch.empty(heads, outputs, inputs).uniform_(-1, 1) / math.sqrt(inputs))


def _pick_component(head: Sequence[Tensor], shape: tuple[int, int], uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """For each of (rows, draws), the mean and log precision of one of a head's components, chosen by its weight."""
    logits, means, log_precisions = (part.view(COMPONENTS, shape[0], -1) for part in head)
    weights = (logits - logits.amax(dim=0)).exp_()
    cumulative = torch.tensordot(weights.new_ones(COMPONENTS, COMPONENTS).tril(), weights, 1)  # quicker than cumsum
    place = uniforms * cumulative[-1]
    chosen = (place - cumulative[:-1]).sign_().relu_().sum(dim=0, keepdim=True).long()  # how many lie below it
    return means.expand(-1, *shape).gather(0, chosen)[0], log_precisions.expand(-1, *shape).gather(0, chosen)[0]


def _truncated_normal(mean: Tensor, precision: Tensor, bound: Tensor, uniforms: Tensor) -> Tensor:
    """Draws between -bound and bound, by inverting the distribution function."""
    limit = bound + FARTHEST / precision
    mean = mean.clamp(-limit, limit)
    units = ROOT_HALF * precision
    low = torch.erf((-bound - mean) * units)
    high = torch.erf((bound - mean) * units)
    draws = mean + _inverse_erf(torch.lerp(low, high, uniforms)) / units
    return draws.clamp_(-bound, bound)


def _inverse_erf(values: Tensor) -> Tensor:
    return values.clamp(-ALMOST_ONE, ALMOST_ONE).erfinv_()
