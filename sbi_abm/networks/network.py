"""sbi's density estimators behind a residual embedding. Both inputs arrive standardised, so sbi scales nothing."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from sbi import neural_nets
from torch import Tensor, nn

from sbi_abm.errors import InputError, unknown, whole_number
from sbi_abm.files.sealed import Arrays
from sbi_abm.networks.couplings import CouplingFlow

ESTIMATORS = ("zuko_nice", "zuko_maf", "zuko_nsf", "maf", "nsf", "mdn")


class Embedding(nn.Module):
    """Two residual blocks. Their gates multiply inputs, which lets a mask or a length modulate a moment."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.entry = nn.Linear(features, width)
        self.gates = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(2))
        self.mixes = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.exit = nn.Linear(width, width // 2)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.entry(features)
        for gate, mix in zip(self.gates, self.mixes, strict=True):
            switch, value = gate(hidden).chunk(2, dim=-1)
            hidden = hidden + mix(nn.functional.silu(switch) * value)
        return self.exit(hidden)


@dataclass(frozen=True)
class Architecture:
    estimator: str
    outputs: int
    features: int
    width: int = 64

    def __post_init__(self) -> None:
        if self.estimator not in ESTIMATORS:
            raise unknown("estimator", self.estimator, ESTIMATORS)
        whole_number("width", self.width, 8)

    @staticmethod
    def usual_estimator(outputs: int) -> str:
        """Affine couplings sample quickest, but in one or two dimensions they cannot bend into several modes."""
        return "zuko_nice" if outputs > 2 else "zuko_nsf"

    def build(self) -> Any:
        """A new estimator with an embedding of its own."""
        flow = self.build_plain()
        if self.estimator != "zuko_nice" or self.outputs == 1:  # one output has no halves to couple
            return flow
        return CouplingFlow(flow.net, flow.embedding_net, flow.input_shape, flow.condition_shape)

    def build_plain(self) -> Any:
        """Exactly as sbi makes it."""
        hidden = 3 * self.width // 4
        zuko: dict = {"hidden_features": [hidden, hidden], "extra_kwargs": {"activation": nn.SiLU}}
        config, settings = {
            "zuko_nice": (neural_nets.ZukoNICEConfig, zuko | {"num_transforms": 8}),
            "zuko_maf": (neural_nets.ZukoMAFConfig, zuko),
            "zuko_nsf": (neural_nets.ZukoNSFConfig, zuko | {"num_transforms": 2}),
            "maf": (neural_nets.MAFConfig, {"hidden_features": hidden}),
            "nsf": (neural_nets.NSFConfig, {"hidden_features": hidden}),
            "mdn": (neural_nets.MDNConfig, {"hidden_features": self.width}),
        }[self.estimator]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Unknown `extra_kwargs`")  # sbi does hand the activation on to zuko
            embedding = Embedding(self.features, self.width)
            chosen = config(z_score_input="none", z_score_condition="none", embedding_net=embedding, **settings)
            return chosen.build(torch.randn(8, self.outputs), torch.randn(8, self.features))

    def restore(self, weights: Arrays) -> Any:
        if self.width * (self.width + self.features + self.outputs) > sum(array.size for array in weights.values()):
            raise ValueError("its network is larger than its weights")
        with seeded(0):
            estimator = self.build()
        estimator.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return estimator.eval()


def weights_of(estimator: nn.Module) -> Arrays:
    return {name: tensor.cpu().numpy() for name, tensor in estimator.state_dict().items()}


@contextmanager
def seeded(seed: int, threads: int | None = None, device: torch.device | None = None) -> Iterator[None]:
    """sbi draws from torch's global generator and takes no seed; this leaves both it and the thread count as found."""
    before, on_cuda = torch.get_num_threads(), device is not None and device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_cuda else []):
        torch.default_generator.manual_seed(seed)
        torch.set_num_threads(threads or before)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def find_device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {name!r} is not available here ({error}). Use device='cpu'.") from error
