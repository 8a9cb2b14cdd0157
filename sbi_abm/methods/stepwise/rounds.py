"""Learning a likelihood in rounds: from the prior, and then twice from around the posterior so far.

A likelihood does not depend on where theta was drawn, so later rounds only add precision where it counts.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from sbi_abm.errors import InputError
from sbi_abm.kernels import seeding
from sbi_abm.methods.problem import Problem
from sbi_abm.methods.simulator import Simulator
from sbi_abm.methods.stepwise.likelihood import Likelihood
from sbi_abm.methods.stepwise.sampling import Normal, sample
from sbi_abm.networks.next_step.learnt import Groups, NextStep, exploded, spaced_steps
from sbi_abm.networks.next_step.past import Past
from sbi_abm.networks.optimise import History
from sbi_abm.progress import progress
from sbi_abm.simulation.task import Task

VALUES_AT_ONCE = 500_000
FEWEST_PATHS = 50
SURVEYED = 4000  # paths of each round that are remembered, to tell where paths fail
MOST_ROWS = 4_500_000  # beyond either, only some steps of each path are used
MOST_VALUES = 400_000_000
ROW_SHARES = (0.2, 0.15, 0.65)  # of each round
SECOND_ROUND = 0.2  # its share of the paths that follow the first
ROWS_SEEN = 9_000_000  # in the last training
WIDENING = 4.0
PILOT_PARTICLES = 300


@dataclass(frozen=True, eq=False)
class Simulated:
    """Some paths (n, series, length), with their normal scores and their moments, which are NaN where they failed."""

    scores: np.ndarray
    paths: np.ndarray
    moments: np.ndarray


def simulate(simulator: Simulator, scores: np.ndarray) -> Iterator[Simulated]:
    """A path for each row of scores, a few at a time."""
    task = simulator.task
    at_once = max(64, VALUES_AT_ONCE // (task.lengths[0] * len(task.series)))
    with progress("simulating", len(scores), " paths") as bar:
        for piece in np.array_split(scores, -(-len(scores) // at_once)):
            yield Simulated(piece, *simulator.paths(task.prior.from_normal(piece)))
            bar.update(len(piece))


def inputs_of(task: Task) -> np.ndarray:
    """An array (inputs, length)."""
    return task.input_values(task.lengths[0]).T


def learn(
    problem: Problem, simulator: Simulator, first: Iterable[Simulated], more: int, epochs: int | None
) -> tuple[Likelihood, History]:
    """Trains on the `first` round and on `more` paths, and returns the last training's losses too."""
    prior = problem.prior
    inputs = inputs_of(problem.task)
    (path,) = problem.data.paths
    past = Past.fit(path[None], [kind == "levels" for kind in problem.task.kinds.values()], inputs)
    observed = past(path[None], inputs)[0]
    next_step = NextStep.untrained(prior, past, seeding.integer(problem.seed, "stepwise network"))
    likelihood = Likelihood(next_step, np.empty((0, len(prior))), np.empty(0, bool))

    second = int(SECOND_ROUND * more)
    counts = (len(problem.survey.bank), second, more - second)
    most_rows = min(MOST_ROWS, MOST_VALUES // sum(past.columns))
    steps = [min(path.shape[1], share * most_rows / count) for share, count in zip(ROW_SHARES, counts, strict=True)]
    epochs = epochs or int(np.clip(round(ROWS_SEEN / np.dot(steps, counts)), 2, 8))

    rng = problem.rng("stepwise rounds")
    examples: list[Groups] = []
    pieces = first
    for number, count in enumerate(counts):
        if number > 0:
            pilot = sample(likelihood.given(observed), Normal.prior(len(prior)), PILOT_PARTICLES, rng)
            pieces = simulate(simulator, Normal.around(pilot, WIDENING).sample(count, rng))
        likelihood, newest = _absorb(likelihood, pieces, inputs, steps[number], rng)
        examples = newest + examples
        passes = epochs if number == len(counts) - 1 else max(1, epochs // 3)
        history = next_step.train(examples, passes, seeding.integer(problem.seed, f"stepwise training {number}"))
    return likelihood, history


def _absorb(
    likelihood: Likelihood, pieces: Iterable[Simulated], inputs: np.ndarray, steps: float, rng: np.random.Generator
) -> tuple[Likelihood, list[Groups]]:
    """The likelihood once it knows which of these paths failed, and examples from so many steps of each other."""
    examples = []
    scores = []
    failures = []
    for piece in pieces:
        failed = np.isnan(piece.moments[:, 0])
        finite = np.flatnonzero(~failed)
        chosen = spaced_steps(np.full(len(finite), inputs.shape[1]), steps, rng)
        rows = likelihood.next_step.past(piece.paths[finite], inputs, chosen)
        failed[finite] = exploded(rows)
        examples.append(Groups.of(likelihood.next_step.encode(piece.scores[~failed]), rows[~failed[finite]]))
        scores.append(piece.scores)
        failures.append(failed)

    failed = np.concatenate(failures)
    if not len(likelihood.failed) and (~failed).sum() < FEWEST_PATHS:
        raise InputError(
            f"Only {(~failed).sum()} of {len(failed):,} paths neither failed nor dwarfed the data, and training needs "
            f"{FEWEST_PATHS}. Narrow the prior, or raise budget=."
        )
    surveyed = np.vstack([likelihood.surveyed, ndtr(np.concatenate(scores)[:SURVEYED])])
    return replace(likelihood, surveyed=surveyed, failed=np.append(likelihood.failed, failed[:SURVEYED])), examples
