"""Every method behind one call."""

import inspect
from dataclasses import replace
from importlib import import_module
from itertools import compress
from typing import Any

from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.errors import unknown
from sbi_abm.inference.fit import Fit
from sbi_abm.inference.shipped import shipped_checkpoints
from sbi_abm.models.model import Model
from sbi_abm.simulation.task import Task, as_task

# Modules by name, so that a method without a network never loads torch.
METHODS = {
    "npe": "neural.amortised",
    "abc": "abc",
    "smc": "smc",
    "msm": "msm",
    "surrogate": "surrogate",
    "sequential": "neural.sequential",
    "stepwise": "neural.stepwise",
}
USUAL_METHODS = ("npe", "abc", "smc", "msm", "surrogate")


def fit(
    task: Task | Model | str, returns: Any, method: str = "npe", *, verdict: Verdict | None = None, **options: Any
) -> Fit:
    """Fits by the named method, to which `options` go. With no budget, NPE uses a shipped checkpoint if one serves.

    Given another fit's `verdict` on the same task and data, this one sets the same moments aside.
    """
    if verdict is not None and verdict.set_aside:
        options["without"] = [*options.get("without", ()), *verdict.set_aside]
        result = fit(task, returns, method, **options)
        own, failed = result.verdict, (*verdict.failed, *result.verdict.failed)
        return replace(result, verdict=replace(own if own.status == "rejected" else verdict, failed=failed))
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    task, options = as_task(task), {name: value for name, value in options.items() if value is not None}
    if method == "npe" and set(options) <= {"without", "strict", "seed", "threads", "client"}:
        posterior = shipped_for(task)
        if posterior is not None:
            wanted = set(compress(task.moments, task.moments.mask(options.get("without", ()))))
            without = [name for name in posterior.task.moments if name not in wanted]
            return posterior.fit(returns, without, options.get("seed", 0), strict=options.get("strict", False))
    function = getattr(import_module(f"{__package__}.{METHODS[method]}"), f"fit_{method}")
    accepted = list(inspect.signature(function).parameters.values())[2:]
    if accepted[-1].kind is not accepted[-1].VAR_KEYWORD:
        for name in options.keys() - {one.name for one in accepted}:
            raise unknown(f"option of {method}:", name, (one.name for one in accepted))
    return function(task, returns, **options)


def shipped_for(task: Task) -> Any:
    """The shipped posterior that has this task's model and prior, and its moments among its own; otherwise None."""
    if task.model.name not in shipped_checkpoints():
        return None
    own, usual = task.to_record(), Task(task.model.name).to_record()
    same = all(own[key] == usual[key] for key in ("built_in", "prior", "own_moments"))
    if not (same and set(own["moments"]) <= set(usual["moments"])):
        return None
    from sbi_abm.inference.neural.checkpoint import load

    return load(task.model.name)
