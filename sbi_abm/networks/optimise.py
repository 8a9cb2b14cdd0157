"""Maximum-likelihood training of a conditional density estimator."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sbi_abm.errors import InputError
from sbi_abm.progress import progress

LEARNING_RATE = 1.2e-2
WARM_UP = 0.1  # the share of all steps over which the rate rises
DECAY = 0.8  # the share, at the end, over which it falls to zero
AVERAGED = 0.1  # the share of the steps so far that the averaged weights remember
LARGEST_GRADIENT = 2.0
PATIENCE = 0.5  # stop once the best epoch is this share of its own age behind,
LEAST_PATIENCE = 100  # and this many steps more

Estimator = Any  # a torch module with `loss(targets, features)`; sbi's and ours share no base class that says so
History = list[dict[str, float]]  # for each epoch: its number, and the training and held-out losses


@dataclass(frozen=True)
class Examples:
    """The first `held_out` rows are for validation. `prepare` turns stored features into the network's input."""

    targets: Tensor
    features: Tensor
    held_out: int
    prepare: Callable[[Tensor], Tensor] = torch.as_tensor


def usual_epochs(rows: int) -> int:
    """The passes that a bank deserves: 1,300 steps in all at 1,000 rows, 4,000 at 100,000, and 20,000 at a million."""
    steps = 4000 * max((rows / 100_000) ** 0.25, (rows / 100_000) ** 0.7)
    return int(np.clip(steps * _batch_size(rows) / rows, 4, 150))


def _batch_size(rows: int, largest: int = 512) -> int:
    return min(rows, int(np.clip(rows // 40, 64, largest)))


def _adam(estimator: nn.Module, rate: float, weight_decay: float) -> torch.optim.Optimizer:
    """AdamW (Loshchilov and Hutter, 2019). Biases and straight lines do not decay."""
    named = dict(estimator.named_parameters())
    weights = [value for name, value in named.items() if name.endswith("weight")]
    others = [value for name, value in named.items() if not name.endswith("weight")]
    groups: list[dict] = [{"params": weights, "weight_decay": weight_decay}, {"params": others, "weight_decay": 0.0}]
    fused = weights[0].device.type in ("cpu", "cuda")  # other devices may lack this quicker kernel
    return torch.optim.AdamW(groups, rate, betas=(0.9, 0.99), fused=fused)


def optimise(
    estimator: Estimator,
    examples: Examples,
    epochs: int,
    device: torch.device,
    largest_batch: int = 512,
    method: Callable[[list, float], torch.optim.Optimizer] | None = None,
    *,
    weight_decay: float = 0.02,
    stop_early: bool = False,
) -> History:
    """Trains in place, and ends on the weights of the best held-out loss.

    What is judged and kept is a running average of the weights (Polyak and Juditsky, 1992). It is steadier than they
    are, so an epoch in the middle of the schedule is worth stopping at.

    Args:
        estimator: What to train.
        examples: What to train it on.
        epochs: The length of the schedule.
        device: Where to train. The estimator ends on the CPU.
        largest_batch: Small banks get smaller batches than this.
        method: Makes another optimiser than AdamW, from the parameters and a learning rate.
        weight_decay: AdamW's.
        stop_early: Whether to stop once the held-out loss no longer falls.

    Returns:
        The losses by epoch.
    """
    estimator.to(device).train()
    average = copy.deepcopy(estimator).eval()
    parameters = list(estimator.parameters())
    averages = list(average.parameters())
    targets = examples.targets.to(device)
    features = examples.features.to(device)
    held_out = examples.held_out
    validation = targets[:held_out], examples.prepare(features[:held_out])

    rows = len(targets) - held_out
    batch = _batch_size(rows, largest_batch)
    batches = rows // batch
    steps = epochs * batches
    rate = LEARNING_RATE * min(1, (3000 / steps) ** 0.3) * (batch / 512) ** 0.25
    optimiser = method(parameters, rate) if method else _adam(estimator, rate, weight_decay)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / (WARM_UP * steps), (steps - step) / (DECAY * steps))
    )
    history: History = []
    best_loss = np.inf
    best_epoch = 0
    with progress("training", steps, " steps") as bar:
        for epoch in range(1, epochs + 1):
            total = torch.zeros((), device=device)
            for chosen in (held_out + torch.randperm(rows)[: batches * batch]).to(device).view(batches, batch):
                loss = estimator.loss(targets[chosen], examples.prepare(features[chosen])).mean()
                optimiser.zero_grad()
                loss.backward()
                if nn.utils.clip_grad_norm_(parameters, LARGEST_GRADIENT).isfinite():
                    optimiser.step()
                    total += loss.detach()
                schedule.step()
                _move(averages, parameters, min(1, 1 / (AVERAGED * schedule.last_epoch)))
                bar.update()
            with torch.no_grad():
                held_out_loss = average.loss(*validation).mean().item()
            history.append({"epoch": epoch, "training": total.item() / batches, "held_out": held_out_loss})
            bar.set_postfix(held_out=f"{held_out_loss:.3f}", refresh=False)
            if held_out_loss < best_loss:
                best_loss = held_out_loss
                best_epoch = epoch
                best_weights = copy.deepcopy(average.state_dict())
            if stop_early and epoch > (1 + PATIENCE) * best_epoch + LEAST_PATIENCE / batches + 1:
                break
    if not best_epoch:
        raise InputError("Training gave no finite held-out loss. Try another estimator, or a larger bank.")
    estimator.load_state_dict(best_weights)
    estimator.cpu().eval()
    return history


@torch.no_grad()
def _move(averages: list[Tensor], parameters: list[Tensor], share: float) -> None:
    for average, parameter in zip(averages, parameters, strict=True):
        average.lerp_(parameter, share)
