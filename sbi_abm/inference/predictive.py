"""The predictive check: the data's facts beside those of fresh paths from the fitted model."""

import numpy as np
import pandas as pd

from sbi_abm.moments.catalogue import define
from sbi_abm.moments.observed import Observed
from sbi_abm.moments.pipeline import Moments
from sbi_abm.simulation import seeding
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task

PATHS = 400
# Shown whether or not they were fitted, so that a model which fits the wrong thing is exposed.
ALWAYS_SHOWN = ("variance", "kurtosis", "acf_1", "acf_abs_10", "skewness", "leverage", "variance_ratio_20")


def facts(task: Task) -> Moments:
    extra = ALWAYS_SHOWN if task.model.observes == "returns" else ("mean", "variance", "skewness", "acf_1")
    return task.moments.plus(name for name in extra if define(name).shortest <= task.lengths[0])


def simulate_facts(runner: Runner, draws: np.ndarray, n: int, seed: int) -> pd.DataFrame:
    """A row of facts for each of `n` fresh paths, spread over the draws."""
    shown, theta = facts(runner.task), draws[seeding.generator(seed, "predictive").integers(len(draws), size=n)]
    values = runner.moments(theta, seeding.keys(seed, "predictive", n), moments=shown)
    return pd.DataFrame(values.astype(float), columns=shown.names)


def table(
    task: Task, observed: Observed, predicted: pd.DataFrame | None, used: tuple, failed: tuple, level: float
) -> pd.DataFrame:
    """`miss` is in standard deviations, read off the band on the data's side, since many facts are skewed."""
    shown, data = facts(task), observed.moments
    if observed.series is not None:
        extra = [name for name in shown if name not in task.moments.names]
        data = pd.concat([data, Moments(extra)(observed.series)]) if extra else data
    data = data.dropna()
    simulated = pd.DataFrame(predicted, dtype=float).reindex(columns=data.index)
    low, below, median, above, high = (simulated.quantile(q) for q in ((1 - level) / 2, 0.1, 0.5, 0.9, (1 + level) / 2))
    deviation = (above - median).where(data > median, median - below) / 1.2816
    columns = {
        "meaning": [shown.meaning(name) for name in data.index],
        "observed": data,
        "low": low,
        "median": median,
        "high": high,
        "miss": (data - median) / deviation,
        "inside": ((low <= data) & (data <= high)).astype("boolean").mask(median.isna()),
        "role": [
            "out of reach" if name in failed else "fitted" if name in used else "not fitted" for name in data.index
        ],
    }
    return pd.DataFrame(columns, index=data.index)
