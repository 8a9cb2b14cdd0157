"""A trained posterior: train once, query many times."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.errors import whole_number
from sbi_abm.files import sealed
from sbi_abm.files.writing import PathLike
from sbi_abm.methods.npe import many
from sbi_abm.methods.npe.halves import compare_halves
from sbi_abm.methods.npe.sampler import Sampler
from sbi_abm.methods.problem import DRAWS, Answer, Method, Problem
from sbi_abm.methods.run import run
from sbi_abm.methods.simulator import Simulator
from sbi_abm.moments.series import TableLike
from sbi_abm.networks.next_step.learnt import NextStep
from sbi_abm.results import predictive
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.observed import Data, DataLike, check_served
from sbi_abm.simulation.task import Task

MANY_FITS_PATHS = 200  # that check each of many fits


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Sampler):
    """What `sa.train` and `sa.load` return.

    Attributes:
        fingerprint: The model's behaviour in training, by which an edited one is refused.
        training: How it was trained, and how it did on held-out rows.
        next_step: The network behind its fits' forecasts, if it was trained with one.

    Example:
        >>> posterior.fit(returns, without=["hill"], draws=500).draws.shape
        (500, 5)
    """

    fingerprint: np.ndarray | None = None
    training: dict = field(default_factory=dict)
    next_step: NextStep | None = None

    def __repr__(self) -> str:
        gain = self.training.get("information_gain", np.nan)
        return f"Posterior({self.task.model.name!r}, length={self.task.length}, information gain {gain:.2f} nats)"

    def fit(
        self, returns: DataLike, without: Iterable[str] = (), seed: int = 0, *, draws: int = DRAWS, **options: Any
    ) -> Fit:
        """The verdict on the data and, unless that is "rejected", their posterior given the moments within reach.

        Args:
            returns: The data: a series, a frame of several, or an `Observed`.
            without: Moments to leave out.
            seed: Fixes the draws.
            draws: How many.
            **options: `strict`, and `threads` or `client` for the few paths that check the answer.
        """
        check_served(self.task, returns, "posterior")
        method = Method(
            "npe",
            explore=lambda _: [self.survey],
            solve=partial(solve, draws=whole_number("draws", draws)),
            usual_budget=None,
            stored_rows=self.training["rows"],
            checking_paths=self._checking_paths,
            check_data=self._check_data,
            allows_blemishes=True,
        )
        return run(method, self.task, returns, without=without, seed=seed, **options)

    @property
    def _checking_paths(self) -> int:
        return predictive.paths_to_check(self.task, self.training["rows"], self.fingerprint)

    def _check_data(self, task: Task, data: Data, wanted: np.ndarray) -> None:
        self.check_serves(data.moments.to_numpy())

    def fit_many(
        self, frame: TableLike, window: int | None = None, step: int | str | None = None, **options: Any
    ) -> pd.DataFrame:
        """A row for each asset, or for each rolling window of each, with the verdict and findings of a single fit.

        Args:
            frame: A series, or a frame or dict of them by asset. For several series, a frame or a dict of frames.
            window: The length of rolling windows; by default each asset is fitted whole.
            step: Between windows: a count, or "week", "month", "quarter", "year" or a multiple such as "2 weeks".
            **options: `without`, `strict`, `seed`, `threads`, `client`, and the intervals' `level`.
        """
        return many.fit_many(self, min(self._checking_paths, MANY_FITS_PATHS), frame, window, step, **options)

    def for_period(self, period: str | None) -> "Posterior":
        """The same network for data of another name of period: with "row", each row is one of the model's periods.

        Args:
            period: Such as "daily", or "row".
        """
        return replace(self, task=self.task.for_period(period))

    def to_sbi(self, length: int | None = None) -> Any:
        """An sbi `DirectPosterior` over theta given raw moments, for sbi's own diagnostics and plots.

        Args:
            length: Of the series, where the network serves a range of lengths.
        """
        from sbi_abm.networks import bridge

        length = int(self._lengths(length, 1)[0])
        sample = partial(self.sample, length=length)
        log_prob = partial(self.log_prob, length=length)
        return bridge.to_sbi(self.task.prior, bridge.OverTheta(self.density, len(self.task.moments), sample, log_prob))

    def save(self, path: PathLike) -> None:
        """Writes a checkpoint, which `sa.load` opens.

        Args:
            path: The file.
        """
        header, arrays = self.density.to_record()
        header |= {
            "task": self.task.to_record(),
            "training": self.training,
            "findings": [asdict(finding) for finding in self.found],
        }
        arrays |= sealed.under("reach", self.reach.to_arrays())
        arrays |= sealed.under("probe", self._probe())
        if self.next_step is not None:
            header["next_step"], its_arrays = self.next_step.to_record()
            arrays |= sealed.under("next_step", its_arrays)
        optional = {"fingerprint": self.fingerprint, "only_for": self.only_for}
        arrays |= {name: array for name, array in optional.items() if array is not None}
        sealed.save("checkpoint", path, (header, arrays))

    def _probe(self) -> sealed.Arrays:
        """Weights load without complaint into a network that computes something else; a stored density does not."""
        central = self.reach.scaling.inverse(np.linspace(-0.1, 0.1, len(self.task.moments)))
        moments = (central if self.only_for is None else self.only_for)[None]
        length = self.task.lengths[0]
        theta = self.sample(moments, 8, length=length)[0]
        return {"theta": theta, "moments": moments, "log_prob": self.log_prob(theta, moments, length=length)}


def solve(problem: Problem, _: Simulator, draws: int = DRAWS) -> Answer:
    """NPE's answer, from the posterior that the survey holds."""
    posterior = problem.survey.learnt
    assert isinstance(posterior, Posterior)
    lengths = np.array([problem.task.lengths[0]])

    def respond(data: Data, blurred: bool = False) -> np.ndarray:
        moments = data.moments.to_numpy()[None]
        return posterior.draw(moments, lengths, problem.used[None], draws, problem.seed, blurred)[0]

    findings = []
    if problem.data.frame is not None:
        (findings,) = compare_halves(posterior, problem.data.paths, problem.used[None], problem.seed)
    details = {
        "estimator": posterior.density.architecture.estimator,
        "information_gain": posterior.training["information_gain"],
    }
    tables = {"history": pd.DataFrame(posterior.training["history"])}
    return Answer(
        respond(problem.data),
        respond=respond,
        findings=tuple(findings),
        details=details,
        tables=tables,
        learnt=posterior,
        if_partial=partial(respond, problem.data, blurred=True) if posterior.density.blurring else None,
    )
