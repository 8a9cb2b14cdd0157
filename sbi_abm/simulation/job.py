"""What a worker does with rows of parameters: it simulates them, and keeps their moments or their paths."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sbi_abm.kernels.lanes import LANES
from sbi_abm.models.model import Model, Request, Simulator
from sbi_abm.models.packing import pack
from sbi_abm.moments.pipeline import Moments

SAMPLE_ROWS = 128  # that stand for all the rows of a request


class Rows(NamedTuple):
    theta: np.ndarray  # all of the model's parameters
    keys: np.ndarray
    lengths: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> "Rows":
        return Rows(self.theta[chosen], self.keys[chosen], self.lengths[chosen])


@dataclass(frozen=True, eq=False)
class Job:
    """Gives the `moments` of the request's outputs; without any, the paths of the outputs at the positions `kept`."""

    model: Model
    request: Request
    moments: Moments | None = None
    kept: tuple[int, ...] = ()

    def __reduce__(self) -> tuple:
        return Job, (self.model, self.request, self.moments, self.kept)  # each process compiles for itself

    @property
    def holds_the_gil(self) -> bool:
        return not self.model.is_compiled or bool(self.moments and self.moments.functions)

    @cached_property
    def simulator(self) -> Simulator:
        return self.model.simulator(self.request)

    @cached_property
    def packed(self) -> bytes:
        return pack(self)

    def evaluate(self, rows: Rows) -> np.ndarray:
        """Moments are taken while a block of paths is still in cache, so a bank never holds paths."""
        blocks = (rows.take(slice(start, start + LANES)) for start in range(0, len(rows.keys), LANES))
        return np.concatenate([self._summary(self.simulator(*block), block.lengths) for block in blocks])

    def _summary(self, paths: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        if self.moments is None:
            return paths[:, self.kept, : lengths[0]]
        return self.moments.compute(paths, lengths) if self.model.kinds else paths[:, :, 0]


def sample_of(theta: np.ndarray) -> np.ndarray:
    """The rows with each parameter's extremes, then others from all through. A few rows recur, for other shocks."""
    if not len(theta):
        return theta
    extremes = np.unique([theta.argmin(axis=0), theta.argmax(axis=0)])
    others = np.linspace(0, len(theta) - 1, np.clip(len(theta), 8, SAMPLE_ROWS)).round().astype(int)
    return theta[np.concatenate([extremes, others])]
