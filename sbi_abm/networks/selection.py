"""Held-out loss chooses a network's size, its weight decay, and whether several do better than one.

A bank earns a fixed number of epochs. On a large bank the first network uses them all. On a small one it soon stops
improving, and the epochs left go to rivals that are narrower or held back more. If the best still overfits, it gets a
twin from another seed, since the two err differently. Emulated rows, where there are any, train one more rival.
Nothing here looks at a clock, so a seed gives one choice.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sbi_abm.kernels import seeding
from sbi_abm.networks.isolation import seeded
from sbi_abm.networks.network import NARROWEST, Architecture
from sbi_abm.networks.optimise import Estimator, Examples, History, optimise, usual_epochs

RIVALS = ((0.5, 10), (1, 5), (1, 1))  # the width and the weight decay of each, as multiples of the first network's
EMULATED_EPOCHS = 15
CHANCE = 10.0  # nats over all the held-out rows together
OVERFIT = 0.3  # nats by which the held-out loss exceeds the training loss


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture
    weight_decay: float
    emulated: Examples | None = None  # to train on, in place of the bank's


@dataclass(frozen=True, eq=False)
class Candidate:
    recipe: Recipe
    network: Estimator
    history: History
    log_densities: Tensor  # of the held-out rows


@dataclass(frozen=True)
class Training:
    """What all the networks of one density share."""

    examples: Examples
    seed: int
    device: torch.device
    trainer: str

    def run(self, number: int, recipe: Recipe, epochs: int | None, stop_early: bool) -> Candidate:
        """Trains the network of this number, which gives it random numbers of its own."""
        examples = recipe.emulated or self.examples
        if recipe.emulated:
            epochs = EMULATED_EPOCHS
        with seeded(seeding.integer(self.seed, f"network {number}"), device=self.device):
            network = recipe.architecture.build()
            if self.trainer == "sbi":
                from sbi_abm.networks import from_sbi

                history = from_sbi.optimise(network, examples, epochs, self.device)
            else:
                epochs = epochs or usual_epochs(len(examples.targets))
                history = optimise(
                    network,
                    examples,
                    epochs,
                    self.device,
                    weight_decay=recipe.weight_decay,
                    stop_early=stop_early,
                )
        return Candidate(recipe, network, history, self._judge(network))

    def _judge(self, network: Estimator) -> Tensor:
        examples = self.examples
        with seeded(0), torch.no_grad():  # one seed, so that all are judged under the same masks
            features = examples.prepare(examples.features[: examples.held_out])
            return -network.loss(examples.targets[: examples.held_out], features)


def select(
    training: Training, architecture: Architecture, epochs: int | None, members: int | None, emulated: Examples | None
) -> list[Candidate]:
    """The networks to keep, the best first.

    Args:
        training: The rows, the seed, the device and the trainer.
        architecture: That of the first network.
        epochs: If given, every network has that architecture and runs exactly this long.
        members: If given, there are that many networks, all made as the best one was.
        emulated: Rows that were not simulated, for one more rival.
    """
    rows = len(training.examples.targets)
    recipe = Recipe(architecture, weight_decay=min(0.1, 5000 / rows))
    stop_early = epochs is None
    tried = [training.run(0, recipe, epochs, stop_early)]
    is_free = stop_early and training.trainer == "fast"
    if is_free:
        tried += _rivals(training, tried[0])
    if is_free and emulated:
        tried.append(training.run(len(tried), replace(recipe, emulated=emulated), epochs, stop_early))
    best = min(tried, key=lambda candidate: _loss([candidate]))
    more = members - 1 if members else int(is_free and _overfits(best))
    twins = [training.run(len(tried) + twin, best.recipe, epochs, stop_early) for twin in range(more)]
    return [best, *twins] if members else _best_ensemble(tried + twins)


def _overfits(candidate: Candidate) -> bool:
    kept = min(candidate.history, key=lambda epoch: np.nan_to_num(epoch["held_out"], nan=np.inf))
    return kept["held_out"] - kept["training"] > OVERFIT


def _rivals(training: Training, first: Candidate) -> list[Candidate]:
    needed = len(first.history)
    left = usual_epochs(len(training.examples.targets)) - needed
    architecture = first.recipe.architecture
    rivals: list[Candidate] = []
    for width, weight_decay in RIVALS:
        if left < needed / 2:
            break
        narrowed = replace(architecture, width=max(NARROWEST, int(width * architecture.width)))
        recipe = Recipe(narrowed, weight_decay * first.recipe.weight_decay)
        rivals.append(training.run(1 + len(rivals), recipe, min(left, 2 * needed), stop_early=True))
        left -= len(rivals[-1].history)
    return rivals


def _best_ensemble(candidates: list[Candidate]) -> list[Candidate]:
    """Takes them from the best down, and keeps each that does the ensemble no clear harm (Caruana et al., 2004).

    A network that had few rows blunders on rare ones, which a few held-out rows do not show and other members cover.
    """
    best, *others = sorted(candidates, key=lambda candidate: _loss([candidate]))
    slack = 0 if best.recipe.emulated else CHANCE / len(best.log_densities)
    kept = [best]
    for other in others:
        if _loss([*kept, other]) < _loss(kept) + slack:
            kept.append(other)
    return kept


def _loss(members: list[Candidate]) -> float:
    """On the held-out rows, with the members weighted equally."""
    log_densities = np.array([member.log_densities.numpy() for member in members], float)
    return float(np.log(len(members)) - np.logaddexp.reduce(log_densities).mean())
