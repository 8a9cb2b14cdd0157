"""What the page of each kind of result holds, and in what words."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from sbi_abm.analysis.checking import Check
from sbi_abm.analysis.comparison import Fits, compare, labelled
from sbi_abm.analysis.moment_choice import drop_each_moment
from sbi_abm.analysis.outlook import Outlook
from sbi_abm.analysis.ranking import Ranking
from sbi_abm.analysis.surface import loss_surface
from sbi_abm.diagnostics.verdict import GRAVITY
from sbi_abm.errors import InputError
from sbi_abm.forecasting.risk import horizons_up_to
from sbi_abm.models.step import StepModel
from sbi_abm.reporting import plots, provenance
from sbi_abm.reporting.blocks import Page, Section, figure, table
from sbi_abm.reporting.plots.many import parameters_of
from sbi_abm.results.fit import Fit
from sbi_abm.results.tables import cell, formatted
from sbi_abm.simulation.observed import Data

FINE_SURFACE = (11, 200_000)  # points along each side, and periods simulated at each
COARSE_SURFACE = (7, 40_000)  # for a model that is not a step model, and so far slower
HORIZON, FORECAST_PATHS = 20, 4000  # in a fit's page
MOST_ASSETS = 12  # that get a figure through time
MOST_CAUSES = 5  # of rejection, quoted in the opening
CORNER = "The diagonal shows each parameter against its prior. A slanted or curved region below it is a trade-off."
METHOD_TABLES = {
    "parameters": ("Standard errors", "They do not hold at a bound of the prior, or where the distance is flat."),
    "moments": ("Each moment's share of the distance", "With correlated moments a share can be negative."),
    "sensitivity": ("Sensitivity", "How far each estimate moves when a moment rises by one standard deviation."),
    "rounds": ("Round by round", "Each round simulates only in the part of the prior that the last one kept."),
    "coverage": ("The check of coverage", "On fresh simulations. If it fails, the fit gives no estimate."),
    "weights": ("The weighting matrix", ""),
}


def of_fit(fit: Fit, level: float) -> Page:
    return Page(
        title=f"{fit.task.model.name} fitted to {_name(fit.observed)} by {fit.method}",
        status=fit.verdict.status,
        headline=f"Verdict: {fit.verdict.status}",
        sentences=[fit.verdict.explanation, *fit.findings()],
        sections=[*_answer(fit, level), *_evidence(fit), *_ahead(fit), *_workings(fit)],
        records={"": provenance.of_data(fit.observed) | provenance.of_fit(fit)},
    )


def _answer(fit: Fit, level: float) -> Iterator[Section]:
    if fit.estimate.notna().any():
        text = {
            "partial": "The closest this model gets. The range from low to high is not a calibrated interval.",
            "rejected": "The nearest point that was found. It does not fit, so it has no interval.",
        }.get(
            fit.verdict.status,
            f"Low to high is a {level:.0%} interval. Narrowed is how much of the prior the data ruled out.",
        )
        summary = _filled(fit.summary(level))
        meanings_last = sorted(summary.columns, key=lambda name: name == "meaning")  # a phone shows the first few
        yield table("Parameters", text, summary[meanings_last])
    if len(fit.draws):
        yield figure("What is known, and in what combinations", CORNER, partial(plots.posterior, fit))
        if len(pairs := fit.trade_offs()):
            text = "Pairs that offset each other, and what is known of them."
            yield table("Trade-offs", text, _filled(pairs), index=False)


def _evidence(fit: Fit) -> Iterator[Section]:
    facts = fit.predictive()
    if banded := facts["median"].notna().any():
        text = "Facts that were not fitted are the harder test: a model can match its moments and still miss these."
        yield figure("Does the fitted model reproduce the facts?", text, partial(plots.facts, fit))
    text = "Low to high is the model's 95% band, and miss is in standard deviations." if banded else ""
    yield table("The facts in numbers", text, _filled(facts), folded=banded)
    if len(fit.draws) and "levels" in fit.task.kinds.values():
        text = "The bands hold 50% and 90% of fresh paths from the fit, period by period."
        yield figure("The data within the model's bands", text, partial(plots.bands, fit))
    if len(fit.draws) and fit.task.series:
        text = "Each simulated path has a draw of its own."
        yield figure("Real and simulated paths", text, partial(plots.paths, fit))


def _ahead(fit: Fit) -> Iterator[Section]:
    """Only from a network that needs no training, and with no scenario to make up."""
    if not fit.has_forecasts:
        return
    yield from _hidden(fit)
    if not fit.task.model.inputs and fit.forecaster.at_hand(fit.task.series, HORIZON):
        yield from _forecast(Outlook(fit, fit.forecast(HORIZON, FORECAST_PATHS), horizons_up_to(HORIZON)), folded=True)


def _hidden(fit: Fit) -> Iterator[Section]:
    if names := fit.forecaster.hidden_at_hand():
        text = "What the fitted model makes of the data, at each period from the data up to it. None of it is observed."
        yield figure("The hidden series", text, partial(plots.hidden, fit, series=names))


def _forecast(outlook: Outlook, folded: bool) -> Iterator[Section]:
    text = f"{len(outlook.paths):,} paths that continue the data, averaged over what is known of the parameters."
    yield figure("From the end of the data", text, partial(plots.fan, outlook.fit, paths=outlook.paths))
    yield table("Risk by horizon", outlook.explanation, outlook.shown, index=False, folded=folded)


def of_outlook(outlook: Outlook) -> Page:
    fit = outlook.fit
    checked = fit.forecaster.table(fit.forecaster.hidden_at_hand(), outlook.horizons[-1])
    text = (
        "On fresh simulations from the fit: how often the truth fell within, below and above a 90% interval. This "
        "checks the network against the model. Only a backtest checks the model against the market."
    )
    return Page(
        title=f"{_name(fit.observed)} after {outlook.start}, as {fit.task.model.name} forecasts it",
        status=fit.verdict.status,
        headline=f"Verdict on the fit: {fit.verdict.status}",
        sentences=[fit.verdict.explanation, *fit.findings()],
        sections=[*_forecast(outlook, folded=False), *_hidden(fit), table("The network's check", text, checked)],
        records={"": provenance.of_data(fit.observed) | provenance.of_fit(fit)},
    )


def _workings(fit: Fit) -> Iterator[Section]:
    with suppress(InputError):  # only a masked network answers this without a new fit
        text = "How far each estimate moves when one moment is left out, in posterior standard deviations."
        yield table("Which moments drive the answer?", text, drop_each_moment(fit).round(1) + 0.0)  # no "-0"
    yield from _surface(fit)
    if "history" in fit.tables and fit.verdict.status != "rejected":
        text = "What the method minimised, as it went. Lower is better."
        yield figure("Convergence", text, partial(plots.convergence, fit))
    for name, frame in fit.tables.items():
        if name != "history":
            yield table(*METHOD_TABLES.get(name, (name.capitalize(), "")), frame, folded=True)


def _surface(fit: Fit) -> Iterator[Section]:
    """Over the strongest trade-off, else the two least known parameters; only where paths are cheap beside the fit."""
    model = fit.task.model
    points, periods = FINE_SURFACE if isinstance(model, StepModel) else COARSE_SURFACE
    paths = int(np.clip(periods // fit.task.lengths[0], 6, 40))
    spent = 0 if fit.method == "npe" else fit.simulations  # a network's bank may have been simulated long ago
    cheap = isinstance(model, StepModel) or (model.is_compiled and spent >= 2 * paths * points**2)
    if cheap and fit.task.can_simulate and len(fit.draws) and len(fit.task.prior) > 1:
        pairs = fit.trade_offs()
        x, y = pairs.loc[0, ["first", "second"]] if len(pairs) else fit.summary()["narrowed"].nsmallest(2).index
        yield figure(
            "The distance and its noise",
            f"Over {x} and {y}, with the other parameters at the estimate, on {paths} fresh paths a point. "
            "An optimiser cannot choose among the dotted points.",
            lambda sheet: plots.loss_surface(loss_surface(fit, x, y, points=points, paths=paths, seed=fit.seed), sheet),
        )


def of_comparison(fits: Fits) -> Page:
    named = labelled(fits)
    first, statuses = next(iter(named.values())), {fit.verdict.status for fit in named.values()}
    slow = not all(fit.task.model.is_compiled for fit in named.values())
    compared = compare(named, paths=5 * len(first.task.moments) if slow else None)
    gaps = compared.filter(regex="^gap_to_").set_axis(list(named), axis=1)
    costs = compared[["verdict", "simulations", "seconds", "distance", "distance_error"]]
    estimates = pd.DataFrame({label: _estimates(fit) for label, fit in named.items()})
    return Page(
        title=f"{len(named)} fits of {_name(first.observed)} compared",
        status=max(statuses, key=GRAVITY.index),
        headline=f"Verdict: {', '.join(sorted(statuses, key=GRAVITY.index))}",
        sentences=[f"{label} is {fit.verdict}" for label, fit in named.items()],
        sections=[
            table("Estimates", "With 90% intervals, which are not calibrated where a fit is partial.", estimates),
            table("Cost and closeness", "The distance is MSM's at each estimate, under one weighting for all.", costs),
            table("How far apart?", "The mean distance between marginals, in posterior standard deviations.", gaps),
            figure("The fits overlaid", CORNER, partial(plots.posterior, named)),
            *(
                Section(f"Findings of {label}", " ".join(fit.findings()))
                for label, fit in named.items()
                if fit.findings()
            ),
        ],
        records={"": provenance.of_data(first.observed)}
        | {label: provenance.of_fit(fit) for label, fit in named.items()},
    )


def _estimates(fit: Fit) -> pd.Series:
    bounds = fit.interval().map(cell)
    return fit.estimate.map(cell) + (" (" + bounds["low"] + " to " + bounds["high"] + ")" if len(fit.draws) else "")


def of_ranking(ranking: Ranking) -> Page:
    run = {"seed": str(ranking.seed), "cost": f"{ranking.budget:,} simulations a model, {cell(ranking.seconds)} s"}
    return Page(
        title=f"{len(ranking.table)} models ranked on {_name(ranking.observed)}",
        status="rejected" if ranking.best is None else ranking.verdicts[ranking.best].status,
        headline=ranking.conclusion,
        sentences=[f"{label} is {ranking.verdicts[label]}" for label in ranking.table.index],
        sections=[
            table(
                "Probabilities",
                "Among these models alone, on these moments, and with all equally likely beforehand. A model pays for "
                "a needlessly wide prior, and for the share of it that diverged.",
                ranking.table,
            ),
            figure(
                "The ranking, and how far to trust it",
                "The right panel is the same ranking on held-out simulations, whose model is known.",
                partial(plots.ranking, ranking),
            ),
        ],
        records={"": provenance.of_data(ranking.observed) | run}
        | {label: provenance.of_task(task) for label, task in ranking.tasks.items()},
    )


def of_check(check: Check) -> Page:
    lengths = ", ".join(map(str, check.by_length.index))
    return Page(
        title="Calibration of a posterior",
        status="consistent" if check.passed else "rejected",
        headline=check.conclusion,
        sections=[
            table(
                "By parameter",
                "Coverage is how often the 50% and 90% intervals held the truth. Recovery and contraction run from "
                "0, where the moments say nothing, to 1, where they say all.",
                check.parameters,
            ),
            figure(
                "Ranks and recovery",
                "An exact posterior's ranks stay in the grey band 99 times in 100. Below each, the estimate against "
                "the truth.",
                partial(plots.calibration, check),
            ),
            table("By length", "The coverage of 90% intervals, and the information gain in nats.", check.by_length),
        ],
        records={"": {"lengths": lengths, "usable simulations": f"{len(check.truth):,}"}},
    )


def of_table(frame: pd.DataFrame) -> Page:
    """The page repeats whatever `frame.attrs` says of how the table was made."""
    records = {"": {str(name): str(value) for name, value in frame.attrs.items()}}
    if not parameters_of(frame) or frame.empty:
        return Page("Results", sections=[table("", "", frame)], records=records)
    counts, assets = frame["verdict"].value_counts(), dict(list(frame.groupby("asset", sort=False)))
    changes = int((~frame["comparable"] & (frame["verdict"] != "rejected")).sum())
    rejected = frame[frame["verdict"] == "rejected"].drop_duplicates("asset").to_dict("records")
    causes = [f"{row['asset']}: {row['note']}" for row in rejected if cell(row.get("note"))]
    remarks = {
        "A partial fit is the closest this model gets: its intervals are not calibrated.": "partial" in counts,
        "A rejected row has no estimate.": "rejected" in counts,
        f"In {changes:,} rows other moments are set aside than in the row before. The lines break there, because "
        "that alone can move an estimate.": changes,
        f"Only the first {MOST_ASSETS} assets are drawn.": len(frame) > len(assets) > MOST_ASSETS,
    }
    if len(assets) == len(frame):
        figures = [figure("Asset by asset", "Medians and intervals.", partial(plots.rolling, frame))]
    else:
        text = "Where windows overlap, neighbouring estimates share their errors."
        figures = [
            figure(f"{asset} through time", text, partial(plots.rolling, rows))
            for asset, rows in list(assets.items())[:MOST_ASSETS]
            if len(rows) > 1
        ]
    return Page(
        title=f"{len(frame):,} fits of {f'{len(assets):,} assets' if len(assets) > 1 else next(iter(assets))}",
        status=counts.index[0] if len(counts) == 1 else "partial",
        headline="Verdicts: " + ", ".join(f"{counts[status]:,} {status}" for status in GRAVITY if status in counts),
        sentences=[*(remark for remark, applies in remarks.items() if applies), *causes[:MOST_CAUSES]],
        sections=[*figures, table("Every fit", "", frame, index=False, folded=len(frame) > 50)],
        records=records,
    )


def _filled(frame: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that would be blank."""
    return frame.loc[:, (formatted(frame) != "").any()]


def _name(observed: Data) -> str:
    if observed.frame is None:
        return "given moments"
    return str(observed.name or ("a series" if observed.frame.shape[1] == 1 else ", ".join(observed.frame)))
