"""What a reader needs to repeat a run, as lines of text by heading."""

import hashlib
import platform
from importlib.metadata import version

import pandas as pd

from sbi_abm import __version__
from sbi_abm.results.fit import Fit
from sbi_abm.results.tables import cell
from sbi_abm.simulation.observed import Data
from sbi_abm.simulation.task import Task

LIBRARIES = ("numpy", "scipy", "pandas", "numba", "scikit-learn", "torch", "sbi")
Record = dict[str, str]


def of_data(observed: Data) -> Record:
    frame = observed.frame
    if frame is None:
        moments = ", ".join(f"{name} = {value!r}" for name, value in observed.moments.dropna().items())
        opening = "Given moments"
        if observed.length is not None:
            opening = f"The moments of {observed.length:,} values, without their series"
        return {"data": f"{opening}: {moments}"}
    period = f"{len(frame):,} {observed.period} values".replace("  ", " ")
    record = {
        "data": frame.attrs.get("read", ""),
        "series": f"{', '.join(frame)}: {period}, from {cell(frame.index[0])} to {cell(frame.index[-1])}",
        "SHA-256 of the values as float64": _sha256(frame),
    }
    if observed.inputs is not None:
        record |= {"inputs": ", ".join(observed.inputs), "SHA-256 of the inputs": _sha256(observed.inputs)}
    return record


def _sha256(frame: pd.DataFrame) -> str:
    return hashlib.sha256(frame.to_numpy("<f8").tobytes()).hexdigest()


def of_task(task: Task) -> Record:
    return {
        "model": task.model.name,
        "prior": "\n".join(f"{name}: {marginal}" for name, marginal in task.prior.items()),
        "fixed": ", ".join(f"{name} = {value!r}" for name, value in task.fixed.items()) or "none",
        "moments": ", ".join(task.moments.names),
    }


def of_fit(fit: Fit) -> Record:
    training = getattr(fit.learnt, "training", {})
    network = {name: training[name] for name in ("rows", "bank_seed", "seed", "trainer") if name in training}
    return of_task(fit.task) | {
        "moments left out": ", ".join(name for name in fit.task.moments if name not in fit.used),
        "method": fit.method,
        "settings and results": _listed(fit.details),
        "network's training": _listed(network),
        "seed": str(fit.seed),
        "cost": f"{fit.simulations:,} simulations, {cell(fit.seconds)} s",
    }


def software() -> Record:
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    return {
        "versions": f"sbi_abm {__version__}, Python {platform.python_version()}, {libraries}",
        "platform": f"{platform.system()} {platform.machine()}",
    }


def _listed(values: dict) -> str:
    return "\n".join(f"{name}: {cell(value, name)}" for name, value in values.items())
