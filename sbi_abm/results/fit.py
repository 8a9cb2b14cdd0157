"""What every method returns."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sbi_abm.diagnostics import identifiability
from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.errors import InputError, check_level, unknown, whole_number
from sbi_abm.files import sealed
from sbi_abm.files.writing import PathLike
from sbi_abm.kernels import seeding
from sbi_abm.models.model import Model
from sbi_abm.models.outputs import as_names
from sbi_abm.models.priors import Marginal, Prior
from sbi_abm.moments.pipeline import MomentsLike
from sbi_abm.results import blemishes, conclusion, identification, predictive, reweighting, tables
from sbi_abm.results.effect import Changes, effect
from sbi_abm.results.findings import SEPARATOR, Finding, stored_findings
from sbi_abm.simulation.absent import is_absent
from sbi_abm.simulation.inputs import InputsLike
from sbi_abm.simulation.observed import Data, DataLike
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.task import Task

if TYPE_CHECKING:
    from sbi_abm.forecasting.forecaster import Forecaster
    from sbi_abm.networks.next_step.learnt import NextStep

STORED_AS_THEY_ARE = ("method", "seed", "simulations", "seconds", "details")


def medians(draws: pd.DataFrame, prior: Prior) -> pd.Series:
    """By parameter. That of an integer is a whole number too."""
    middle = draws.median()
    return middle.mask(prior.discrete, np.floor(middle))


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model fitted to data. Where there is no answer, as after a rejection, `draws` is empty and `estimate` NaN.

    Attributes:
        task: At the data's length.
        method: Its name.
        observed: The data, with their moments.
        verdict: Whether the model can produce them.
        estimate: By parameter: the median of the draws, or a search's best point.
        draws: A row for each posterior draw, and a column for each parameter.
        used: The moments that the answer rests on.
        seed: As given.
        simulations: The paths behind the answer.
        seconds: How long it took.
        found: Every finding, with its kind and severity.
        details: The method's own figures and settings.
        tables: And its own tables.
        predicted: The facts of fresh paths from the answer, a row each; None without the model.
        learnt: The network or emulator, for use again. It is not saved with the fit.
        stored_networks: Those of its forecasts, as a file held them.

    Example:
        >>> list(fit.estimate.index)
        ['sigma', 'decay', 'reaction', 'asymmetry', 'nu']
        >>> fit.interval(0.5).shape
        (5, 2)
    """

    task: Task
    method: str
    observed: Data
    verdict: Verdict
    estimate: pd.Series
    draws: pd.DataFrame
    used: tuple[str, ...]
    seed: int
    simulations: int
    seconds: float
    found: tuple[Finding, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    predicted: pd.DataFrame | None = None
    learnt: Any = None
    stored_networks: tuple[sealed.Record, ...] = ()

    def interval(self, level: float = 0.9) -> pd.DataFrame:
        """The columns `low` and `high`, by parameter: the central interval that holds `level` of the draws.

        Args:
            level: The share of the draws that an interval holds.
        """
        check_level(level)
        bounds = self.draws.quantile([(1 - level) / 2, (1 + level) / 2]).T.set_axis(["low", "high"], axis=1)
        bounds[self.task.prior.discrete] = bounds[self.task.prior.discrete].round()
        # A minimiser on a bound lies outside every central interval of draws that are cut off there.
        return bounds.assign(low=bounds["low"].clip(upper=self.estimate), high=bounds["high"].clip(lower=self.estimate))

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """By parameter: its meaning, estimate and interval, and how far the data narrowed its prior.

        Args:
            level: The share of the draws that an interval holds.
        """
        prior = self.task.prior
        table = self.interval(level).assign(estimate=self.estimate, meaning=[one.meaning for one in prior.values()])
        if len(self.draws):
            known = identifiability.parameters(self.draws.to_numpy(), prior).values()
            table["narrowed"] = [one.narrowed for one in known]
            table["status"] = [one.status for one in known]
            table["edge"] = [one.edge for one in known]
            if self.verdict.status == "partial":
                table["status"] = table["status"].replace("pinned down", "not calibrated")
        columns = ["meaning", "estimate", "low", "high", "narrowed", "status", "edge"]
        return table.reindex(columns=columns).assign(prior=[str(one) for one in prior.values()])

    def trade_offs(self) -> pd.DataFrame:
        """Pairs of parameters that offset each other, and the combination of them that is known."""
        draws = self.required_draws()
        pairs = identifiability.trade_offs(draws, self.task.prior, identifiability.parameters(draws, self.task.prior))
        return pd.DataFrame(map(asdict, pairs), columns=[one.name for one in fields(identifiability.TradeOff)])

    def findings(self) -> list[str]:
        """What the data can and cannot tell, and anything else that a reader should know, in sentences."""
        return [finding.text for finding in self.found]

    @property
    def notes(self) -> tuple[str, ...]:
        """Those of the findings that the summary and the predictive check do not show."""
        return tuple(finding.text for finding in self.found if finding.kind not in conclusion.KINDS)

    def predictive(self, level: float = 0.95) -> pd.DataFrame:
        """Each fact beside the band that the fitted model gives it, those not used in fitting included.

        Args:
            level: The share of the simulated paths that a band holds.
        """
        check_level(level)
        return predictive.table(self.task, self.observed, self._predicted, self.used, self.verdict.failed, level)

    @cached_property
    def _predicted(self) -> pd.DataFrame | None:
        """A fit on simulations made elsewhere runs its model only when asked to."""
        paths = predictive.usual_paths(self.task, self.simulations)
        if self.predicted is not None or self.draws.empty or not paths:
            return self.predicted
        return self._simulate_facts(self.task, self.draws.to_numpy(), paths)

    def _simulate_facts(self, task: Task, draws: np.ndarray, paths: int) -> pd.DataFrame:
        zeros = blemishes.zero_shares(task, self.used, self.observed.moments)
        return predictive.simulate_facts(Runner(task), draws, paths, self.seed, zeros)

    def reweight(self, prior: Mapping[str, Marginal]) -> "Fit":
        """The fit under a narrower prior for some parameters, from the same draws. Its facts are checked again.

        Args:
            prior: The new prior of those parameters, by name.
        """
        task = self.task.replace(prior=prior)
        rng = seeding.generator(self.seed, "reweight")
        draws, effective = reweighting.resample(self.required_draws(), self.task.prior, task.prior, rng)
        table = pd.DataFrame(draws, columns=self.draws.columns)
        paths = 0 if self.predicted is None else predictive.usual_paths(task, self.simulations)
        predicted = self._simulate_facts(task, draws, paths) if paths else None
        made_again = (*conclusion.KINDS, blemishes.KIND, "learned summaries")
        raised = [finding for finding in self.found if finding.kind not in made_again]
        raised.append(reweighting.describe(self.estimate, medians(table, task.prior), effective))
        concluder = conclusion.Concluder(task, strict=self.details.get("strict", False))
        verdict, found = concluder.conclude_fit(self.verdict, self.observed, self.used, draws, predicted, raised)
        if verdict.status == "rejected":
            table = table[:0]
        return replace(
            self,
            task=task,
            verdict=verdict,
            estimate=medians(table, task.prior),
            draws=table,
            found=found,
            details={"effective_sample_size": effective},
            tables={},
            predicted=predicted,
            stored_networks=self._network_records(),
        )

    def forecast(
        self, horizon: int = 10, n: int = 10_000, seed: int = 0, *, inputs: InputsLike | None = None
    ) -> np.ndarray:
        """Paths that continue the data, each under a draw of its own.

        They come from a network that has learnt the model's next step from simulations. A shipped checkpoint has
        one. For other models it is trained on first use, which takes about half a minute, and `save` keeps it.

        Args:
            horizon: The periods ahead.
            n: How many paths.
            seed: Fixes them.
            inputs: A scenario, for a model with inputs: a row for each period ahead, or one value for each input.

        Returns:
            An array (n, horizon), or (n, horizon, series) for several. Returns are those of each period, not summed.

        Example:
            >>> fit.forecast(horizon=5, n=1000).shape
            (1000, 5)
        """
        return self.forecaster.forecast(horizon, n, seed, inputs)

    def backtest(self, later: DataLike, *, inputs: InputsLike | None = None) -> pd.DataFrame:
        """Forecasts each row that follows the data from the rows before it, with no new fit.

        Args:
            later: The rows after the data, in any form that a fit takes. Rows of the data themselves are skipped.
            inputs: Their inputs, where the model has any and they are not columns of `later`.

        Returns:
            A row for each: the `log_density` of what happened, in the data's units; its rank in the forecast, `pit`;
            and the forecast's 1% and 5% quantiles, `var_1` and `var_5`. With several series the density is joint, the
            rest is of the first series, and `pit_NAME` is each other's rank given the series before it.
        """
        return self.forecaster.backtest(later, inputs)

    def hidden(self, series: Iterable[str] | None = None) -> pd.DataFrame:
        """The model's outputs that the data do not show, at each row of the data, from the rows up to it.

        Args:
            series: Those that are wanted; by default all.

        Returns:
            The columns NAME (the median), NAME_low and NAME_high (a 90% interval) for each.
        """
        known = self.forecaster.hidden_names
        if not known:
            if is_absent(self.task.model):
                raise InputError(f"Only {self.task.model.name!r} knows its hidden series. Load the fit with model=.")
            raise InputError(
                f"The model {self.task.model.name!r} has no hidden series. Return the ones that you want to see from "
                "it, and name them with hidden=."
            )
        names = as_names("series", series) or known
        for name in set(names) - set(known):
            raise unknown("hidden series", name, known)
        return self.forecaster.hidden(names)

    def check_forecasts(self) -> pd.DataFrame:
        """How the network behind `forecast`, `backtest` and `hidden` does on fresh simulations from the draws.

        Returns:
            By series: how often the truth fell within, below and above its 90% interval; the `serial` correlation
            of an observed series' ranks; and the `finding`.
        """
        return self.forecaster.table(self.forecaster.hidden_names)

    def train_forecasts(self, steps: int | None = None, device: str = "cpu") -> pd.DataFrame:
        """Trains a network on this fit's own draws, to be used from now on in place of any other.

        Args:
            steps: The simulated steps to learn from; by default 1.5 million, or 300,000 for plain Python.
            device: Where to train.

        Returns:
            The table of `check_forecasts`.
        """
        return self.forecaster.train_afresh(steps, device).table.copy()

    @cached_property
    def forecaster(self) -> "Forecaster":
        """What makes the forecasts, and holds their networks. It loads torch."""
        draws = self.required_draws()
        if self.observed.frame is None:
            raise InputError("Forecasts and hidden series start from the data's past, but this fit has only moments.")
        from sbi_abm.forecasting.forecaster import Forecaster

        return Forecaster.of(self.task, self.observed.frame, draws, self.seed, self.stored_networks, self._next_step)

    @property
    def has_forecasts(self) -> bool:
        """Whether a network that passes its check is at hand, so that `forecast` would not train."""
        is_offered = self._network_records() or self._next_step or self.task.model.is_built_in  # or spare torch
        if not is_offered or self.draws.empty or self.observed.frame is None:
            return False
        return self.forecaster.at_hand(self.task.series) is not None

    @property
    def _next_step(self) -> "NextStep | None":
        """That of a posterior, or of a stepwise fit. The latter knows only the data's own inputs, and no scenario."""
        holder = self.learnt if self.task.model.inputs else getattr(self.learnt, "likelihood", self.learnt)
        return getattr(holder, "next_step", None)

    def _network_records(self) -> tuple[sealed.Record, ...]:
        return self.forecaster.to_records() if "forecaster" in vars(self) else self.stored_networks

    def effect(self, changes: Changes, n: int | None = None, seed: int = 0, level: float = 0.9) -> pd.DataFrame:
        """What a change of parameters would do to each fact, on the same draws and the same shocks.

        Args:
            changes: By parameter, free or fixed: its new value, or a function that gives it from the old one.
            n: The pairs of paths, each as long as the data; by default 400, or 50 for plain Python.
            seed: Fixes them.
            level: Of the intervals, which hold the doubt about the parameters and the luck of one history.

        Returns:
            By fact: its median `change`, with `low` and `high`, and its medians `before` and `after`.

        Example:
            >>> halved = fit.effect({"sigma": lambda sigma: sigma / 2}, n=50)
            >>> list(halved)
            ['change', 'low', 'high', 'before', 'after']
        """
        check_level(level)
        usual = predictive.PATHS if self.task.model.is_compiled else predictive.PLAIN_PYTHON_PATHS
        pairs = usual if n is None else whole_number("n", n, 2)
        return effect(self.task, self.required_draws(), changes, pairs, seed, level)

    def required_draws(self) -> np.ndarray:
        if self.draws.empty:
            raise InputError(" ".join(["This fit has no draws.", self.verdict.explanation, *self.findings()]))
        return self.draws.to_numpy()

    def to_dict(self, level: float = 0.9) -> dict:
        """Plain values for JSON, with None for what is undefined.

        Args:
            level: The share of the draws that an interval holds.
        """
        record = {
            "model": self.task.model.name,
            "method": self.method,
            "estimate": self.estimate.to_dict(),
            "interval": {name: list(bounds) for name, bounds in self.interval(level).iterrows()},
            "verdict": vars(self.verdict) | {"explanation": self.verdict.explanation},
            "findings": self.findings(),
            "returns": self.observed.length,
            "moments": self.observed.moments.to_dict(),
            "details": self.details,
            "seed": self.seed,
            "simulations": self.simulations,
            "seconds": self.seconds,
        }
        return tables.plain(record)

    def to_csv(self, level: float = 0.9) -> str:
        """The summary, with the verdict and the findings on every row.

        Args:
            level: The share of the draws that an interval holds.
        """
        table = self.summary(level).reset_index(names="parameter")
        table["verdict"] = self.verdict.status
        table["failed"] = " ".join(self.verdict.failed)
        table["explanation"] = self.verdict.explanation
        table["findings"] = SEPARATOR.join(self.findings())
        return tables.to_csv(table)

    def to_latex(self, level: float = 0.9) -> str:
        """A booktabs table, with the verdict as its caption and the findings below it.

        Args:
            level: The share of the draws that an interval holds.
        """
        caption = f"{self.task.model.name} by {self.method}, with {level:.0%} intervals. Verdict: {self.verdict}"
        shown = self.summary(level)[["meaning", "estimate", "low", "high", "narrowed"]]
        return tables.to_latex(shown, caption, self.findings())

    def to_arviz(self) -> Any:
        """The draws as one chain, with the verdict and the findings as attributes. It needs the extra [arviz]."""
        from arviz_base import from_dict

        posterior = dict(zip(self.task.prior, self.required_draws().T[:, None], strict=True))
        attributes = {"verdict": str(self.verdict), "findings": " ".join(self.findings())}
        return from_dict({"posterior": posterior}, attrs={"posterior": attributes})

    def save(self, path: PathLike) -> None:
        """Writes all but `learnt` to `path`, for `Fit.load`. A network that forecasts have used goes with it.

        Args:
            path: The file.
        """
        header, arrays = self.observed.to_record()
        header |= {name: getattr(self, name) for name in STORED_AS_THEY_ARE}
        header |= {
            "used": self.used,
            "verdict": vars(self.verdict),
            "findings": [asdict(finding) for finding in self.found],
            "tables": {name: table.to_dict("split") for name, table in self.tables.items()},
        }
        arrays |= {"estimate": self.estimate.to_numpy(float), "draws": self.draws.to_numpy(float)}
        if self.predicted is not None:
            header["facts"] = list(self.predicted)
            arrays["predicted"] = self.predicted.to_numpy(float)
        networks = self._network_records()
        for number, (_, weights) in enumerate(networks):
            arrays |= sealed.under(f"network {number}", weights)
        as_they_are = {"task": self.task.to_record(), "networks": [own for own, _ in networks]}
        sealed.save("fit", path, (tables.plain(header) | as_they_are, arrays))

    @classmethod
    def load(cls, path: PathLike, *, model: str | Model | None = None, moments: MomentsLike | None = None) -> "Fit":
        """Opens a saved fit. Supply your own `model` and `moments` again to simulate from it.

        Args:
            path: The file.
            model: Your own model, again: no file holds code.
            moments: Your own moments, again.
        """
        with sealed.opened("fit", path) as (header, arrays):
            task = Task.from_record(header["task"], model, moments)
            verdict = Verdict.from_record(header["verdict"])
            draws = arrays["draws"]
            found = stored_findings(header)
            if header["version"] == 1 and len(draws):  # which did not store what it could read off the draws
                known = identifiability.parameters(draws, task.prior)
                found = (
                    *identification.findings(draws, task.prior, known, verdict.status != "partial"),
                    *identification.stuck_findings(known, task.prior),
                    *found,
                )
            return cls(
                task=task,
                observed=Data.from_record(task, header, arrays),
                verdict=verdict,
                estimate=pd.Series(arrays["estimate"], list(task.prior)),
                draws=pd.DataFrame(draws, columns=list(task.prior)),
                used=tuple(header["used"]),
                found=found,
                tables={name: pd.DataFrame(**table) for name, table in header["tables"].items()},
                predicted=pd.DataFrame(arrays["predicted"], columns=header["facts"]) if "predicted" in arrays else None,
                stored_networks=tuple(
                    (own, sealed.within(f"network {number}", arrays))
                    for number, own in enumerate(header.get("networks", ()))
                ),
                **{name: header[name] for name in STORED_AS_THEY_ARE},
            )

    def __repr__(self) -> str:
        table = tables.formatted(self.summary()[["estimate", "low", "high", "narrowed"]]).to_string()
        heading = f"Fit of {self.task.model.name} by {self.method}. Verdict: {self.verdict}"
        return "\n".join([heading, *([table] if self.estimate.notna().any() else []), *self.findings()])

    def _repr_html_(self) -> str:
        heading = f"{self.task.model.name} by {self.method}. Verdict: {self.verdict}"
        return tables.to_html(heading, self.summary(), self.findings())
