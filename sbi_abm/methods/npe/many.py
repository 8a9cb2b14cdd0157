"""Many assets and rolling windows from one network, as one table. A row depends on nothing that comes after it."""

from collections.abc import Collection, Iterable, Mapping
from itertools import compress

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, check_level, whole_number
from sbi_abm.methods.npe.rolling import Rolling, WindowFit
from sbi_abm.methods.npe.sampler import Sampler
from sbi_abm.methods.npe.windows import window_ends
from sbi_abm.models.priors import Prior
from sbi_abm.moments.series import TableLike, check_series
from sbi_abm.progress import progress
from sbi_abm.results import conclusion
from sbi_abm.results.findings import SEPARATOR
from sbi_abm.simulation.aligning import align, as_table_of_series, needs_every_period
from sbi_abm.simulation.labels import labelled
from sbi_abm.simulation.observed import check_length_served, check_period_served, check_served, observe
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task
from sbi_abm.simulation.workers import ClientLike

LABELS = ("asset", "start", "end", "length", "verdict", "failed", "comparable")
TEXTS = ("note", "explanation", "findings")
INCOMPARABLE = "Other moments are set aside than in the last estimate, which alone can move it."


def fit_many(
    posterior: Sampler,
    checking_paths: int,
    frame: TableLike,
    window: int | None = None,
    step: int | str | None = None,
    *,
    without: Iterable[str] = (),
    strict: bool = False,
    seed: int = 0,
    level: float = 0.9,
    threads: int | None = None,
    client: ClientLike = None,
) -> pd.DataFrame:
    """A series that cannot be fitted gets a rejected row with the reason in `note`, and spoils no other."""
    task = posterior.task
    if not task.series:
        raise InputError("This model gives no series. For many rows of moments, use posterior.sample.")
    if task.model.inputs and window is not None:
        raise InputError("Each window has other inputs than the network was trained on. Fit each period afresh.")
    wanted = task.moments.mask(without)
    if window is not None:
        window = whole_number("window", window)
        check_length_served(task, window, "posterior")
    elif step is not None:
        raise InputError("A step needs a window: give window= (--window) too.")
    check_level(level)
    if clashing := set(task.prior) & {*LABELS, *TEXTS}:
        raise InputError(f"The parameter {clashing.pop()!r} has the name of a column of this table. Rename it.")

    rows: list[dict] = []
    assets = _assets(frame, task)
    with progress("fitting", len(assets), " assets") as bar:
        for asset, series in assets.items():
            try:
                data = _usable(series, window, posterior)
                length = window or len(data)
                ends = window_ends(data.index, length, step)
            except InputError as error:
                if len(assets) == 1 and window is not None:
                    raise
                texts = {"note": str(error), "explanation": str(error), "findings": ""}
                rows.append({"asset": asset, "verdict": "rejected", "failed": ""} | texts)
                continue
            runner = Runner(task.replace(length=length), threads=threads, client=client)
            rolling = Rolling(posterior, runner, wanted, strict, seed, checking_paths, level)
            set_aside = None  # in the asset's last estimate
            spans = zip(data.index[ends - length], data.index[ends - 1], strict=True)
            for (start, end), fit in zip(spans, rolling.fit(data, ends), strict=True):
                comparable = fit.quantiles is not None and set_aside in (None, fit.verdict.set_aside)
                set_aside = set_aside if fit.quantiles is None else fit.verdict.set_aside
                place = {"asset": asset, "start": start, "end": end, "length": length}
                rows.append(place | _row(fit, task.prior, comparable))
                bar.update(1 / len(ends))

    figures = [name + part for name in task.prior for part in ("", "_low", "_high")]
    table = pd.DataFrame(rows, columns=[*LABELS, *figures, *TEXTS])
    table = table.astype({"length": "Int64"} | dict.fromkeys(figures, float))
    table["comparable"] = table["comparable"].eq(True)
    table.attrs = {
        "model": task.model.name,
        "prior": str(task.prior),
        "fixed": task.fixed,
        "moments": ", ".join(compress(task.moments, wanted)),
        "window": window,
        "step": step,
        "strict": strict,
        "seed": seed,
        "level": level,
    }
    return table


def _row(fit: WindowFit, prior: Prior, comparable: bool) -> dict:
    notes = [fit.verdict.cause, *(finding.text for finding in fit.found if finding.kind not in conclusion.KINDS)]
    findings = [finding.text for finding in fit.found]
    row: dict = {"verdict": fit.verdict.status, "failed": " ".join(fit.verdict.failed), "comparable": comparable}
    if fit.quantiles is not None:
        for name, (median, low, high) in zip(prior, fit.quantiles.T, strict=True):
            row |= {name: median, f"{name}_low": low, f"{name}_high": high}
        if not comparable:
            notes.append(INCOMPARABLE)
            findings.append(INCOMPARABLE)
    texts = " ".join(filter(None, notes)), fit.verdict.explanation, SEPARATOR.join(findings)
    return row | dict(zip(TEXTS, texts, strict=True))


def _assets(frame: TableLike, task: Task) -> dict:
    if len(task.series) + len(task.model.inputs) > 1:  # then a table holds one asset's series
        is_table = isinstance(frame, pd.DataFrame | np.ndarray) and frame.ndim == 2
        if is_table or (isinstance(frame, Mapping) and set(task.series) <= set(frame)):
            return {"data": frame}
    if isinstance(frame, pd.DataFrame):
        frame = labelled(frame)
    if isinstance(frame, pd.Series):
        return {frame.name or "data": frame}
    if isinstance(frame, pd.DataFrame) and not frame.columns.is_unique:
        raise InputError("Two columns have the same name. Name each asset once.")
    if isinstance(frame, pd.DataFrame | Mapping):
        return dict(frame.items())
    if isinstance(frame, str) or not isinstance(frame, Collection):
        raise InputError(
            f"Expected series of returns, but got a {type(frame).__name__}. Read a file with sa.read_assets."
        )
    holds_several = np.ndim(next(iter(frame), 0)) > 0
    return dict(enumerate(frame)) if holds_several else {"data": frame}


def _usable(series: TableLike, window: int | None, posterior: Sampler) -> pd.DataFrame:
    if isinstance(series, InputError):
        raise series
    task = posterior.task
    # In a frame of several assets, NaN marks the days on which this one did not trade.
    table = as_table_of_series(task, series)
    complete = np.flatnonzero(table.notna().all(axis=1))
    if needs_every_period(task) and len(complete):
        table = table.iloc[complete[0] : complete[-1] + 1]
        for name in task.series:
            check_series(table[name], f"The series {name!r}")
    table = table.dropna()
    check_period_served(task, table.index, "posterior")
    if window is None:
        check_served(task, table, "posterior")
        observe(task, table)  # refuses what a single fit would
    elif len(table) < window:
        raise InputError(f"A series of {len(table):,} values is too short for a window of {window:,}.")
    return align(task, table)[0]
