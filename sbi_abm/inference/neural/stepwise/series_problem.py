"""A problem whose method reads the series itself, and simulates whole paths."""

from typing import Any

import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.inference.problem import Problem
from sbi_abm.simulation import seeding


class SeriesProblem(Problem):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.observed.series is None:
            raise InputError("A stepwise fit needs the series itself, but got only moments. Use another method.")
        self.series = self.observed.series.to_numpy()

    def paths(self, scores: np.ndarray, purpose: str) -> tuple[np.ndarray, np.ndarray]:
        """A fresh path for each row of normal scores, and its moments, which are all NaN where it failed."""
        keys = seeding.keys(self.seed, purpose, self.runner.spent + np.arange(len(scores)))
        paths = self.runner.paths(self.runner.complete(self.prior.from_normal(scores)), keys, len(self.series))
        moments = self.task.moments.compute(paths)
        moments[~(abs(moments) < np.finfo(np.float32).max).all(axis=1)] = np.nan
        return paths, moments
