"""`fit` and `facts`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import sbi_abm as sa
from sbi_abm.cli import options as shared
from sbi_abm.cli.options import (
    Budget,
    Data,
    Force,
    Json,
    ModelName,
    MomentNames,
    Report,
    Running,
    Setup,
    Without,
)
from sbi_abm.cli.reading import Assets, Reading, only_one
from sbi_abm.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

KEEPABLE = ("npe", "stepwise")


@dataclass(frozen=True)
class Tuning:
    weights: Annotated[str | None, Option(help="msm: efficient, bootstrap, diagonal or identity.")] = None
    paths: Annotated[int | None, Option(help="msm: paths behind each evaluation.")] = None
    quantile: Annotated[float | None, Option(help="abc: the share of simulations to keep.")] = None
    tolerance: Annotated[float | None, Option(help="abc, smc: the distance to reach.")] = None

    def options(self, method: str) -> dict:
        served = {"weights": ["msm"], "paths": ["msm"], "quantile": ["abc"], "tolerance": ["abc", "smc"]}
        given = {name: value for name, value in vars(self).items() if value is not None}
        for name in given:
            if method not in served[name]:
                raise InputError(f"--{name} belongs to --method {' or '.join(served[name])}, not {method}.")
        return given


def fit(
    data: Annotated[list[str], Argument(help="Price or return files, - for standard input, or sp500, nasdaq or wti.")],
    *,
    model: ModelName = None,
    method: Annotated[str, Option(help="npe, abc, smc, msm, surrogate, sequential or stepwise.")] = "npe",
    checkpoint: Annotated[
        str | None, Option(help="A trained network; by default a shipped one, or one trained now.")
    ] = None,
    bank: Annotated[Path | None, Option(help="abc: use this bank's simulations.")] = None,
    budget: Budget = None,
    without: Without = None,
    strict: Annotated[bool, Option("--strict", help="Reject, rather than set moments aside.")] = False,
    reweight: Annotated[list[str] | None, Option(help="Then move to a narrower prior: NAME=LOW:HIGH.")] = None,
    window: Annotated[int | None, Option(help="Fit rolling windows of this many returns.")] = None,
    step: Annotated[
        str | None, Option(help="Between windows: a count (default 1), or week, month, quarter or year.")
    ] = None,
    level: Annotated[float, Option(min=0.01, max=0.999, help="Of the intervals.")] = 0.9,
    save: Annotated[Path | None, Option(help="Keep the network as a checkpoint here.")] = None,
    force: Force = False,
    report: Report = None,
    json: Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    latex: Annotated[bool, Option("--latex", help="Print a LaTeX table.")] = False,
    reading: Reading,
    setup: Setup,
    tuning: Tuning,
    running: Running,
) -> None:
    """Fit a model to a series, or to many assets or rolling windows."""
    from sbi_abm.reporting.terminal import note

    shared.check_free(save, force)
    shared.check_report(report, force)
    if save and report and save.resolve() == report.resolve():
        raise InputError("The report would replace the checkpoint. Give --save and --report different names.")
    if (save or checkpoint) and method not in KEEPABLE:
        raise InputError(f"--checkpoint and --save belong to --method {' or '.join(KEEPABLE)}, not {method}.")
    if bank and method != "abc":
        raise InputError(
            "--bank belongs to --method abc. For NPE, train a checkpoint on it first: sbi-abm train BANK -o FILE."
        )
    style = _style(json=json, csv=csv, latex=latex)
    settings = tuning.options(method)
    stored = open_stored(checkpoint, bank, method, model, setup) if checkpoint or bank else None
    task = setup.task(model, series=reading.series) if stored is None else stored.task
    narrower = shared.marginals(shared.assignments(reweight), task.model.prior)
    left_out = shared.listed(without)
    if stored and setup.moments:
        left_out += _left_out(task, setup.moments)
    query: dict = {"without": left_out, "strict": strict, "seed": running.seed}
    options: dict = query | running.options | settings | {"budget": budget}
    assets = _read_all(data, reading, task)

    if len(data) > 1 or len(assets) > 1 or window is not None or step is not None:
        if narrower:
            raise InputError("--reweight serves a single fit. For many, give the narrower prior with --prior.")
        if method != "npe":
            raise InputError(
                "Many assets and rolling windows need --method npe, which trains once and answers many times."
            )
        learnt = stored or _posterior_for_many(task, assets, window, budget, running)
        query["without"] += [name for name in learnt.task.moments if name not in task.moments.names]
        result = learnt.fit_many(assets, window, step, level=level, **query | running.options)
    else:
        (series,) = assets.values()
        if isinstance(series, InputError):
            raise series
        if stored is None:
            result = sa.fit(task, series, method, **options)
        elif isinstance(stored, sa.Bank):
            result = sa.fit_abc(stored, series, **options)
        else:
            result = stored.fit(series, **query | running.options)
        learnt = result.learnt
    if save and learnt is not None:  # first, so that nothing that follows can lose the training
        learnt.save(save)
        note(f"Wrote {save}.")
    if narrower and len(result.draws):
        result = result.reweight(narrower)
    shared.write_report(result, report, level)  # before printing, which a closed pipe would cut short
    if not isinstance(result, sa.Fit):
        _print_many(result, task, style)
        return
    _print_one(result, level, style)
    if result.verdict.status == "rejected":
        raise Exit(3)


def _style(**flags: bool) -> str:
    """The name of the one flag that is set, or else "text"."""
    chosen = [name for name, is_set in flags.items() if is_set]
    if len(chosen) > 1:
        raise InputError("Choose one of --json, --csv and --latex.")
    return chosen[0] if chosen else "text"


def open_stored(checkpoint: str | None, bank: Path | None, method: str, model: str | None, setup: Setup) -> Any:
    """The bank that the options name, or else the posterior or the stepwise network."""
    if setup.prior or setup.fixed:
        raise InputError(
            "A stored checkpoint or bank has its own prior. Leave out --prior and --fixed, or simulate afresh."
        )
    own: dict = {"model": model, "moments": shared.chosen_moments(setup.moments)}
    if bank:
        rows = sa.Bank.load(bank, **own)
        return rows if setup.period is None else replace(rows, task=rows.task.for_period(setup.period))
    assert checkpoint
    if method == "stepwise" and setup.period is not None:
        raise InputError("A stepwise network keeps the period that it was trained for. Leave out --period.")
    if method == "stepwise":
        return sa.load_stepwise(checkpoint, **own)
    posterior = sa.load(checkpoint, **own)
    return posterior if setup.period is None else posterior.for_period(setup.period)


def _left_out(task: "sa.Task", moments: list[str]) -> list[str]:
    """With a checkpoint or bank, --moments picks among its own; if it only supplies your functions, all are used."""
    chosen = task.replace(moments=shared.chosen_moments(moments)).moments
    if chosen.awaits_learning and task.moments.summaries is not None:
        return []
    if lacking := [name for name in chosen if name not in task.moments.names]:
        raise InputError(f"The stored simulations lack {', '.join(lacking)}. They have {', '.join(task.moments)}.")
    if len(chosen) == len(chosen.functions):
        return []
    return [name for name in task.moments if name not in chosen.names]


def _read_all(data: list[str], reading: Reading, task: "sa.Task") -> Assets:
    assets: Assets = {}
    for source in data:
        try:
            found = reading.assets(source, task)
        except InputError as error:
            if len(data) == 1:
                raise
            found = {source: error}
        assets |= {f"{source}: {name}" if name in assets else name: series for name, series in found.items()}
    if all(isinstance(series, InputError) for series in assets.values()):
        raise next(iter(assets.values()))
    return assets


def _posterior_for_many(
    task: "sa.Task", assets: Assets, window: int | None, budget: int | None, running: Running
) -> "sa.Posterior":
    from sbi_abm.methods.simulator import usual_budget
    from sbi_abm.simulation.fingerprint import PROBE_PATHS
    from sbi_abm.simulation.observed import period_for
    from sbi_abm.simulation.shipped import has_shipped_checkpoint

    readable = [series for series in assets.values() if not isinstance(series, InputError)]
    task = task.replace(period=period_for(task, readable[0]))
    if budget is None and has_shipped_checkpoint(task):
        return sa.load(task.model.name).for_period(task.period)
    if task.model.inputs:
        raise InputError(
            "A network serves one set of inputs. Train one with simulate and train, and give --checkpoint."
        )
    lengths = [window or max(len(series), task.moments.shortest) for series in readable]
    task = task.replace(length=(min(lengths), max(lengths)))
    rows = (budget or usual_budget(task, 100_000)) - PROBE_PATHS
    return sa.train(sa.simulate(task, rows, **running.options), running.seed)


def _print_one(result: "sa.Fit", level: float, style: str) -> None:
    from sbi_abm.reporting.terminal import show_fit

    if style == "json":
        shared.print_json(result.to_dict(level))
    elif style == "csv":
        print(result.to_csv(level), end="")
    elif style == "latex":
        print(result.to_latex(level), end="")
    else:
        show_fit(result, level)


def _print_many(table: "pd.DataFrame", task: "sa.Task", style: str) -> None:
    from sbi_abm.reporting.terminal import note, say, show_table
    from sbi_abm.results.tables import to_csv, to_latex

    if style == "json":
        shared.print_json([_as_fit(row, task) for row in table.to_dict("records")])
        return
    if style == "csv":
        print(to_csv(table), end="")
        return
    # Rows often share what they found, so each text is given once, below the table.
    rejections = table["explanation"].where(table["verdict"] == "rejected", "")
    texts = rejections.str.cat(table["findings"], " ").str.strip()
    marks = {text: f"({number})" for number, text in enumerate(texts[texts != ""].unique(), 1)}
    footnotes = [f"{mark} {text}" for text, mark in marks.items()]
    brief = table[["asset", "end", "verdict", "failed", *task.prior]].assign(findings=texts.map(marks))
    title = f"Posterior medians of {task.model.name}"
    if style == "latex":
        print(to_latex(brief.set_index("asset"), f"{title}.", footnotes), end="")
    else:
        show_table(brief, title)
        say("\n".join(["", *footnotes]))
        note("--csv and --json add the intervals, and --report a plot through time.")


def _as_fit(row: dict, task: "sa.Task") -> dict:
    from sbi_abm.results.findings import SEPARATOR

    return {
        "model": task.model.name,
        "method": "npe",
        "estimate": {name: row[name] for name in task.prior},
        "interval": {name: [row[f"{name}_low"], row[f"{name}_high"]] for name in task.prior},
        "verdict": {"status": row["verdict"], "failed": row["failed"].split(), "explanation": row["explanation"]},
        "findings": row["findings"].split(SEPARATOR) if row["findings"] else [],
    } | {name: row[name] for name in ("asset", "start", "end", "length", "comparable", "note")}


def facts(data: Data, *, moments: MomentNames = None, json: Json = False, reading: Reading) -> None:
    """The data's stylised facts."""
    import pandas as pd

    from sbi_abm.moments.catalogue import SETS, define
    from sbi_abm.moments.pipeline import Moments
    from sbi_abm.reporting.terminal import note, show_table

    if reading.inputs:
        raise InputError("--inputs needs a model. For the facts of an input, name its file as the data.")
    names = list(shared.series_columns(reading.series)) or ["levels" if reading.kind == ["raw"] else "returns"]
    kinds = {name: "returns" if name == "returns" else "levels" for name in names}
    series = only_one(reading.read(data, kinds))
    if len(names) > 1:
        chosen = Moments(shared.chosen_moments(moments), kinds, length=len(series))
    else:
        usual = (*SETS["stylized"], "skewness", "leverage") if names == ["returns"] else SETS["levels"]
        possible = [name for name in usual if define(name).shortest <= len(series)]
        chosen = Moments(shared.chosen_moments(moments) or possible or usual)
        series = series.squeeze(axis="columns") if series.ndim == 2 else series
        if moments is None and len(possible) < len(usual):
            note(f"Too short for {', '.join(name for name in usual if name not in possible)}.")
    values = chosen(series)
    if json:
        shared.print_json({"returns": len(series), "moments": values.to_dict()})
    else:
        show_table(pd.DataFrame({"meaning": map(chosen.meaning, chosen), "value": values}).rename_axis("fact"))
