"""Banks: rows of (parameters, moments, length), drawn from the prior."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, whole_number
from sbi_abm.files import bank_file
from sbi_abm.files.sealed import Arrays
from sbi_abm.files.writing import PathLike
from sbi_abm.models.model import Model
from sbi_abm.moments.pipeline import MomentsLike, as_table
from sbi_abm.moments.series import as_numbers
from sbi_abm.progress import progress
from sbi_abm.simulation import seeding
from sbi_abm.simulation.fingerprint import check_fingerprint, take_fingerprint, usual_repeats
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task, as_task

CHUNK_SECONDS = 3.0  # about the most work that a crash can lose


@dataclass(frozen=True, eq=False, repr=False)
class Bank:
    """A failed simulation keeps its parameters, and its moments are NaN."""

    task: Task
    theta: pd.DataFrame
    moments: pd.DataFrame
    lengths: np.ndarray
    seed: int | None = None  # None for rows made elsewhere
    fingerprint: np.ndarray | None = None
    stream: int = seeding.STREAM_VERSION

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        return (
            f"Bank({self.task.model.name!r}, {len(self):,} rows, {self.n_failed:,} failed, length={self.task.length})"
        )

    @property
    def failed(self) -> np.ndarray:
        """True for each row whose path diverged, or whose moments are undefined."""
        return self.moments.iloc[:, 0].isna().to_numpy()

    @property
    def n_failed(self) -> int:
        return int(self.failed.sum())

    def take(self, rows: np.ndarray | slice) -> "Bank":
        """Some of the rows. Only the first n of a bank can be extended."""
        leading = isinstance(rows, slice) and not rows.start and not rows.step
        chosen = {name: array[rows] for name, array in self.arrays().items()}
        return _bank(self.task, chosen, self.seed if leading else None, self.fingerprint, self.stream)

    def extend(self, n: int, *, threads: int | None = None, client: Any = None) -> "Bank":
        """This bank with `n` more rows: the same as if they had been asked for at the start."""
        if self.seed is None or self.stream != seeding.STREAM_VERSION:
            raise InputError("This bank's rows do not come from this release's `simulate`, so it cannot be extended.")
        workers: dict = {"threads": threads, "client": client}
        runner = Runner(self.task, whole_number("n", n), threads, client)
        check_fingerprint(self.task, self.fingerprint, **workers)
        bank = draw_bank(runner, len(self) + runner.left, self.seed, "bank", self.arrays())
        return replace(bank, fingerprint=_fingerprint(self.task, len(bank), self.fingerprint, workers))

    def save(self, path: PathLike) -> None:
        bank_file.save(
            path, bank_file.Contents(_header(self.task, self.seed, self.stream), self.fingerprint, self.arrays())
        )

    @classmethod
    def load(cls, path: PathLike, *, model: str | Model | None = None, moments: MomentsLike | None = None) -> "Bank":
        """Supply your own `model` and `moments` again to simulate from the bank's task; training needs neither."""
        stored = bank_file.load(path)
        task = Task.from_record(stored.header["task"], model, moments)
        check_fingerprint(task, stored.fingerprint)
        return _bank(task, stored.rows, stored.header["seed"], stored.fingerprint, stored.header["stream"])

    @classmethod
    def from_arrays(
        cls, task: Task, theta: Any, *, paths: Any = None, moments: Any = None, lengths: Any = None
    ) -> "Bank":
        """Simulations made elsewhere, as `paths` or as their `moments`. `theta` must be draws from the task's prior."""
        if (paths is None) == (moments is None):
            raise InputError("Give either paths= or moments=, with a row for each row of theta.")
        theta = as_table("theta", theta, list(task.prior))
        if paths is not None:
            paths = [as_numbers(path) for path in (paths.to_numpy() if isinstance(paths, pd.DataFrame) else paths)]
            if any(path.ndim != 1 for path in paths):
                raise InputError("paths must hold one series for each row of theta.")
            lengths = [len(path) for path in paths]
        elif lengths is None and task.lengths[0] != task.lengths[1]:
            raise InputError("The task has a range of lengths, so give each row's with lengths=.")
        lengths = np.atleast_1d(task.lengths[0] if lengths is None else lengths).astype(np.int32)
        if not ((task.lengths[0] <= lengths) & (lengths <= task.lengths[1])).all():
            raise InputError(
                f"The rows have lengths {lengths.min()}..{lengths.max()}, but the task's is {task.length}."
            )
        if paths is not None:
            moments = [task.moments.compute(path[None])[0] for path in paths]
        with np.errstate(over="ignore"):
            moments = as_table("moments", moments, list(task.moments.names)).astype(np.float32)
        if len(moments) != len(theta) or len(lengths) not in (1, len(theta)):
            raise InputError(f"theta has {len(theta):,} rows, but the simulations or their lengths do not.")
        _check_drawn_from_prior(task, theta)
        moments[~np.isfinite(moments).all(axis=1)] = np.nan
        return _bank(task, {"theta": theta, "moments": moments, "lengths": np.resize(lengths, len(theta))})

    def arrays(self) -> Arrays:
        return {"theta": self.theta.to_numpy(), "moments": self.moments.to_numpy(), "lengths": self.lengths}


