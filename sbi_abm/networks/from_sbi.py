"""sbi's density estimators and its trainer. Both inputs arrive standardised, so sbi scales nothing.

Importing sbi takes a second, so this module is imported only where one of these is asked for.
"""

import contextlib
import io
import warnings
from collections.abc import Callable

import torch
from sbi import neural_nets
from sbi.inference import NPE
from sbi.neural_nets.estimators.base import ConditionalDensityEstimator
from torch import Tensor, nn

from sbi_abm.networks.couplings import CouplingFlow
from sbi_abm.networks.embedding import Embedding
from sbi_abm.networks.optimise import Estimator, Examples, History


def build(name: str, outputs: int, features: int, width: int) -> Estimator:
    """One of sbi's estimators, behind an embedding of its own."""
    hidden = 3 * width // 4
    zuko: dict = {"hidden_features": [hidden, hidden], "extra_kwargs": {"activation": nn.SiLU}}
    config, settings = {
        "zuko_nice": (neural_nets.ZukoNICEConfig, zuko | {"num_transforms": 8}),
        "zuko_maf": (neural_nets.ZukoMAFConfig, zuko),
        "zuko_nsf": (neural_nets.ZukoNSFConfig, zuko | {"num_transforms": 2}),
        "maf": (neural_nets.MAFConfig, {"hidden_features": hidden}),
        "nsf": (neural_nets.NSFConfig, {"hidden_features": hidden}),
        "mdn": (neural_nets.MDNConfig, {"hidden_features": width}),
    }[name]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Unknown `extra_kwargs`")  # sbi does hand the activation on to zuko
        embedding = Embedding(features, width)
        chosen = config(z_score_input="none", z_score_condition="none", embedding_net=embedding, **settings)
        flow = chosen.build(torch.randn(8, outputs), torch.randn(8, features))
    if name != "zuko_nice" or outputs == 1:  # one output has no halves to couple
        return flow
    return CouplingFlow(flow.net, flow.embedding_net, flow.input_shape, flow.condition_shape)


class InSbiTerms(ConditionalDensityEstimator):
    """Any estimator of ours, as sbi's trainer wants it."""

    net: Estimator

    def loss(self, input: Tensor, condition: Tensor, **_: object) -> Tensor:
        return self.net.loss(input, condition)

    def log_prob(self, input: Tensor, condition: Tensor, **_: object) -> Tensor:
        return torch.stack([-self.loss(rows, condition) for rows in input])

    def sample(self, sample_shape: torch.Size, condition: Tensor, **_: object) -> Tensor:
        return self.net.sample(sample_shape, condition)


class _Silent:
    """A tracker that records nothing; sbi's default writes ./sbi-logs."""

    log_dir = None

    def __getattr__(self, name: str) -> Callable:
        return lambda *arguments, **keywords: None


def optimise(estimator: Estimator, examples: Examples, epochs: int | None, device: torch.device) -> History:
    """Trains in place in sbi's NPE trainer, with its own schedule and stopping rule. Each row keeps one mask."""
    targets = examples.targets[examples.held_out :]
    features = examples.prepare(examples.features[examples.held_out :])
    wrapped = InSbiTerms(estimator, targets.shape[1:], features.shape[1:])
    zeros = torch.zeros(targets.shape[1], device=device)
    prior = torch.distributions.Independent(torch.distributions.Normal(zeros, zeros + 1), 1)
    trainer = NPE(prior, lambda *_: wrapped, str(device), tracker=_Silent(), show_progress_bars=False)
    with contextlib.redirect_stdout(io.StringIO()):
        trained = trainer.append_simulations(targets, features).train(**({"max_num_epochs": epochs} if epochs else {}))
    wrapped.load_state_dict(trained.state_dict())
    estimator.cpu().eval()
    losses = zip(trainer.summary["training_loss"], trainer.summary["validation_loss"], strict=True)
    return [
        {"epoch": epoch, "training": float(training), "held_out": float(held_out)}
        for epoch, (training, held_out) in enumerate(losses, 1)
    ]
