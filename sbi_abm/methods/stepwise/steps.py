"""Learning a likelihood from simulated paths, every step of which is a training row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtr

from sbi_abm.errors import InputError
from sbi_abm.methods.problem import Problem
from sbi_abm.methods.simulator import Simulator
from sbi_abm.methods.stepwise.likelihood import SURVEYED, Likelihood, Normal
from sbi_abm.networks.next_step import transition
from sbi_abm.networks.next_step.past import Past
from sbi_abm.networks.next_step.soap import Soap
from sbi_abm.networks.optimise import Examples, optimise
from sbi_abm.progress import progress
from sbi_abm.simulation import seeding
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.task import Task

MOST_ROWS = 1_500_000  # of each round; beyond it, steps are picked at random from every path
VALUES_AT_ONCE = 1_000_000
FEWEST_PATHS = 50
BATCH, ROWS_SEEN = 1024, 7_500_000
WIDENING, PILOT_PARTICLES = 4.0, 500


@dataclass(frozen=True, eq=False)
class Round:
    """Paths are reduced to their moments and some of their steps as they come, so that few are ever held."""

    past: Past | None  # None if every path failed
    scores: np.ndarray
    moments: np.ndarray
    rows: list[np.ndarray]  # in pieces: the target, theta, and the summary of the past

    @classmethod
    def simulate(cls, simulator: Simulator, scores: np.ndarray, past: Past | None = None) -> "Round":
        length, moments, rows = simulator.task.lengths[0], [], []
        rng, steps = (
            seeding.generator(simulator.data_seed, f"steps {simulator.spent}"),
            min(length, -(-MOST_ROWS // len(scores))),
        )
        for piece in _pieces(scores, max(128, VALUES_AT_ONCE // length)):
            paths, measured = simulator.paths(simulator.task.prior.from_normal(piece))
            moments.append(measured)
            survived = ~np.isnan(measured[:, 0])
            if survived.any():
                past = past or Past.fit(paths[survived], simulator.task.model.observes == "levels")
                chosen = None if steps == length else rng.integers(length, size=(survived.sum(), steps))
                targets, features, origins = past(paths[survived], chosen)
                rows.append(np.column_stack([targets, transition.encode(ndtr(piece[survived]))[origins], features]))
        return cls(past, scores, np.concatenate(moments), rows)

    def bank(self, task: Task) -> Bank:
        return Bank.from_arrays(task, task.prior.from_normal(self.scores), moments=self.moments)


def _pieces(scores: np.ndarray, size: int) -> Iterator[np.ndarray]:
    with progress("simulating", len(scores), " paths") as bar:
        for piece in np.array_split(scores, -(-len(scores) // size)):
            yield piece
            bar.update(len(piece))


def learn(
    problem: Problem, simulator: Simulator, first: Round, failed: np.ndarray, more: int, epochs: int | None
) -> tuple[Likelihood, list[dict]]:
    """Trains on a round from the prior, and then also on `more` paths from around the posterior that this gives.

    A likelihood does not depend on where theta was drawn, so the second round only adds precision where it counts.
    """
    if first.past is None or (~failed).sum() < FEWEST_PATHS:
        raise InputError(
            f"Only {(~failed).sum()} of {len(failed):,} paths did not fail, and training needs {FEWEST_PATHS}. "
            "Narrow the prior, or raise budget=."
        )
    parameters, rng = len(problem.prior), problem.rng("pilot")
    estimator = transition.build(parameters, first.past.features)
    likelihood = Likelihood(first.past, estimator, ndtr(first.scores[:SURVEYED]), failed[:SURVEYED])
    epochs = epochs or int(np.clip(ROWS_SEEN / (2 * sum(map(len, first.rows))), 4, 12))
    _train(likelihood, first.rows, -(-epochs // 2))
    pilot = likelihood.sample(problem.data.series.to_numpy(), Normal.prior(parameters), PILOT_PARTICLES, rng)
    second = Round.simulate(simulator, Normal.around(pilot, WIDENING).sample(more, rng), first.past)
    return likelihood, _train(likelihood, second.rows + first.rows, epochs)


def _train(likelihood: Likelihood, pieces: list[np.ndarray], epochs: int) -> list[dict]:
    rows = torch.as_tensor(np.concatenate(pieces))
    examples = Examples(rows[:, :1], rows[:, 1:], min(len(rows) // 20, 50_000))
    return optimise(likelihood.estimator, examples, epochs, torch.device("cpu"), BATCH, Soap)
