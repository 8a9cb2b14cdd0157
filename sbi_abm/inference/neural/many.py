"""Many assets and rolling windows from one network. A row depends on nothing that comes after it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, check_level, whole_number
from sbi_abm.inference.neural.posterior import Posterior
from sbi_abm.inference.problem import check_length_served
from sbi_abm.moments.observed import observe
from sbi_abm.moments.pipeline import Moments
from sbi_abm.moments.series import as_series
from sbi_abm.progress import progress
from sbi_abm.simulation import seeding

DRAWS = 1000
ROWS_TOGETHER = 256
LABELS = ("asset", "start", "end", "length", "verdict", "failed", "comparable")
PERIODS = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}


def fit_many(
    posterior: Posterior,
    frame: Any,
    window: int | None = None,
    step: int | str | None = None,
    *,
    without: Iterable[str] = (),
    strict: bool = False,
    seed: int = 0,
    level: float = 0.9,
) -> pd.DataFrame:
    """A series that cannot be fitted gets a rejected row with the reason in `note`, and spoils no other."""
    wanted, names = posterior.task.moments.mask(without), list(posterior.task.prior)
    if window is not None:
        check_length_served(posterior.task, window := whole_number("window", window), "posterior")
    elif step is not None:
        raise InputError("A step needs a window: give window= (--window) too.")
    check_level(level)
    if clashing := set(names) & {*LABELS, "note"}:
        raise InputError(f"The parameter {clashing.pop()!r} has the name of a column of this table. Rename it.")
    rows: list[dict] = []
    assets = _assets(frame)
    with progress("fitting", len(assets), " assets") as bar:
        for asset, series in assets.items():
            try:
                series = _usable(series, window, posterior)
                ends = _window_ends(series.index, window or len(series), step)
            except InputError as error:
                if len(assets) == 1 and window is not None:
                    raise
                rows.append({"asset": asset, "verdict": "rejected", "failed": "", "note": str(error)})
                continue
            length, before = window or len(series), None
            fitted = _fit_windows(posterior, series.to_numpy(), ends, length, wanted, strict, seed, level)
            for first, last, row in zip(series.index[ends - length], series.index[ends - 1], fitted, strict=True):
                if row["verdict"] != "rejected":
                    row["comparable"], before = before in (None, row["failed"]), row["failed"]
                    if not row["comparable"]:
                        row["note"] = "Other moments are set aside than in the last estimate, which alone can move it."
                rows.append({"asset": asset, "start": first, "end": last, "length": length} | row)
                bar.update(1 / len(ends))
    figures = [name + part for name in names for part in ("", "_low", "_high")]
    table = pd.DataFrame(rows, columns=[*LABELS, "note"])
    estimates = pd.DataFrame(
        [row.get("figures", [np.nan] * len(figures)) for row in rows], columns=figures, dtype=float
    )
    table = table.astype({"length": "Int64"}).assign(comparable=table["comparable"].eq(True))
    table = pd.concat([table.drop(columns="note"), estimates, table["note"].fillna("")], axis=1)
    task, settings = posterior.task, {"window": window, "step": step, "strict": strict, "seed": seed, "level": level}
    used = ", ".join(compress(task.moments, wanted))
    table.attrs = {"model": task.model.name, "prior": str(task.prior), "fixed": task.fixed, "moments": used} | settings
    return table


def _assets(frame: Any) -> dict:
    if isinstance(frame, pd.Series):
        return {frame.name or "data": frame}
    if isinstance(frame, pd.DataFrame) and not frame.columns.is_unique:
        raise InputError("Two columns have the same name. Name each asset once.")
    if isinstance(frame, pd.DataFrame | Mapping):
        return dict(frame.items())
    if isinstance(frame, str) or not hasattr(frame, "__len__"):
        raise InputError(
            f"Expected series of returns, but got a {type(frame).__name__}. Read a file with sa.read_assets."
        )
    return dict(enumerate(frame)) if len(frame) and np.ndim(frame[0]) else {"data": frame}


def _usable(series: Any, window: int | None, posterior: Posterior) -> pd.Series:
    if isinstance(series, InputError):
        raise series
    # In a frame of several assets, NaN marks the days on which this one did not trade.
    series = as_series(series).dropna()
    if window is None:
        check_length_served(posterior.task, observe(series, posterior.task.moments).length, "posterior")
    elif len(series) < window:
        raise InputError(f"A series of {len(series):,} values is too short for a window of {window:,}.")
    return series


def _window_ends(index: pd.Index, window: int, step: int | str | None) -> np.ndarray:
    """Counted from the start, and never in a calendar period that is still open, so that new days change no row."""
    if not isinstance(step, str) or step.isdigit():
        count = 1 if step is None else whole_number("step", int(step) if isinstance(step, str) else step)
        return np.arange(window, len(index) + 1, count)
    if not isinstance(index, pd.DatetimeIndex):
        raise InputError(f"The step {step!r} needs dates, which this series lacks. Give the step as a count.")
    multiple, unit = re.fullmatch(r"([1-9]\d*)?\s*(.*)", step.strip(), re.DOTALL).groups()  # type: ignore[union-attr]
    word = re.sub(r"(ly|s)$", "", unit.lower().replace("daily", "day"))
    try:
        periods = index.tz_localize(None).to_period(
            PERIODS.get(word, re.sub(r"^([MQY])E$", r"\1", unit.upper()) or "?")
        )
    except ValueError:
        raise InputError(
            f"Unknown step {step!r}. Give a count, or one of {', '.join(PERIODS)}, as in '2 weeks'."
        ) from None
    ends = 1 + np.flatnonzero(np.diff(periods.asi8 // int(multiple or 1)))
    if not (ends >= window).any():
        raise InputError(f"No full window of {window:,} ends with a completed {step!r}. Use a shorter window or step.")
    return ends[ends >= window]


def _fit_windows(
    posterior: Posterior,
    values: np.ndarray,
    ends: np.ndarray,
    length: int,
    wanted: np.ndarray,
    strict: bool,
    seed: int,
    level: float,
) -> Iterator[dict]:
    task, windows = posterior.task, np.lib.stride_tricks.sliding_window_view(values, length)
    for start in range(0, len(ends), ROWS_TOGETHER):
        paths = windows[ends[start : start + ROWS_TOGETHER] - length]
        moments = task.moments.compute(paths)
        persistence = Moments("acf_1").compute(paths)[:, 0] if task.model.observes == "returns" else None
        verdicts = posterior.reach.judge(moments, length, wanted, strict or not posterior.masking, persistence)
        used = np.array([wanted & task.moments.mask(one.set_aside) for one in verdicts])
        draws = posterior.draw(
            moments, np.full(len(paths), length), used, DRAWS, seeding.integer(seed, f"rows {start}")
        )
        figures = np.quantile(draws.swapaxes(1, 2), [0.5, (1 - level) / 2, (1 + level) / 2], axis=2).transpose(1, 2, 0)
        for verdict, row, defined in zip(verdicts, figures, np.isfinite(moments[:, wanted]).all(axis=1), strict=True):
            if not defined:
                yield {"verdict": "rejected", "failed": "", "note": "The window is constant, or is not finite."}
            else:
                answer = {} if verdict.status == "rejected" else {"figures": row.ravel()}
                yield {"verdict": verdict.status, "failed": " ".join(verdict.failed), "note": verdict.cause} | answer
