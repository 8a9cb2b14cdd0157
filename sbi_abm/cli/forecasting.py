"""`forecast`."""

from typing import Annotated

from typer import Exit, Option

import sbi_abm as sa
from sbi_abm.cli import options as shared
from sbi_abm.cli.fitting import open_stored
from sbi_abm.cli.options import Budget, Data, Force, Json, ModelName, Report, Running, Setup, Without
from sbi_abm.cli.reading import Reading
from sbi_abm.errors import InputError

HORIZON = 20


def forecast(
    data: Data,
    *,
    horizon: Annotated[
        list[str] | None, Option(metavar="N", help="Periods ahead: the longest (default 20), or a list as in 1,10,60.")
    ] = None,
    scenario: Annotated[
        str | None, Option(metavar="FILE", help="The inputs' future values; by default the later rows of --inputs.")
    ] = None,
    paths: Annotated[int, Option(parser=shared.count, metavar="N", help="Forecast paths behind the table.")] = 20_000,
    model: ModelName = None,
    method: Annotated[str, Option(help="Of the fit: npe, abc, smc, msm, surrogate, sequential or stepwise.")] = "npe",
    checkpoint: Annotated[
        str | None, Option(help="A trained network; by default a shipped one, or one trained now.")
    ] = None,
    budget: Budget = None,
    without: Without = None,
    force: Force = False,
    report: Report = None,
    json: Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    reading: Reading,
    setup: Setup,
    running: Running,
) -> None:
    """Fit a model, and give volatility, value at risk and expected shortfall from the data's end on."""
    from sbi_abm.analysis.outlook import Outlook
    from sbi_abm.reporting import terminal

    shared.check_report(report, force)
    if json and csv:
        raise InputError("Choose one of --json and --csv.")
    if checkpoint and method not in ("npe", "stepwise"):
        raise InputError(f"--checkpoint belongs to --method npe or stepwise, not {method}.")
    horizons = _horizons(horizon)
    if paths < 100:
        raise InputError(f"A 1% quantile needs at least 100 paths, but --paths is {paths}.")
    stored = open_stored(checkpoint, None, method, model, setup) if checkpoint else None
    task = setup.task(model, series=reading.series) if stored is None else stored.task
    source = scenario or reading.inputs
    if task.model.inputs and not source:
        raise InputError(f"Give the future values of {', '.join(task.model.inputs)} with --scenario FILE.")
    spelling = {name: getattr(reading, name) for name in ("dayfirst", "decimal", "encoding")}
    future = shared.read_inputs(source, task.model, reading.series, **spelling) if source else None

    series = reading.one(data, task)
    options = running.options | {"without": shared.listed(without)}
    fit = sa.fit(task, series, method, budget=budget, **options) if stored is None else stored.fit(series, **options)
    if fit.verdict.status == "rejected":
        shared.write_report(fit, report)
        terminal.note(f"No forecast. Verdict: {fit.verdict}")
        if json:
            shared.print_json(fit.to_dict() | {"forecast": None})
        raise Exit(3)

    outlook = Outlook(fit, fit.forecast(horizons[-1], paths, running.seed, inputs=future), horizons)
    shared.write_report(outlook, report)
    if json:
        shared.print_json(outlook.to_dict())
    elif csv:
        print(outlook.to_csv(), end="")
    else:
        terminal.show_outlook(outlook)


def _horizons(texts: list[str] | None) -> list[int]:
    from sbi_abm.forecasting.risk import horizons_up_to

    try:
        given = sorted({shared.count(text) for text in shared.listed(texts)}) or [HORIZON]
    except ValueError:
        raise InputError(f"--horizon takes whole numbers of at least 1, as in 1,10,60, but got {texts}.") from None
    return horizons_up_to(given[0]) if len(given) == 1 else given
