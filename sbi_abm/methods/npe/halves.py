"""Whether the two halves of a series come from the same parameters. An amortised posterior answers for each at once."""

import numpy as np
from scipy.special import chdtri

from sbi_abm.methods.npe.sampler import Sampler
from sbi_abm.results.findings import Finding
from sbi_abm.results.tables import told_apart

DRAWS = 128
FALSE_ALARMS = 0.01  # of each of two tests: of every parameter by itself, and of all together


def compare_halves(posterior: Sampler, paths: np.ndarray, used: np.ndarray, seed: int) -> list[list[Finding]]:
    """No finding or one for each of `paths` (n, series, length), on the moments that are `used` (n, moments)."""
    task = posterior.task
    half = paths.shape[2] // 2
    if task.model.inputs or posterior.only_for is not None or half < task.moments.shortest:
        return [[] for _ in paths]
    served = np.clip(half, *task.lengths)
    first, second = (
        posterior.scores(task.moments.compute(part), np.full(len(paths), served), used, DRAWS, seed + number)
        for number, part in enumerate((paths[:, :, :half], paths[:, :, -half:]))
    )
    # A network that takes a half for longer than it is, is too sure by about the ratio of the lengths.
    covariances = (_covariances(first) + _covariances(second)) * max(1, served / half)
    gaps = second.mean(axis=1) - first.mean(axis=1)
    each = gaps**2 / np.einsum("nii->ni", covariances)
    together = (gaps * np.linalg.solve(covariances, gaps[..., None])[..., 0]).sum(axis=1)
    parameters = len(task.prior)
    differ = (each.max(axis=1) > chdtri(1, FALSE_ALARMS / parameters)) | (together > chdtri(parameters, FALSE_ALARMS))
    return [
        [_describe(posterior, first[row], second[row], int(each[row].argmax()))] if differ[row] else []
        for row in range(len(paths))
    ]


def _covariances(scores: np.ndarray) -> np.ndarray:
    centred = np.nan_to_num(scores - scores.mean(axis=1, keepdims=True))
    return centred.mT @ centred / scores.shape[1] + 1e-9 * np.eye(scores.shape[2])


def _describe(posterior: Sampler, first: np.ndarray, second: np.ndarray, column: int) -> Finding:
    prior = posterior.task.prior
    before, after = told_apart(*(prior.from_normal(np.median(half, axis=0))[column] for half in (first, second)))
    text = (
        f"The two halves of the series disagree: {list(prior)[column]} is {before} in the first and {after} in the "
        "second. One set of parameters may not suit the whole period; fit each part, and see sa.difference."
    )
    return Finding("halves", "caution", text, "its two halves disagree")
