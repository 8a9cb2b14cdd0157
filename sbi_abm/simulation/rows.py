"""A bank's rows as plain arrays: drawn a chunk at a time, or joined from parts that were drawn apart."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.files import bank_file
from sbi_abm.files.sealed import Arrays
from sbi_abm.kernels import seeding
from sbi_abm.progress import progress
from sbi_abm.simulation.fingerprint import draw_rows
from sbi_abm.simulation.runner import Runner

CHUNK_SECONDS = 3.0  # about the most work that a crash can lose


def draw_in_chunks(
    runner: Runner,
    n: int,
    seed: int,
    purpose: str,
    earlier: Arrays | None,
    record: Callable[[Arrays], None] | None,
    start: int,
) -> Arrays:
    """The rows numbered from `start` on. `earlier` holds the first of them, and `record` sees each new chunk."""
    task = runner.task
    done = min(n, len(earlier["lengths"])) if earlier else 0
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
    return rows


def _chunks(start: int, stop: int, workers: int) -> Iterator[np.ndarray]:
    """Row numbers, in runs sized by how long the last one took."""
    size = 2 * workers
    while start < stop:
        began = time.perf_counter()
        yield np.arange(start, min(start + size, stop))
        seconds = time.perf_counter() - began
        start += size
        fitting = min(16 * size, size * CHUNK_SECONDS / seconds)
        size = workers * int(np.clip(fitting // workers, 2, 32_768))


class Part(NamedTuple):
    name: str  # for messages
    start: int  # the number of its first row
    rows: Arrays


def joined(parts: list[Part], are_numbered: bool) -> Arrays:
    """The rows of parts that are in order, if they hold each row once. Rows made elsewhere have no numbers."""
    if are_numbered:
        _check_consecutive(parts)
    else:
        _check_distinct(parts)
    return {name: np.concatenate([part.rows[name] for part in parts]) for name in parts[0].rows}


def _check_consecutive(parts: list[Part]) -> None:
    previous = ""
    end = 0  # of the parts so far
    for name, start, rows in parts:
        stop = start + len(rows["lengths"])
        if start > end:
            raise InputError(
                f"No part holds the rows {end:,} to {start - 1:,}. "
                f"Make them with n={start - end}, start={end} (-n {start - end} --start {end})."
            )
        if start < end:
            raise InputError(
                f"{previous} and {name} both hold the rows {start:,} to {min(end, stop) - 1:,}. Give each row once."
            )
        previous = name
        end = stop


def _check_distinct(parts: list[Part]) -> None:
    seen: dict[int, str] = {}
    for part in parts:
        contents = hash(tuple(array.tobytes() for array in part.rows.values()))
        if contents in seen:
            raise InputError(f"{seen[contents]} and {part.name} hold the same rows. Give each part once.")
        seen[contents] = part.name
