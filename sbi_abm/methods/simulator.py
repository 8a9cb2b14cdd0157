"""The budgeted simulator: the only way in which a fit runs its model."""

import numpy as np
import pandas as pd

from sbi_abm.kernels import seeding
from sbi_abm.models.step import StepModel
from sbi_abm.results import predictive
from sbi_abm.simulation.bank import Bank, draw_bank
from sbi_abm.simulation.fingerprint import PROBE_PATHS, take_fingerprint
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task


def usual_budget(task: Task, for_a_step_model: int) -> int:
    """Other compiled models get a quarter of that, and plain Python a tenth."""
    if isinstance(task.model, StepModel):
        return for_a_step_model
    return for_a_step_model // (4 if task.model.is_compiled else 10)


class Simulator:
    """Counts the paths of one fit, gives each its own shocks, and keeps a reserve for checking the answer.

    Args:
        runner: Runs the task, at the data's length, within the whole budget.
        seed: The user's. Draws from the prior follow from it alone, so that they serve any data.
        data_seed: The same, mixed with the data. All other shocks follow from it, so that no two fits share them.
        reserve: The paths that are kept for `facts`.
    """

    def __init__(self, runner: Runner, seed: int, data_seed: int, reserve: int = 0) -> None:
        self.runner = runner
        self.task = runner.task
        self.seed = seed
        self.data_seed = data_seed
        self.reserve = reserve

    @property
    def spent(self) -> int:
        return self.runner.spent

    @property
    def left(self) -> int:
        """Paths that the method may still spend."""
        return self.runner.left - self.reserve

    def bank(self, rows: int, earlier: Bank | None = None, fingerprint: np.ndarray | None = None) -> Bank:
        """So many draws from the prior in all, going on from an `earlier` bank of this simulator's."""
        arrays = earlier.arrays() if earlier else None
        return draw_bank(self.runner, rows, self.seed, "explore", arrays, fingerprint=fingerprint)

    def moments(self, theta: np.ndarray) -> np.ndarray:
        """All the task's moments for each row of theta, on fresh shocks. A failed path's row is NaN."""
        return self.runner.moments(theta, self._fresh_keys(len(theta))).astype(float)

    def common_moments(self, theta: np.ndarray, paths: int) -> np.ndarray:
        """An array (rows of theta, paths, moments), on the same shocks for every row and in every call."""
        keys = seeding.keys(self.data_seed, "common numbers", paths)
        moments = self.runner.moments(np.repeat(theta, paths, axis=0), np.tile(keys, len(theta)))
        return moments.astype(float).reshape(len(theta), paths, -1)

    def paths(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A fresh path for each row of theta, and its moments, which are all NaN where it failed."""
        keys = self._fresh_keys(len(theta))
        paths = self.runner.paths(self.runner.complete(theta), keys, self.task.lengths[0], measured=True)
        moments = self.task.moments.compute(paths)
        moments[~(abs(moments) < np.finfo(np.float32).max).all(axis=1)] = np.nan
        return paths, moments

    def facts(self, draws: np.ndarray, zero_shares: tuple[float, ...] = ()) -> pd.DataFrame:
        """Spends the reserve: the facts, fitted or not, of fresh paths spread over these draws."""
        paths, self.reserve = self.reserve, 0
        return predictive.simulate_facts(self.runner, draws, paths, self.data_seed, zero_shares)

    def fingerprint(self) -> np.ndarray:
        self.runner.spent += PROBE_PATHS
        return take_fingerprint(self.task, threads=self.runner.threads, client=self.runner.client)

    def _fresh_keys(self, count: int) -> np.ndarray:
        return seeding.keys(self.data_seed, "fresh", self.spent + np.arange(count))
