"""A posterior in sbi's own terms. It samples and evaluates densities, but has no gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sbi.inference import DirectPosterior
from sbi.neural_nets.estimators.base import ConditionalDensityEstimator
from torch import Tensor
from torch.distributions import Distribution, constraints

from sbi_abm.models.priors import Prior
from sbi_abm.networks.density import Density

Sample = Callable[[np.ndarray, int, int], np.ndarray]  # moments, n, seed -> (rows, n, parameters)
LogProb = Callable[[np.ndarray, np.ndarray], np.ndarray]  # theta, moments -> (rows,)


class TorchPrior(Distribution):
    def __init__(self, prior: Prior) -> None:
        super().__init__(event_shape=torch.Size([len(prior)]), validate_args=False)
        self.prior = prior

    @property
    def support(self) -> Any:
        low, high = (torch.as_tensor(bound).float() for bound in (self.prior.low, self.prior.high))
        return constraints.independent(constraints.interval(low, high), 1)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return torch.as_tensor(self.prior.from_unit(torch.rand(*sample_shape, len(self.prior)).numpy())).float()

    def log_prob(self, value: Tensor) -> Tensor:
        return torch.as_tensor(self.prior.log_prob(value.detach().numpy())).float()


class OverTheta(ConditionalDensityEstimator):
    """The networks with both transforms around them."""

    def __init__(self, density: Density, moments: int, sample: Sample, log_prob: LogProb) -> None:
        shapes = torch.Size([density.architecture.outputs]), torch.Size([moments])
        super().__init__(torch.nn.ModuleList(density.networks), *shapes)
        self._sample = sample
        self._log_prob = log_prob

    def log_prob(self, input: Tensor, condition: Tensor, **kwargs: object) -> Tensor:
        batch = torch.broadcast_shapes(input.shape[:-1], condition.shape[:-1])
        theta, moments = (values.detach().expand(*batch, -1).flatten(0, -2).numpy() for values in (input, condition))
        return torch.as_tensor(self._log_prob(theta, moments)).float().view(batch)

    def loss(self, input: Tensor, condition: Tensor, **kwargs: object) -> Tensor:
        return -self.log_prob(input, condition)

    def sample(self, sample_shape: torch.Size, condition: Tensor, **kwargs: object) -> Tensor:
        n, seed = torch.Size(sample_shape).numel(), int(torch.randint(2**31, ()))
        draws = self._sample(condition.numpy(), n, seed)
        return torch.as_tensor(draws).float().transpose(0, 1).reshape(*sample_shape, len(draws), -1)


def to_sbi(prior: Prior, estimator: OverTheta) -> DirectPosterior:
    return DirectPosterior(estimator, TorchPrior(prior), enable_transform=False)
