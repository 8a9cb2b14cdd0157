"""Options that several commands share, in groups, and how their text is read."""

import dataclasses
import functools
import inspect
import json
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from typer import Argument, Option

import sbi_abm as sa
from sbi_abm.errors import InputError, unknown, whole_number

if TYPE_CHECKING:
    import pandas as pd

    from sbi_abm.data.series import Options
    from sbi_abm.models.priors import Marginal
    from sbi_abm.simulation.task import Length


def count(text: str | int) -> int:
    """100000, 100_000, 100,000 or 1e5."""
    thousands_mark = r",(?=\d{3}(,|$))"
    return whole_number("A count", float(re.sub(thousands_mark, "", str(text))))


Data = Annotated[str, Argument(help="A price or return file, - for standard input, or sp500, nasdaq or wti.")]
ModelName = Annotated[str | None, Option(help="A built-in model (default: market), or your own as file.py:name.")]
MomentNames = Annotated[
    list[str] | None, Option(help="A set, or a comma-separated list of names, sets and file.py:function.")
]
SeriesNames = Annotated[
    list[str] | None,
    Option(help="NAME=COLUMN reads a series or input from that column. NAME adds a hidden one; NAME= leaves one out."),
]
Inputs = Annotated[str | None, Option(metavar="FILE", help="The model's inputs, if they are not among the data.")]
Budget = Annotated[int | None, Option(parser=count, metavar="N", help="The most paths to simulate.")]
Period = Annotated[
    str | None, Option(help="Of a row, if no dates say: weekly, monthly and so on. row: one of the model's each.")
]
Without = Annotated[list[str] | None, Option(help="Moments to leave out.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Report = Annotated[Path | None, Option(help="Also write a self-contained HTML page here.")]
Force = Annotated[bool, Option("--force", help="Replace what is already at the output path.")]


@dataclass(frozen=True)
class Setup:
    moments: MomentNames = None
    prior: Annotated[list[str] | None, Option(help="Replace a prior: NAME=LOW:HIGH, or NAME=log:LOW:HIGH.")] = None
    fixed: Annotated[list[str] | None, Option(help="Hold a parameter constant: NAME=VALUE.")] = None
    period: Period = None
    clean: Annotated[bool, Option("--clean", help="Simulate without stale prices, wild days or other blemishes.")] = (
        False
    )

    def task(
        self, model: str | None, length: str | None = None, series: list[str] | None = None, inputs: str | None = None
    ) -> "sa.Task":
        prior = assignments(self.prior)
        fixed = assignments(self.fixed)
        task = make_task(model or "market", self.moments, length, prior, fixed, series, inputs)
        return task.replace(period=self.period, blemishes=False if self.clean else None)


@dataclass(frozen=True)
class Running:
    seed: Annotated[int, Option(help="Fixes every random number.")] = 0
    threads: Annotated[int | None, Option(help="Cores to simulate on (default: all).")] = None
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Simulate on this Dask scheduler.")] = None

    @property
    def options(self) -> dict:
        return {"seed": self.seed, "threads": self.threads, "client": self.scheduler}


def flattened(command: Callable) -> Callable:
    """Shows typer the fields of each group as the command's own options, and hands the command the groups."""
    own = inspect.signature(command).parameters.values()
    groups: dict = {one.name: one.annotation for one in own if dataclasses.is_dataclass(one.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**values: object) -> None:
        filled = {name: group(**{field: values.pop(field) for field in fields[name]}) for name, group in groups.items()}
        command(**values, **filled)

    shown = [
        *(one for one in own if one.name not in groups),
        *(one for group in fields.values() for one in group.values()),
    ]
    run.__signature__ = inspect.Signature([one.replace(kind=one.KEYWORD_ONLY) for one in shown])  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in shown}
    return run


def listed(texts: Iterable[str] | str | None) -> list[str]:
    """Names from a repeated option, each of which may hold several between commas."""
    texts = [texts] if isinstance(texts, str) else texts or []
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def chosen_moments(texts: Iterable[str] | str | None) -> list | None:
    from sbi_abm.models.sources import load_source

    def one(name: str) -> str | dict[str, Callable]:
        source, _, function = name.rpartition(":")
        if not source:
            return name
        defined = {key: value for key, value in load_source(source).items() if callable(value) and key[0] != "_"}
        if function not in defined:
            raise unknown(f"function in {source}:", function, defined)
        return {function: defined[function]}

    return None if texts is None else [one(name) for name in listed(texts)]


def assignments(texts: Iterable[str] | None) -> dict[str, str]:
    """From a repeated option NAME=VALUE."""
    parts = (text.partition("=") for text in texts or ())
    return {name.strip(): value for name, _, value in parts}


def marginals(texts: dict[str, str], own: "Mapping[str, Marginal]") -> "dict[str, Marginal]":
    """`own` is the model's prior, whose integers stay integers."""

    def marginal(name: str, text: str) -> "Marginal":
        try:
            low, high = map(float, re.split(r":|\.\.", text.removeprefix("log:")))
        except ValueError:
            raise InputError(f"Expected {name}=LOW:HIGH or {name}=log:LOW:HIGH, but got {text!r}.") from None
        if name in own and own[name].discrete:
            return sa.Integer(low, high)  # type: ignore[arg-type]  # it refuses a fraction itself
        return (sa.LogUniform if text.startswith("log:") else sa.Uniform)(low, high)

    return {name: marginal(name, str(text)) for name, text in texts.items()}


def series_columns(texts: Iterable[str] | None) -> dict[str, str | None]:
    """From --series: each name's column; None where it goes by that name, and "" where it is left out."""
    columns: dict[str, str | None] = {}
    for text in texts or ():
        if "=" in text:  # a column's name may hold commas
            columns |= assignments([text])
        else:
            columns |= dict.fromkeys(listed(text))
    return columns


def observed_series(model: "sa.Model", texts: Iterable[str] | None) -> list[str] | None:
    """The model's usual series, with those that --series adds, and without those that it leaves out."""
    columns = series_columns(texts)
    if not columns:
        return None
    names = dict.fromkeys([*model.series, *columns])
    return [name for name in names if name not in model.inputs and columns.get(name) != ""]


def make_task(
    model: str,
    moments: list[str] | str | None,
    length: "str | Length | None",
    prior: dict,
    fixed: dict,
    series: list[str] | None = None,
    inputs: str | None = None,
) -> "sa.Task":
    """From options, or from the entries of a recipe. `inputs` is a file."""
    from sbi_abm.models.registry import find_model

    found = find_model(model)
    table = None if inputs is None else read_inputs(inputs, found, series)
    try:
        if isinstance(length, str):
            bounds: tuple = tuple(map(count, re.split(r":|\.\.|-", length)))
            lengths = bounds[0] if len(bounds) == 1 else bounds
        else:
            lengths = length
        fixed = {name: float(value) for name, value in fixed.items()}
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected --length N or SHORTEST:LONGEST, and --fixed NAME=VALUE ({error}).") from None
    observed = observed_series(found, series)
    return sa.Task(
        found, chosen_moments(moments), lengths, marginals(prior, found.prior), fixed, series=observed, inputs=table
    )


def read_inputs(
    source: str, model: "sa.Model", series: Iterable[str] | None, **options: "Unpack[Options]"
) -> "pd.DataFrame":
    from sbi_abm.reporting.terminal import note

    if not model.inputs:
        raise InputError(f"The model {model.name!r} takes no inputs. Leave out --inputs.")
    columns = {name: series_columns(series).get(name) for name in model.inputs}
    # In a list, a name that no column has is refused. An input must never be taken from the usual price column.
    chosen = columns if any(columns.values()) else list(columns)
    inputs = sa.read_series(source, chosen, kinds=dict.fromkeys(columns, "raw"), **options)
    note(inputs.attrs["read"])
    return inputs


def check_free(path: Path | None, force: bool) -> None:
    """Before any long work: that the result can be saved, and would replace nothing unasked."""
    from sbi_abm.files.writing import writable

    if path is not None and writable(path).exists() and not force:
        raise InputError(f"{str(path)!r} exists. Choose another name, or replace it with --force.")


def check_report(path: Path | None, force: bool) -> None:
    """An earlier report may be written again; anything else at the path is the user's."""
    if path is not None:
        from sbi_abm.reporting.page import is_report

        check_free(path, force or (path.is_file() and is_report(path)))


def write_report(subject: object, path: Path | None, level: float = 0.9) -> None:
    from sbi_abm.reporting.terminal import note

    if path is not None:
        sa.report(subject, path, command=shlex.join(["sbi-abm", *sys.argv[1:]]), level=level)
        note(f"Wrote {path}.")


def print_json(value: object) -> None:
    from sbi_abm.results.tables import plain

    print(json.dumps(plain(value), indent=2))
