"""The density of theta's normal scores given features: an ensemble of networks, with numpy going in and coming out.

Features are an array (rows, moments + 1): the scaled moments, then the series' length. Beside them goes `hidden`,
which marks the moments that a row does not show.
"""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sbi_abm.errors import unknown, whole_number
from sbi_abm.files.sealed import Arrays, Record, under, within
from sbi_abm.networks.network import Architecture, find_device, seeded, weights_of
from sbi_abm.networks.optimise import Examples, optimise, optimise_with_sbi, usual_epochs
from sbi_abm.simulation import seeding
from sbi_abm.simulation.workers import require_memory

BATCH = 8192  # draws in one pass through the network: few enough to stay in cache
WHOLE_ROWS = 0.5  # the share of training rows that keep every moment
TRAINERS = ("fast", "sbi")


@dataclass(frozen=True, eq=False)
class Density:
    architecture: Architecture
    networks: tuple[Any, ...]  # more than one is an ensemble, weighted equally
    masking: bool  # whether moments may be hidden

    def sample(self, features: np.ndarray, hidden: np.ndarray, n: int, seed: int) -> np.ndarray:
        """Float32 scores (rows, n, parameters). Adding rows changes no earlier row's draws."""
        inputs = _masked(torch.as_tensor(features), torch.as_tensor(hidden))
        together = int(np.clip(BATCH // n, 1, 64))
        padded = torch.nn.functional.pad(inputs, (0, 0, 0, -len(inputs) % together))  # same shapes, same rounding
        scores = np.empty((len(padded), n, self.architecture.outputs), np.float32)
        passes = max(len(self.networks), -(-n // BATCH))
        passes += -passes % len(self.networks)
        with seeded(seeding.integer(seed, "draws"), threads=1), torch.inference_mode():
            for start in range(0, len(padded), together):
                for turn in range(min(passes, n)):
                    place = scores[start : start + together, turn::passes]
                    network = self.networks[turn % len(self.networks)]
                    place[:] = network.sample((place.shape[1],), padded[start : start + together]).swapaxes(0, 1)
        return scores[: len(inputs)]

    def log_prob(self, scores: np.ndarray, features: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """Row by row; one row of scores or of features serves every row of the other."""
        rows = max(len(scores), len(features))
        targets = torch.as_tensor(scores, dtype=torch.float32).expand(rows, -1)
        inputs = _masked(torch.as_tensor(features), torch.as_tensor(hidden)).expand(rows, -1)
        with torch.inference_mode():
            pairs = list(zip(targets.split(BATCH), inputs.split(BATCH), strict=True))
            each = torch.stack([torch.cat([-network.loss(*pair) for pair in pairs]) for network in self.networks])
        return each.logsumexp(dim=0).numpy() - np.log(len(self.networks))

    def to_record(self) -> Record:
        header = {"architecture": asdict(self.architecture), "members": len(self.networks), "masking": self.masking}
        arrays: Arrays = {}
        for member, network in enumerate(self.networks):
            arrays |= under(f"network{member}", weights_of(network))
        return header, arrays

    @classmethod
    def from_record(cls, header: dict, arrays: Arrays) -> "Density":
        architecture = Architecture(**header["architecture"])
        networks = tuple(architecture.restore(within(f"network{i}", arrays)) for i in range(header["members"]))
        return cls(architecture, networks, header["masking"])

    def __reduce__(self) -> tuple:
        return Density.from_record, self.to_record()


def train_density(
    scores: np.ndarray,
    features: np.ndarray,
    held_out: int,
    seed: int,
    *,
    estimator: str | None = None,
    trainer: str = "fast",
    epochs: int | None = None,
    width: int = 64,
    members: int = 1,
    masking: bool = True,
    device: str = "cpu",
) -> tuple[Density, list[dict]]:
    """The trained density and its losses by epoch, from float32 rows of which the first `held_out` only validate."""
    if trainer not in TRAINERS:
        raise unknown("trainer", trainer, TRAINERS)
    where = find_device(device)
    epochs = None if epochs is None else whole_number("epochs", epochs)
    members = whole_number("members", members)
    moments = features.shape[1] - 1
    parameters = scores.shape[1]
    examples = Examples(torch.as_tensor(scores), torch.as_tensor(features), held_out, partial(_hide_at_random, masking))
    architecture = Architecture(
        estimator or Architecture.usual_estimator(parameters), parameters, 2 * moments + 1, width
    )
    require_memory(1000 * width**2 * members, "Networks this wide, in training,")
    networks = []
    for member in range(members):
        # A network this small gains little from more threads, and on a shared machine loses much.
        with seeded(seeding.integer(seed, f"network {member}"), threads=1, device=where):
            networks.append(architecture.build())
            if trainer == "sbi":
                history = optimise_with_sbi(networks[-1], examples, epochs, where)
            else:
                history = optimise(networks[-1], examples, epochs or usual_epochs(len(scores)), where)
    return Density(architecture, tuple(networks), masking), history


def _masked(features: Tensor, hidden: Tensor) -> Tensor:
    """The network's input: hidden moments become zero, and the mask follows."""
    return torch.cat([features[:, :-1] * ~hidden, features[:, -1:], hidden], dim=1)


def _hide_at_random(masking: bool, features: Tensor) -> Tensor:
    """Most masked rows lose a moment or two, as most queries do, but every subset occurs."""
    whole, rate = torch.rand(2, len(features), 1)
    hidden = (torch.rand(len(features), features.shape[1] - 1) < rate**2) & (whole > WHOLE_ROWS) & masking
    return _masked(features, hidden.to(features.device))
