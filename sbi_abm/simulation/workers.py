"""Runs a job here, in threads, in processes or on Dask, always with the same result."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import psutil

from sbi_abm.errors import InputError, whole_number
from sbi_abm.kernels.lanes import LANES
from sbi_abm.memory import require_memory
from sbi_abm.models.packing import unpack
from sbi_abm.models.step import StepModel
from sbi_abm.moments.pipeline import Moments
from sbi_abm.progress import progress
from sbi_abm.simulation.job import Job, Rows

if TYPE_CHECKING:
    from dask.distributed import Client
    from joblib.externals.loky import ProcessPoolExecutor

ClientLike: TypeAlias = "Client | str | None"  # a Dask client or its scheduler's address; None to simulate here

PROCESSES_PAY_AFTER = 1.0  # seconds of plain Python, about what starting them costs
PIECES_PER_WORKER = 16  # so that all end at about the same time
LARGEST_PIECE = 2048  # rows
IDLE_SECONDS = 300  # after which a worker process ends
ISOLATE = "SBI_ABM_ISOLATE"  # where this variable is 1, a plain Python model never runs in the calling process
Piece = tuple[np.ndarray, np.ndarray]  # row numbers, and their results


class Workers:
    """`client` is a Dask client or a scheduler's address. Without one there are `threads` threads or processes."""

    def __init__(self, threads: int | None = None, client: ClientLike = None) -> None:
        self.threads = _cores() if threads is None else whole_number("threads", threads)
        self.client = _connect(client) if isinstance(client, str) else client
        self._seconds_here = 0.0
        self._rows_here = 0

    @property
    def count(self) -> int:
        return self.threads if self.client is None else max(1, sum(self.client.nthreads().values()))

    def require_memory(self, rows: int, bytes_a_row: int, values_a_path: int) -> None:
        """For results of `bytes_a_row`, beside the blocks of paths that are being made."""
        blocks = min(rows, self.threads * LANES) * 8 * values_a_path
        require_memory(rows * bytes_a_row + blocks, f"{rows:,} rows")

    def fill(self, result: np.ndarray, job: Job, rows: Rows, later: int = 0) -> None:
        """Puts the job's result for each row in `result`. `later` is how many more rows are likely to follow."""
        order = np.argsort(-rows.lengths, kind="stable")  # lanes in one block then end at about the same time
        with progress("simulating", len(order), " paths") as bar:
            for piece, values in self._pieces(job, rows, order, later):
                with np.errstate(over="ignore"):
                    result[piece] = values
                bar.update(len(piece))

    def _pieces(self, job: Job, rows: Rows, order: np.ndarray, later: int) -> Iterator[Piece]:
        isolated = _is_isolated(job)
        if job.holds_the_gil and self.client is None and not isolated:
            while len(order) and not self._processes_pay(job, len(order) + later):
                piece, order = np.split(order, [max(1, self._rows_here)])
                yield piece, self._timed(job, rows.take(piece))
        grain = LANES if isinstance(job.model, StepModel) else 1  # rows that run together
        grains = len(order) // (grain * PIECES_PER_WORKER * self.count)
        size = grain * int(np.clip(grains, 1, LARGEST_PIECE // grain))
        pieces = [order[start : start + size] for start in range(0, len(order), size)]
        if pieces and (self.client is not None or job.holds_the_gil):
            yield from self._elsewhere(job, rows, pieces)
        elif pieces:
            yield from self._in_threads(job, rows, pieces)

    def _timed(self, job: Job, rows: Rows) -> np.ndarray:
        # Loading compiled code is no part of the model's pace.
        if not self._rows_here:
            Moments("mean").compute(np.ones((1, 2)))
        _ = job.simulator
        started = time.perf_counter()
        values = job.evaluate(rows)
        self._seconds_here += time.perf_counter() - started
        self._rows_here += len(rows.keys)
        return values

    def _processes_pay(self, job: Job, ahead: int) -> bool:
        expected = self._seconds_here * (1 + ahead / max(1, self._rows_here))
        # A step model's first rows fill few lanes, so they say little of its pace.
        settled = self._rows_here >= LANES or not job.model.is_compiled or self._seconds_here > PROCESSES_PAY_AFTER
        may_start = self.threads > 1 and not multiprocessing.current_process().daemon
        return may_start and settled and expected > PROCESSES_PAY_AFTER

    def _in_threads(self, job: Job, rows: Rows, pieces: list[np.ndarray]) -> Iterator[Piece]:
        _ = job.simulator  # compiled once, before the threads ask for it
        pool = ThreadPoolExecutor(self.threads)
        try:
            yield from zip(pieces, pool.map(job.evaluate, map(rows.take, pieces)), strict=True)
        finally:
            pool.shutdown(cancel_futures=True)

    def _elsewhere(self, job: Job, rows: Rows, pieces: list[np.ndarray]) -> Iterator[Piece]:
        """A worker that dies cannot say why. So the rows that were running then run one by one, to find the cause."""
        while pieces:
            done = 0
            try:
                for values in self._map(job.packed, [rows.take(piece) for piece in pieces]):
                    yield pieces[done], values
                    done += 1
                return
            except _WorkerDied as death:
                first = max(done, death.piece)
            yield from self._one_by_one(job, rows, np.concatenate(pieces[first : first + self.count]))
            pieces = pieces[done:first] + pieces[first + self.count :]

    def _one_by_one(self, job: Job, rows: Rows, suspects: np.ndarray) -> Iterator[Piece]:
        for row in suspects[:, None]:
            try:
                (values,) = self._map(job.packed, [rows.take(row)])
            except _WorkerDied:
                what = "ended the process that ran it: it exited, crashed or ran out of memory"
                raise job.model.failure(what, rows.theta[row[0]]) from None
            yield row, values

    def _map(self, packed: bytes, pieces: list[Rows]) -> Iterator[np.ndarray]:
        return _on_dask(self.client, packed, pieces) if self.client else _in_processes(self.threads, packed, pieces)


def _is_isolated(job: Job) -> bool:
    """Compiled models have their indices checked, and cannot end a process. What cannot travel must run here."""
    if os.environ.get(ISOLATE) != "1" or job.model.is_compiled:
        return False
    try:
        return bool(job.packed)
    except InputError:
        return False


class _WorkerDied(Exception):
    def __init__(self, piece: int = 0) -> None:
        self.piece = piece  # the first that may have caused it


def _in_processes(count: int, packed: bytes, pieces: list[Rows]) -> Iterator[np.ndarray]:
    pool = _process_pool(count)
    try:
        yield from pool.map(_evaluate_packed, [packed] * len(pieces), pieces)
    except BaseException as error:  # whatever stopped it, the rows that still run are of no use
        _process_pool.cache_clear()
        pool.shutdown(kill_workers=True)
        if isinstance(error, BrokenExecutor):
            raise _WorkerDied from None
        raise


def _on_dask(client: "Client", packed: bytes, pieces: list[Rows]) -> Iterator[np.ndarray]:
    from dask.distributed import KilledWorker

    futures = client.map(partial(_evaluate_packed, packed), pieces, pure=False)
    try:
        yield from client.gather(futures)
    except KilledWorker:
        raise _WorkerDied([future.status for future in futures].index("error")) from None
    finally:
        client.cancel(futures)


@cache
def _process_pool(count: int) -> "ProcessPoolExecutor":
    from joblib.externals.loky import ProcessPoolExecutor

    # The processes fill the cores, so a library's own threads would only compete with them.
    usual = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
    usual["PYTHONFAULTHANDLER"] = ""  # a crash is reported in a sentence, not in a dump from each worker
    settings = {name: os.environ.get(name, value) for name, value in usual.items()}
    return ProcessPoolExecutor(
        count, timeout=IDLE_SECONDS, env=settings, initializer=_end_with, initargs=(os.getpid(),)
    )


def _end_with(parent: int) -> None:
    """Ends this worker when its parent ends, also by a kill that lets the parent tell nobody."""

    def watch() -> None:
        while getattr(psutil.Process().parent(), "pid", None) == parent:
            time.sleep(0.5)
        psutil.Process().kill()

    threading.Thread(target=watch, daemon=True).start()


_unpack_once: Callable[[bytes], Job] = lru_cache(maxsize=4)(unpack)


def _evaluate_packed(packed: bytes, rows: Rows) -> np.ndarray:
    return _unpack_once(packed).evaluate(rows)


@cache
def _cores() -> int:
    from joblib import cpu_count  # unlike the standard library's, it respects a container's quota

    return cpu_count()


@cache
def _connect(address: str) -> "Client":
    try:
        from dask.distributed import Client

        return Client(address, timeout=10, set_as_default=False)
    except ImportError as error:
        raise InputError("A scheduler needs Dask. Install this package with its extra [dask].") from error
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answered at {address!r}: {error}") from error
