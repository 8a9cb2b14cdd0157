"""The density of the next move given theta and the past: sbi's mixture density network, on an embedding in two towers.

    mixture = linear(gates(linear(a(theta) * b(past))))

Because theta and the past meet only in that product, a series goes through its tower once, and its likelihood under
many thetas is then two small matrix products. That makes it affordable to check hundreds of posteriors. The gates let
the next move blend between rules, as it does where agents switch.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sbi.neural_nets.estimators.mixture_density_estimator import MixtureDensityEstimator, MultivariateGaussianMDN
from torch import Tensor, nn

from sbi_abm.kernels.compiler import cached
from sbi_abm.kernels.maths import exp, log_of_positive

f32 = np.float32
WIDTH, RANK, GATES, COMPONENTS = 64, 32, 12, 3
STEPS_AT_ONCE, THETAS_AT_ONCE = 512, 16  # so that the mixtures stay in cache


class Tower(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.straight = nn.Linear(features, RANK)
        self.curved = nn.Sequential(
            nn.Linear(features, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, RANK)
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.straight(features) + self.curved(features)


class Towers(nn.Module):
    """Takes theta's columns, then the past's."""

    def __init__(self, parameters: int, features: int) -> None:
        super().__init__()
        self.columns = [parameters, features]
        self.theta, self.past = Tower(parameters), Tower(features)
        self.gates = nn.Linear(RANK, 2 * GATES)

    def forward(self, inputs: Tensor) -> Tensor:
        theta, past = inputs.split(self.columns, dim=-1)
        return nn.functional.glu(self.gates(self.theta(theta) * self.past(past)))


def build(parameters: int, features: int) -> Any:
    mixture = MultivariateGaussianMDN(
        1, GATES, GATES, COMPONENTS, nn.Identity(), epsilon=1e-12, custom_initialization=True
    )
    return MixtureDensityEstimator(
        mixture, torch.Size([1]), torch.Size([parameters + features]), Towers(parameters, features)
    )


def encode(unit: np.ndarray) -> np.ndarray:
    """The prior's quantiles, with mean zero and variance one. Under a uniform prior they are linear in theta."""
    return ((unit - 0.5) * np.sqrt(12)).astype(f32)


def summed(estimator: Any, targets: np.ndarray, features: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """For one series: the estimator's log density, summed over its steps, as a function of rows of encoded theta."""
    towers, add_densities = estimator.embedding_net, cached(_add_densities)
    heads = [estimator.net._logits_layer, estimator.net._means_layer, estimator.net._unconstrained_diagonal_layer]
    with torch.inference_mode():
        weights = torch.cat([head.weight for head in heads])[None]
        biases = torch.cat([head.bias for head in heads]).numpy()
        pasts = [part.T.contiguous() for part in towers.past(torch.as_tensor(features)).split(STEPS_AT_ONCE)]

    @torch.inference_mode()
    def evaluate(theta: np.ndarray) -> np.ndarray:
        totals, readers = np.zeros(len(theta)), towers.theta(torch.as_tensor(theta))[:, None] * towers.gates.weight
        for first in range(0, len(theta), THETAS_AT_ONCE):
            rows = slice(first, first + THETAS_AT_ONCE)
            for piece, past in enumerate(pasts):
                hidden = nn.functional.glu((readers[rows] @ past).add_(towers.gates.bias[:, None]), dim=1)
                add_densities((weights @ hidden).numpy(), biases, targets[piece * STEPS_AT_ONCE :], totals[rows])
        return totals - len(targets) * np.log(2 * np.pi) / 2

    return evaluate


def _add_densities(mixtures: np.ndarray, biases: np.ndarray, targets: np.ndarray, totals: np.ndarray) -> None:
    """`mixtures` is (thetas, outputs, steps): each component's logit, then each one's mean, then its raw precision."""
    steps = mixtures.shape[2]
    roots, work = np.empty((COMPONENTS, steps), f32), np.empty((4, steps), f32)
    top_logit, top_height, weight, density = work[0], work[1], work[2], work[3]
    for row in range(len(mixtures)):
        for t in range(steps):
            top_logit[t], top_height[t], weight[t], density[t] = -np.inf, -np.inf, 0, 0
        for k in range(COMPONENTS):
            logits, means, raw = mixtures[row, k], mixtures[row, COMPONENTS + k], mixtures[row, 2 * COMPONENTS + k]
            root, logit_bias, mean_bias, raw_bias = roots[k], biases[k], biases[COMPONENTS + k], biases[-COMPONENTS + k]
            for t in range(steps):
                value = raw[t] + raw_bias
                small = exp(-abs(value))  # softplus, exact also where 1 + small rounds to 1
                root[t] = max(value, f32(0)) + (log_of_positive(f32(1) + small) if small > f32(1e-4) else small)
            for t in range(steps):
                logits[t] += logit_bias
                means[t] = logits[t] - f32(0.5) * (root[t] * (targets[t] - means[t] - mean_bias)) ** 2
            for t in range(steps):
                top_logit[t], top_height[t] = max(top_logit[t], logits[t]), max(top_height[t], means[t])
        for k in range(COMPONENTS):
            logits, heights, root = mixtures[row, k], mixtures[row, COMPONENTS + k], roots[k]
            for t in range(steps):
                weight[t] += exp(logits[t] - top_logit[t])
                density[t] += exp(heights[t] - top_height[t]) * root[t]
        total = f32(0)
        for t in range(steps):
            total += log_of_positive(density[t] / weight[t] + f32(1e-37)) + top_height[t] - top_logit[t]
        totals[row] += total
