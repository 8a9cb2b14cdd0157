"""The two ways in: one asset, or many from one reading of the file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any

import pandas as pd

from sbi_abm.data.assets import Asset, catalogue, several
from sbi_abm.data.kinds import KINDS
from sbi_abm.data.numbers import usual_mark
from sbi_abm.data.series import Options, extract
from sbi_abm.data.sources import BUILT_IN, describe, is_several, load
from sbi_abm.data.table import Table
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
        column: The name of a column, an asset or a sheet; a position from 1 where there are no names.
        kind: What the column holds, one of KINDS. "raw" gives its values unchanged.
        start, end: The first and the last date of the rows to use, such as "2020-01-31" or "2020".
        dayfirst: Whether 01/02/2020 is in February, where the dates do not settle it.
        decimal: "." or ",", where the numbers do not settle it.
        jumps: "keep" or "drop" a suspected split or slip of units, which is otherwise an error.
    """
    found = _find(source, [column], _options(kind, start, end, decimal, jumps), dayfirst)
    if len(found) > 1:
        with _about(describe(source)[0]):
            raise several(list(found))
    name, (reader, asset) = found.popitem()
    return reader.read(asset).rename(name)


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
    raises it. With None, the source must hold one asset. A list of paths is read one by one.
    """
    results: dict[str, pd.Series | InputError] = {}
    settings = {"start": start, "end": end, "dayfirst": dayfirst, "decimal": decimal, "jumps": jumps}
    if is_several(source):
        for path in source:
            for name, result in read_assets(path, columns, kind, **settings).items():
                key = f"{name} in {path}" if name in results else name
                results[key] = result if isinstance(result, InputError) else result.rename(key)
        return results
    if columns is None:
        series = read_returns(source, None, kind, **settings)
        return {series.name: series}
    names = [columns] if isinstance(columns, str | int) else list(columns)
    everything = names == ["all"]
    options = _options(kind, start, end, decimal, jumps)
    for name, (reader, asset) in _find(source, [None] if everything else names, options, dayfirst).items():
        try:
            results[name] = reader.read(asset).rename(name)
        except InputError as error:
            if not everything:
                raise
            results[name] = error
    return results


def _find(
    source: Any, columns: Sequence[object], options: Options, dayfirst: bool | None
) -> dict[str, tuple["_Reader", Asset]]:
    """The assets that the names stand for, each under a name of its own."""
    origin, stem = describe(source)
    with _about(origin):
        tables = load(source)

    @cache
    def reader(sheet: str) -> _Reader:
        return _Reader(tables[sheet], f"sheet {sheet!r} of {origin}" if sheet else origin, stem, options, dayfirst)

    found: list[tuple[str, Asset]] = []
    for column in columns:
        hits, errors = [], []
        for sheet, rest in _in_sheets(list(tables), column):
            within = reader(sheet)
            try:
                hits += [(sheet, asset) for asset in within.find(rest)]
            except InputError as error:  # another sheet may have it
                errors.append(error)
        if not hits:
            with _about(origin):
                raise InputError(f"{errors[0]} The sheets are {', '.join(tables)}.") if len(tables) > 1 else errors[0]
        found += hits

    def label(sheet: str, asset: Asset) -> str:
        if not sheet:
            return reader(sheet).name(asset)
        return sheet if len(reader(sheet).catalogue.everything) == 1 else f"{sheet} {reader(sheet).name(asset)}"

    labels = [label(*hit) for hit in found]
    counts = Counter(labels)  # two columns of one asset share a label
    return {
        f"{name} {tables[sheet].heading(asset.column)}" if counts[name] > 1 else name: (reader(sheet), asset)
        for name, (sheet, asset) in zip(labels, found, strict=True)
    }


def _in_sheets(sheets: list[str], column: object) -> list[tuple[str, object]]:
    """The sheets to look in, and what to look for: a name may be a sheet's, or begin with one."""
    wanted = "" if column is None else str(column).strip()
    for sheet in sorted(filter(None, sheets), key=len, reverse=True):
        if f"{wanted} ".casefold().startswith(f"{sheet} ".casefold()):
            return [(sheet, wanted[len(sheet) :].strip() or None)]
    return [(sheet, column) for sheet in sheets]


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
    """What all the assets of a table share, worked out once."""

    def __init__(self, table: Table, origin: str, stem: str, options: Options, dayfirst: bool | None) -> None:
        self.table, self.origin, self.stem, self.options = table, origin, stem, options
        with _about(self.origin):
            self.timelines = find_timelines(self.table, dayfirst)
            self.catalogue = catalogue(self.table, self.timelines, options.kind)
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
        series.attrs["read"] = f"Read {subject} {said}"
        return series
