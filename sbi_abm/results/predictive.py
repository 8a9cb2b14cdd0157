"""The predictive check: the data's facts beside those of fresh paths from the fitted model."""

from itertools import compress

import numpy as np
import pandas as pd

from sbi_abm.diagnostics.bands import Bands
from sbi_abm.kernels import seeding
from sbi_abm.moments.pipeline import Moments
from sbi_abm.results import blemishes
from sbi_abm.simulation.observed import Data
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task

PATHS = 400
PLAIN_PYTHON_PATHS = 50


def usual_paths(task: Task, simulations: int) -> int:
    """For checking an answer that rests on so many simulations; none where the model is absent."""
    if not task.can_simulate:
        return 0
    return int(np.clip(simulations // 20, 20, PATHS if task.model.is_compiled else PLAIN_PYTHON_PATHS))


def paths_to_check(task: Task, simulations: int, fingerprint: object) -> int:
    """The same for stored simulations. Those made elsewhere have no fingerprint, and the model may only stand in."""
    return 0 if fingerprint is None else usual_paths(task, simulations)


def facts(task: Task) -> Moments:
    """The task's moments, then facts that are always shown, so that a model which fits the wrong thing is exposed."""
    return task.moments.facts(task.lengths[0])


def observed_facts(task: Task, data: Data) -> pd.Series:
    """The data's value of each of `facts`; NaN where absent."""
    shown = facts(task)
    if data.frame is None or len(shown) == len(task.moments):
        return data.moments.reindex(shown.names)
    further = shown.only(shown.names[len(task.moments) :])
    return pd.concat([data.moments, pd.Series(further.compute(data.paths)[0], further.names)])


def simulate_facts(
    runner: Runner, draws: np.ndarray, n: int, seed: int, zero_shares: tuple[float, ...] = ()
) -> pd.DataFrame:
    """A row of facts for each of `n` fresh paths, spread over the draws. They are clean but for `zero_shares`."""
    shown = facts(runner.task)
    theta = draws[seeding.generator(seed, "predictive").integers(len(draws), size=n)]
    values = runner.moments(theta, seeding.keys(seed, "predictive", n), moments=shown, zero_shares=zero_shares)
    return pd.DataFrame(values.astype(float), columns=shown.names)


def table(
    task: Task, data: Data, predicted: pd.DataFrame | None, used: tuple, failed: tuple, level: float
) -> pd.DataFrame:
    """A row for each fact: the data's value, the model's band, the miss in standard deviations, and its role."""
    shown = facts(task)
    observed = observed_facts(task, data)
    if predicted is not None and blemishes.allows(task, used):
        bands = Bands.of(predicted.reindex(columns=shown.names).to_numpy())
        observed[:] = blemishes.examine(shown, observed.to_numpy(), bands, blemishes.Dated.of(data), allowed=True).facts
    observed = observed[shown.is_fact].dropna()
    simulated = pd.DataFrame(predicted, dtype=float).reindex(columns=observed.index)
    low, median, high = (simulated.quantile(share) for share in ((1 - level) / 2, 0.5, (1 + level) / 2))
    witnesses = compress(shown.names, shown.is_witness)
    roles = dict.fromkeys([*used, *witnesses], "fitted") | dict.fromkeys(failed, "out of reach")
    columns = {
        "meaning": [shown.meaning(name) for name in observed.index],
        "observed": observed,
        "low": low,
        "median": median,
        "high": high,
        "miss": Bands.of(simulated.to_numpy()).misses(observed.to_numpy()),
        "inside": ((low <= observed) & (observed <= high)).astype("boolean").mask(median.isna()),
        "role": [roles.get(name, "not fitted") for name in observed.index],
    }
    return pd.DataFrame(columns, index=observed.index)
