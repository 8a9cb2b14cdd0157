"""A model's fingerprint: rows that it once gave, each with all that is needed to make it again.

They span the prior and the lengths, and most are a bank's own, so they cost nothing. With them goes a digest of the
model's code. It refuses nothing, since a model can be rewritten and behave the same, or read a file and not; it only
says how many rows are worth making again. A fingerprint is a plain array: the bytes of each row (docs/formats.md).
"""

import time
from dataclasses import fields

import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.files.sealed import Arrays
from sbi_abm.kernels import seeding
from sbi_abm.kernels.digest import digest, mentions
from sbi_abm.simulation import edits
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task
from sbi_abm.simulation.workers import ClientLike

POINTS = 3
PROBE_PATHS = 2 * POINTS  # the first rows, in which each point is run twice to see that the model has noise
STORED_ROWS = 2000
FEWEST_CHECKED = 32
CHECKED_AFTER_AN_EDIT = 300  # which misses an edit to 2% of the rows once in 400 times
CHECKING_SECONDS = 2.0  # for further rows after an edit
UNKNOWN_CODE = 0


def draw_rows(task: Task, seed: int, purpose: str, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parameters and the length of each numbered row. Lengths are log-uniform."""
    unit = seeding.uniforms(seed, f"{purpose} parameters", numbers, len(task.prior) + 1)
    shortest, longest = task.lengths
    lengths = np.rint(shortest * (longest / shortest) ** unit[:, 0]).astype(np.int32)
    return task.prior.from_unit(unit[:, 1:]), lengths


def take_fingerprint(
    task: Task, paths: int = PROBE_PATHS, *, threads: int | None = None, client: ClientLike = None
) -> np.ndarray:
    """Simulates so many paths over the prior. A few are enough where `with_rows` will add a bank's."""
    numbers = np.concatenate([np.arange(POINTS), np.arange(paths - POINTS)])
    theta, lengths = draw_rows(task, 0, "fingerprint", numbers)
    keys = seeding.keys(0, "fingerprint", paths)
    runner = Runner(task, threads=threads, client=client)
    if (blemishes := runner.blemishes(task.series)) is not None:  # whose noise must not pass for the model's
        candidates = seeding.keys(0, "clean fingerprint", 2000)
        keys[:PROBE_PATHS] = np.resize(candidates[blemishes.spares(candidates)], PROBE_PATHS)
    code = _code(task)
    moments = runner.moments(theta, keys, lengths)
    if _code(task) != code:  # it keeps counters or records of its own
        code = _code(task, with_state=False)
    return _pack({"theta": theta, "moments": moments, "lengths": lengths}, keys, code)


def with_rows(task: Task, fingerprint: np.ndarray, rows: Arrays, keys: np.ndarray) -> np.ndarray:
    """A fingerprint's probe, followed by the first rows of a bank of the same model, one for each key."""
    first = {name: array[: len(keys)] for name, array in rows.items()}
    probe = _as_bytes(_rows(task, fingerprint)[:PROBE_PATHS])
    return np.concatenate([probe, _pack(first, keys, code_of(task, fingerprint))])


def code_of(task: Task, fingerprint: np.ndarray) -> int:
    """The digest of the code that made it."""
    return int(_rows(task, fingerprint)["code"][0])


def check_fingerprint(
    task: Task, stored: np.ndarray | None, *, threads: int | None = None, client: ClientLike = None
) -> None:
    """Refuses a model, or a user's moment, that no longer behaves as it did when `stored` was taken."""
    if stored is None or not task.can_simulate:
        return
    rows = _rows(task, stored)
    runner = Runner(task, threads=threads, client=client)
    is_edited = code_of(task, stored) not in (_code(task), _code(task, with_state=False))
    if not is_edited:
        rows = rows[: np.clip(len(rows) // 20, FEWEST_CHECKED, CHECKED_AFTER_AN_EDIT)]
    again = _made_again(runner, rows)
    moved = edits.moved_moments(runner, rows[: len(again)], again, is_edited)
    if moved.any():
        raise InputError(
            f"The model {task.model.name!r} has changed since these simulations were made: it now gives other values "
            f"of {', '.join(np.array(task.moments.names)[moved][:5])}. Use the original, or simulate and train again."
        )


def check_noisy(task: Task, fingerprint: np.ndarray | None) -> tuple[str, ...]:
    """With no noise between runs, every method claims to know the parameters exactly. Returns any note on that."""
    if fingerprint is None:
        return ()
    first, second = np.split(_rows(task, fingerprint)["moments"][:PROBE_PATHS], 2)
    if np.isnan(first).all() or not np.array_equal(first, second, equal_nan=True):
        return ()
    finding = f"The model {task.model.name!r} gives the same moments on every run"
    if mentions(task.model.function, "seed", "default_rng", "RandomState"):
        raise InputError(
            f"{finding}, so a fit would claim a certainty that the data cannot give. "
            "Remove the seed that it sets itself, and draw from rng."
        )
    return (f"{finding}, so the intervals leave out all sampling error. If it should be random, draw from rng.",)


def _made_again(runner: Runner, rows: np.ndarray) -> np.ndarray:
    """The present moments of the first rows: all of them if the model is quick, and else enough to tell."""

    def run(batch: np.ndarray) -> np.ndarray:
        return runner.moments(batch["theta"], batch["key"], batch["length"])

    again = run(rows[:FEWEST_CHECKED])
    deadline = time.perf_counter() + CHECKING_SECONDS  # from here, since the first rows may have had to compile
    while (done := len(again)) < len(rows):
        differing = np.count_nonzero(edits.disagreement(rows["moments"][:done], again))
        if time.perf_counter() > deadline and (done >= CHECKED_AFTER_AN_EDIT or differing >= FEWEST_CHECKED):
            break
        again = np.concatenate([again, run(rows[done : done + max(done // 4, runner.workers)])])
    return again


def _code(task: Task, with_state: bool = True) -> int:
    settings = [
        getattr(task.model, one.name) for one in fields(task.model) if one.name not in ("prior", "moments", "period")
    ]
    return int(digest(settings, task.moments.functions, with_state=with_state).text[:15], 16)


def _layout(parameters: int, moments: int) -> np.dtype:
    return np.dtype(
        [
            ("code", "<u8"),
            ("key", "<u8"),
            ("theta", "<f8", (parameters,)),
            ("moments", "<f4", (moments,)),
            ("length", "<i4"),
        ]
    )


def _pack(rows: Arrays, keys: np.ndarray, code: int) -> np.ndarray:
    columns = [np.full(len(keys), code), keys, rows["theta"], rows["moments"], rows["lengths"]]
    layout = _layout(rows["theta"].shape[1], rows["moments"].shape[1])
    return _as_bytes(np.rec.fromarrays(columns, layout))


def _as_bytes(rows: np.ndarray) -> np.ndarray:
    return np.frombuffer(rows.tobytes(), np.uint8).reshape(len(rows), rows.itemsize)


def _rows(task: Task, fingerprint: np.ndarray) -> np.ndarray:
    """As a record array."""
    if fingerprint.ndim == 3:
        fingerprint = _from_format_1(task, fingerprint)
    moments = (fingerprint.shape[1] - _layout(len(task.prior), 0).itemsize) // 4
    return np.frombuffer(fingerprint.tobytes(), _layout(len(task.prior), moments)).copy()


def _from_format_1(task: Task, moments: np.ndarray) -> np.ndarray:
    """It held moments alone, as (repeats, points, moments), at three central points and one length."""
    repeats = len(moments)
    points = task.prior.from_unit(0.2 + 0.6 * seeding.uniforms(0, "fingerprint points", POINTS, len(task.prior)))
    length = min(np.clip(2000, *task.lengths), max(30_000, task.moments.shortest))
    rows = {
        "theta": np.tile(points, (repeats, 1)),
        "moments": moments.reshape(repeats * POINTS, -1),
        "lengths": np.full(repeats * POINTS, length),
    }
    return _pack(rows, seeding.keys(0, "fingerprint", repeats * POINTS), UNKNOWN_CODE)
