"""Looking ahead from a series with a next-step network: whole paths, and one step at a time over later rows.

Everywhere `theta` is some of a fit's draws, encoded for the network, a series is an array (1, series, length), and the
inputs are an array (inputs, length) from the data's first period on.
"""

from collections.abc import Iterator

import numpy as np

from sbi_abm.networks.next_step.learnt import NextStep
from sbi_abm.networks.next_step.recall import Recall

STEPS_AT_ONCE = 256  # so that the mixtures stay in cache
FORGETTING = 0.999  # of the evidence on the draws, each period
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
) -> np.ndarray:
    """A path (series, horizon) that goes on from each of the memories, which are used up.

    The paths are shared out evenly among the rows of theta, in order, and each keeps its row throughout.
    """
    count = len(memories[0])
    paths = np.empty((count, len(memories), horizon))
    for step in range(horizon):
        newest = paths[:, :, max(0, step - 1) : step]
        recalls = next_step.past.recall(newest, inputs, np.full((count, 1), newest.shape[2]), memories)
        recalls = [Recall(*(_by_draw(part, len(theta)) for part in vars(one).values())) for one in recalls]
        values = np.empty((len(theta), count // len(theta), len(memories)))
        for index in range(len(memories)):
            values[..., index] = next_step.predict(theta, recalls, values, index).sample(rng)
        paths[:, :, step] = values.reshape(count, -1)
    return paths


def _by_draw(part: np.ndarray, draws: int) -> np.ndarray:
    """One step of many paths, as many steps of a path for each draw, which the network then reads only once."""
    return part.reshape(draws, -1, *part.shape[2:])


def one_step_ahead(
    next_step: NextStep, theta: np.ndarray, path: np.ndarray, inputs: np.ndarray, start: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Predicts each row of the path from `start` on, from the rows before it.

    The draws start with equal weights. Each row then reweighs them by Bayes's rule, with slow forgetting (Raftery,
    Karny and Ettler, 2010), without which a long run would leave a single draw.

    Returns:
        "log_density", "pit", "var_1" and "var_5", each (steps, series), given the earlier series in the same row; and
        the log weights (steps, draws) behind them.
    """
    evidence = np.zeros(len(theta))
    columns: dict[str, list] = {"log_density": [], "pit": [], "var_1": [], "var_5": []}
    all_weights = []
    for recalls, values in _in_pieces(next_step, path, inputs, start):
        observed = values[0].T
        each = [next_step.predict(theta, recalls, values, index) for index in range(len(observed))]
        log_likelihoods = np.sum([one.log_density(own) for one, own in zip(each, observed, strict=True)], axis=0)
        log_weights = np.empty(log_likelihoods.shape)
        for step, log_likelihood in enumerate(log_likelihoods.T):
            log_weights[:, step] = evidence
            evidence = FORGETTING * evidence + log_likelihood
            evidence -= evidence.max()
        pooled = [(one.pooled(log_weights), own) for one, own in zip(each, observed, strict=True)]
        columns["log_density"].append([one.log_density(own) for one, own in pooled])
        columns["pit"].append([one.cdf(own) for one, own in pooled])
        columns["var_1"].append([one.quantile(0.01) for one, _ in pooled])
        columns["var_5"].append([one.quantile(0.05) for one, _ in pooled])
        all_weights.append(log_weights)
    return {name: np.hstack(parts).T for name, parts in columns.items()}, np.hstack(all_weights).T


def filtered(next_step: NextStep, theta: np.ndarray, path: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The hidden series' median, low and high, given the rows up to each: (length, hidden series, 3)."""
    pieces = [
        next_step.hidden_quantiles(theta, recalls, values, HIDDEN_SHARES)[:, 0]
        for recalls, values in _in_pieces(next_step, path, inputs, 0, 4 * STEPS_AT_ONCE)
    ]
    return np.concatenate(pieces, axis=1).transpose(1, 2, 0)


def _in_pieces(
    next_step: NextStep, path: np.ndarray, inputs: np.ndarray, start: int, size: int = STEPS_AT_ONCE
) -> Iterator[tuple[list[Recall], np.ndarray]]:
    """The past of some steps, and their values (1, steps, series)."""
    recalls = next_step.past.recall(path, inputs, np.arange(start, path.shape[2])[None])
    values = path[:, :, start:].transpose(0, 2, 1)
    for first in range(0, values.shape[1], size):
        piece = np.s_[:, first : first + size]
        yield [Recall(*(part[piece] for part in vars(one).values())) for one in recalls], values[piece]
