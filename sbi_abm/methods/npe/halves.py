"""Whether the two halves of a series come from the same parameters. An amortised posterior answers for each at once."""

import numpy as np

from sbi_abm.methods.npe.sampler import Sampler
from sbi_abm.results.findings import Finding
from sbi_abm.results.tables import told_apart

DRAWS = 128
CLEAR_GAP = 2.6  # standard deviations of the distance between the halves; about 1% of a model's own series pass it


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
    # The prior draws both halves towards its centre. So in each direction the squared gap is a chi-square times the
    # share of the prior's variance that the data remove, and directions that they leave alone add nothing.
    shares = np.clip(1 - np.linalg.eigvalsh(covariances / 2), 0.05, 1)
    differ = together > shares.sum(axis=1) + CLEAR_GAP * np.sqrt(2 * np.square(shares).sum(axis=1))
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
