"""Runs a task's model on rows of parameters: in threads, in processes or on Dask, always with the same result."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from sbi_abm.errors import InputError, whole_number
from sbi_abm.kernels.lanes import LANES
from sbi_abm.models.step import StepModel
from sbi_abm.moments.pipeline import Moments
from sbi_abm.progress import progress
from sbi_abm.simulation.packing import pack, unpack

if TYPE_CHECKING:
    from sbi_abm.simulation.task import Task

PROCESSES_PAY_AFTER = 1.0  # seconds of plain Python, about what starting them costs
Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # all of the model's parameters, keys, lengths


class Runner:
    """Counts every path that it runs, and never passes `budget`. `client` is a Dask client or a scheduler's address."""

    def __init__(self, task: "Task", budget: int | None = None, threads: int | None = None, client: Any = None) -> None:
        self.task = task
        self.budget = None if budget is None else whole_number("budget", budget)
        self.threads = _cores() if threads is None else whole_number("threads", threads)
        self.client = _connect(client) if isinstance(client, str) else client
        self.spent = 0
        self._seconds_here, self._rows_here = 0.0, 0

    @property
    def left(self) -> int:
        return np.iinfo(np.int64).max if self.budget is None else self.budget - self.spent

    @property
    def workers(self) -> int:
        return self.threads if self.client is None else max(1, sum(self.client.nthreads().values()))

    def moments(
        self, theta: np.ndarray, keys: np.ndarray, lengths: Any = None, moments: Moments | None = None
    ) -> np.ndarray:
        """The task's moments, or others, for each row of free parameters. A failed path's row is all NaN."""
        moments = moments or self.task.moments
        lengths = np.broadcast_to(self.task.length if lengths is None else lengths, len(keys))
        values = self._run((self.complete(theta), keys, lengths), moments, len(moments))
        own = values[:, [name in self.task.moments.names for name in moments.names]]
        values[~np.isfinite(own).all(axis=1)] = np.nan
        return values

    def paths(self, full_theta: np.ndarray, keys: np.ndarray, length: int) -> np.ndarray:
        """Float32 paths for rows that hold every parameter; `complete` makes those."""
        return self._run((full_theta, keys, np.full(len(keys), length)), None, length)

    def complete(self, theta: np.ndarray) -> np.ndarray:
        """Rows of free parameters, with the fixed ones put in their places."""
        names = list(self.task.model.prior)
        full = np.tile([self.task.fixed.get(name, 0.0) for name in names], (len(theta), 1))
        full[:, [names.index(name) for name in self.task.prior]] = theta
        return full

    def require_memory(self, rows: int, bytes_a_row: int) -> None:
        blocks = min(rows, self.threads * LANES) * 4 * self.task.lengths[1]
        require_memory(rows * bytes_a_row + blocks, f"{rows:,} rows")

    @cached_property
    def _simulator(self) -> Callable:
        return self.task.model.simulator()

    def _run(self, rows: Rows, moments: Moments | None, width: int) -> np.ndarray:
        count = len(rows[1])
        if count > self.left:
            raise InputError(f"A budget of {self.budget:,} paths is too small for this step. Raise budget=.")
        self.require_memory(count, 4 * width)
        result = np.empty((count, width), np.float32)
        order = np.argsort(-rows[2], kind="stable")  # lanes in one block then end at about the same time
        with progress("simulating", count, " paths") as bar:
            for piece, values in self._pieces(rows, order, moments):
                result[piece] = values
                self.spent += len(piece)
                bar.update(len(piece))
        return result

    def _pieces(
        self, rows: Rows, order: np.ndarray, moments: Moments | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        holds_the_gil = not self.task.model.is_compiled or bool(moments and moments.functions)
        while holds_the_gil and self.client is None and len(order) and not self._processes_pay(len(order)):
            piece, order = np.split(order, [max(1, self._rows_here)])
            if not self._rows_here:  # loading compiled code is no part of the model's pace
                Moments("mean").compute(np.ones((1, 2)))
            simulator, started = self._simulator, time.perf_counter()
            values = _evaluate(simulator, moments, _take(rows, piece))
            self._seconds_here += time.perf_counter() - started
            self._rows_here += len(piece)
            yield piece, values
        grain = LANES if isinstance(self.task.model, StepModel) else 1
        size = grain * int(np.clip(len(order) // (grain * 16 * self.workers), 1, 2048 // grain))
        pieces = [order[start : start + size] for start in range(0, len(order), size)]
        if pieces:
            with self._mapper(moments, holds_the_gil) as evaluate_all:
                yield from zip(pieces, evaluate_all(_take(rows, piece) for piece in pieces), strict=True)

    def _processes_pay(self, waiting: int) -> bool:
        ahead = waiting if self.budget is None else self.left
        expected = self._seconds_here * (1 + ahead / max(1, self._rows_here))
        # A step model's first rows fill few lanes, so they say little of its pace.
        settled = (
            self._rows_here >= LANES or not self.task.model.is_compiled or self._seconds_here > PROCESSES_PAY_AFTER
        )
        return self.threads > 1 and settled and expected > PROCESSES_PAY_AFTER

    @contextmanager
    def _mapper(self, moments: Moments | None, holds_the_gil: bool) -> Iterator[Callable]:
        if self.client is not None:
            remote = partial(_evaluate_packed, pack(self.task.model, moments))
            yield lambda pieces: self.client.gather(self.client.map(remote, list(pieces), pure=False))
        elif holds_the_gil:
            from joblib import Parallel, delayed

            remote = partial(_evaluate_packed, pack(self.task.model, moments))
            yield lambda pieces: Parallel(self.threads, return_as="generator")(map(delayed(remote), pieces))
        else:
            pool = ThreadPoolExecutor(self.threads)
            try:
                yield partial(pool.map, partial(_evaluate, self._simulator, moments))
            finally:
                pool.shutdown(cancel_futures=True)


def require_memory(needed: int, what: str) -> None:
    if needed > 1e8 and needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"{what} need {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. Ask for less."
        )


def _take(rows: Rows, chosen: np.ndarray | slice) -> Rows:
    return rows[0][chosen], rows[1][chosen], rows[2][chosen]


def _evaluate(simulator: Callable, moments: Moments | None, rows: Rows) -> np.ndarray:
    """Moments are taken while a block of paths is still in cache, so a bank never holds paths."""
    results = []
    for start in range(0, len(rows[1]), LANES):
        theta, keys, lengths = _take(rows, slice(start, start + LANES))
        paths = simulator(theta, keys, lengths)
        with np.errstate(over="ignore"):
            results.append(moments.compute(paths, lengths).astype(np.float32) if moments else paths[:, : lengths[0]])
    return np.concatenate(results)


@lru_cache(maxsize=4)
def _unpack(packed: bytes) -> tuple[Callable, Moments | None]:
    model, moments = unpack(packed)
    return model.simulator(), moments


def _evaluate_packed(packed: bytes, rows: Rows) -> np.ndarray:
    return _evaluate(*_unpack(packed), rows)


@lru_cache
def _cores() -> int:
    from joblib import cpu_count  # unlike the standard library's, it respects a container's quota

    return cpu_count()


@lru_cache
def _connect(address: str) -> Any:
    try:
        from dask.distributed import Client

        return Client(address, timeout=10, set_as_default=False)
    except ImportError as error:
        raise InputError("A scheduler needs Dask. Install this package with its extra [dask].") from error
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answered at {address!r}: {error}") from error
