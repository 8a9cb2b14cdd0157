"""Banks: rows of (parameters, moments, length), drawn from the prior."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any
from weakref import WeakSet

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, whole_number
from sbi_abm.files import bank_file
from sbi_abm.files.sealed import Arrays
from sbi_abm.files.writing import PathLike
from sbi_abm.kernels import seeding
from sbi_abm.models.model import Model
from sbi_abm.moments.pipeline import MomentsLike
from sbi_abm.progress import progress
from sbi_abm.simulation import outside
from sbi_abm.simulation.fingerprint import (
    STORED_ROWS,
    check_fingerprint,
    code_of,
    draw_rows,
    take_fingerprint,
    with_rows,
)
from sbi_abm.simulation.learning import learnt_on_the_prior
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task, as_task
from sbi_abm.simulation.task_record import restore_summaries

CHUNK_SECONDS = 3.0  # about the most work that a crash can lose
OUTGROWN = 20  # times the rows that a task's summaries were learnt from
MOST_CHECKED = 20_000  # rows that may be made again to see that the model is as it was

_taught: WeakSet[Task] = WeakSet()  # users' tasks that have kept the summaries of a bank


@dataclass(frozen=True, eq=False, repr=False)
class Bank:
    """Simulations, a row for each. A failed one keeps its parameters, and its moments are NaN.

    Attributes:
        task: What was simulated.
        theta: The parameters, shape (rows, parameters).
        moments: What they gave, shape (rows, moments).
        lengths: Of each row's path, shape (rows,).
        seed: That of `simulate`. None for rows that were made elsewhere, or picked out.
        fingerprint: By which an edited model is refused. None for rows that were made elsewhere.
        stream: The version of the random numbers.
        start: The number of the first row, in a part of a larger bank.

    Example:
        >>> bank.theta.shape, bank.n_failed
        ((2000, 5), 0)
    """

    task: Task
    theta: pd.DataFrame
    moments: pd.DataFrame
    lengths: np.ndarray
    seed: int | None = None
    fingerprint: np.ndarray | None = None
    stream: int = seeding.STREAM_VERSION
    start: int = 0

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        rows = f"{len(self):,} rows" + (f" from row {self.start:,}" if self.start else "")
        return f"Bank({self.task.model.name!r}, {rows}, {self.n_failed:,} failed, length={self.task.length})"

    @property
    def failed(self) -> np.ndarray:
        """True for each row whose path diverged, or whose moments are undefined."""
        return self.moments.iloc[:, 0].isna().to_numpy()

    @property
    def n_failed(self) -> int:
        """The number of rows that `failed`."""
        return int(self.failed.sum())

    def take(self, rows: np.ndarray | slice) -> "Bank":
        """Some of the rows. Only the first n of a bank can be extended.

        Args:
            rows: A slice, row numbers, or a mask of shape (rows,).
        """
        leading = isinstance(rows, slice) and not rows.start and not rows.step
        chosen = {name: array[rows] for name, array in self.arrays().items()}
        if leading:
            return _bank(self.task, chosen, self.seed, self.fingerprint, self.stream, self.start)
        return _bank(self.task, chosen, None, self.fingerprint, self.stream)

    def unseen(self) -> "Bank":
        """The rows that an answer may rest on: all, but for any that learned summaries know too well."""
        summaries = self.task.moments.summaries
        seen = np.zeros(0, bool) if summaries is None else summaries.has_seen(self.theta.to_numpy())
        return self.take(~seen) if seen.any() else self

    def extend(self, n: int, *, threads: int | None = None, client: Any = None) -> "Bank":
        """This bank with `n` more rows: the same as if they had been asked for at the start.

        Args:
            n: How many rows to add.
            threads: Cores to simulate on; by default all.
            client: A Dask client to simulate on, or its scheduler's address.
        """
        if self.seed is None or self.stream != seeding.STREAM_VERSION:
            raise InputError("This bank's rows do not come from this release's `simulate`, so it cannot be extended.")
        runner = Runner(self.task, whole_number("n", n), threads, client)
        _check_model(self, threads=threads, client=client)
        rows = len(self) + runner.left
        return draw_bank(runner, rows, self.seed, "bank", self.arrays(), fingerprint=self.fingerprint, start=self.start)

    def save(self, path: PathLike) -> None:
        """Writes the bank, for `Bank.load`. A file that is there is replaced.

        Args:
            path: The file.
        """
        header = _header(self.task, self.seed, self.stream, self.start)
        bank_file.save(path, bank_file.Contents(header, self.fingerprint, self.arrays()))

    @classmethod
    def load(cls, path: PathLike, *, model: str | Model | None = None, moments: MomentsLike | None = None) -> "Bank":
        """Supply your own `model` and `moments` again to simulate from the bank's task; training needs neither.

        Args:
            path: The file.
            model: Your own model, again: no file holds code.
            moments: Your own moments, again.
        """
        stored = bank_file.load(path)
        bank = _stored(Task.from_record(stored.header["task"], model, moments), stored)
        _check_model(bank)
        return bank

    @classmethod
    def from_arrays(
        cls, task: Task, theta: Any, *, paths: Any = None, moments: Any = None, lengths: Any = None
    ) -> "Bank":
        """A bank of simulations that were made elsewhere. The task needs no model: see `Task(None, ...)`.

        Args:
            task: Gives the prior, and the names of the moments or series.
            theta: (n, parameters), as an array or with named columns. They must be draws from the task's prior.
            paths: (n, length), or (n, length, series); or a list with an array or a frame for each row.
            moments: In place of paths: (n, moments), as an array or with named columns. NaN marks a failed run.
            lengths: With moments, those of the series, where the task has a range of them.

        Returns:
            The bank, with its rows in the order given.
        """
        return _bank(*outside.as_rows(task.replace(blemishes=False), theta, paths, moments, lengths))

    @classmethod
    def merge(
        cls, parts: Iterable["Bank | PathLike"], *, model: str | Model | None = None, moments: MomentsLike | None = None
    ) -> "Bank":
        """One bank from parts that were made apart.

        Args:
            parts: Banks or their files. Those of `simulate(..., start=)` may come in any order, and must hold every
                row from 0 once. Those of `from_arrays` follow each other as given.
            model: Your own, as in `load`. It is needed only if its code changed between the parts.
            moments: Likewise.

        Returns:
            The bank that one run would have made.
        """
        if isinstance(parts, Bank | str | os.PathLike) or not (parts := list(parts)):
            raise InputError("merge needs a list of banks or of their files, with at least one in it.")
        named = [
            (f"part {place}", part)
            if isinstance(part, Bank)
            else (repr(os.fspath(part)), cls.load(part, model=model, moments=moments))
            for place, part in enumerate(parts, 1)
        ]
        named.sort(key=lambda pair: pair[1].start)
        _check_alike(named)
        _check_each_row_once(named)
        first = named[0][1]
        rows = {name: np.concatenate([part.arrays()[name] for _, part in named]) for name in first.arrays()}
        return _with_own_rows(_bank(first.task, rows, first.seed, first.fingerprint, first.stream), STORED_ROWS)

    def arrays(self) -> Arrays:
        return {"theta": self.theta.to_numpy(), "moments": self.moments.to_numpy(), "lengths": self.lengths}


def simulate(
    task: Task | Model | str,
    n: int,
    seed: int = 0,
    threads: int | None = None,
    *,
    start: int = 0,
    client: Any = None,
    path: PathLike | None = None,
    overwrite: bool = False,
) -> Bank:
    """Simulates a bank, in which row i depends on the seed and i alone.

    Args:
        task: A task, a model, or a model's name.
        n: How many rows.
        seed: Fixes the result.
        threads: Cores to simulate on; all by default.
        start: The number of the first row, to make a part for `Bank.merge`.
        client: A Dask client, or a scheduler's address.
        path: A file that is written as the rows are made. The same call resumes or extends what it finds there.
        overwrite: Whether to replace another bank at that path.

    Returns:
        The rows start, ..., start + n - 1.

    Example:
        >>> sa.simulate(sa.Task("garch", "basic", 500), 100).moments.shape
        (100, 4)
    """
    task = as_task(task)
    n = whole_number("n", n)
    seed = whole_number("seed", seed, 0)
    start = whole_number("start", start, 0)
    task = _with_summaries(task, n, seed, None if overwrite else path, threads, client)
    runner = Runner(task, n, threads, client)
    runner.require_memory(n, bank_file.row_bytes(len(task.prior), len(task.moments)))  # before any file is made
    workers: dict = {"threads": threads, "client": runner.client}
    if path is None:
        return draw_bank(runner, n, seed, "bank", fingerprint=take_fingerprint(task, **workers), start=start)
    with bank_file.locked(path):
        journal = bank_file.Journal(path, _header(task, seed, seeding.STREAM_VERSION, start), overwrite)
        try:
            if journal.earlier:
                _check_model(_stored(task, journal.earlier), **workers)
        except InputError as error:
            journal.earlier = journal.refuse(str(error))
        earlier = journal.earlier.rows if journal.earlier else None
        fingerprint = journal.earlier.fingerprint if journal.earlier else None
        fingerprint = take_fingerprint(task, **workers) if fingerprint is None else fingerprint
        with journal.recording(fingerprint, n) as record:
            return draw_bank(runner, n, seed, "bank", earlier, record=record, fingerprint=fingerprint, start=start)


def _with_summaries(task: Task, n: int, seed: int, path: PathLike | None, threads: int | None, client: Any) -> Task:
    """Learns the summaries that the task asks for from the bank's own rows, unless a file to be resumed has them.

    The task keeps them, so that a later bank can test a posterior of this one. Only a far larger bank learns afresh.
    """
    summaries = task.moments.summaries
    is_outgrown = task in _taught and summaries is not None and n >= OUTGROWN * summaries.rows
    if not (task.moments.awaits_learning or is_outgrown):
        return task
    stored = None if path is None else bank_file.stored_task(path)
    if stored and "summaries" in stored:
        learnt = task.moments.with_summaries(restore_summaries(stored["summaries"], task.moments.layout))
    else:
        learnt = learnt_on_the_prior(Runner(task.replace(), None, threads, client), n, seed, "bank").moments
    task.moments = learnt
    _taught.add(task)
    return task.replace()


def draw_bank(
    runner: Runner,
    n: int,
    seed: int,
    purpose: str,
    earlier: Arrays | None = None,
    *,
    record: Callable[[Arrays], None] | None = None,
    fingerprint: np.ndarray | None = None,
    start: int = 0,
) -> Bank:
    """`n` rows from the prior in the stream of `purpose`, going on from `earlier`.

    `record` sees each new chunk. Given a `fingerprint` of the model, the bank has one that holds its own first rows.
    """
    task = runner.task
    done = min(n, len(earlier["lengths"]) if earlier else 0)
    runner.require_memory(n, bank_file.row_bytes(len(task.prior), len(task.moments)))
    rows = bank_file.empty_rows(n, len(task.prior), len(task.moments))
    for name, array in (earlier or {}).items():
        rows[name][:done] = array[:done]
    with progress("bank", n, " rows", done) as bar:
        for places in _chunks(done, n, runner.workers):
            theta, lengths = draw_rows(task, seed, purpose, start + places)
            moments = runner.moments(theta, seeding.keys(seed, purpose, start + places), lengths)
            chunk = {"theta": theta, "moments": moments, "lengths": lengths}
            for name, array in chunk.items():
                rows[name][places] = array
            if record:
                record(chunk)
            bar.update(len(places))
    bank = _with_own_rows(_bank(task, rows, seed, fingerprint, start=start), STORED_ROWS, purpose)
    return bank if purpose == "bank" else replace(bank, seed=None)


def _with_own_rows(bank: Bank, most: int, purpose: str = "bank") -> Bank:
    """With its first rows in its fingerprint, where they can be made again."""
    if bank.fingerprint is None or bank.seed is None or bank.stream != seeding.STREAM_VERSION:
        return bank
    keys = seeding.keys(bank.seed, purpose, bank.start + np.arange(min(most, len(bank))))
    return replace(bank, fingerprint=with_rows(bank.task, bank.fingerprint, bank.arrays(), keys))


def _check_model(bank: Bank, **workers: Any) -> None:
    check_fingerprint(bank.task, _with_own_rows(bank, MOST_CHECKED).fingerprint, **workers)


def _check_alike(named: list[tuple[str, Bank]]) -> None:
    """That every part has the first one's task, seed and model."""

    def code(bank: Bank) -> int | None:
        return None if bank.fingerprint is None else code_of(bank.task, bank.fingerprint)

    first_name, first = named[0]
    wanted = _header(first.task, first.seed, first.stream, 0)
    for name, part in named[1:]:
        if differing := bank_file.differences(_header(part.task, part.seed, part.stream, 0), wanted):
            raise InputError(
                f"{name} and {first_name} are not parts of one bank (other {', '.join(differing)}). "
                "Make every part with the same task and seed."
            )
        if code(part) == code(first):
            continue
        if not first.task.can_simulate:
            raise InputError(
                f"The model's code changed between {first_name} and {name}. "
                "Supply it with model= (--model), so that their rows can be checked."
            )
        try:
            _check_model(replace(part, task=first.task))
        except InputError as error:
            raise InputError(f"{name} does not match {first_name}. {error}") from error


