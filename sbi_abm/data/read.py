"""The ways in: one asset's returns, those of many assets, or several series of one."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Unpack

import pandas as pd

from sbi_abm.data.assets import Asset, Catalogue
from sbi_abm.data.headings import PRICED, parse_heading, words
from sbi_abm.data.kinds import KINDS, LEVELS
from sbi_abm.data.lineup import line_up
from sbi_abm.data.numbers import GARBLED
from sbi_abm.data.options import Keywords, Options
from sbi_abm.data.pace import period_of, show
from sbi_abm.data.series import extract
from sbi_abm.data.sources import BUILT_IN, Source, is_several, load
from sbi_abm.errors import InputError, unknown

LISTED = 50


def read_returns(
    source: Source,
    column: str | int | None = None,
    kind: str | None = None,
    **options: Unpack[Keywords],
) -> pd.Series:
    """Read one asset.

    Args:
        source: A path, "-" for standard input, a name in BUILT_IN, an array, a Series or a DataFrame.
        column: The name of a column, an asset or a sheet; a position from 1 where there are no names.
        kind: What the column holds, one of KINDS. "raw" gives its values unchanged.
        start, end: The first and the last date of the rows to use, such as "2020-01-31" or "2020".
        dayfirst: Whether 01/02/2020 is in February, where the dates do not settle it.
        decimal: "." or ",", where the numbers do not settle it.
        jumps: "keep" or "drop" a suspected split or slip of units, which is otherwise an error.
        encoding: That of a text with no byte-order mark, if it is not UTF-8.

    Returns:
        Percent log returns by date, oldest first. `attrs["read"]` says what was read and what was dropped.
    """
    reader = _Reader(source, kind, Options(**options))
    asset = reader.one(column)
    return reader.series(reader.name(asset), asset, kind)


def read_assets(
    source: Source,
    columns: str | Sequence[str | int] | None = "all",
    kind: str | None = None,
    **options: Unpack[Keywords],
) -> dict[str, pd.Series | InputError]:
    """Read many assets from one reading of a file, or from a list of paths.

    Args:
        columns: Their names, "all", or None where the source must hold one asset.
        source, kind, options: As for `read_returns`.

    Returns:
        Each asset's returns by name. With "all", one that cannot be read has its error in place of a series.
    """
    results: dict[str, pd.Series | InputError] = {}
    names = [columns] if isinstance(columns, str | int | None) else list(columns)
    for path in source if is_several(source) else [source]:
        reader = _Reader(path, kind, Options(**options))
        assets = [asset for name in names for asset in ([reader.one(None)] if name is None else reader.find(name))]
        counts = Counter(map(reader.name, assets))  # two columns of one asset share its name
        for asset in assets:
            name = reader.name(asset)
            name += f" {asset.table.heading(asset.column)}" * (counts[name] > 1)
            name += f" in {reader.origin}" * (name in results)
            try:
                results[name] = reader.series(name, asset, kind)
            except InputError as error:
                if names != ["all"]:
                    raise
                results[name] = error
    return results


def read_series(
    source: Source,
    columns: Mapping[str, str | int] | Sequence[str] | None = None,
    *,
    kinds: Mapping[str, str] | None = None,
    **options: Unpack[Keywords],
) -> pd.DataFrame:
    """Read several series, or a model's inputs, lined up by date.

    Args:
        columns: Each series' column by the series' name; or names that columns have; or None for all with numbers.
        kinds: One of KINDS for any series. Without it, "returns" is read as by `read_returns`, "volume" becomes the
            log of volume over its trailing mean, and the others are taken as they stand.
        source, options: As for `read_returns`.

    Returns:
        A column for each series, oldest first. `attrs["read"]` says what was read and what was dropped.
    """
    kinds = kinds or {}
    reader = _Reader(source, kinds.get("returns"), Options(**options))
    if isinstance(columns, Mapping):
        assets = {name: reader.one(column) for name, column in columns.items()}
    else:
        names = [columns] if isinstance(columns, str) else reader.headings() if columns is None else columns
        assets = {name: reader.one(reader.usual_column(name)) for name in names}
    if not assets:
        raise InputError("There is no series to read. Name at least one column of numbers.")
    for name in kinds.keys() - assets.keys():
        raise unknown("series in kinds=", name, assets)
    return reader.frame({name: (asset, kinds.get(name) or _usual_kind(name, asset)) for name, asset in assets.items()})


def _usual_kind(name: str, asset: Asset) -> str | None:
    heading = asset.table.names[asset.column]
    if words(name) == "returns":
        return None
    if words(name) == "volume":  # with negative values, it has its stationary form already
        return "raw" if (asset.table.numbers(asset.column) < 0).mean() > 0.1 else "volume"
    if parse_heading(heading).field in PRICED and parse_heading(name).field not in PRICED:
        raise InputError(
            f"Column {heading!r} holds prices, and the series {name!r} may be their returns or the prices as they "
            f"stand. Give kinds={{{name!r}: 'price'}} for returns, or 'raw' (--kind)."
        )
    return "raw"


class _Reader:
    """An open source. Every message says which one it is about, since a command may read many."""

    def __init__(self, source: Source, kind: str | None, options: Options) -> None:
        self.options = options
        self.origin = f"the {type(source).__name__}" if isinstance(source, pd.Series | pd.DataFrame) else "the array"
        self.stem = "data"
        if isinstance(source, str | os.PathLike):
            self.origin = "standard input" if source == "-" else os.fspath(source)
            self.stem = "data" if source == "-" else Path(Path(source).name.removesuffix(".gz")).stem
        self.garbled = False
        with self._about():
            tables = load(source, options.encoding)
            self.garbled = any(GARBLED in str([table.names, table.samples]) for table in tables.values())
            self.catalogues = [Catalogue(table, sheet, kind, options.dayfirst) for sheet, table in tables.items()]

    @contextmanager
    def _about(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            garbled = self.garbled or GARBLED in str(error)
            hint = " Some of its text is garbled: name its encoding= (--encoding), such as cp1252 or gb18030." * garbled
            raise InputError(f"Cannot read {place}{self.origin}. {error}{hint}") from error.__cause__

    def headings(self) -> list[str]:
        """Those of the columns that hold numbers."""
        return [each.table.heading(i) for each in self.catalogues for i in each.numeric if each.table.samples[i]]

    def usual_column(self, name: str) -> str | None:
        """A series' own column, or else the usual prices for "returns" and the only volumes for "volume"."""
        if words(name) in map(words, self.headings()):
            return name
        volumes = [heading for heading in self.headings() if parse_heading(heading).field == "volume"]
        return None if name == "returns" else volumes[0] if name == "volume" and len(volumes) == 1 else name

    def find(self, column: str | int | None) -> list[Asset]:
        wanted = "" if column in (None, "all") else str(column).strip()
        for fold in (str, str.casefold, words) if words(wanted) else (str,):
            if found := [asset for catalogue in self.catalogues for asset in catalogue.find(wanted, fold)]:
                return found
        choices = [name for each in self.catalogues for stack in each.stacks for name in [each.sheet, *stack.names]]
        choices = [*filter(None, dict.fromkeys(choices + self.headings()))]
        with self._about():
            if wanted:
                raise unknown("column", column, sorted(choices, key=lambda name: name[0] != wanted[0])[:LISTED])
            raise InputError(f"No column holds closing prices or returns. Pick a column= (--column): {_list(choices)}.")

    def one(self, column: str | int | None) -> Asset:
        found = self.find(column)
        if len(found) > 1:
            with self._about():
                raise InputError(
                    f"It holds {len(found):,} series: {_list([self.name(asset) for asset in found])}. "
                    "Pick one with column= (--column), or take them all with read_assets (--column all)."
                )
        return found[0]

    def name(self, asset: Asset) -> str:
        return self.origin if self.origin in BUILT_IN else asset.name or self.stem

    def series(self, name: str, asset: Asset, kind: str | None) -> pd.Series:
        return self.frame({name: (asset, kind)})[name]

    def frame(self, wanted: dict[str, tuple[Asset, str | None]]) -> pd.DataFrame:
        readings = {}
        for name, (asset, kind) in wanted.items():
            if kind not in (None, *KINDS):
                raise unknown("kind", kind, KINDS)
            with self._about(asset.place):
                readings[name] = extract(asset, kind, self.options)
        with self._about():
            frame = line_up(readings)
        period = period_of(frame.index)
        span = f"{show(frame.index[0])} to {show(frame.index[-1])}" if period else "no dates"
        lines = []
        for name, (asset, kind) in wanted.items():
            reading = readings[name]
            count = f"{len(frame):,} {period} {'value' if reading.kind in LEVELS else 'return'}s".replace("  ", " ")
            lines.append(
                f"Read {asset.place}{self.origin} as {reading.kind}{' (inferred)' * (not kind)}: {count}, {span}."
            )
            if notes := "; ".join(reading.notes):
                lines.append(f"{notes[0].upper()}{notes[1:]}.")
        frame.attrs["read"] = "\n".join(lines)
        return frame


def _list(names: list[str]) -> str:
    return ", ".join(names[:LISTED]) + (f" and {len(names) - LISTED:,} more" if len(names) > LISTED else "")
