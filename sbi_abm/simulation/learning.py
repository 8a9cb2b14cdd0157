"""From a task with `moments="learned"` to one whose summaries have been learnt. Only this loads torch for a bank."""

from collections.abc import Iterable, Iterator
from math import ceil

import numpy as np

from sbi_abm.kernels import seeding
from sbi_abm.progress import progress
from sbi_abm.simulation.fingerprint import draw_rows
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task

MOST_ROWS = 400_000
MOST_VALUES = 3_000_000_000  # in all their paths
VALUES_AT_ONCE = 1_000_000
PATHS_AT_ONCE = 256

Simulations = tuple[np.ndarray, np.ndarray, np.ndarray]  # theta, paths (n, series, longest) and their lengths


def held_out_of(rows: int) -> int:
    """How many of the first usable rows of a bank no network trains on."""
    return int(np.clip(rows // 20, min(rows // 5, 500), 10_000))


def learnt_on_the_prior(runner: Runner, rows: int, seed: int, purpose: str) -> Task:
    """The runner's task, with summaries from the first `rows` of a stream. A bank can make the same paths again."""
    task = runner.task
    values_a_row = task.lengths[1] * len(task.series)
    rows = min(rows, MOST_ROWS, MOST_VALUES // values_a_row)
    at_once = max(64, VALUES_AT_ONCE // values_a_row)

    def simulations() -> Iterator[Simulations]:
        with progress("learning summaries", rows, " paths") as bar:
            for numbers in np.array_split(np.arange(rows), ceil(rows / at_once)):
                theta, lengths = draw_rows(task, seed, purpose, numbers)
                keys = seeding.keys(seed, purpose, numbers)
                yield theta, runner.paths(runner.complete(theta), keys, lengths.max(), measured=True), lengths
                bar.update(len(numbers))

    return _learnt_from(task, simulations(), rows, seed)


def learnt_from_paths(task: Task, theta: np.ndarray, paths: list[np.ndarray], seed: int = 0) -> Task:
    """The task with summaries from simulations that are at hand. Each path is an array (length, series)."""
    order = seeding.generator(0, "shuffle").permutation(len(theta))  # as a posterior's training will take them
    pieces = np.array_split(order, ceil(len(order) / PATHS_AT_ONCE))
    simulations = ((theta[rows], *as_block([paths[row] for row in rows])) for rows in pieces)
    return _learnt_from(task, simulations, len(theta), seed)


def as_block(paths: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """An array (paths, series, longest), and the length of each."""
    lengths = np.array([len(path) for path in paths])
    block = np.zeros((len(paths), paths[0].shape[1], lengths.max()))
    for row, path in zip(block, paths, strict=True):
        row[:, : len(path)] = path.T
    return block, lengths


def _learnt_from(task: Task, simulations: Iterable[Simulations], rows: int, seed: int) -> Task:
    """The task with summaries from these `rows` simulations of its prior."""
    from sbi_abm.networks.summaries.learning import Piece, learn_summaries

    task.moments.check_length(task.lengths[0])
    rng = seeding.generator(seed, "within cells")
    pieces = (Piece(theta, task.prior.to_normal(theta, rng), paths, lengths) for theta, paths, lengths in simulations)
    summaries = learn_summaries(
        task.prior, task.moments.general(task.lengths[0]), pieces, rows, held_out_of(rows), seed
    )
    return task.replace(moments=task.moments.with_summaries(summaries))
