"""Teaching a network a model's next step and its hidden series, from simulations alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sbi_abm.errors import InputError, whole_number
from sbi_abm.kernels import seeding
from sbi_abm.networks.next_step.learnt import GROUP, Groups, NextStep, exploded, spaced_steps
from sbi_abm.networks.next_step.past import Past
from sbi_abm.progress import progress
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task

COMPONENTS = 5
STEPS = 1_500_000
PLAIN_PYTHON_STEPS = 300_000
FEWEST_STEPS = 5000
EPOCHS = 3
PLAIN_PYTHON_EPOCHS = 10  # over its usual steps, which are too few to be learnt in three
LONGEST = 6000  # periods of a path, by when the longest memory is full
MOST_STEPS_A_PATH = 1000  # neighbouring steps teach much the same, and a compiled model is quicker than the network
PIECES = 16  # at least, each with inputs of its own
VALUES_AT_ONCE = 2_000_000
VALUES_FOR_UNITS = 300_000  # of the first paths, from which the units and the regressions are taken
FEWEST_PATHS = 20
FEWEST_WHOLE = 0.9  # of the paths that ran; to leave out more for their hidden series would bias the rest
SPELL = 12  # mean periods in a stretch of rearranged inputs


@dataclass(frozen=True, eq=False)
class Simulated:
    """The paths that did not fail."""

    survived: np.ndarray  # for each row that was run
    theta: np.ndarray  # (n, free parameters)
    paths: np.ndarray  # (n, observed and then hidden series, length)
    inputs: np.ndarray  # (inputs, length)


def hidden_names(task: Task) -> tuple[str, ...]:
    """The model's outputs that the task does not observe."""
    return tuple(name for name in task.model.outputs if name not in task.series)


def periods_for(task: Task, ahead: int = 0) -> int:
    """The length of the paths behind answers so far beyond the data: theirs, doubled at least once."""
    shortest, longest = task.lengths
    doublings = max(1, (-(-ahead // longest)).bit_length())
    return int(np.clip(longest * 2**doublings, 4 * GROUP, max(LONGEST, shortest)))


def simulate(runner: Runner, theta: np.ndarray, keys: np.ndarray, inputs: np.ndarray, hidden: tuple) -> Simulated:
    """A path for each row of `theta`, on these `inputs` (length, inputs).

    They have no blemishes, which were found to blur forecasts of real returns.
    """
    task = runner.task
    if task.model.inputs:
        runner = Runner(task.replace(inputs=inputs), threads=runner.threads, client=runner.client)
    paths = runner.paths(runner.complete(theta), keys, len(inputs), (*task.series, *hidden))
    by_series = np.isfinite(paths).all(axis=2)
    finite = by_series.all(axis=1)
    ran = by_series[:, : len(task.series)].all(axis=1)
    if finite.sum() < FEWEST_WHOLE * ran.sum():
        name = (*task.series, *hidden)[by_series[ran].sum(axis=0).argmin()]
        raise InputError(
            f"The hidden series {name!r} is at times NaN or infinite, in paths that do not fail. Give it a value in "
            "every period, or take it out of the model."
        )
    return Simulated(finite, theta[finite], paths[finite], inputs.T)


def learn_next_step(
    source: Runner | Task,
    theta: np.ndarray,
    seed: int = 0,
    steps: int | None = None,
    device: str = "cpu",
    epochs: int | None = None,
    length: int = 0,
) -> NextStep:
    """Trains a network for the density of the next step, and of the hidden series, given theta and the past.

    Args:
        source: The task, or a runner of it.
        theta: (n, free parameters), from a posterior or from the whole prior. The network serves where these lie.
        seed: Fixes the simulations and the training.
        steps: The simulated steps to learn from. They take about 200 bytes each.
        device: Where to train.
        epochs: Passes over them; by default three, or ten over plain Python's usual steps.
        length: Of the paths, where twice the task's is not enough.
    """
    runner = source if isinstance(source, Runner) else Runner(source)
    task = runner.task
    usual = STEPS if task.model.is_compiled else PLAIN_PYTHON_STEPS
    epochs = epochs or (EPOCHS if steps or task.model.is_compiled else PLAIN_PYTHON_EPOCHS)
    steps = whole_number("steps", usual if steps is None else steps, FEWEST_STEPS)
    length = max(length, periods_for(task))
    a_path = min(length, MOST_STEPS_A_PATH, steps // (4 * FEWEST_PATHS)) if task.model.is_compiled else length
    rng = seeding.generator(seed, "next step")
    count = max(steps // a_path, 2 * FEWEST_PATHS)

    next_step = None
    examples = []
    for piece in _pieces(runner, theta[rng.integers(len(theta), size=count)], length, seed):
        if not len(piece.paths):
            continue
        next_step = next_step or _untrained(task, piece, seed)
        chosen = spaced_steps(np.full(len(piece.paths), length), a_path, rng)
        rows = next_step.past(piece.paths, piece.inputs, chosen)
        kept = ~exploded(rows)
        examples.append(Groups.of(next_step.encode(task.prior.to_normal(piece.theta[kept])), rows[kept]))
    if next_step is None or sum(len(one.rows) for one in examples) * GROUP < FEWEST_PATHS * a_path:
        raise InputError(
            f"Nearly all of {count:,} paths of {length:,} periods from {task.model.name!r} failed or exploded, so "
            "there is nothing to learn forecasts from. Narrow the prior to where the model is stable."
        )
    runner.require_memory(steps, 2 * sum(next_step.past.columns))
    next_step.train(examples, epochs, seeding.integer(seed, "next step training"), device)
    return next_step


def _untrained(task: Task, first: Simulated, seed: int) -> NextStep:
    paths = first.paths[: max(FEWEST_PATHS, VALUES_FOR_UNITS // first.paths.shape[2])]
    past = Past.fit(paths, [kind == "levels" for kind in task.kinds.values()], first.inputs)
    return NextStep.untrained(task.prior, past, seeding.integer(seed, "next step"), COMPONENTS, hidden_names(task))


def _pieces(runner: Runner, theta: np.ndarray, length: int, seed: int) -> Iterator[Simulated]:
    task = runner.task
    keys = seeding.keys(seed, "next step paths", len(theta))
    rng = seeding.generator(seed, "next step inputs")
    count = max(-(-len(theta) * length // VALUES_AT_ONCE), min(PIECES, len(theta)) if task.model.inputs else 1)
    with progress("simulating", len(theta), " paths") as bar:
        for number, rows in enumerate(np.array_split(np.arange(len(theta)), min(count, len(theta)))):
            inputs = rearranged_inputs(task, length, rng, keep_first=number % 2 == 0)
            yield simulate(runner, theta[rows], keys[rows], inputs, hidden_names(task))
            bar.update(len(rows))


def rearranged_inputs(task: Task, length: int, rng: np.random.Generator, keep_first: bool) -> np.ndarray:
    """An array (length, inputs), in stretches that run on or stand still: a scenario may jump, or hold an input."""
    if not task.model.inputs:
        return np.empty((length, 0))
    values = task.input_values(task.lengths[1])
    periods = [np.arange(len(values) if keep_first else 0)]
    while sum(map(len, periods)) < length:
        pace = rng.random() < 0.75
        periods.append((rng.integers(len(values)) + pace * np.arange(rng.geometric(1 / SPELL))) % len(values))
    return values[np.concatenate(periods)[:length]]
