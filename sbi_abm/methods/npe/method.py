"""NPE from nothing: a small bank to see that the data are within reach, then the rest, and training."""

import inspect
import logging
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from sbi_abm.errors import unknown
from sbi_abm.methods.npe.posterior import solve
from sbi_abm.methods.npe.training import train
from sbi_abm.methods.problem import Method, Options
from sbi_abm.methods.run import run
from sbi_abm.methods.simulator import Simulator, usual_budget
from sbi_abm.methods.survey import Survey, explore
from sbi_abm.models.model import Model
from sbi_abm.networks.optimise import usual_epochs
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.observed import DataLike
from sbi_abm.simulation.task import Task, as_task

BUDGET = 100_000
SMALLEST_BUDGET = 200
ROWS_A_SECOND = 80_000  # of training, roughly, on one core; it serves only to say how long a fit will take
TRAINING_OPTIONS = tuple(inspect.signature(train).parameters)[2:]


def fit_npe(task: Task | Model | str, returns: DataLike, **options: Any) -> Fit:
    """Neural posterior estimation (Papamakarios and Murray, 2016): simulates a bank, trains on it, and answers.

    Args:
        task: A task, a model, or a model's name.
        returns: The data: a series, a frame of several, or an `Observed`.
        **options: Those of every fit, and those of `train`.

    Returns:
        The fit. Its `learnt` is the posterior, which serves other data of this length.

    Example:
        >>> fit = sa.fit_npe(task, returns, budget=500, epochs=1)  # a trial; leave both out in earnest
        >>> fit.learnt.save("garch.safetensors")
    """
    for name in options.keys() - {*TRAINING_OPTIONS, *Options.__annotations__}:
        raise unknown("option of npe:", name, [*Options.__annotations__, *TRAINING_OPTIONS])
    training = {name: options.pop(name) for name in TRAINING_OPTIONS if name in options}
    task = as_task(task)
    method = Method(
        "npe", partial(_explore, **training), solve, usual_budget(task, BUDGET), SMALLEST_BUDGET, allows_blemishes=True
    )
    return run(method, task, returns, **options)


def _explore(simulator: Simulator, **training: Any) -> Iterator[Survey]:
    fingerprint = simulator.fingerprint()
    pilot = explore(simulator, 0.1, most=2000)
    yield pilot

    rows = len(pilot.bank) + simulator.left
    started = time.perf_counter()
    timed = simulator.bank(min(rows, 2 * len(pilot.bank)), pilot.bank)  # now that all is compiled
    seconds_a_row = (time.perf_counter() - started) / max(1, len(timed) - len(pilot.bank))
    seconds = seconds_a_row * (rows - len(timed)) + max(5, rows * usual_epochs(rows) / ROWS_A_SECOND)
    logging.getLogger("sbi_abm").info(
        "The first %s paths do not rule the data out. Simulating the rest of %s and training will take about %s.",
        f"{len(pilot.bank):,}",
        f"{rows:,}",
        f"{np.ceil(seconds / 5) * 5:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min",
    )
    bank = simulator.bank(rows, timed, fingerprint)
    yield train(bank, simulator.seed, **training).survey
