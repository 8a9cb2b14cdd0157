"""What a method is: a function from a frozen problem and a budgeted simulator to an answer."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.kernels import seeding
from sbi_abm.methods.simulator import Simulator
from sbi_abm.methods.survey import Explorer, Survey
from sbi_abm.models.priors import Prior
from sbi_abm.results import predictive
from sbi_abm.results.findings import Finding
from sbi_abm.simulation.observed import Data
from sbi_abm.simulation.task import Task
from sbi_abm.simulation.workers import ClientLike

DRAWS = 4000


class Options(TypedDict, total=False):
    """The keyword options that every fit takes.

    Attributes:
        budget: A hard cap on simulated paths, checks included. Each method has its own default.
        without: Moments to leave out.
        strict: Reject where the verdict would be "partial".
        seed: The same seed and data give the same fit at any thread count. The default is 0.
        threads: Cores to simulate on; by default all.
        client: A Dask client to simulate on, or its scheduler's address.
        verdict: Another fit's, on the same task and data. This one then sets the same moments aside.
    """

    budget: int | None
    without: Iterable[str]
    strict: bool
    seed: int
    threads: int | None
    client: ClientLike
    verdict: Verdict | None


@dataclass(frozen=True, eq=False)
class Problem:
    """All that a method may know.

    Attributes:
        task: At the data's length, and with their inputs.
        data: The series and their moments.
        wanted: For each of the task's moments, whether the user asked to fit it and the data have it.
        used: The same, less those that the verdict set aside.
        survey: The exploration of the prior.
        seed: The user's seed, mixed with the data.
    """

    task: Task
    data: Data
    wanted: np.ndarray
    used: np.ndarray
    survey: Survey
    seed: int

    @property
    def prior(self) -> Prior:
        return self.task.prior

    @property
    def values(self) -> np.ndarray:
        """The data's moments, all of the task's; NaN where absent."""
        return self.data.moments.to_numpy()

    @property
    def names(self) -> tuple[str, ...]:
        """Of the moments in use."""
        return tuple(compress(self.task.moments.names, self.used))

    def rng(self, purpose: str) -> np.random.Generator:
        return seeding.generator(self.seed, purpose)

    def offsets(self, moments: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Rows of `moments` less `values`, in those in use and on their common scale. ABC's distance is their norm."""
        scaling = self.survey.reach.scaling
        return (scaling(moments) - scaling(values))[:, self.used]


@dataclass(frozen=True, eq=False)
class Answer:
    """What a method returns. It does not judge, time or print.

    Attributes:
        draws: An array (draws, parameters), or None where the method declines to answer.
        estimate: A point of its own, such as a minimiser; by default the median of the draws.
        respond: The draws that slightly different data would have had, for finding a day that drives the answer.
        if_partial: Wider draws that allow for a wrong model, which a partial fit gives in place of the others.
        findings: What the method noticed.
        details: Its figures and settings.
        tables: Its tables.
        predicted: `simulator.facts`, where the method has already called that.
        learnt: A network or emulator, for use again.
    """

    draws: np.ndarray | None = None
    estimate: np.ndarray | None = None
    respond: Callable[[Data], np.ndarray] | None = None
    findings: tuple[Finding, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    predicted: pd.DataFrame | None = None
    learnt: object = None
    if_partial: Callable[[], np.ndarray] | None = None


@dataclass(frozen=True)
class Method:
    """A method with its own options chosen, ready for `run`.

    Attributes:
        name: As in `sa.fit(task, data, name)`.
        explore: Surveys the prior.
        solve: Answers a problem.
        usual_budget: Paths, where the user names no budget. None if the simulations were made earlier.
        smallest_budget: Any less is refused.
        stored_rows: The size of the bank, where the simulations were made earlier.
        checking_paths: The most paths that are kept for checking the answer.
        check_data: Raises if the method cannot serve this task and data. It runs before anything is simulated.
        finds_nearest: Whether a rejected fit still gets its estimate, as the nearest that the model comes.
        allows_blemishes: Whether it can work from blemished simulations. Any other gets clean ones.
    """

    name: str
    explore: Explorer
    solve: Callable[[Problem, Simulator], Answer]
    usual_budget: int | None
    smallest_budget: int = 1
    stored_rows: int = 0
    checking_paths: int = predictive.PATHS
    check_data: Callable[[Task, Data, np.ndarray], None] = lambda task, data, wanted: None
    finds_nearest: bool = False
    allows_blemishes: bool = False
