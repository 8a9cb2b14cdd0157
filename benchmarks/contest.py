"""What the benchmarks against peers share: one core, a smoke mode, results kept as they come, and the series."""

import argparse
import os
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.peers.exchange import version
from benchmarks.reference import TASK, record
from sbi_abm.kernels import seeding


@dataclass
class Contest:
    name: str
    smoke: bool
    figures: dict = field(default_factory=dict)

    @classmethod
    def begin(cls, name: str, description: str | None, peers: list[str]) -> "Contest":
        parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
        parser.add_argument("--smoke", action="store_true", help="run every step briefly, and record nothing")
        smoke = parser.parse_args().smoke
        threadpool_limits(1)
        if hasattr(os, "sched_setaffinity"):  # peers inherit it, and nothing else holds JAX to one core
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        return cls(name, smoke, {"peers": [version(peer) for peer in peers]})

    def keep(self, **figures: object) -> None:
        self.figures |= figures
        if self.smoke:
            print(figures)
        else:
            record(self.name, self.figures)


def series(count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """True parameters drawn from the prior, and a path for each. Asking for more leaves the first ones as they were."""
    rng = seeding.generator(0, "true parameters")  # of its own, or a search with the same seed would start at them
    theta = TASK.prior.from_unit(rng.random((count, len(TASK.prior))))
    return pd.DataFrame(theta, columns=list(TASK.prior)), TASK.paths(theta, threads=1)
