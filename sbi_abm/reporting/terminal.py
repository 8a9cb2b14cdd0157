"""Results on the terminal. Every string is printed as plain text, never as markup or control codes."""

import sys
from typing import TYPE_CHECKING

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sbi_abm.results import tables
from sbi_abm.results.tables import cell, formatted

if TYPE_CHECKING:
    from sbi_abm.analysis.outlook import Outlook
    from sbi_abm.results.fit import Fit

COLOURS = {"consistent": "green", "partial": "yellow", "rejected": "red", "unchecked": "yellow"}
UNWRAPPED = 10_000  # columns, where output goes to a file or a pipe


def _text(value: object, style: str = "") -> Text:
    return Text("".join(one if one.isprintable() or one == "\n" else " " for one in str(value)), style)


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, width=None if (sys.stderr if stderr else sys.stdout).isatty() else UNWRAPPED)


def say(text: object = "", style: str = "") -> None:
    _console().print(_text(text, style))


def note(text: object) -> None:
    _console(stderr=True).print(_text(text))


def show_table(frame: pd.DataFrame, title: str = "") -> None:
    """The index is a column if it has a name. A column of text wraps before a column of numbers does."""
    frame = frame.reset_index(allow_duplicates=True) if frame.index.name else frame
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    cells = formatted(frame)
    for (name, column), (_, shown) in zip(frame.items(), cells.items(), strict=True):
        prose = name in ("meaning", "note", "failed")
        numeric = not prose and (pd.api.types.is_numeric_dtype(column) or shown.str.match(r"-?\d|$").all())
        table.add_column(_text(name), justify="right" if numeric else "left", no_wrap=not prose, overflow="fold")
    for row in cells.to_numpy():
        table.add_row(*map(_text, row))
    say()
    if title:
        say(title, "bold")
    _console().print(table)


def span(low: pd.Series, high: pd.Series) -> list[str]:
    return [tables.span(start, end) for start, end in zip(low, high, strict=True)]


def show_fit(fit: "Fit", level: float = 0.9) -> None:
    """The verdict, then the parameters, what the data can tell, and the facts beside the model's bands."""
    say(f"Verdict: {fit.verdict}", f"bold {COLOURS[fit.verdict.status]}")
    if fit.estimate.notna().any():
        summary = fit.summary(level).rename_axis("parameter")
        interval = f"{level:.0%} interval" if fit.verdict.status != "partial" else "range"
        table = summary[["meaning", "estimate"]].assign(**{interval: span(summary["low"], summary["high"])})
        closest = "" if fit.verdict.status in ("consistent", "unchecked") else ", the closest that it gets"
        show_table(
            table.assign(narrowed=summary["narrowed"]), f"The model {fit.task.model.name} by {fit.method}{closest}"
        )
        say("narrowed: how much of the prior the data ruled out.", "dim")
    show_findings(fit)
    if "parameters" in fit.tables:
        show_table(fit.tables["parameters"].rename_axis("parameter"), "Standard errors")
    _show_facts(fit)
    figures = ", ".join(f"{name.replace('_', ' ')} {cell(value, name)}" for name, value in fit.details.items())
    say(f"\n{fit.simulations:,} simulations" + (f"; {figures}." if figures else "."), "dim")


def show_outlook(outlook: "Outlook") -> None:
    fit = outlook.fit
    say(f"Verdict: {fit.verdict}", f"bold {COLOURS[fit.verdict.status]}")
    show_table(outlook.shown, f"The forecast of {fit.task.model.name} after {outlook.start}")
    say(outlook.explanation, "dim")
    if len(hidden := outlook.hidden_now):
        intervals = {"90% interval": span(hidden["low"], hidden["high"])}
        show_table(formatted(hidden)[["estimate"]].assign(**intervals), f"The hidden series at {outlook.start}")
    show_findings(fit)


def show_findings(fit: "Fit", title: str = "") -> None:
    if fit.found:
        say()
    if fit.found and title:
        say(title, "bold")
    for finding in fit.found:
        say(f"- {finding}", "" if finding.severity == "note" else "bold")


def _show_facts(fit: "Fit") -> None:
    facts = fit.predictive().rename_axis("fact")
    if facts["median"].isna().all():
        show_table(
            facts[["meaning", "observed"]].assign(note=facts["role"].where(facts["role"] == "out of reach", "")),
            "The data",
        )
        return
    remarks = [
        ", ".join([*(["MISSED"] if inside is False else []), *([role] if role != "fitted" else [])])
        for inside, role in zip(facts["inside"].tolist(), facts["role"], strict=True)
    ]
    columns = {
        "data": facts["observed"],
        "95% band": span(facts["low"], facts["high"]),
        "miss": facts["miss"].round(1) + 0.0,
    }
    show_table(facts[["meaning"]].assign(**columns, note=remarks), "The data's facts beside the fitted model's")
    say("miss: how far the data lie from the model's median, in standard deviations.", "dim")


def show_comparison(table: pd.DataFrame, parameters: list[str], level: float = 0.9) -> None:
    show_table(
        table[["verdict", "simulations", "seconds", "distance", "distance_error"]],
        "Cost, and the distance on fresh paths",
    )
    estimates = {
        name: [
            f"{cell(value)} ({bounds})" if bounds else cell(value)
            for value, bounds in zip(table[name], span(table[f"{name}_low"], table[f"{name}_high"]), strict=True)
        ]
        for name in parameters
    }
    show_table(
        pd.DataFrame(estimates, table.index).T.rename_axis("parameter"), f"Estimates, with {level:.0%} intervals"
    )
    gaps = table.filter(regex="^gap_to_").rename(columns=lambda name: name.removeprefix("gap_to_"))
    show_table(gaps.round(2), "How far apart the posteriors are, in standard deviations")
