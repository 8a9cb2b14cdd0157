"""A fit on disk: one sealed record."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.files.sealed import PathLike, reading, replacing, seal, unseal
from sbi_abm.inference.tables import plain
from sbi_abm.moments.observed import Observed
from sbi_abm.simulation.task import Task

if TYPE_CHECKING:
    from sbi_abm.inference.fit import Fit

PLAIN_FIELDS = ("method", "seed", "simulations", "seconds", "details")


def save(path: PathLike, fit: "Fit") -> None:
    series, predicted = fit.observed.series, fit._predicted
    header = {name: getattr(fit, name) for name in (*PLAIN_FIELDS, "used", "notes")} | {"verdict": vars(fit.verdict)}
    header["tables"] = {name: table.to_dict("split") for name, table in fit.tables.items()}
    arrays = {"estimate": fit.estimate, "draws": fit.draws, "observed": fit.observed.moments}
    if predicted is not None:
        header["facts"], arrays["predicted"] = list(predicted), predicted
    if series is not None:
        header["series"], arrays["series"] = {"name": series.name, "attrs": series.attrs}, series
    stored = {name: values.to_numpy(float) for name, values in arrays.items()}
    if series is not None and isinstance(series.index, pd.DatetimeIndex):
        stored["dates"] = series.index.tz_localize(None).as_unit("us").asi8
    with replacing(path) as file:
        file.write(seal("fit", plain(header) | {"task": fit.task.to_record()}, stored))


def load(path: PathLike, make: type["Fit"], model: Any, moments: Any) -> "Fit":
    with reading("fit", path) as file:
        header, arrays = unseal("fit", file.read())
        task, series = Task.from_record(header["task"], model, moments), None
        if "series" in arrays:
            dates = pd.DatetimeIndex(arrays["dates"].astype(np.dtype("datetime64[us]"))) if "dates" in arrays else None
            series = pd.Series(arrays["series"], dates, name=header["series"]["name"])
            series.attrs = header["series"]["attrs"]
        return make(
            task=task,
            observed=Observed(pd.Series(arrays["observed"], task.moments.names), task.lengths[0], series),
            verdict=Verdict(**header["verdict"]),
            estimate=pd.Series(arrays["estimate"], list(task.prior)),
            draws=pd.DataFrame(arrays["draws"], columns=list(task.prior)),
            used=tuple(header["used"]),
            notes=tuple(header["notes"]),
            tables={name: pd.DataFrame(**table) for name, table in header["tables"].items()},
            predicted=pd.DataFrame(arrays["predicted"], columns=header["facts"]) if "predicted" in arrays else None,
            **{name: header[name] for name in PLAIN_FIELDS},
        )
