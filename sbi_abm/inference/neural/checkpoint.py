"""A posterior on disk: one sealed safetensors file (docs/formats.md)."""

import os
from dataclasses import asdict

import numpy as np

from sbi_abm.diagnostics.reach import Reach
from sbi_abm.errors import InputError
from sbi_abm.files.sealed import PathLike, reading, replacing, seal, under, unseal, within
from sbi_abm.inference.neural.network import Architecture, weights_of
from sbi_abm.inference.neural.posterior import Posterior
from sbi_abm.inference.shipped import shipped_checkpoints
from sbi_abm.models.model import Model
from sbi_abm.moments.pipeline import MomentsLike
from sbi_abm.simulation.fingerprint import check_fingerprint
from sbi_abm.simulation.task import Task


def save(posterior: Posterior, path: PathLike) -> None:
    header = {
        "task": posterior.task.to_record(),
        "architecture": asdict(posterior.architecture),
        "members": len(posterior.networks),
        "masking": posterior.masking,
        "training": posterior.training,
        "notes": posterior.notes,
    }
    arrays = under("reach", posterior.reach.to_arrays())
    for member, network in enumerate(posterior.networks):
        arrays |= under(f"network{member}", weights_of(network))
    if posterior.fingerprint is not None:
        arrays["fingerprint"] = posterior.fingerprint
    moments = posterior.reach.scaling.inverse(np.linspace(-0.1, 0.1, len(posterior.task.moments))[None])
    theta = posterior.sample(moments, 8, length=posterior.task.lengths[0])[0]
    arrays |= under("probe", {"theta": theta, "moments": moments, "log_prob": _probe(posterior, theta, moments)})
    with replacing(path) as file:
        file.write(seal("checkpoint", header, arrays))


def load(source: PathLike, *, model: str | Model | None = None, moments: MomentsLike | None = None) -> Posterior:
    """A checkpoint file, or a shipped one by its model's name.

    Your own `moments` must be supplied again to fit a series, and your own `model` for predictive checks. Either is
    refused if it no longer behaves as it did in training.
    """
    shipped = shipped_checkpoints()
    path = shipped.get(source, source) if isinstance(source, str) else source
    if not os.path.exists(path):
        raise InputError(f"There is no checkpoint {os.fspath(source)!r}. Give a file, or one of {', '.join(shipped)}.")
    with reading("checkpoint", path) as file:
        header, arrays = unseal("checkpoint", file.read())
        task = Task.from_record(header["task"], model, moments)
        architecture = Architecture(**header["architecture"])
        networks = tuple(architecture.restore(within(f"network{i}", arrays)) for i in range(header["members"]))
        reach = Reach.from_arrays(task.moments, within("reach", arrays))
        fingerprint, notes = arrays.get("fingerprint"), tuple(header["notes"])
        posterior = Posterior(
            task, architecture, networks, reach, header["masking"], fingerprint, header["training"], notes
        )
        probe = within("probe", arrays)
        agrees = np.allclose(
            _probe(posterior, probe["theta"], probe["moments"]), probe["log_prob"], rtol=1e-3, atol=0.02
        )
    if not agrees:
        raise InputError(
            f"The network in {os.fspath(source)!r} no longer gives the density that it was saved with. "
            "Install the releases of sbi and torch that sbi_abm asks for, or train it again."
        )
    if path is source or model is not None:  # the tests hold the shipped checkpoints to the built-in models
        check_fingerprint(task, fingerprint)
    return posterior


def _probe(posterior: Posterior, theta: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Weights load without complaint into a network that computes something else; a stored density does not."""
    return posterior.log_prob(theta, moments, length=posterior.task.lengths[0])
