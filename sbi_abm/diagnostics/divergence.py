"""How much of the prior fails to simulate, and where."""

import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.models.priors import Prior


def describe_failures(theta: np.ndarray, failed: np.ndarray, prior: Prior) -> tuple[str, ...]:
    """No sentence or one, naming the single cut of one parameter that best parts the failures from the rest."""
    if not failed.any():
        return ()
    if failed.all():
        raise InputError(
            f"All {len(failed):,} simulations failed: their paths diverged, or were constant so that their moments are "
            "undefined. Narrow the prior, or look at task.paths()."
        )
    sentence = f"{100 * failed.mean():.3g}% of the prior diverges or has undefined moments"
    theta = theta[:100_000]
    failed = failed[:100_000]
    # For each cut of each parameter: how many more failures lie below it than would by chance.
    order = np.argsort(theta, axis=0)
    excess = np.cumsum(failed[order] - failed.mean(), axis=0)
    cut, column = np.unravel_index(abs(excess).argmax(), excess.shape)
    if failed.sum() >= 5 and abs(excess[cut, column]) > 2 * np.sqrt(len(failed) * failed.var()):
        value = theta[order[cut, column], column]
        below = excess[cut, column] > 0
        inside = (theta[:, column] <= value) == below
        where = f"{list(prior)[column]} {'<' if below else '>'} {value:.3g}"
        sentence += f": {failed[inside].mean():.1%} where {where}, and {failed[~inside].mean():.1%} elsewhere"
    return (f"{sentence}. The fit rules those runs out.",)
