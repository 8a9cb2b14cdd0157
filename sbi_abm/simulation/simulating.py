"""`simulate`: a bank from a task, in memory or in a file that a later call can resume."""

from weakref import WeakSet

from sbi_abm.errors import InputError, whole_number
from sbi_abm.files import bank_file
from sbi_abm.files.writing import PathLike
from sbi_abm.kernels import seeding
from sbi_abm.models.model import Model
from sbi_abm.simulation.bank import Bank, bank_header, check_model, draw_bank, stored_bank
from sbi_abm.simulation.fingerprint import take_fingerprint
from sbi_abm.simulation.learning import learnt_on_the_prior
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task, as_task
from sbi_abm.simulation.task_record import restore_summaries
from sbi_abm.simulation.workers import ClientLike

OUTGROWN = 20  # times the rows that a task's summaries were learnt from

_taught: WeakSet[Task] = WeakSet()  # users' tasks that have kept the summaries of a bank


def simulate(
    task: Task | Model | str,
    n: int,
    seed: int = 0,
    threads: int | None = None,
    *,
    start: int = 0,
    client: ClientLike = None,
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
    if path is None:
        fingerprint = take_fingerprint(task, threads=threads, client=runner.client)
        return draw_bank(runner, n, seed, "bank", fingerprint=fingerprint, start=start)

    with bank_file.locked(path):
        journal = bank_file.Journal(path, bank_header(task, seed, seeding.STREAM_VERSION, start), overwrite)
        if journal.earlier:
            try:
                check_model(stored_bank(task, journal.earlier), threads, runner.client)
            except InputError as error:
                journal.discard_earlier(str(error))
        earlier = journal.earlier
        if earlier and earlier.fingerprint is not None:
            fingerprint = earlier.fingerprint
        else:
            fingerprint = take_fingerprint(task, threads=threads, client=runner.client)
        rows = earlier.rows if earlier else None
        with journal.recording(fingerprint, n) as record:
            return draw_bank(runner, n, seed, "bank", rows, record=record, fingerprint=fingerprint, start=start)


def _with_summaries(
    task: Task, n: int, seed: int, path: PathLike | None, threads: int | None, client: ClientLike
) -> Task:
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
