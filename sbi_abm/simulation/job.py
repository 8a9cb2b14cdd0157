"""What a worker does with rows of parameters: it simulates them, and keeps their moments or their paths."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sbi_abm.kernels.lanes import LANES
from sbi_abm.models.model import Model, Request, Simulator
from sbi_abm.models.packing import pack
from sbi_abm.moments.pipeline import Moments
from sbi_abm.simulation import periods
from sbi_abm.simulation.blemishes import Blemishes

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
    stride: int = 1  # the model's periods in one row; the request counts periods, and `Rows.lengths` rows
    blemishes: Blemishes | None = None

    def __reduce__(self) -> tuple:
        return Job, tuple(getattr(self, one.name) for one in fields(self))  # each process compiles for itself

    @property
    def holds_the_gil(self) -> bool:
        return not self.model.is_compiled or bool(self.moments and (self.moments.functions or self.moments.summaries))

    @cached_property
    def simulator(self) -> Simulator:
        return self.model.simulator(self.request)

    @cached_property
    def packed(self) -> bytes:
        return pack(self)

    def evaluate(self, rows: Rows) -> np.ndarray:
        """Moments are taken while a block of paths is still in cache, so a bank never holds paths."""
        plans = np.empty(len(rows.keys)) if self.blemishes is None else self.blemishes.plans(rows.keys)
        blocks = (slice(start, start + LANES) for start in range(0, len(rows.keys), LANES))
        return np.concatenate([self._evaluate_block(rows.take(block), plans[block]) for block in blocks])

    def _evaluate_block(self, rows: Rows, plans: np.ndarray) -> np.ndarray:
        paths = self.simulator(rows.theta, rows.keys, self.stride * rows.lengths)
        if not self.model.kinds:
            return paths[:, :, 0]
        is_returns = np.array([self.model.kinds[name] == "returns" for name in self.request.outputs])
        with np.errstate(all="ignore"):
            paths = periods.summed(paths, self.stride, is_returns)
            if self.moments is None:
                paths = paths[:, self.kept, : rows.lengths[0]]
            if self.blemishes is not None:
                paths = self.blemishes.apply(paths, plans, rows.lengths)
        return paths if self.moments is None else self.moments.compute(paths, rows.lengths)


def sample_of(theta: np.ndarray) -> np.ndarray:
    """The rows with each parameter's extremes, then others from all through. A few rows recur, for other shocks."""
    if not len(theta):
        return theta
    extremes = np.unique([theta.argmin(axis=0), theta.argmax(axis=0)])
    others = np.linspace(0, len(theta) - 1, np.clip(len(theta), 8, SAMPLE_ROWS)).round().astype(int)
    return theta[np.concatenate([extremes, others])]
