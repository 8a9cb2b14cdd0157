"""Opening a checkpoint (docs/formats.md)."""

import os

import numpy as np

from sbi_abm.diagnostics.reach import Reach
from sbi_abm.errors import InputError
from sbi_abm.files import sealed
from sbi_abm.files.writing import PathLike
from sbi_abm.methods.npe.posterior import Posterior
from sbi_abm.models.model import Model
from sbi_abm.moments.pipeline import MomentsLike
from sbi_abm.networks.density import Density
from sbi_abm.networks.next_step.learnt import NextStep
from sbi_abm.results.findings import stored_findings
from sbi_abm.simulation.fingerprint import check_fingerprint
from sbi_abm.simulation.shipped import shipped_checkpoints
from sbi_abm.simulation.task import Task


def load(source: PathLike, *, model: str | Model | None = None, moments: MomentsLike | None = None) -> Posterior:
    """Opens a checkpoint.

    Args:
        source: A file, or a shipped checkpoint's model by name.
        model: Your own model, which no file holds. Without it, fits have no predictive check.
        moments: Your own moments, which are needed to fit a series.

    Returns:
        The posterior. A model or moment that no longer behaves as it did in training is refused.

    Example:
        >>> sa.load("garch").task.length
        (250, 30000)
    """
    shipped = shipped_checkpoints()
    path = shipped.get(source, source) if isinstance(source, str) else source
    if not os.path.exists(path):
        raise InputError(f"There is no checkpoint {os.fspath(source)!r}. Give a file, or one of {', '.join(shipped)}.")
    with sealed.opened("checkpoint", path) as (header, arrays):
        task = Task.from_record(header["task"], model, moments)
        next_step = None
        if "next_step" in header:
            next_step = NextStep.from_record(task.prior, header["next_step"], sealed.within("next_step", arrays))
        posterior = Posterior(
            task=task,
            density=Density.from_record(header, arrays),
            reach=Reach.from_arrays(task.moments, sealed.within("reach", arrays)),
            found=stored_findings(header),
            only_for=arrays.get("only_for"),
            fingerprint=arrays.get("fingerprint"),
            training=header["training"],
            next_step=next_step,
        )
        probe = sealed.within("probe", arrays)
        densities = posterior.log_prob(probe["theta"], probe["moments"], length=task.lengths[0])
        agrees = np.allclose(densities, probe["log_prob"], rtol=1e-3, atol=0.02)
    if not agrees:
        raise InputError(
            f"The network in {os.fspath(source)!r} no longer gives the density that it was saved with. "
            "Install the releases of sbi and torch that sbi_abm asks for, or train it again."
        )
    if path is source or model is not None:  # the tests hold the shipped checkpoints to the built-in models
        check_fingerprint(task, posterior.fingerprint)
    return posterior
