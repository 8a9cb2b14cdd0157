"""Maximum-likelihood training of a conditional density estimator: our loop, or sbi's own trainer."""

import contextlib
import copy
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sbi_abm.errors import InputError
from sbi_abm.progress import progress

LEARNING_RATE = 1.2e-2
WARM_UP, DECAY = 0.1, 0.8  # shares of all steps, at the start and at the end


@dataclass(frozen=True)
class Examples:
    """The first `held_out` rows are for validation. `prepare` turns stored features into the network's input."""

    targets: Tensor
    features: Tensor
    held_out: int
    prepare: Callable[[Tensor], Tensor] = torch.as_tensor


def usual_epochs(rows: int) -> int:
    """A small bank needs many passes for enough steps; a large one needs few."""
    return int(np.clip(15 * (100_000 / rows) ** 0.275, 4, 60))


def _adam(parameters: list, rate: float) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, rate, betas=(0.9, 0.99), weight_decay=0.02, fused=True)


def optimise(
    estimator: Any,
    examples: Examples,
    epochs: int,
    device: torch.device,
    largest_batch: int = 512,
    method: Callable[[list, float], torch.optim.Optimizer] = _adam,
) -> list[dict[str, float]]:
    """Trains in place, ends on the weights of the best held-out loss, and returns the losses by epoch."""
    estimator.to(device)
    targets, features, held = examples.targets.to(device), examples.features.to(device), examples.held_out
    validation = targets[:held], examples.prepare(features[:held])
    rows = len(targets) - held
    batch = min(rows, int(np.clip(rows // 40, 64, largest_batch)))
    steps = epochs * (rows // batch)
    parameters = list(estimator.parameters())
    rate = LEARNING_RATE * min(1, (3000 / steps) ** 0.3) * (batch / 512) ** 0.5
    optimiser = method(parameters, rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / (WARM_UP * steps), (steps - step) / (DECAY * steps))
    )
    history, best = [], (np.inf, None)
    with progress("training", steps, " steps") as bar:
        for epoch in range(epochs):
            estimator.train()
            total = torch.zeros((), device=device)
            for chosen in (held + torch.randperm(rows)[: rows // batch * batch]).to(device).view(-1, batch):
                loss = estimator.loss(targets[chosen], examples.prepare(features[chosen])).mean()
                optimiser.zero_grad()
                loss.backward()
                if torch.nn.utils.clip_grad_norm_(parameters, 2.0, foreach=True).isfinite():
                    optimiser.step()
                    total += loss.detach()
                schedule.step()
                bar.update()
            with torch.no_grad():
                held_loss = estimator.eval().loss(*validation).mean().item()
            history.append({"epoch": epoch + 1, "training": total.item() / (rows // batch), "held_out": held_loss})
            bar.set_postfix(held_out=f"{held_loss:.3f}", refresh=False)
            if held_loss < best[0]:
                best = held_loss, copy.deepcopy(estimator.state_dict())
    if best[1] is None:
        raise InputError("Training gave no finite held-out loss. Try another estimator, or a larger bank.")
    estimator.load_state_dict(best[1])
    estimator.cpu()
    return history


class _Silent:
    """A tracker that records nothing; sbi's default writes ./sbi-logs."""

    log_dir = None

    def __getattr__(self, name: str) -> Callable:
        return lambda *arguments, **keywords: None


def optimise_with_sbi(estimator: Any, examples: Examples, epochs: int | None, device: torch.device) -> list[dict]:
    """The same job in sbi's NPE trainer, with its own schedule and stopping rule. Each row keeps one mask."""
    from sbi.inference import NPE

    targets, features = examples.targets[examples.held_out :], examples.prepare(examples.features[examples.held_out :])
    zeros = torch.zeros(targets.shape[1], device=device)
    prior = torch.distributions.Independent(torch.distributions.Normal(zeros, zeros + 1), 1)
    trainer = NPE(prior, lambda *_: estimator, str(device), tracker=_Silent(), show_progress_bars=False)
    with contextlib.redirect_stdout(io.StringIO()):
        trained = trainer.append_simulations(targets, features).train(**({"max_num_epochs": epochs} if epochs else {}))
    estimator.load_state_dict(trained.state_dict())
    estimator.cpu().eval()
    losses = zip(trainer.summary["training_loss"], trainer.summary["validation_loss"], strict=True)
    return [{"epoch": i + 1, "training": float(a), "held_out": float(b)} for i, (a, b) in enumerate(losses)]
