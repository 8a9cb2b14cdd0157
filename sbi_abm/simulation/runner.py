"""Runs a task's model on rows of parameters, within a budget."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sbi_abm.errors import InputError, whole_number
from sbi_abm.kernels import seeding
from sbi_abm.moments.pipeline import Moments
from sbi_abm.moments.precision import far_from_zero
from sbi_abm.simulation.blemishes import Blemishes
from sbi_abm.simulation.job import SAMPLE_ROWS, Job, Rows
from sbi_abm.simulation.task import Task
from sbi_abm.simulation.workers import ClientLike, Workers

CORNER = 1e-4  # how near to a bound the sample of a prior goes, as a quantile


class Runner:
    """Counts every path that it runs, and never passes `budget`. `client` is a Dask client or a scheduler's address."""

    def __init__(
        self, task: Task, budget: int | None = None, threads: int | None = None, client: ClientLike = None
    ) -> None:
        self.task = task
        self.budget = None if budget is None else whole_number("budget", budget)
        self.spent = 0
        self._workers = Workers(threads, client)
        self.threads = self._workers.threads
        self.client = self._workers.client
        self._jobs: dict[tuple, Job] = {}

    @property
    def left(self) -> int:
        return np.iinfo(np.int64).max if self.budget is None else self.budget - self.spent

    @property
    def workers(self) -> int:
        return self._workers.count

    def moments(
        self,
        theta: np.ndarray,
        keys: np.ndarray,
        lengths: ArrayLike | None = None,
        moments: Moments | None = None,
        zero_shares: tuple[float, ...] | None = None,
    ) -> np.ndarray:
        """The task's moments, or others, for each row of free parameters. A failed path's row is all NaN.

        Args:
            theta: (n, free parameters).
            keys: (n,), from `seeding.keys`.
            lengths: One, or one for each row. By default the task's.
            moments: Others than the task's.
            zero_shares: In place of the task's random blemishes, these shares of days with no move; see `Blemishes`.

        Returns:
            A float32 array (n, moments).
        """
        task = self.task
        moments = moments or task.moments
        lengths = np.broadcast_to((task.length or 1) if lengths is None else lengths, len(keys))
        if task.series:
            task.moments.check_length(task.lengths[0])
        job = self._job(moments, int(lengths.max(initial=task.lengths[1])), zero_shares)
        values = self._run(job, Rows(self.complete(theta), keys, lengths), (len(moments),), np.float32)
        own = values[:, [name in task.moments.names for name in moments.names]]
        values[~np.isfinite(own).all(axis=1)] = np.nan
        return values

    def paths(
        self,
        full_theta: np.ndarray,
        keys: np.ndarray,
        length: int,
        series: Iterable[str] | None = None,
        *,
        measured: bool = False,
    ) -> np.ndarray:
        """Paths of the task's series, or of any of the model's outputs, on the shocks that the keys fix.

        Args:
            full_theta: (n, all of the model's parameters), as `complete` makes it.
            measured: Whether the observed returns get the task's blemishes, as in a bank.

        Returns:
            An array (n, series, length). It is float32, unless that would lose small changes on a large level.
        """
        job = self.task.paths_job(full_theta, length, series)
        if measured and series is None:  # the very code that a bank runs, without the hidden series
            request = self.task.request(self.task.series, job.request.sample, length)
            job = replace(job, request=request, kept=tuple(range(len(job.kept))))
        if measured:
            job = replace(job, blemishes=self.blemishes([self.task.model.outputs[place] for place in job.kept]))
        rows = Rows(full_theta, keys, np.full(len(keys), length))
        paths = self._run(job, rows, (len(job.kept), length), np.float64)
        with np.errstate(all="ignore"):
            return paths if far_from_zero(paths, rows.lengths).any() else paths.astype(np.float32)

    def complete(self, theta: np.ndarray) -> np.ndarray:
        """Rows of free parameters, with the fixed ones put in their places."""
        names = list(self.task.model.prior)
        full = np.tile([self.task.fixed.get(name, 0.0) for name in names], (len(theta), 1))
        full[:, [names.index(name) for name in self.task.prior]] = theta
        return full

    def require_memory(self, rows: int, bytes_a_row: int) -> None:
        self._workers.require_memory(rows, bytes_a_row, len(self.task.series) * self.task.lengths[1] * self.task.stride)

    def _job(self, moments: Moments, longest: int, zero_shares: tuple[float, ...] | None) -> Job:
        """Kept, since making its simulator reads all of the model's code."""
        task = self.task
        key = moments.names, longest, zero_shares
        if key not in self._jobs:
            request = task.request(task.series or moments.names, self._prior_sample(), longest)
            blemishes = self.blemishes(task.series, zero_shares)
            self._jobs[key] = Job(task.model, request, moments, stride=task.stride, blemishes=blemishes)
        return self._jobs[key]

    def blemishes(self, series: Sequence[str], zero_shares: tuple[float, ...] | None = None) -> Blemishes | None:
        """The task's, for paths of these series; None if they stay clean."""
        rows = tuple(row for row, name in enumerate(series) if self.task.kinds.get(name) == "returns")
        is_clean = not self.task.blemishes or (zero_shares is not None and not any(zero_shares))
        return None if is_clean else Blemishes(rows, zero_shares)

    def _prior_sample(self) -> np.ndarray:
        """Every other row lies in a corner of the prior, which draws would seldom reach."""
        unit = seeding.uniforms(0, "prior sample", SAMPLE_ROWS, len(self.task.prior))
        unit[::2] = np.where(unit[::2] < 0.5, CORNER, 1 - CORNER)
        return self.complete(self.task.prior.from_unit(unit))

    def _run(self, job: Job, rows: Rows, shape: tuple[int, ...], number: type) -> np.ndarray:
        count = len(rows.keys)
        if count > self.left:
            raise InputError(f"A budget of {self.budget:,} paths is too small for this step. Raise budget=.")
        self.require_memory(count, np.dtype(number).itemsize * int(np.prod(shape)))
        result: np.ndarray = np.empty((count, *shape), number)
        self._workers.fill(result, job, rows, later=0 if self.budget is None else self.left - count)
        self.spent += count
        return result
