"""What a network is made from, and how it is made again from stored weights."""

from dataclasses import dataclass

import torch
from torch import nn

from sbi_abm.errors import unknown, whole_number
from sbi_abm.files.sealed import Arrays
from sbi_abm.networks.isolation import seeded
from sbi_abm.networks.mixture import AutoregressiveMixture
from sbi_abm.networks.optimise import Estimator

ESTIMATORS = ("mixture", "zuko_nice", "zuko_maf", "zuko_nsf", "maf", "nsf", "mdn")
NARROWEST = 8


@dataclass(frozen=True)
class Architecture:
    estimator: str
    outputs: int
    features: int
    width: int = 64
    flat: tuple[int, ...] = ()  # the outputs whose prior is flat, which only the mixture heeds

    def __post_init__(self) -> None:
        if self.estimator not in ESTIMATORS:
            raise unknown("estimator", self.estimator, ESTIMATORS)
        whole_number("width", self.width, NARROWEST)

    def build(self) -> Estimator:
        """A new estimator, with weights from torch's global generator."""
        if self.estimator == "mixture":
            flat = [output in self.flat for output in range(self.outputs)]
            return AutoregressiveMixture(flat, self.features, self.width)
        from sbi_abm.networks import from_sbi

        return from_sbi.build(self.estimator, self.outputs, self.features, self.width)

    def restore(self, weights: Arrays) -> Estimator:
        if self._fewest_weights() > sum(array.size for array in weights.values()):
            raise ValueError("its network is larger than its weights")
        with seeded(0):
            estimator = self.build()
            estimator.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return estimator.eval()

    def _fewest_weights(self) -> int:
        """So that a file cannot make its reader allocate out of proportion to its size."""
        if self.estimator != "mixture":
            return self.width * (self.width + self.features + self.outputs)
        return (self.width + self.outputs) * (self.features + self.outputs * (self.width // 2))


def weights_of(estimator: nn.Module) -> Arrays:
    return {name: tensor.cpu().numpy() for name, tensor in estimator.state_dict().items()}
