"""A recovery study: every method, at one budget, on series whose true parameters are known."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, whole_number
from sbi_abm.kernels import seeding
from sbi_abm.methods import choice
from sbi_abm.models.model import Model
from sbi_abm.progress import progress
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task, as_task


def recovery_study(
    task: Task | Model | str,
    methods: Iterable[str] = choice.USUAL_METHODS,
    series: int = 20,
    *,
    budget: int = 10_000,
    level: float = 0.9,
    seed: int = 0,
    threads: int | None = None,
) -> pd.DataFrame:
    """Runs each method on series whose true parameters are drawn from the prior.

    Args:
        task: The task with a length, or just its model. Its series are clean of blemishes.
        methods: By name, as for `sa.fit`.
        series: How many.
        budget: Paths for each fit.
        level: Of the intervals.
        seed: Fixes the series and the fits.
        threads: Cores to simulate on; by default all.

    Returns:
        A row for each method. Error (root mean square) and width are shares of the prior, averaged over parameters.
        A network is trained once and serves every series, so its `seconds` are the total spread over them.

    Example:
        >>> sa.recovery_study(task, ["abc"], series=2, budget=300).index.tolist()
        ['abc']
    """
    task = as_task(task).replace(blemishes=False)
    methods = [methods] if isinstance(methods, str) else list(methods)
    if task.inputs is not None:  # a path shorter than the inputs uses their first rows
        task = task.replace(inputs=task.inputs[: task.lengths[1]])
    truths = task.prior.from_unit(seeding.uniforms(seed, "recovery", whole_number("series", series), len(task.prior)))
    cases = _cases(task, truths, seeding.integer(seed, "recovery"))
    if not cases:
        raise InputError("Every simulated series failed. Narrow the prior, or ask for more series.")
    rows = []
    with progress("recovering", len(methods) * len(cases), " fits") as bar:
        for method in methods:
            network = None
            for number, (truth, path) in enumerate(cases):
                if network is None:
                    fit = choice.fit(task, path, method, budget=budget, seed=seed + number, threads=threads)
                    network = fit.learnt if method == "npe" else None
                else:
                    fit = network.fit(path, seed=seed + number)
                row = {
                    "method": method,
                    "seconds": fit.seconds,
                    "simulations": fit.simulations,
                    "share_answered": len(fit.draws) > 0,
                }
                if len(fit.draws):
                    low, high = fit.interval(level).to_numpy().T
                    row["error"] = np.mean(
                        (task.prior.to_unit(fit.estimate.to_numpy()) - task.prior.to_unit(truth)) ** 2
                    )
                    row["coverage"] = np.mean((low <= truth) & (truth <= high))
                    row["width"] = np.mean(abs(task.prior.to_unit(high) - task.prior.to_unit(low)))
                rows.append(row)
                bar.update()
    columns = ["method", "error", "coverage", "width", "seconds", "simulations", "share_answered"]
    table = pd.DataFrame(rows, columns=columns).groupby("method", sort=False).mean()
    return table.assign(error=np.sqrt(table["error"]))


def _cases(task: Task, truths: np.ndarray, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each truth with data simulated from it, unless that failed."""
    if task.series:
        datasets = task.paths(truths, seed=seed)
        moments = task.moments.named()(datasets).to_numpy()
    else:
        datasets = moments = Runner(task).moments(truths, seeding.keys(seed, "paths", len(truths)))
    usable = np.isfinite(moments).all(axis=1)
    return list(zip(truths[usable], datasets[usable], strict=True))
