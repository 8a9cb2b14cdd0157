"""The next-step network of a shipped checkpoint, for any fit that it can serve."""

import numpy as np

from sbi_abm.files import sealed
from sbi_abm.models.priors import Prior
from sbi_abm.networks.next_step.learnt import NextStep
from sbi_abm.simulation.shipped import shipped_checkpoints
from sbi_abm.simulation.task import Task


def shipped_network(task: Task, full_theta: np.ndarray) -> NextStep | None:
    """That of the task's model, if it was trained on the same series and these values of all its parameters."""
    if not (task.model.is_built_in and task.model.name in shipped_checkpoints()):
        return None
    with sealed.opened("checkpoint", shipped_checkpoints()[task.model.name]) as (header, arrays):
        theirs = header["task"]
        if "next_step" not in header or list(task.series) != theirs["series"] or task.stride > 1:
            return None
        prior = Prior.from_record(theirs["prior"])
        values = dict(zip(task.model.prior, full_theta.T, strict=True))
        if any((values[name] != value).any() for name, value in theirs["fixed"].items()):
            return None
        if not np.isfinite(prior.log_prob(np.column_stack([values[name] for name in prior]))).all():
            return None
        return NextStep.from_record(prior, header["next_step"], sealed.within("next_step", arrays))
