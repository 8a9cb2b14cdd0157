"""`check`, `compare` and `rank`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import sbi_abm as sa
from sbi_abm.cli import options as shared
from sbi_abm.cli.options import Budget, Data, Force, Json, ModelName, MomentNames, Report, Running, Setup, Without
from sbi_abm.cli.reading import Reading
from sbi_abm.errors import InputError, unknown

if TYPE_CHECKING:
    import pandas as pd


def check(
    checkpoint: Annotated[str, Argument(help="A checkpoint file, or a shipped one by its model's name.")],
    *,
    data: Annotated[str | None, Option(help="Check the answer for this one series instead.")] = None,
    n: Annotated[
        int | None, Option("-n", "--rows", help="Fresh simulations at each length (default: up to 1,000).")
    ] = None,
    budget: Annotated[
        int | None, Option(parser=shared.count, metavar="N", help="With --data: paths to simulate.")
    ] = None,
    model: Annotated[str | None, Option(help="Your own model, as file.py:name, if the checkpoint is of one.")] = None,
    moments: Annotated[str | None, Option(help="Your own moments, as file.py:function, if it has any.")] = None,
    report: Report = None,
    force: Force = False,
    json: Json = False,
    reading: Reading,
    running: Running,
) -> None:
    """Is a checkpoint calibrated, and what can it identify?"""
    shared.check_report(report, force)
    posterior = sa.load(checkpoint, model=model, moments=shared.chosen_moments(moments))
    if data is None:
        study = _over_the_prior(posterior, n, running)
    else:
        study = _near_the_data(posterior, reading.one(data, posterior.task), budget, running)
    if json:
        study.print_json()
    else:
        study.show()
    shared.write_report(study.subject, report)


@dataclass(frozen=True)
class _Study:
    """What `check` found."""

    subject: object  # of a report
    sentences: list[str]
    tables: "dict[str, tuple[str, pd.DataFrame]]"  # by its key in JSON, each one with its title
    footnote: str
    entries: dict  # what JSON has in place of the sentences

    def print_json(self) -> None:
        shared.print_json(self.entries | {key: table.to_dict("index") for key, (_, table) in self.tables.items()})

    def show(self) -> None:
        from sbi_abm.reporting.terminal import say, show_table
        from sbi_abm.results.tables import formatted

        say("\n".join(self.sentences), "bold")
        for key, (title, table) in self.tables.items():
            if key == "by_length":  # it has many columns and few rows
                table = formatted(table).T.rename_axis("length")
            show_table(table, title)
        say(self.footnote, "dim")


def _over_the_prior(posterior: "sa.Posterior", n: int | None, running: Running) -> _Study:
    from sbi_abm.analysis.moment_choice import choosable

    checked = sa.check(posterior, n, **running.options)
    sentences = [checked.conclusion]
    entries: dict = {"passed": checked.passed, "tarp": checked.tarp}
    tables = {
        "parameters": ("By parameter", checked.parameters.rename_axis("parameter")),
        "by_length": (
            "By length: coverage of 90% intervals, verdicts, and information gain in nats",
            checked.by_length,
        ),
    }
    # The search for a small set grows with the square of the moments.
    if posterior.density.masking and len(choosable(posterior.task)) <= 30:
        values = sa.moment_values(posterior, n or 500, **running.options)
        title = "By moment: nats alone and lost without it, then the contraction that it gives alone"
        tables["moments"] = (title, values.table)
        entries["small_set"] = list(values.small_set.index)
        sentences.append(values.conclusion)
    footnote = (
        "recovery: the share of the truth's variance that the median explains. contraction: of the prior's removed."
    )
    return _Study(checked, sentences, tables, footnote, entries)


def _near_the_data(
    posterior: "sa.Posterior", series: "pd.Series | pd.DataFrame", budget: int | None, running: Running
) -> _Study:
    fit = posterior.fit(series, **running.options)
    table = sa.check_near(posterior, series, budget=budget, **running.options).rename_axis("parameter")
    sentences = [f"Verdict: {fit.verdict}", *fit.findings()]
    entries = {key: fit.to_dict()[key] for key in ("verdict", "findings")}
    footnote = "coverage_near should be about 90%. Shifts are in standard deviations; ABC is usually the wider."
    if "seed_shift" not in table:
        footnote += " To compare training seeds, train with --members."
    return _Study(table, sentences, {"near": ("Second opinions on this fit", table)}, footnote, entries)


def compare(
    data: Data,
    *,
    model: ModelName = None,
    methods: Annotated[
        list[str] | None, Option("--methods", "--method", help="Default: npe,abc,smc,msm,surrogate.")
    ] = None,
    budget: Annotated[int | None, Option(parser=shared.count, metavar="N", help="Paths for each method.")] = None,
    without: Without = None,
    report: Report = None,
    force: Force = False,
    json: Json = False,
    reading: Reading,
    setup: Setup,
    running: Running,
) -> None:
    """The methods side by side on one series and the same moments."""
    from sbi_abm.diagnostics.verdict import GRAVITY
    from sbi_abm.methods.choice import METHODS, USUAL_METHODS
    from sbi_abm.reporting.terminal import note, say, show_comparison, show_findings

    shared.check_report(report, force)
    task = setup.task(model, series=reading.series)
    chosen = shared.listed(methods) or USUAL_METHODS
    for method in chosen:
        if method not in METHODS:
            raise unknown("method", method, METHODS)
    series = reading.one(data, task)
    fits = {}
    options = {"budget": budget, "without": shared.listed(without)} | running.options
    for method in chosen:
        try:
            fit = sa.fit(task, series, method, **options)
        except InputError as error:
            note(f"{method} could not run: {error}")
            continue
        fits[method] = fit
        note(f"{method}: {fit.seconds:.1f} s")
        if fit.verdict.status != "unchecked":  # one verdict for all, so that all rest on the same moments
            options.setdefault("verdict", fit.verdict)
    if not fits:
        raise InputError("No method could run, for the reasons above.")
    table = sa.compare(fits, seed=running.seed)
    if json:
        figures = table.filter(regex="^(distance|gap_to_)").to_dict("index")
        shared.print_json([fit.to_dict() | figures[method] for method, fit in fits.items()])
    else:
        headline = max((fit.verdict for fit in fits.values()), key=lambda verdict: GRAVITY.index(verdict.status))
        say(f"Verdict: {headline}", "bold")
        show_comparison(table, list(task.prior))
        for method, fit in fits.items():
            show_findings(fit, f"Findings of {method}")
    shared.write_report(fits, report)


def rank(
    data: Data,
    *,
    model: Annotated[
        list[str] | None, Option("--model", "--models", help="The models to rank (default: all of returns).")
    ] = None,
    moments: MomentNames = None,
    period: shared.Period = None,
    budget: Budget = None,
    without: Without = None,
    report: Report = None,
    force: Force = False,
    json: Json = False,
    reading: Reading,
    running: Running,
) -> None:
    """The models side by side on one series and the same moments."""
    from sbi_abm.analysis.ranking import MODELS
    from sbi_abm.reporting.terminal import say, show_table

    shared.check_report(report, force)
    tasks = [Setup(period=period).task(name, series=reading.series) for name in shared.listed(model) or MODELS]
    series = reading.one(data, tasks[0])
    options: dict = {"moments": shared.chosen_moments(moments), "budget": budget, "without": shared.listed(without)}
    ranking = sa.rank(tasks, series, **options, **running.options)
    if json:
        models = ranking.table.to_dict("index")
        confusion = ranking.confusion.to_dict("index")
        shared.print_json(
            {"best": ranking.best, "conclusion": ranking.conclusion, "models": models, "confusion": confusion}
        )
    else:
        say(ranking.conclusion, "bold")
        show_table(ranking.table.round(3))
        show_table(
            ranking.confusion.round(2).rename_axis("true model"), "How often simulated series are given to each model"
        )
    shared.write_report(ranking, report)
