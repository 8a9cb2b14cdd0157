"""The two ways in: one asset, or many from one reading of the file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import pandas as pd

from sbi_abm.data.assets import Asset, catalogue, only
from sbi_abm.data.kinds import KINDS
from sbi_abm.data.numbers import usual_mark
from sbi_abm.data.series import Options, extract
from sbi_abm.data.sources import BUILT_IN, describe, load
from sbi_abm.data.timeline import find_timelines, parse_bound
from sbi_abm.errors import InputError, unknown


def read_returns(
    source: Any,
    column: str | int | None = None,
    kind: str | None = None,
    *,
    start: Any = None,
    end: Any = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    jumps: str | None = None,
) -> pd.Series:
    """Percent log returns by date, oldest first. `attrs["read"]` says what was read and what was dropped.

    Args:
        source: A path, "-" for standard input, a name in BUILT_IN, an array, a Series or a DataFrame.
        column: A column's name or an asset's; a position from 1 where there are no names.
        kind: What the column holds, one of KINDS. "raw" gives its values unchanged.
        start, end: The first and the last date of the rows to use, such as "2020-01-31" or "2020".
        dayfirst: Whether 01/02/2020 is in February, where the dates do not settle it.
        decimal: "." or ",", where the numbers do not settle it.
        jumps: "keep" or "drop" a suspected split or slip of units, which is otherwise an error.
    """
    reader = _Reader(source, _options(kind, start, end, decimal, jumps), dayfirst)
    with _about(reader.origin):
        asset = only(reader.find(column))
    return reader.read(asset)


def read_assets(
    source: Any,
    columns: str | Sequence[str | int] | None = "all",
    kind: str | None = None,
    *,
    start: Any = None,
    end: Any = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    jumps: str | None = None,
) -> dict[str, pd.Series | InputError]:
    """Each asset's returns by name, as `read_returns` gives them.

    With "all", an asset that cannot be read has its error in place of a series. One that was asked for by name
    raises it. With None, the source must hold one asset.
    """
    if columns is None:
        series = read_returns(source, None, kind, start=start, end=end, dayfirst=dayfirst, decimal=decimal, jumps=jumps)
        return {series.name: series}
    reader = _Reader(source, _options(kind, start, end, decimal, jumps), dayfirst)
    names = [columns] if isinstance(columns, str | int) else list(columns)
    everything = names == ["all"]
    with _about(reader.origin):
        assets = reader.find(None) if everything else [asset for name in names for asset in reader.find(name)]
    labels = pd.Series([reader.name(asset) for asset in assets], dtype=object)
    results: dict[str, pd.Series | InputError] = {}
    for asset, label, shared in zip(assets, labels, labels.duplicated(keep=False), strict=True):
        name = f"{label} {reader.table.heading(asset.column)}" if shared else label  # two columns of one asset
        try:
            results[name] = reader.read(asset).rename(name)
        except InputError as error:
            if not everything:
                raise
            results[name] = error
    return results


def _options(kind: str | None, start: Any, end: Any, decimal: str | None, jumps: str | None) -> Options:
    for name, value, choices in ("kind", kind, KINDS), ("jumps", jumps, ("keep", "drop")):
        if value is not None and value not in choices:
            raise unknown(name, value, choices)
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal= (--decimal) must be '.' or ',', not {decimal!r}.")
    return Options(kind, parse_bound("start", start), parse_bound("end", end), decimal, jumps)


@contextmanager
def _about(subject: str) -> Iterator[None]:
    """Say which source a message is about: a command may read many."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read {subject}. {error}") from error.__cause__


class _Reader:
    """What all the assets of a source share, worked out once."""

    def __init__(self, source: Any, options: Options, dayfirst: bool | None) -> None:
        self.options = options
        self.origin, self.stem = describe(source)
        with _about(self.origin):
            self.table = load(source)
            self.timelines = find_timelines(self.table, dayfirst)
            self.catalogue = catalogue(self.table, self.timelines)
        self.mark = usual_mark(chain(*self.table.samples[:20]), self.table.separator)

    def find(self, column: object) -> list[Asset]:
        if column is not None:
            return self.catalogue.find(column)
        if assets := self.catalogue.everything:
            return assets
        headings = ", ".join(map(self.table.heading, range(len(self.table.names))))
        raise InputError(f"No column holds closing prices or returns. Pick one with column= (--column): {headings}.")

    def name(self, asset: Asset) -> str:
        if self.origin in BUILT_IN and len(self.catalogue.everything) == 1:
            return self.origin
        return asset.label or self.catalogue.subject or self.stem

    def read(self, asset: Asset) -> pd.Series:
        subject = self.origin
        if self.table.names[asset.column] or len(self.table.names) > 1 + len(self.timelines):
            subject = f"column {self.table.heading(asset.column)!r} of {subject}"
        if self.catalogue.stacks:
            subject = f"{asset.label} in {subject}"
        before = [timeline for timeline in self.timelines if timeline.columns[0] < asset.column]
        timeline = before[-1] if before else next(iter(self.timelines), None)
        with _about(subject):
            series, said = extract(self.table, timeline, asset, self.options, self.mark)
        series.name = self.name(asset)
        series.attrs["read"] = f"Read {subject} {said}"
        return series
