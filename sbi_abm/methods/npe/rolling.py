"""The steps of a single NPE fit, taken for many windows of one series at once.

Windows that overlap almost wholly have almost the same posterior. So only a leading window is sampled and described in
full. Its followers get their own verdict and facts, and its intervals moved by as much as their posterior has.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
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
from sbi_abm.models.priors import Share
from sbi_abm.results import conclusion, predictive
from sbi_abm.results.blemishes import Dated, zero_shares
from sbi_abm.results.conclusion import Concluder
from sbi_abm.results.findings import Finding
from sbi_abm.results.identification import Description
from sbi_abm.simulation.runner import Runner

DRAWS = 1000
CALMER_DRAWS = 250  # without the largest day, where only the medians are needed
PAIRED_DRAWS = 64  # on the same random numbers in every window, which show how far the posterior moves
CENTRE_DRAWS = 400  # enough to tell whether two posteriors are alike
WINDOWS_TOGETHER = 256
FARTHEST_FOLLOWER = 0.35  # posterior standard deviations
SAME_ANSWER = 0.6  # and those within which two leaders share their predictive paths
SAME_ZEROS = 0.01  # in the share of days with no move
UNDEFINED = Verdict("rejected", cause="The window is constant, or is not finite.")


@dataclass(frozen=True, eq=False)
class WindowFit:
    verdict: Verdict
    found: tuple[Finding, ...] = ()
    quantiles: np.ndarray | None = None  # (3, parameters): the median, low and high


@dataclass(frozen=True, eq=False)
class _Leader:
    described: Description
    raised: list[Finding]
    bands: Bands | None


@dataclass(frozen=True, eq=False)
class Rolling:
    """Fits windows of the length of `runner`'s task, and checks each answer on `checking_paths` of its paths."""

    posterior: Sampler
    runner: Runner
    wanted: np.ndarray
    strict: bool
    seed: int
    checking_paths: int
    level: float

    def fit(self, frame: pd.DataFrame, ends: np.ndarray) -> Iterator[WindowFit]:
        """For the window of `frame` that stops before each of `ends`."""
        length = self.runner.task.lengths[0]
        windows = np.lib.stride_tricks.sliding_window_view(frame.to_numpy(), length, axis=0)
        checked = _Checked(self.runner, self.checking_paths)
        for first in range(0, len(ends), WINDOWS_TOGETHER):
            starts = ends[first : first + WINDOWS_TOGETHER] - length
            yield from self._fit_together(windows[starts], starts, frame.index, checked)

    def _fit_together(
        self, windows: np.ndarray, starts: np.ndarray, index: pd.Index, checked: "_Checked"
    ) -> Iterator[WindowFit]:
        task = self.runner.task
        survey = self.posterior.survey
        facts = self._concluder.facts.compute(windows)
        moments = facts[:, : len(task.moments)]
        self.posterior.check_serves(moments)
        strict = self.strict or not (survey.can_set_aside or task.moments.is_witness.any())
        persistence = persistence_of_returns(task, windows)
        verdicts = survey.reach.judge(moments, task.lengths[0], self.wanted, strict, persistence)
        usable = self.wanted & survey.reach.informative & task.fitted
        used = np.array([usable & task.moments.mask(verdict.set_aside) for verdict in verdicts])
        defined = np.isfinite(moments[:, self.wanted]).all(axis=1)
        answered = np.flatnonzero(defined & [verdict.status != "rejected" for verdict in verdicts])

        seed = seeding.mixed(self.seed, moments[0])
        leader_of, shifts = self._follow(answered, windows, starts, moments, used, seed)
        rows = sorted(set(leader_of.values()))
        dates = [index[start:] for start in starts[rows]]
        leaders = dict(
            zip(rows, self._lead(windows[rows], dates, moments[rows], used[rows], seed, checked), strict=True)
        )
        widened: dict[int, Description] = {}
        for row, verdict in enumerate(verdicts):
            if not defined[row]:
                yield WindowFit(UNDEFINED)
                continue
            names = tuple(compress(task.moments.names, used[row]))
            series = Dated(windows[row], index, starts[row])
            if row not in leader_of:
                yield WindowFit(
                    *self._concluder.conclude(verdict, facts[row], names, None, None, survey.findings, series)
                )
                continue
            first = leader_of[row]
            described, raised, bands = vars(leaders[first]).values()
            verdict, found = self._concluder.conclude(verdict, facts[row], names, described, bands, raised, series)
            if conclusion.calls_for_widening(verdict, found) and self.posterior.density.blurring:
                if first not in widened:
                    (draws,) = self._draw(moments[[first]], used[[first]], DRAWS, seed + first, blurred=True)
                    widened[first] = Description.of(draws, task.prior)
                described = widened[first]
                raised = [*raised, conclusion.WIDENED]
                verdict, found = self._concluder.conclude(verdict, facts[row], names, described, bands, raised, series)
            yield WindowFit(
                verdict, found, None if verdict.status == "rejected" else described.moved(self.level, shifts[row])
            )

    def _follow(
        self,
        rows: np.ndarray,
        windows: np.ndarray,
        starts: np.ndarray,
        moments: np.ndarray,
        used: np.ndarray,
        seed: int,
    ) -> tuple[dict[int, int], np.ndarray]:
        """The leader of each of these rows, and how far every row's normal scores lie from its leader's."""
        prior = self.runner.task.prior
        leader_of = {row: row for row in rows.tolist()}
        shifts = np.zeros((len(windows), len(prior)))
        if len(rows) < 2 or prior.discrete.any() or any(isinstance(one, Share) for one in prior.values()):
            return leader_of, shifts
        lengths = np.full(len(windows), windows.shape[2])
        paired = self.posterior.scores(moments, lengths, used, PAIRED_DRAWS, seed, paired=True)
        spreads = paired.std(axis=1) + 1e-12
        largest_days = starts + abs(windows[:, 0]).argmax(axis=1)  # which may drive the answer
        leader = int(rows[0])
        for row in rows[1:].tolist():
            moves = paired[row] - paired[leader]
            is_near = max(abs(moves.mean(axis=0) / spreads[leader])) < FARTHEST_FOLLOWER
            is_near &= np.mean(abs(moves) / spreads[leader]) < FARTHEST_FOLLOWER  # not where the draws are unpaired
            is_near &= starts[row] - starts[leader] < windows.shape[2] / 10
            if is_near and largest_days[row] == largest_days[leader] and (used[row] == used[leader]).all():
                leader_of[row] = leader
                shifts[row] = moves.mean(axis=0)
            else:
                leader = row
        return leader_of, shifts

    def _lead(
        self,
        windows: np.ndarray,
        dates: list[pd.Index],
        moments: np.ndarray,
        used: np.ndarray,
        seed: int,
        checked: "_Checked",
    ) -> Iterator[_Leader]:
        """The answer of each of these windows in full."""
        if not len(windows):
            return
        task = self.runner.task
        draws = self._draw(moments, used, DRAWS, seed)
        halves = compare_halves(self.posterior, windows, used, seed)
        if of_returns := "returns" in task.kinds.values():
            calmer, days, moves = influence.without_largest_day(task, windows)
            others = self._draw(task.moments.compute(calmer), used, CALMER_DRAWS, seed)
        for row, known in enumerate(identifiability.parameters_of_each(draws, task.prior)):
            raised = [*self.posterior.survey.findings, *halves[row]]
            if of_returns:
                raised += influence.describe(task.prior, draws[row], others[row], dates[row], days[row], moves[row])
            by_name = dict(zip(task.moments.names, moments[row], strict=True))
            zeros = zero_shares(task, compress(task.moments.names, used[row]), by_name)
            bands = checked.bands(draws[row], zeros, seeding.mixed(self.seed, moments[row, self.wanted]))
            yield _Leader(Description(draws[row], task.prior, known), raised, bands)

    def _draw(self, moments: np.ndarray, used: np.ndarray, n: int, seed: int, blurred: bool = False) -> np.ndarray:
        return self.posterior.draw(moments, np.full(len(moments), self.runner.task.lengths[0]), used, n, seed, blurred)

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
