"""The mode of the posterior under the next-step network's likelihood, as a summary of a series.

From a fair start, a step or two of Fisher scoring are as good as maximum likelihood (Le Cam, 1956). The information is
the outer product of the scores of short runs of periods (Berndt, Hall, Hall and Hausman, 1974). The likelihood need not
be right: a posterior that is trained on this summary learns whatever bias it has.
"""

import numpy as np
import torch
from torch import Tensor

from sbi_abm.networks.isolation import seeded
from sbi_abm.networks.next_step.learnt import NextStep
from sbi_abm.networks.next_step.transition import Steps, Transition

RUNS_A_PARAMETER = 12
STEPS_AT_ONCE = 4096  # of all the paths in one pass, so that it stays in cache
BOUND = 3**0.5  # of a parameter whose prior is bounded, as the network takes it
FARTHEST = 6.0


def posterior_modes(
    next_step: NextStep, paths: np.ndarray, lengths: np.ndarray, inputs: np.ndarray, start: np.ndarray, rounds: int
) -> np.ndarray:
    """Climbs the likelihood of each path, times a standard normal prior on theta as the network takes it.

    Args:
        next_step: The network.
        paths: (n, series, longest), all finite.
        lengths: (n,), the periods of each that count.
        inputs: (inputs, longest).
        start: (n, parameters).
        rounds: How many steps to take.

    Returns:
        The point after each step, (rounds, n, parameters). It may lie beyond the prior's bounds, which says more.
    """
    modes = np.empty((rounds, *start.shape), np.float32)
    for length in np.unique(lengths).tolist():
        same = np.flatnonzero(lengths == length)
        for chosen in np.array_split(same, -(-len(same) // max(1, STEPS_AT_ONCE // length))):
            rows = next_step.past(paths[chosen, :, :length], inputs[:, :length])
            modes[:, chosen] = _climb(next_step, rows, start[chosen], rounds)
    return modes


def _climb(next_step: NextStep, rows: np.ndarray, start: np.ndarray, rounds: int) -> np.ndarray:
    paths, length, columns = rows.shape
    parameters = start.shape[1]
    run = max(1, length // (RUNS_A_PARAMETER * parameters))
    # The first few periods are left out, so that the rest make whole runs.
    runs = rows[:, length % run :].reshape(-1, run, columns)
    modes = []
    with seeded(0):
        with torch.no_grad():
            steps = next_step.network.read_rows(torch.as_tensor(runs))
        bounds = torch.where(torch.as_tensor(next_step.unbounded), FARTHEST, BOUND)
        theta = torch.as_tensor(start)
        for _ in range(rounds):
            theta = theta.clamp(-bounds, bounds)
            scores = _scores(next_step.network, theta.repeat_interleave(len(runs) // paths, dim=0), steps)
            scores = scores.view(paths, -1, parameters).double()
            precision = scores.mT @ scores + torch.eye(parameters)
            step = torch.linalg.solve_ex(precision, scores.sum(dim=1) - theta).result
            theta = (theta + step.float().nan_to_num()).clamp(-FARTHEST, FARTHEST)
            modes.append(theta.numpy())
    return np.array(modes)


def _scores(network: Transition, theta: Tensor, steps: Steps) -> Tensor:
    """The gradient of each run's log likelihood, at its own row of theta."""
    theta.requires_grad_()
    total = (network.log_density(theta, steps) * steps.tame).sum()
    return torch.autograd.grad(total, theta)[0].nan_to_num(0, 0, 0)