def _check_each_row_once(named: list[tuple[str, Bank]]) -> None:
    """The parts are in order of their first rows."""
    if named[0][1].seed is None:  # their rows have no numbers
        seen: dict[int, str] = {}
        for name, part in named:
            contents = hash(tuple(array.tobytes() for array in part.arrays().values()))
            if contents in seen:
                raise InputError(f"{seen[contents]} and {name} hold the same rows. Give each part once.")
            seen[contents] = name
        return
    spans = [("", 0, 0), *((name, part.start, part.start + len(part)) for name, part in named)]
    for (earlier, _, end), (name, start, stop) in pairwise(spans):
        if start > end:
            raise InputError(
                f"No part holds the rows {end:,} to {start - 1:,}. "
                f"Make them with n={start - end}, start={end} (-n {start - end} --start {end})."
            )
        if start < end:
            raise InputError(
                f"{earlier} and {name} both hold the rows {start:,} to {min(end, stop) - 1:,}. Give each row once."
            )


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
    task: Task,
    rows: Arrays,
    seed: int | None = None,
    fingerprint: np.ndarray | None = None,
    stream: int = seeding.STREAM_VERSION,
    start: int = 0,
) -> Bank:
    theta = pd.DataFrame(rows["theta"], columns=list(task.prior), copy=False)
    moments = pd.DataFrame(rows["moments"], columns=task.moments.names, copy=False)
    return Bank(task, theta, moments, rows["lengths"], seed, fingerprint, stream, start)


def _stored(task: Task, stored: bank_file.Contents) -> Bank:
    header = stored.header
    bank = _bank(task, stored.rows, header["seed"], stored.fingerprint, header["stream"], header["first_row"])
    return _with_own_rows(bank, STORED_ROWS)


def _header(task: Task, seed: int | None, stream: int, start: int) -> dict:
    return {"task": task.to_record(), "seed": seed, "stream": stream, "first_row": start}
