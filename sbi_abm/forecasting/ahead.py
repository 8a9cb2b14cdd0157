"""What a next-step network makes of a series: paths that continue it, and the hidden series beneath it.

Everywhere `theta` is some of a fit's draws, encoded for the network, a series is an array (1, series, length), and the
inputs are an array (inputs, length) from the data's first period on.
"""

from collections.abc import Iterator

import numpy as np

from sbi_abm.networks.next_step.learnt import NextStep
from sbi_abm.networks.next_step.recall import Recall

STEPS_AT_ONCE = 512  # so that the mixtures stay in cache
HIDDEN_SHARES = (0.5, 0.05, 0.95)


def remembered(next_step: NextStep, path: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
    """The network's memory at the end of the path."""
    memories = next_step.past.blank(path)
    next_step.past.recall(path, inputs, np.empty((1, 0), int), memories)
    return memories


def continued(
    next_step: NextStep,
    theta: np.ndarray,
    memories: list[np.ndarray],
    inputs: np.ndarray,
    horizon: int,
    rng: np.random.Generator,
    bounds: np.ndarray | None = None,
) -> np.ndarray:
    """A path (series, horizon) that goes on from each of the memories, which are used up.

    The paths are shared out evenly among the rows of theta, in order, and each keeps its row throughout. A wild day is
    no part of the model, so it is not remembered: the network has not learnt what follows one. Nor has it learnt
    what lies beyond the series' `bounds` (2, series), so no value does.
    """
    count = len(memories[0])
    paths = np.empty((count, len(memories), horizon))
    newest = paths[:, :, :0]
    for step in range(horizon):
        recalls = next_step.past.recall(newest, inputs, np.full((count, 1), newest.shape[2]), memories)
        recalls = [Recall(*(_by_draw(part, len(theta)) for part in vars(one).values())) for one in recalls]
        shown, usual = np.empty((2, len(theta), count // len(theta), len(memories)))
        for index in range(len(memories)):
            drawn = next_step.predict(theta, recalls, usual, index).sample(rng)
            shown[..., index], usual[..., index] = drawn if bounds is None else drawn.clip(*bounds[:, index])
        paths[:, :, step] = shown.reshape(count, -1)
        newest = usual.reshape(count, -1, 1)
    return paths


def _by_draw(part: np.ndarray, draws: int) -> np.ndarray:
    """One step of many paths, as many steps of a path for each draw, which the network then reads only once."""
    return part.reshape(draws, -1, *part.shape[2:])


def filtered(next_step: NextStep, theta: np.ndarray, path: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The hidden series' median, low and high, given the rows up to each: (length, hidden series, 3)."""
    pieces = [
        next_step.hidden_quantiles(theta, recalls, values, HIDDEN_SHARES)[:, 0]
        for recalls, values in in_pieces(next_step, path, inputs, 0, STEPS_AT_ONCE)
    ]
    return np.concatenate(pieces, axis=1).transpose(1, 2, 0)


def in_pieces(
    next_step: NextStep, path: np.ndarray, inputs: np.ndarray, start: int, size: int
) -> Iterator[tuple[list[Recall], np.ndarray]]:
    """The past of some steps, and their values (1, steps, series)."""
    recalls = next_step.past.recall(path, inputs, np.arange(start, path.shape[2])[None])
    values = path[:, :, start:].transpose(0, 2, 1)
    for first in range(0, values.shape[1], size):
        piece = np.s_[:, first : first + size]
        yield [Recall(*(part[piece] for part in vars(one).values())) for one in recalls], values[piece]
