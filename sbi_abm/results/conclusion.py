"""The last step of every fit: all its findings, and a verdict that answers for them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sbi_abm.diagnostics.bands import KNOTS, Bands, lever
from sbi_abm.diagnostics.reach import SCALE, Reach
from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.moments.pipeline import Moments
from sbi_abm.results import blemishes, identification, predictive
from sbi_abm.results.findings import Finding
from sbi_abm.results.identification import Description
from sbi_abm.results.tables import cell, told_apart
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.observed import Data
from sbi_abm.simulation.task import Task

CLEAR_MISS = 3.0  # standard deviations
SHOWN_MISS = 2.0  # any smaller lies within the band that is quoted
MOST_BANK_ROWS = 5000  # plenty to see which parameter moves a fact
FEWEST_NEAR_ROWS = 300
GRAVEST_FIRST = ("misfit", "caution", "note")
NEAREST_ROWS = 20
NEAR_A_BOUND = 0.25  # of the prior
KINDS = (*identification.KINDS, "missed fact")  # of the findings that the summary and the predictive check show
UNLIKE_SUMMARIES = Finding(
    "learned summaries",
    "caution",
    "The data's learned summaries are unlike those of the fitted model's paths, so the series holds something that the "
    "model lacks and no named fact shows. Compare a fit on named moments.",
    "its learned summaries are unlike the model's",
)
WIDENED = Finding("widening", "note", "The ranges were widened, to allow for moments that the model gets wrong.")


def calls_for_widening(verdict: Verdict, found: Iterable[Finding]) -> bool:
    """A partial fit does, unless a parameter is stuck on its bound, where the remedy is a wider prior."""
    return verdict.status == "partial" and not any(one.kind == "edge" and one.severity == "misfit" for one in found)


@dataclass(frozen=True, eq=False)
class Concluder:
    """Concludes fits of one task at one length.

    Attributes:
        task: At the data's length.
        reach: What the prior can produce, for describing a fit that has no paths of its own.
        bank: Draws from the prior, for saying which prior to widen.
        strict: Whether to reject where the verdict would be "partial".
    """

    task: Task
    reach: Reach | None = None
    bank: Bank | None = None
    strict: bool = False

    def conclude_fit(
        self,
        verdict: Verdict,
        data: Data,
        used: tuple[str, ...],
        draws: np.ndarray | None,
        predicted: pd.DataFrame | None,
        raised: Iterable[Finding],
    ) -> tuple[Verdict, tuple[Finding, ...]]:
        """`conclude`, from the data and the facts of the fit's fresh paths."""
        bands = None if predicted is None else Bands.of(predicted.reindex(columns=self.facts.names).to_numpy())
        observed = predictive.observed_facts(self.task, data).to_numpy()
        described = None if draws is None else Description.of(draws, self.task.prior)
        return self.conclude(verdict, observed, used, described, bands, raised, blemishes.Dated.of(data))

    def conclude(
        self,
        verdict: Verdict,
        observed: np.ndarray,
        used: tuple[str, ...],
        described: Description | None,
        bands: Bands | None,
        raised: Iterable[Finding],
        series: blemishes.Dated | None,
    ) -> tuple[Verdict, tuple[Finding, ...]]:
        """The final verdict, which is never better than the first, and every finding.

        Args:
            verdict: On whether the data are within the prior's reach.
            observed: The data's value of each of `facts`.
            used: The moments that the answer rests on.
            described: The answer, if there is one.
            bands: Of `facts`, over fresh paths from the answer, if there are any.
            raised: What the method and the earlier checks found.
            series: The data's own, if the fit has them.
        """
        allowed = blemishes.allows(self.task, used)
        usual = self._bands_of_the_prior(observed) if bands is None and described is not None else bands
        examined = blemishes.examine(self.facts, observed, usual, series, allowed)
        raised = [*examined.findings, *(self._beyond_training(observed) if allowed else ()), *raised]
        observed = examined.facts
        misses = np.full(len(observed), np.nan) if bands is None else bands.misses(observed)
        fitted = np.array([name in used for name in self.facts.names]) & ~self.facts.is_sign | self.facts.is_witness
        beyond_chance = fitted & (abs(misses) > (np.inf if bands is None else bands.chance_miss(fitted.sum())))
        if (beyond_chance & ~self.facts.is_fact).any():
            raised.append(UNLIKE_SUMMARIES)
        fitted &= self.facts.is_fact
        beyond_chance &= self.facts.is_fact
        misses[~self.facts.is_fact] = np.nan
        stuck = identification.stuck_findings(described.known if described else {}, self.task.prior)
        if stuck:  # then even a lesser miss of the series' size is no chance
            beyond_chance |= fitted & (self.facts.dimensions > 0) & (abs(misses) > SHOWN_MISS)
        missed = [name for name, flag in zip(self.facts.names, beyond_chance, strict=True) if flag]
        verdict = replace(verdict, failed=tuple(dict.fromkeys([*verdict.failed, *missed])))

        findings = [
            *self._missed_facts(verdict, observed, fitted, bands, misses, described),
            *stuck,
            *raised,
        ]
        if (beyond_chance & (self.facts.dimensions > 0)).any():
            cause = self._wrong_units(observed, fitted) or (SCALE if stuck else "The closest fit misses its scale.")
            verdict = replace(verdict, status="rejected", cause=verdict.cause or cause)
        elif verdict.status != "rejected" and any(finding.severity == "misfit" for finding in findings):
            verdict = replace(verdict, status="rejected" if self.strict else "partial")
        if described is not None and verdict.status != "rejected":
            findings = [*described.findings(verdict.status != "partial"), *findings]
        if verdict.status == "rejected":  # facts that were not fitted then add nothing to the headline
            findings = [replace(one, brief="") if one.kind == "missed fact" else one for one in findings]
        findings.sort(key=lambda finding: GRAVEST_FIRST.index(finding.severity))
        reservations = tuple(dict.fromkeys(one.brief for one in findings if one.brief and one.severity != "note"))
        return replace(verdict, reservations=reservations), tuple(dict.fromkeys(findings))

    @cached_property
    def facts(self) -> Moments:
        """The task's moments, then the facts that are shown although they are not fitted."""
        return predictive.facts(self.task)

    def _bands_of_the_prior(self, observed: np.ndarray) -> Bands:
        """Of `facts`, for an answer that has no paths of its own. They are NaN beyond the task's moments."""
        quantiles = np.full((len(KNOTS), len(self.facts)), np.nan)
        count = len(self.task.moments)
        if self.reach is not None:
            quantiles[:, :count] = self.reach.bands(
                observed[:count], self.task.lengths[0], np.zeros(count, bool)
            ).quantiles
        return Bands(quantiles, 0)

    @cached_property
    def _strengths(self) -> np.ndarray:
        return np.array([name.startswith(blemishes.STRENGTHS) for name in self.task.moments.names])

    @cached_property
    def _usual_values(self) -> np.ndarray:
        assert self.reach is not None
        return self.reach.scaling.inverse(np.zeros(len(self.task.moments)))

    def _beyond_training(self, observed: np.ndarray) -> list[Finding]:
        """No finding or one: of blemishes that are worse than any that the fit has seen."""
        if self.reach is None:
            return []
        moments = self.task.moments
        values = observed[: len(moments)]
        is_large = abs(values) > abs(self._usual_values)
        beyond = self.reach.is_beyond(values, self.task.lengths[0]) & self._strengths & is_large
        if not beyond.any():
            return []
        listed = "; ".join(f"{moments.meaning(moments.names[i])}: {cell(observed[i])}" for i in np.flatnonzero(beyond))
        text = f"The data are more blemished than any simulation ({listed}). Check them, or use a lower frequency."
        return [Finding(blemishes.KIND, "misfit", text, "the data are too blemished")]

    def _wrong_units(self, observed: np.ndarray, fitted: np.ndarray) -> str:
        if self.reach is None:
            return ""
        count = len(self.task.moments)
        return self.reach.wrong_units(observed[:count], self.task.lengths[0], fitted[:count])

    def _missed_facts(
        self,
        verdict: Verdict,
        observed: np.ndarray,
        fitted: np.ndarray,
        bands: Bands | None,
        misses: np.ndarray,
        answer: Description | None,
    ) -> list[Finding]:
        """One for each moment that failed, and for any other fact that is clearly missed."""
        names = self.facts.names
        failed = np.array([name in verdict.failed for name in names])
        described = []
        for i in np.flatnonzero(failed | (abs(misses) > CLEAR_MISS)).tolist():
            source = bands
            if not abs(misses[i]) > SHOWN_MISS:  # the answer's own paths do not show why it failed
                source = self._prior_bands(observed, i, fitted & ~failed, fitted | failed) or bands
            if source is None:
                continue
            miss = source.misses(observed[: source.quantiles.shape[1]])[i]
            value, low, high = told_apart(observed[i], *source.quantiles[[0, -1], i])
            text = (
                f"The data's {names[i]} is too {'high' if miss > 0 else 'low'} for the model, by {abs(miss):.1f} "
                f"standard deviations: {value}, where the model gives {low} to {high}."
            )
            if np.isnan(miss):
                text = f"The data's {names[i]} is {value}, where the model always gives {low}."
            if failed[i]:
                described.append(Finding("missed fact", "misfit", text + self._advice(observed, i, miss > 0, answer)))
            elif fitted[i]:
                text += f" Among {fitted.sum()} fitted moments that can be chance."
                described.append(Finding("missed fact", "caution", text, f"it misses {names[i]}, perhaps by chance"))
            else:
                brief = f"it misses {names[i]}, which was not fitted"
                described.append(Finding("missed fact", "caution", f"{text} It was not fitted.", brief))
        return described

    def _prior_bands(self, observed: np.ndarray, moment: int, kept: np.ndarray, judged: np.ndarray) -> Bands | None:
        """What the prior gives beside the kept moments or, if this one is in line with those, beside all the others."""
        if self.reach is None:
            return None
        count = len(self.task.moments)
        bands = self.reach.bands(observed[:count], self.task.lengths[0], kept[:count])
        if abs(bands.misses(observed[:count])[moment]) > SHOWN_MISS:
            return bands
        return self.reach.bands(observed[:count], self.task.lengths[0], judged[:count] & (np.arange(count) != moment))

    def _advice(self, observed: np.ndarray, moment: int, too_high: bool, answer: Description | None) -> str:
        """Which prior to widen: one that the answer is stuck on, or else as the simulations nearest the data show."""
        for name, known in answer.known.items() if answer else ():
            if known.stuck:
                return self._widen(name, upwards=known.edge == "high")
        if self.reach is None or self.bank is None or not len(self.bank):
            return ""
        unit, features = self._prior_rows
        values = observed[: features.shape[1]]
        # Choosing rows by the moment itself would make any parameter seem to move it.
        offsets = np.delete(np.nan_to_num(features - self.reach.scaling(values)), moment, axis=1)
        near = np.argsort(np.linalg.norm(offsets, axis=1))[: max(FEWEST_NEAR_ROWS, len(unit) // 4)]
        found = lever(unit[near], features[near, moment])
        if found is None:
            return " No parameter was seen to move it, so a wider prior is unlikely to help."
        parameter, rises_with_it = found
        name = list(self.task.prior)[parameter]
        upwards = rises_with_it == too_high
        place = np.median(unit[near[:NEAREST_ROWS], parameter])
        held_back = (1 - place if upwards else place) < NEAR_A_BOUND
        if self.reach.is_usual(values, self.task.lengths[0])[moment] and not held_back:
            return (
                " The model can give that value, but not with the other moments, so a wider prior is unlikely to help."
            )
        return self._widen(name, upwards)

    def _widen(self, name: str, upwards: bool) -> str:
        direction = "upwards" if upwards else "downwards"
        return f" To come nearer, widen the prior of {name} ({self.task.prior[name]}) {direction}."

    @cached_property
    def _prior_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Some of the bank's rows: the parameters as quantiles, and the moments on their common scale."""
        assert self.bank is not None and self.reach is not None
        rows = np.flatnonzero(~self.bank.failed)
        rows = rows[:: -(-len(rows) // MOST_BANK_ROWS)]
        unit = self.task.prior.to_unit(self.bank.theta.to_numpy()[rows])
        return unit, self.reach.scaling(self.bank.moments.to_numpy()[rows])
