"""The check of a next-step network, on fresh simulations from a fit's draws, where the truth is known.

The ranks of true values in a right forecast are uniform and independent (Diebold, Gunther and Tay, 1998).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sbi_abm.forecasting.training import rearranged_inputs, simulate
from sbi_abm.kernels import seeding
from sbi_abm.networks.next_step.learnt import NextStep, exploded
from sbi_abm.networks.next_step.recall import Recall
from sbi_abm.simulation.runner import Runner

PATHS = 200
PLAIN_PYTHON_PATHS = 40
FEWEST_PATHS = 20
PAIRS = 24  # of successive steps, within the data's length and again beyond it
TAIL = 0.05
TAIL_SLACK = 0.025  # a fault counts where it passes its slack by STANDARD_ERRORS
SERIAL_SLACK = 0.15
STANDARD_ERRORS = 3.0
PASSING = ("ok", "wide")
COLUMNS = ("paths", "coverage_90", "share_below", "share_above", "serial", "finding")


@dataclass(frozen=True, eq=False)
class Checked:
    """A network, and what its check on a fit's draws found.

    Attributes:
        next_step: The network.
        table: A row for each observed series, of its next step, and for each hidden series that it has learnt.
        periods: The length of the check's paths.
        extent: The lowest and the highest value of each observed series in them, (2, series).
        is_own: Whether it was trained on such paths, so that training again would not help.
    """

    next_step: NextStep
    table: pd.DataFrame
    periods: int
    extent: np.ndarray
    is_own: bool

    def serves(self, names: Sequence[str]) -> bool:
        return set(names) <= set(self.table.index)

    def faults(self, names: Sequence[str]) -> str:
        """What failed, in words; empty if nothing did."""
        return "; ".join(
            f"{name} ({row.finding}" + (f": 90% intervals cover {row.coverage_90:.0%})" if len(row) > 2 else ")")
            for name, row in self.table.loc[list(names)].iterrows()
            if row.finding not in PASSING
        )


def check(
    next_step: NextStep, runner: Runner, draws: np.ndarray, encoded: np.ndarray, periods: int, seed: int, is_own: bool
) -> Checked:
    """Each series is judged where it is asked for: hidden ones within the data, and observed ones beyond them."""
    task = runner.task
    observed = len(task.series)
    count = PATHS if task.model.is_compiled else PLAIN_PYTHON_PATHS
    rng = seeding.generator(seed, "forecast check")
    chosen = rng.integers(len(draws), size=count)
    inputs = rearranged_inputs(task, periods, rng, keep_first=True)
    fresh = simulate(runner, draws[chosen], seeding.keys(seed, "forecast check", count), inputs, next_step.hidden)
    end = min(task.lengths[0], periods)
    within = _pairs(0, end)
    beyond = _pairs(end, periods) if periods - end >= min(end, 2 * PAIRS) else within
    tame = ~exploded(next_step.past(fresh.paths, fresh.inputs, np.tile(beyond, (len(fresh.paths), 1))))
    names = pd.Index([*task.series, *next_step.hidden], name="series")
    if tame.sum() < FEWEST_PATHS:
        table = pd.DataFrame({"paths": tame.sum(), "finding": "too few paths"}, names)
        return Checked(next_step, table, periods, np.full((2, observed), np.nan), is_own)

    theta, paths = encoded[chosen][fresh.survived][tame], fresh.paths[tame]

    def at(steps: np.ndarray) -> tuple[list[Recall], np.ndarray]:
        recalls = next_step.past.recall(paths, fresh.inputs, np.tile(steps, (len(paths), 1)))
        return recalls, paths[:, :, steps].transpose(0, 2, 1).astype(float)

    recalls, values = at(beyond)
    rows = [
        _judge_ranks(next_step.predict(theta, recalls, values, index).cdf(values[..., index]))
        for index in range(observed)
    ]
    if next_step.hidden:
        recalls, values = (recalls, values) if beyond is within else at(within)
        low, high = next_step.hidden_quantiles(theta, recalls, values, (TAIL, 1 - TAIL))
        below, above = values[..., observed:] < low, values[..., observed:] > high
        rows += [_judge_tails(below[..., index], above[..., index]) for index in range(len(next_step.hidden))]
    extent = np.array([paths.min(axis=(0, 2)), paths.max(axis=(0, 2))], float)[:, :observed]
    return Checked(next_step, pd.DataFrame(rows, names), periods, extent, is_own)


def _pairs(start: int, stop: int) -> np.ndarray:
    """Evenly spread steps, each followed by its successor."""
    firsts = start + 2 * np.unique(np.linspace(0, (stop - start) // 2 - 1, PAIRS).astype(int))
    return (firsts[:, None] + [0, 1]).ravel()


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
    return dict(zip(COLUMNS, (len(below), 1 - shares.sum(), *shares, np.nan, finding), strict=True))


def _mean_and_error(values: np.ndarray) -> tuple[float, float]:
    """Paths are independent, but the steps of one are not."""
    by_path = values.mean(axis=1)
    return by_path.mean(), by_path.std() / np.sqrt(len(by_path))
