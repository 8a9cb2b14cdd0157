"""The check of a next-step network, on fresh simulations from a fit's draws, where the truth is known.

The ranks of true values in a right forecast are uniform and independent (Diebold, Gunther and Tay, 1998).
"""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sbi_abm.forecasting.training import simulate
from sbi_abm.kernels import seeding
from sbi_abm.networks.next_step.learnt import NextStep, exploded
from sbi_abm.simulation.runner import Runner

PATHS = 200
PLAIN_PYTHON_PATHS = 40
FEWEST_PATHS = 20
LONGEST = 1200  # periods of a path
PAIRS = 24  # of successive steps, in each path
TAIL = 0.05
TAIL_SLACK = 0.025  # a fault counts where it passes its slack by STANDARD_ERRORS
SERIAL_SLACK = 0.15
STANDARD_ERRORS = 3.0
PASSING = ("ok", "wide")


def check(next_step: NextStep, runner: Runner, draws: np.ndarray, encoded: np.ndarray, seed: int) -> pd.DataFrame:
    """A row for each observed series, of its next step, and one for each hidden series that the network has learnt."""
    task = runner.task
    count = PATHS if task.model.is_compiled else PLAIN_PYTHON_PATHS
    length = min(task.lengths[0], LONGEST)
    chosen = seeding.generator(seed, "forecast check").integers(len(draws), size=count)
    fresh = simulate(runner, draws[chosen], seeding.keys(seed, "forecast check", count), length, next_step.hidden)
    pairs = 2 * np.unique(np.linspace(0, length // 2 - 1, PAIRS).astype(int))
    steps = np.tile((pairs[:, None] + [0, 1]).ravel(), (len(fresh.paths), 1))
    tame = ~exploded(next_step.past(fresh.paths, fresh.inputs, steps)) if len(steps) else np.zeros(0, bool)
    names = pd.Index([*task.series, *next_step.hidden], name="series")
    if tame.sum() < FEWEST_PATHS:
        return pd.DataFrame({"paths": tame.sum(), "finding": "too few paths"}, names)

    theta = encoded[chosen][fresh.survived][tame]
    paths, steps = fresh.paths[tame], steps[tame]
    recalls = next_step.past.recall(paths, fresh.inputs, steps)
    values = np.take_along_axis(paths, steps[:, None], axis=2).transpose(0, 2, 1).astype(float)
    observed = len(task.series)
    rows = [
        _judge_ranks(next_step.predict(theta, recalls, values, index).cdf(values[..., index]))
        for index in range(observed)
    ]
    if next_step.hidden:
        low, high = next_step.hidden_quantiles(theta, recalls, values, (TAIL, 1 - TAIL))
        below, above = values[..., observed:] < low, values[..., observed:] > high
        rows += [_judge_tails(below[..., index], above[..., index]) for index in range(len(next_step.hidden))]
    return pd.DataFrame(rows, names).reindex(
        columns=["paths", "coverage_90", "share_below", "share_above", "serial", "finding"]
    )


def faults(table: pd.DataFrame) -> str:
    """What failed, in words; empty if nothing did."""
    return "; ".join(
        f"{name} ({row.finding}" + (f": 90% intervals cover {row.coverage_90:.0%})" if "coverage_90" in row else ")")
        for name, row in table[~table["finding"].isin(PASSING)].iterrows()
    )


def _judge_ranks(ranks: np.ndarray) -> dict:
    """From (paths, steps), with the steps in successive pairs."""
    row = _judge_tails(~(ranks >= TAIL), ranks > 1 - TAIL)
    scores = ndtri(ranks.clip(1e-4, 1 - 1e-4))
    serial, error = _mean_and_error(scores[:, ::2] * scores[:, 1::2])
    if row["finding"] == "wide":  # a hidden series may be, where it stays at a bound or takes few values
        row["finding"] = "too wide"
    if row["finding"] == "ok" and abs(serial) > SERIAL_SLACK + STANDARD_ERRORS * error:
        row["finding"] = "misses the dynamics"
    return row | {"serial": serial}


def _judge_tails(below: np.ndarray, above: np.ndarray) -> dict:
    """From whether each true value (paths, steps) fell below or above its 90% interval."""
    shares, errors = np.transpose([_mean_and_error(below), _mean_and_error(above)])
    margins = TAIL_SLACK + STANDARD_ERRORS * errors
    finding = "ok"
    if (shares > TAIL + margins).any():
        finding = "too narrow" if (shares > TAIL).all() else "biased"
    elif (shares < TAIL - margins).all():
        finding = "wide"
    return {
        "paths": len(below),
        "coverage_90": 1 - shares.sum(),
        "share_below": shares[0],
        "share_above": shares[1],
    } | {"finding": finding}


def _mean_and_error(values: np.ndarray) -> tuple[float, float]:
    """Paths are independent, but the steps of one are not."""
    by_path = values.mean(axis=1)
    return by_path.mean(), by_path.std() / np.sqrt(len(by_path))
