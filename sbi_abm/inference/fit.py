"""What every method returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sbi_abm.diagnostics import identifiability
from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.errors import InputError, check_level
from sbi_abm.files.sealed import PathLike
from sbi_abm.inference import fit_file, predictive, tables
from sbi_abm.models.model import Model
from sbi_abm.models.priors import Marginal
from sbi_abm.moments.observed import Observed
from sbi_abm.moments.pipeline import MomentsLike
from sbi_abm.simulation import seeding
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task

FEWEST_EFFECTIVE_DRAWS = 50


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Where there is no answer, as for a rejected posterior, `draws` is empty and `estimate` is NaN."""

    task: Task  # at the data's length
    method: str
    observed: Observed
    verdict: Verdict
    estimate: pd.Series
    draws: pd.DataFrame
    used: tuple[str, ...]  # the moments that the answer rests on
    seed: int
    simulations: int
    seconds: float
    notes: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)  # the method's own figures and settings
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # and its own tables
    predicted: pd.DataFrame | None = None  # moments of fresh paths at the fit, where its budget paid for them
    learnt: Any = None  # the network or emulator, for use again; it is not saved with the fit

    def interval(self, level: float = 0.9) -> pd.DataFrame:
        check_level(level)
        bounds = self.draws.quantile([(1 - level) / 2, (1 + level) / 2]).T.set_axis(["low", "high"], axis=1)
        # A minimiser on a bound lies outside every central interval of draws that are cut off there.
        return bounds.assign(low=bounds["low"].clip(upper=self.estimate), high=bounds["high"].clip(lower=self.estimate))

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """By parameter: its meaning, estimate and interval, and how far the data narrowed its prior."""
        prior = self.task.prior
        table = self.interval(level).assign(estimate=self.estimate, meaning=[one.meaning for one in prior.values()])
        if len(self.draws):
            table = table.join(identifiability.parameters(self.draws.to_numpy(), prior))
        columns = ["meaning", "estimate", "low", "high", "narrowed", "status", "edge"]
        return table.reindex(columns=columns).assign(prior=[str(one) for one in prior.values()])

    def trade_offs(self) -> pd.DataFrame:
        """Pairs of parameters that offset each other, and the combination of them that is known."""
        return identifiability.trade_offs(self.required_draws(), self.task.prior)

    def findings(self) -> list[str]:
        """What the data can and cannot tell, and anything else that a reader should know, in sentences."""
        known = identifiability.findings(self.draws.to_numpy(), self.task.prior) if len(self.draws) else []
        if known and self.verdict.status == "partial":
            known[0] = f"Within a model that does not fully fit: {known[0]}"
        return [*known, *self.notes]

    def predictive(self, level: float = 0.95) -> pd.DataFrame:
        """Each fact beside the band that the fitted model gives it, those not used in fitting included."""
        check_level(level)
        return predictive.table(self.task, self.observed, self._predicted, self.used, self.verdict.failed, level)

    @cached_property
    def _predicted(self) -> pd.DataFrame | None:
        if self.predicted is not None or self.draws.empty or not self.task.can_simulate:
            return self.predicted
        count = int(np.clip(self.simulations // 20, 20, predictive.PATHS))
        return predictive.simulate_facts(Runner(self.task), self.draws.to_numpy(), count, self.seed)

    def reweight(self, prior: Mapping[str, Marginal]) -> "Fit":
        """The fit under a narrower prior for some parameters, from the same draws. The verdict is not taken again."""
        task, draws = self.task.replace(prior=prior), self.required_draws()
        if (
            list(task.prior) != list(self.task.prior)
            or ((task.prior.low < self.task.prior.low) | (task.prior.high > self.task.prior.high)).any()
        ):
            raise InputError(
                "Reweighting cannot reach beyond the prior that was fitted. Fit again under the wider one."
            )
        weights = np.exp(task.prior.log_prob(draws) - self.task.prior.log_prob(draws))
        effective = weights.sum() ** 2 / (weights**2).sum() if weights.any() else 0.0
        if effective < FEWEST_EFFECTIVE_DRAWS:
            raise InputError(
                f"Only {effective:.0f} of the draws count under that prior, so it conflicts with the data or is very "
                "narrow. Fit again with it."
            )
        rows = seeding.generator(self.seed, "reweight").choice(len(draws), len(draws), p=weights / weights.sum())
        chosen = self.draws.iloc[rows].reset_index(drop=True)
        moves = ", ".join(f"{name} {old:.3g} to {chosen[name].median():.3g}" for name, old in self.estimate.items())
        note = f"Reweighted to a narrower prior, with {effective:,.0f} effective draws: {moves}."
        changes: dict = {"task": task, "draws": chosen, "estimate": chosen.median(), "notes": (*self.notes, note)}
        return replace(self, **changes, details={"effective_sample_size": effective}, tables={}, predicted=None)

    def required_draws(self) -> np.ndarray:
        if self.draws.empty:
            raise InputError(f"This fit has no draws. {self.verdict.explanation} {' '.join(self.notes)}".strip())
        return self.draws.to_numpy()

    def to_dict(self, level: float = 0.9) -> dict:
        """Plain values for JSON, with None for what is undefined."""
        record = {
            "model": self.task.model.name,
            "method": self.method,
            "estimate": self.estimate.to_dict(),
            "interval": {name: list(bounds) for name, bounds in self.interval(level).iterrows()},
            "verdict": vars(self.verdict) | {"explanation": self.verdict.explanation},
            "findings": self.findings(),
            "returns": self.observed.length,
            "moments": self.observed.moments.to_dict(),
        }
        return tables.plain(
            record | {name: getattr(self, name) for name in ("details", "seed", "simulations", "seconds")}
        )

    def to_latex(self, level: float = 0.9) -> str:
        """A booktabs table, with the verdict as its caption."""
        caption = f"{self.task.model.name} by {self.method}, with {level:.0%} intervals. Verdict: {self.verdict}"
        return tables.to_latex(self.summary(level)[["meaning", "estimate", "low", "high", "narrowed"]], caption)

    def to_arviz(self) -> Any:
        """The draws as one chain. It needs the extra [arviz]."""
        from arviz_base import from_dict

        posterior = dict(zip(self.task.prior, self.required_draws().T[:, None], strict=True))
        return from_dict({"posterior": posterior}, attrs={"posterior": {"verdict": str(self.verdict)}})

    def save(self, path: PathLike) -> None:
        fit_file.save(path, self)

    @classmethod
    def load(cls, path: PathLike, *, model: str | Model | None = None, moments: MomentsLike | None = None) -> "Fit":
        return fit_file.load(path, cls, model, moments)

    def __repr__(self) -> str:
        table = tables.formatted(self.summary()[["estimate", "low", "high", "narrowed"]]).to_string()
        heading = f"Fit of {self.task.model.name} by {self.method}. Verdict: {self.verdict}"
        return "\n".join([heading, *([table] if self.estimate.notna().any() else []), *self.findings()])

    def _repr_html_(self) -> str:
        heading = f"{self.task.model.name} by {self.method}. Verdict: {self.verdict}"
        return tables.to_html(heading, self.summary(), self.findings())