def simulate(
    task: Task | Model | str,
    n: int,
    seed: int = 0,
    threads: int | None = None,
    *,
    client: Any = None,
    path: PathLike | None = None,
    overwrite: bool = False,
) -> Bank:
    """A bank of `n` rows, in which row i depends on the seed and i alone.

    With `path` it is written as it is made, and the same call resumes or extends what it finds there.
    """
    task = as_task(task)
    n, seed = whole_number("n", n), whole_number("seed", seed, 0)
    runner = Runner(task, n, threads, client)
    runner.require_memory(n, bank_file.row_bytes(len(task.prior), len(task.moments)))  # before any file is made
    workers = {"threads": threads, "client": runner.client}
    if path is None:
        fingerprint = _fingerprint(task, n, None, workers)
        return replace(draw_bank(runner, n, seed, "bank"), fingerprint=fingerprint)
    with bank_file.locked(path):
        journal = bank_file.Journal(path, _header(task, seed, seeding.STREAM_VERSION), overwrite)
        try:
            check_fingerprint(task, journal.earlier.fingerprint if journal.earlier else None, **workers)
        except InputError as error:
            journal.earlier = journal.refuse(str(error))
        earlier = journal.earlier
        fingerprint = _fingerprint(task, n, earlier.fingerprint if earlier else None, workers)
        with journal.recording(fingerprint, n) as record:
            bank = draw_bank(runner, n, seed, "bank", earlier.rows if earlier else None, record)
    return replace(bank, fingerprint=fingerprint)


def draw_bank(
    runner: Runner, n: int, seed: int, purpose: str, earlier: Arrays | None = None, record: Any = None
) -> Bank:
    """`n` rows from the prior in the stream of `purpose`, going on from `earlier`; `record` sees each new chunk."""
    task, done = runner.task, min(n, len(earlier["lengths"]) if earlier else 0)
    runner.require_memory(n, bank_file.row_bytes(len(task.prior), len(task.moments)))
    rows = bank_file.empty_rows(n, len(task.prior), len(task.moments))
    for name, array in (earlier or {}).items():
        rows[name][:done] = array[:done]
    with progress("bank", n, " rows", done) as bar:
        for numbers in _chunks(done, n, runner.workers):
            unit = seeding.uniforms(seed, f"{purpose} parameters", numbers, len(task.prior) + 1)
            shortest, longest = task.lengths
            lengths = np.rint(shortest * (longest / shortest) ** unit[:, 0]).astype(np.int32)
            theta = task.prior.from_unit(unit[:, 1:])
            moments = runner.moments(theta, seeding.keys(seed, purpose, numbers), lengths)
            chunk = {"theta": theta, "moments": moments, "lengths": lengths}
            for name, array in chunk.items():
                rows[name][numbers] = array
            if record:
                record(chunk)
            bar.update(len(numbers))
    return _bank(task, rows, seed if purpose == "bank" else None)


def _fingerprint(task: Task, rows: int, earlier: np.ndarray | None, workers: dict) -> np.ndarray:
    """A bank that has grown gets a sharper one."""
    repeats = usual_repeats(rows)
    return earlier if earlier is not None and len(earlier) >= repeats else take_fingerprint(task, repeats, **workers)


def _chunks(start: int, stop: int, workers: int) -> Iterator[np.ndarray]:
    """Row numbers, in runs sized by how long the last one took."""
    size = 2 * workers
    while start < stop:
        began = time.perf_counter()
        yield np.arange(start, min(start + size, stop))
        start += size
        fitting = min(16 * size, size * CHUNK_SECONDS / (time.perf_counter() - began))
        size = workers * int(np.clip(fitting // workers, 2, 32_768))


def _bank(
    task: Task, rows: Arrays, seed: int | None = None, fingerprint: Any = None, stream: int = seeding.STREAM_VERSION
) -> Bank:
    theta = pd.DataFrame(rows["theta"], columns=list(task.prior), copy=False)
    moments = pd.DataFrame(rows["moments"], columns=task.moments.names, copy=False)
    return Bank(task, theta, moments, rows["lengths"], seed, fingerprint, stream)


def _header(task: Task, seed: int | None, stream: int) -> dict:
    return {"task": task.to_record(), "seed": seed, "stream": stream}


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
