"""The steps of a single NPE fit, taken for many windows of one series at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress

import numpy as np
import pandas as pd

from sbi_abm.diagnostics import identifiability
from sbi_abm.diagnostics.bands import Bands
from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.kernels import seeding
from sbi_abm.methods import influence
from sbi_abm.methods.npe.halves import compare_halves
from sbi_abm.methods.npe.sampler import Sampler
from sbi_abm.methods.run import persistence_of_returns
from sbi_abm.results import conclusion, predictive
from sbi_abm.results.blemishes import Dated, zero_shares
from sbi_abm.results.conclusion import Concluder
from sbi_abm.results.findings import Finding
from sbi_abm.simulation.runner import Runner

DRAWS = 1000
CALMER_DRAWS = 250  # without the largest day, where only the medians are needed
CENTRE_DRAWS = 400  # enough to tell whether two posteriors are alike
WINDOWS_TOGETHER = 256
SAME_ANSWER = 0.5  # posterior standard deviations, within which two windows share their predictive paths
SAME_ZEROS = 0.01  # in the share of days with no move
UNDEFINED = Verdict("rejected", cause="The window is constant, or is not finite.")


@dataclass(frozen=True, eq=False)
class WindowFit:
    verdict: Verdict
    found: tuple[Finding, ...] = ()
    draws: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Rolling:
    """Fits windows of the length of `runner`'s task, and checks each answer on `checking_paths` of its paths."""

    posterior: Sampler
    runner: Runner
    wanted: np.ndarray
    strict: bool
    seed: int
    checking_paths: int

    def fit(self, frame: pd.DataFrame, ends: np.ndarray) -> Iterator[WindowFit]:
        """For the window of `frame` that stops before each of `ends`."""
        length = self.runner.task.lengths[0]
        windows = np.lib.stride_tricks.sliding_window_view(frame.to_numpy(), length, axis=0)
        checked = _Checked(self.runner, self.checking_paths)
        for first in range(0, len(ends), WINDOWS_TOGETHER):
            starts = ends[first : first + WINDOWS_TOGETHER] - length
            yield from self._fit_together(windows[starts], [frame.index[start:] for start in starts], checked)

    def _fit_together(self, windows: np.ndarray, dates: list[pd.Index], checked: "_Checked") -> Iterator[WindowFit]:
        task, survey = self.runner.task, self.posterior.survey
        facts = self._concluder.facts.compute(windows)
        moments = facts[:, : len(task.moments)]
        self.posterior.check_serves(moments)
        of_returns = "returns" in task.kinds.values()
        persistence = persistence_of_returns(task, windows)
        strict = self.strict or not (survey.can_set_aside or task.moments.is_witness.any())
        verdicts = survey.reach.judge(moments, task.lengths[0], self.wanted, strict, persistence)

        usable = self.wanted & survey.reach.informative & task.fitted
        used = np.array([usable & task.moments.mask(verdict.set_aside) for verdict in verdicts])
        lengths = np.full(len(windows), task.lengths[0])
        seed = seeding.mixed(self.seed, moments[0])
        draws = self.posterior.draw(moments, lengths, used, DRAWS, seed)
        defined = np.isfinite(moments[:, self.wanted]).all(axis=1)
        known = iter(identifiability.parameters_of_each(draws[defined], task.prior))
        halves = compare_halves(self.posterior, windows, used, seed)
        if of_returns:
            calmer, days, moves = influence.without_largest_day(task, windows)
            others = self.posterior.draw(task.moments.compute(calmer), lengths, used, CALMER_DRAWS, seed)

        for row, verdict in enumerate(verdicts):
            if not defined[row]:
                yield WindowFit(UNDEFINED)
                continue
            answer = None
            bands = None
            identified = next(known)
            raised = list(survey.findings)
            names = tuple(compress(task.moments.names, used[row]))
            if verdict.status != "rejected":
                answer = draws[row]
                zeros = zero_shares(task, names, dict(zip(task.moments.names, moments[row], strict=True)))
                bands = checked.bands(answer, zeros, seeding.mixed(self.seed, moments[row, self.wanted]))
                raised += halves[row]
                if of_returns:
                    raised += influence.describe(task.prior, answer, others[row], dates[row], days[row], moves[row])
            conclude = partial(self._concluder.conclude, observed=facts[row], used=names, bands=bands)
            series = Dated(windows[row], dates[row])
            verdict, found = conclude(
                verdict, draws=answer, known={} if answer is None else identified, raised=raised, series=series
            )
            if verdict.status == "partial" and self.posterior.density.blurring:
                (answer,) = self.posterior.draw(
                    moments[[row]], lengths[:1], used[[row]], DRAWS, seed + row, blurred=True
                )
                raised += conclusion.kept_when_widened(found)
                identified = identifiability.parameters(answer, task.prior)
                verdict, found = conclude(verdict, draws=answer, known=identified, raised=raised, series=series)
            yield WindowFit(verdict, found, None if verdict.status == "rejected" else answer)

    @cached_property
    def _concluder(self) -> Concluder:
        survey = self.posterior.survey
        return Concluder(self.runner.task, survey.reach, survey.bank, self.strict)


class _Checked:
    """Predictive bands of the windows so far. Overlapping windows have nearly the same posterior, and share them."""

    def __init__(self, runner: Runner, paths: int) -> None:
        self.runner = runner
        self.paths = paths
        self.centres = np.empty((0, len(runner.task.prior)))
        self.zeros: list[float] = []
        self.earlier: list[Bands] = []

    def bands(self, draws: np.ndarray, zeros: tuple[float, ...], seed: int) -> Bands | None:
        if not self.paths:
            return None
        unit = self.runner.task.prior.to_unit(draws[:CENTRE_DRAWS])
        centre = unit.mean(axis=0)
        distances = (abs(self.centres - centre) / (unit.std(axis=0) + 1e-12)).max(axis=1)
        distances[abs(np.array(self.zeros) - sum(zeros)) > SAME_ZEROS] = np.inf
        if len(distances) and distances.min() < SAME_ANSWER:
            return self.earlier[distances.argmin()]
        self.centres = np.vstack([self.centres, centre])
        self.zeros.append(sum(zeros))
        facts = predictive.simulate_facts(self.runner, draws, self.paths, seed, zeros)
        self.earlier.append(Bands.of(facts.to_numpy()))
        return self.earlier[-1]
