"""Every method behind one call."""

import inspect
from importlib import import_module
from itertools import compress
from typing import Any

from sbi_abm.errors import InputError, unknown
from sbi_abm.methods.problem import Options
from sbi_abm.models.model import Model
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.observed import DataLike, period_for
from sbi_abm.simulation.shipped import has_shipped_checkpoint
from sbi_abm.simulation.task import Task, as_task

# Modules by name, so that a method without a network never loads torch.
METHODS = {
    "npe": "npe.method",
    "abc": "abc",
    "smc": "smc",
    "msm": "msm",
    "surrogate": "surrogate",
    "sequential": "sequential",
    "stepwise": "stepwise",
}
USUAL_METHODS = ("npe", "abc", "smc", "msm", "surrogate")


def fit(task: Task | Model | str, returns: DataLike, method: str = "npe", **options: Any) -> Fit:
    """Fits a model to data by the named method. With no budget, NPE uses a shipped checkpoint if one serves.

    Args:
        task: A task, a model, or a model's name.
        returns: The data: a series, a frame with a column for each of the task's series, or an `Observed`.
        method: "npe", "abc", "smc", "msm", "surrogate", "sequential" or "stepwise".
        **options: Those of every fit, and the method's own.

    Returns:
        The fit, with its verdict.

    Example:
        >>> sa.fit(task, returns, "abc", budget=1000).method
        'abc'
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if isinstance(task, Bank):
        raise InputError("For a bank, use sa.fit_abc(bank, data), or sa.train(bank).fit(data).")
    task = as_task(task)
    options = {name: value for name, value in options.items() if value is not None}
    shared = Options.__annotations__.keys()
    may_be_shipped = method == "npe" and options.keys() <= shared - {"budget"} and has_shipped_checkpoint(task)
    if may_be_shipped and has_shipped_checkpoint(task.replace(period=period_for(task, returns))):
        from sbi_abm.methods.npe.checkpoint import load

        posterior = load(task.model.name).for_period(task.period)
        wanted = set(compress(task.moments, task.moments.mask(options.get("without", ())) & task.fitted))
        options["without"] = [name for name in posterior.task.moments if name not in wanted]
        return posterior.fit(returns, **options)

    function = getattr(import_module(f"{__package__}.{METHODS[method]}"), f"fit_{method}")
    own = list(inspect.signature(function).parameters)[2:-1]
    if method != "npe":  # whose further options are those of `train`
        for name in options.keys() - {*own, *shared}:
            raise unknown(f"option of {method}:", name, [*own, *shared])
    return function(task, returns, **options)
