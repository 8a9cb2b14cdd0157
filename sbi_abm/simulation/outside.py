"""The rows of a bank from simulations that were made elsewhere, perhaps in another language."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sbi_abm.errors import InputError
from sbi_abm.files.sealed import Arrays
from sbi_abm.kernels import seeding
from sbi_abm.moments.series import TableLike, as_numbers, as_table
from sbi_abm.simulation.learning import as_block, learnt_from_paths
from sbi_abm.simulation.task import Task

PATHS_AT_ONCE = 64

PathsLike: TypeAlias = Iterable[TableLike]  # or an array or a frame, with a path in each row


def as_rows(
    task: Task, theta: TableLike, paths: PathsLike | None, moments: TableLike | None, lengths: ArrayLike | None
) -> tuple[Task, Arrays]:
    """The arguments are those of `Bank.from_arrays`. The rows stay in order, and the task gains any summaries."""
    if (paths is None) == (moments is None):
        raise InputError("Give either paths= or moments=, with a row for each row of theta.")
    if not task.series and (paths is not None or lengths is not None):
        raise InputError("This task has bare moments and no series. Give moments= alone, or give the task a length=.")
    if isinstance(theta, pd.DataFrame) and isinstance(moments, pd.DataFrame):
        moments = _in_order_of(theta.index, moments)
    theta = _as_columns("theta", theta, list(task.prior))
    if paths is None:
        lengths = _as_lengths(task, lengths)
    else:
        arrays = _as_paths(paths, list(task.series))
        lengths = _as_lengths(task, [len(path) for path in arrays])
        if task.moments.awaits_learning and len(arrays) == len(theta):
            _check_drawn_from_prior(task, theta)
            task = learnt_from_paths(task, theta, arrays)
        moments = _measure(task, arrays)
    moments = _as_columns("moments", moments, list(task.moments.names))
    moments = _in_single_precision(moments, task.moments.names)
    if len(moments) != len(theta) or len(lengths) not in (1, len(theta)):
        raise InputError(f"theta has {len(theta):,} rows, but the simulations or their lengths do not.")
    _check_drawn_from_prior(task, theta)
    moments[~np.isfinite(moments).all(axis=1)] = np.nan
    return task, {"theta": theta, "moments": moments, "lengths": np.resize(lengths, len(theta))}


def _in_single_precision(moments: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    """As a bank holds them."""
    finite = moments[np.isfinite(moments).all(axis=1)]
    for name, column in zip(names, finite.T, strict=True):
        if len(column) and 1e-12 < np.ptp(column) / max(abs(column).max(), 1e-300) < 1e-5:
            raise InputError(f"The moment {name!r} varies only beyond its fifth digit. Subtract its level first.")
    with np.errstate(over="ignore"):
        return moments.astype(np.float32)


def _in_order_of(labels: pd.Index, moments: pd.DataFrame) -> pd.DataFrame:
    """Runs may come back in any order. Where both tables label them, the labels say which belong together."""
    if labels.equals(moments.index) or not (labels.is_unique and set(labels) == set(moments.index)):
        return moments
    if any(index.equals(pd.RangeIndex(len(labels))) for index in (labels, moments.index)):
        raise InputError(
            "theta and moments have the same row labels in different orders, and those of one may only count its rows. "
            "Sort both with sort_index(), or pass arrays to pair them row for row."
        )
    return moments.loc[labels]


def _as_columns(what: str, table: TableLike, names: list[str]) -> np.ndarray:
    """As `as_table`, but a lone column needs neither its name nor a second axis."""
    if len(names) == 1 and not isinstance(table, Mapping) and np.shape(table)[1:] in ((), (1,)):
        table = as_numbers(table).reshape(-1, 1)
    return as_table(what, table, names)


def _as_paths(paths: PathsLike, series: list[str]) -> list[np.ndarray]:
    """Each as an array (length, series)."""
    if isinstance(paths, pd.DataFrame):
        paths = paths.to_numpy()
    rows = list(paths) if np.iterable(paths) and not isinstance(paths, Mapping) else []
    if not rows or np.isscalar(rows[0]):
        raise InputError("paths must be an array or a list, with a path for each row of theta.")
    return [_as_columns("Each path", path, series) for path in rows]


def _as_lengths(task: Task, lengths: ArrayLike | None) -> np.ndarray:
    shortest, longest = task.lengths
    if lengths is None and shortest != longest:
        raise InputError("The task has a range of lengths, so give each row's with lengths=.")
    lengths = as_numbers(np.ravel(shortest if lengths is None else lengths))
    if not ((shortest <= lengths) & (lengths <= longest)).all():
        raise InputError(
            f"The rows have lengths {lengths.min():.0f}..{lengths.max():.0f}, but the task's is {task.length}. "
            "Give the task their length=."
        )
    return lengths.astype(np.int32)


def _measure(task: Task, paths: list[np.ndarray]) -> np.ndarray:
    task.moments.check_length(task.lengths[0])
    starts = range(0, len(paths), PATHS_AT_ONCE)
    return np.concatenate([task.moments.compute(*as_block(paths[start : start + PATHS_AT_ONCE])) for start in starts])


def _check_drawn_from_prior(task: Task, theta: np.ndarray) -> None:
    """A posterior inherits the distribution of the bank's parameters, whatever prior the task declares."""
    if outside := np.sum(~np.isfinite(task.prior.log_prob(theta))):
        raise InputError(f"{outside:,} rows of theta lie outside the prior. Give the task the prior they came from.")
    ranks = np.linspace(0, 1, len(theta))[:, None]
    unit = task.prior.to_unit(theta, seeding.generator(0, "cells of integers"))
    gaps = abs(np.sort(unit, axis=0) - ranks).max(axis=0)
    if gaps.max() > 0.02 + 2.7 / np.sqrt(len(theta)):  # Kolmogorov's bound at one in a million
        name = list(task.prior)[gaps.argmax()]
        raise InputError(
            f"The values of {name!r} are not draws from its prior, {task.prior[name]}. "
            "Give the task the prior they came from."
        )
