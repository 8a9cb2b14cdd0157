"""Banks: rows of (parameters, moments, length), drawn from the prior."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sbi_abm.errors import InputError, whole_number
from sbi_abm.files import bank_file
from sbi_abm.files.sealed import Arrays
from sbi_abm.files.writing import PathLike
from sbi_abm.kernels import seeding
from sbi_abm.models.model import Model
from sbi_abm.moments.pipeline import MomentsLike
from sbi_abm.moments.series import TableLike
from sbi_abm.simulation import outside
from sbi_abm.simulation.fingerprint import (
    STORED_ROWS,
    check_fingerprint,
    code_of,
    with_rows,
)
from sbi_abm.simulation.rows import Part, draw_in_chunks, joined
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task
from sbi_abm.simulation.workers import ClientLike

MOST_CHECKED = 20_000  # rows that may be made again to see that the model is as it was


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

    def extend(self, n: int, *, threads: int | None = None, client: ClientLike = None) -> "Bank":
        """This bank with `n` more rows: the same as if they had been asked for at the start.

        Args:
            n: How many rows to add.
            threads: Cores to simulate on; by default all.
            client: A Dask client to simulate on, or its scheduler's address.
        """
        if self.seed is None or self.stream != seeding.STREAM_VERSION:
            raise InputError("This bank's rows do not come from this release's `simulate`, so it cannot be extended.")
        runner = Runner(self.task, whole_number("n", n), threads, client)
        check_model(self, threads=threads, client=client)
        rows = len(self) + runner.left
        return draw_bank(runner, rows, self.seed, "bank", self.arrays(), fingerprint=self.fingerprint, start=self.start)

    def save(self, path: PathLike) -> None:
        """Writes the bank, for `Bank.load`. A file that is there is replaced.

        Args:
            path: The file.
        """
        header = bank_header(self.task, self.seed, self.stream, self.start)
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
        bank = stored_bank(Task.from_record(stored.header["task"], model, moments), stored)
        check_model(bank)
        return bank

    @classmethod
    def from_arrays(
        cls,
        task: Task,
        theta: TableLike,
        *,
        paths: outside.PathsLike | None = None,
        moments: TableLike | None = None,
        lengths: ArrayLike | None = None,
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
        task, rows = outside.as_rows(task.replace(blemishes=False), theta, paths, moments, lengths)
        return _bank(task, rows)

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
        given = [] if isinstance(parts, Bank | str | os.PathLike) else list(parts)
        if not given:
            raise InputError("merge needs a list of banks or of their files, with at least one in it.")
        named = []
        for place, part in enumerate(given, 1):
            if isinstance(part, Bank):
                named.append((f"part {place}", part))
            else:
                named.append((repr(os.fspath(part)), cls.load(part, model=model, moments=moments)))
        named.sort(key=lambda pair: pair[1].start)
        _check_alike(named)
        _, first = named[0]
        pieces = [Part(name, part.start, part.arrays()) for name, part in named]
        rows = joined(pieces, are_numbered=first.seed is not None)
        return _with_own_rows(_bank(first.task, rows, first.seed, first.fingerprint, first.stream), STORED_ROWS)

    def arrays(self) -> Arrays:
        return {"theta": self.theta.to_numpy(), "moments": self.moments.to_numpy(), "lengths": self.lengths}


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
    rows = draw_in_chunks(runner, n, seed, purpose, earlier, record, start)
    bank = _with_own_rows(_bank(runner.task, rows, seed, fingerprint, start=start), STORED_ROWS, purpose)
    return bank if purpose == "bank" else replace(bank, seed=None)


def _with_own_rows(bank: Bank, most: int, purpose: str = "bank") -> Bank:
    """With its first rows in its fingerprint, where they can be made again."""
    if bank.fingerprint is None or bank.seed is None or bank.stream != seeding.STREAM_VERSION:
        return bank
    keys = seeding.keys(bank.seed, purpose, bank.start + np.arange(min(most, len(bank))))
    return replace(bank, fingerprint=with_rows(bank.task, bank.fingerprint, bank.arrays(), keys))


def check_model(bank: Bank, threads: int | None = None, client: ClientLike = None) -> None:
    """Refuses a bank whose model no longer gives its rows."""
    fingerprint = _with_own_rows(bank, MOST_CHECKED).fingerprint
    check_fingerprint(bank.task, fingerprint, threads=threads, client=client)


def _check_alike(named: list[tuple[str, Bank]]) -> None:
    """That every part has the first one's task, seed and model."""

    def code(bank: Bank) -> int | None:
        return None if bank.fingerprint is None else code_of(bank.task, bank.fingerprint)

    first_name, first = named[0]
    wanted = bank_header(first.task, first.seed, first.stream, 0)
    for name, part in named[1:]:
        if differing := bank_file.differences(bank_header(part.task, part.seed, part.stream, 0), wanted):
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
            check_model(replace(part, task=first.task))
        except InputError as error:
            raise InputError(f"{name} does not match {first_name}. {error}") from error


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


def stored_bank(task: Task, stored: bank_file.Contents) -> Bank:
    header = stored.header
    bank = _bank(task, stored.rows, header["seed"], stored.fingerprint, header["stream"], header["first_row"])
    return _with_own_rows(bank, STORED_ROWS)


def bank_header(task: Task, seed: int | None, stream: int, start: int) -> dict:
    return {"task": task.to_record(), "seed": seed, "stream": stream, "first_row": start}
