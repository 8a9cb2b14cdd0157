"""Which summaries to keep, by how closely a regression on them finds the parameters of held-out paths."""

from dataclasses import dataclass

import numpy as np

WORTH_KEEPING = 0.15  # nats
ENOUGH = 0.85  # of the most that scoring gains


@dataclass(frozen=True)
class Choice:
    """What a set of summaries holds.

    Attributes:
        picked: The places of general statistics that are kept as they are.
        compressed: Whether the compressor's numbers are kept.
        rounds: Of scoring; none if the likelihood's mode is not kept.
    """

    picked: tuple[int, ...] = ()
    compressed: bool = False
    rounds: int = 0


def pick_statistics(theta: np.ndarray, features: np.ndarray) -> tuple[int, ...]:
    """Forward selection, while the Bayesian information criterion improves. It fits nothing, so few rows suffice."""
    rows, parameters = theta.shape
    errors = theta - theta.mean(axis=0, dtype=float)
    features = features - features.mean(axis=0, dtype=float)
    picked: list[int] = []
    while len(picked) < 3 * parameters:
        products = np.linalg.qr(errors)[0].T @ features
        explained = np.square(products).sum(axis=0) / (np.square(features).sum(axis=0) + 1e-6 * rows)
        best = int(explained.argmax())
        if picked and rows * explained[best] < parameters * np.log(rows) + 2 * np.log(features.shape[1]):
            break
        picked.append(best)
        direction = features[:, [best]] / (np.linalg.norm(features[:, best]) + 1e-30)
        errors -= direction @ (direction.T @ errors)
        features -= direction @ (direction.T @ features)
    return tuple(picked)


def choose(
    theta: np.ndarray, features: np.ndarray, picked: tuple[int, ...], compressed: np.ndarray, modes: np.ndarray
) -> Choice:
    """The simplest summaries that lose little.

    Args:
        theta: Of held-out paths, (rows, parameters).
        features: Their general statistics, scaled.
        picked: From `pick_statistics`, on other rows.
        compressed: (rows, 2 x parameters).
        modes: After each round of scoring, (rounds, rows, parameters).
    """
    alone = sharpness(theta, compressed)
    gains = np.array([sharpness(theta, np.hstack([compressed, mode])) - alone for mode in modes])
    best = alone + max(0, gains.max())
    if best - sharpness(theta, features[:, picked]) < WORTH_KEEPING:
        return Choice(picked=picked)
    if gains.max() < WORTH_KEEPING:
        return Choice(compressed=True)
    return Choice(compressed=True, rounds=1 + int(np.argmax(gains >= ENOUGH * gains.max())))


def sharpness(theta: np.ndarray, summaries: np.ndarray) -> float:
    """Roughly the information that summaries give, in nats up to a constant: from a regression's leave-one-out errors.

    Each row may have a width of its own, as posteriors do.
    """
    basis = np.linalg.qr(np.column_stack([np.ones(len(theta)), summaries]))[0]
    leverages = np.square(basis).sum(axis=1, keepdims=True)
    errors = (theta - basis @ (basis.T @ theta)) / np.maximum(1 - leverages, 1e-6)
    covariance = errors.T @ errors / len(errors) + 1e-12 * np.eye(theta.shape[1])
    distances = (errors @ np.linalg.inv(covariance) * errors).mean(axis=1)
    return -(np.linalg.slogdet(covariance)[1] + theta.shape[1] * np.log(distances + 0.1).mean()) / 2
