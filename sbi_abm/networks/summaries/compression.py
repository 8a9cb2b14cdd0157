"""A network that compresses many statistics of a series into two numbers for each parameter.

It is trained in front of a posterior, so that it keeps what a posterior needs (Radev et al., 2020). Its first half is
also held to the posterior mean (Fearnhead and Prangle, 2012), which gives the search of `scoring` a place to start.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from sbi_abm.files.sealed import Arrays
from sbi_abm.networks.embedding import GatedNetwork
from sbi_abm.networks.isolation import seeded
from sbi_abm.networks.mixture import AutoregressiveMixture
from sbi_abm.networks.optimise import Examples, optimise, usual_epochs

WIDTH = 96
MEAN_WEIGHT = 4.0  # of the squared error of the first half, beside the posterior's log density


class Compressor(nn.Module):
    """From (rows, features) to (rows, 2 x parameters)."""

    def __init__(self, features: int, parameters: int) -> None:
        super().__init__()
        self.body = GatedNetwork(features, WIDTH)
        self.exit = nn.Linear(WIDTH, 2 * parameters)

    def forward(self, features: Tensor) -> Tensor:
        return self.exit(self.body(features))

    def compress(self, features: np.ndarray) -> np.ndarray:
        with seeded(0), torch.inference_mode():
            return self(torch.as_tensor(features)).numpy()

    @classmethod
    def restore(cls, weights: Arrays) -> "Compressor":
        with seeded(0):
            compressor = cls(weights["body.entry.weight"].shape[1], len(weights["exit.bias"]) // 2)
            compressor.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return compressor


class _BeforeAPosterior(nn.Module):
    """What is trained. A row of targets holds theta's normal scores, then theta as the first half should give it."""

    def __init__(self, features: int, flat: list[bool]) -> None:
        super().__init__()
        self.compressor = Compressor(features, len(flat))
        self.posterior = AutoregressiveMixture(flat, 2 * len(flat), width=48)

    def loss(self, targets: Tensor, features: Tensor) -> Tensor:
        scores, theta = targets.chunk(2, dim=1)
        summaries = self.compressor(features)
        error = (summaries[:, : theta.shape[1]] - theta).square().sum(dim=1)
        return self.posterior.loss(scores, summaries.asinh()) + MEAN_WEIGHT * error


@dataclass(frozen=True)
class Rows:
    """Simulations to train on. The first `held_out` only validate."""

    scores: np.ndarray  # (rows, parameters)
    theta: np.ndarray  # the same, with mean zero and variance one
    features: np.ndarray  # (rows, features), float32
    held_out: int


def train_compressor(rows: Rows, flat: list[bool], seed: int) -> Compressor:
    """`flat` marks the parameters whose prior is flat."""
    count = len(rows.features)
    with seeded(seed):
        targets = torch.as_tensor(np.hstack([rows.scores, rows.theta]), dtype=torch.float32)
        examples = Examples(targets, torch.as_tensor(rows.features), rows.held_out)
        network = _BeforeAPosterior(rows.features.shape[1], flat)
        # The posterior is later trained on these same rows, so it matters here more than elsewhere not to overfit.
        decay = min(1.0, 20_000 / count)
        optimise(network, examples, usual_epochs(count), torch.device("cpu"), weight_decay=decay, stop_early=True)
    return network.compressor
