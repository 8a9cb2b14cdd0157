"""The ways in: one asset's returns, those of many assets, or several series of one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Unpack

import pandas as pd

from sbi_abm.data.assets import Asset, Catalogue, find_asset, find_assets
from sbi_abm.data.headings import PRICED, parse_heading, words
from sbi_abm.data.lineup import line_up
from sbi_abm.data.numbers import GARBLED
from sbi_abm.data.series import Options, Reading
from sbi_abm.data.sources import Source, describe, files_in, load
from sbi_abm.errors import InputError, unknown

Column = str | int  # a name, or a position from 1


def read_returns(
    source: Source, column: Column | None = None, kind: str | None = None, **options: Unpack[Options]
) -> pd.Series:
    """Reads one asset's prices or returns, in whatever form they were saved.

    Args:
        source: A path or an open file; "-" for standard input; "sp500", "nasdaq" or "wti"; an array, a Series or a
            DataFrame.
        column: The name of a column, an asset or a sheet; a position from 1 where there are no names.
        kind: What the column holds, where that cannot be inferred: "price", "log-price", "log-return",
            "simple-return", or one of the last two with "-percent". "raw" gives its values unchanged.
        **options: Those of [every reader][sbi_abm.data.series.Options].

    Returns:
        Percent log returns by date, oldest first. `attrs["read"]` says what was read and what was dropped.

    Example:
        >>> sa.read_returns("sp500", start="2008-10-09", end="2008-10-13").round(2)
        date
        2008-10-10    -1.18
        2008-10-13    10.96
        Name: sp500, dtype: float64
    """
    with _about(source):
        asset = find_asset(_open(source, kind, options), column)
        return _read_one(asset, asset.name, kind, options)


def read_assets(
    source: Source,
    columns: Column | Sequence[Column] | None = "all",
    kind: str | None = None,
    **options: Unpack[Options],
) -> dict[str, pd.Series | InputError]:
    """Reads many assets, from one file or from several.

    Args:
        source: As in `read_returns`, or a list of paths or open files.
        columns: The assets' names, "all", or None where each source must hold one asset.
        kind: As in `read_returns`.
        **options: Those of [every reader][sbi_abm.data.series.Options].

    Returns:
        Each asset's returns by name. With "all", one that cannot be read has its error in place of a series.

    Example:
        >>> list(sa.read_assets(["sp500", "wti"], start="2018"))
        ['sp500', 'wti']
    """
    wanted = [columns] if isinstance(columns, str | int | None) else list(columns)
    results: dict[str, pd.Series | InputError] = {}
    for file in files_in(source) or [source]:
        with _about(file):
            assets = _pick(_open(file, kind, options), wanted)
        for name, asset in zip(_distinct_names(assets), assets, strict=True):
            if name in results:
                name = f"{name} in {describe(file)}"
            try:
                with _about(file):
                    results[name] = _read_one(asset, name, kind, options)
            except InputError as error:
                if wanted != ["all"]:
                    raise
                results[name] = error
    return results


def read_series(
    source: Source,
    columns: Mapping[str, Column | None] | Sequence[str] | None = None,
    *,
    kinds: Mapping[str, str] | None = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Reads several series, or a model's inputs, lined up by date.

    Args:
        source: As in `read_returns`.
        columns: Each series' column by the series' name; or names that columns have; or None for all with numbers.
        kinds: A kind, as in `read_returns`, by a series' name. Without one, "returns" is read as by `read_returns`,
            "volume" becomes the log of volume over its trailing mean, and the others are taken as they stand.
        **options: Those of [every reader][sbi_abm.data.series.Options].

    Returns:
        A frame (periods, series), oldest first. `attrs["read"]` says what was read and what was dropped.

    Example:
        >>> sa.read_series("sp500", {"returns": "Adj Close", "volume": "Volume"}).shape
        (5030, 2)
    """
    kinds = kinds or {}
    with _about(source):
        catalogues = _open(source, kinds.get("returns"), options)
        headings = [heading for catalogue in catalogues for heading in catalogue.headings]
        if isinstance(columns, Mapping):
            alone = len(columns) == 1 and (len(headings) == 1 or "returns" in kinds.values())
        else:
            alone = False
            names = [columns] if isinstance(columns, str) else columns
            columns = dict.fromkeys(names or headings)
        for name in kinds:
            if name not in columns:
                raise unknown("series in kinds=", name, columns)
        readings = {}
        for name, column in columns.items():
            if column is None:
                column = _usual_column(name, headings, alone)
            asset = find_asset(catalogues, column)
            kind = kinds.get(name) or _usual_kind(name, asset)
            readings[name] = Reading(asset, None if kind == "returns" else kind, options)
        return line_up(readings)


def _open(source: Source, kind: str | None, options: Options) -> list[Catalogue]:
    """A catalogue for each of the source's tables."""
    tables = load(source, options.get("encoding"))
    return [Catalogue(table, sheet, source, kind, options.get("dayfirst")) for sheet, table in tables.items()]


@contextmanager
def _about(source: Source) -> Iterator[None]:
    """Says which source a message is about: a command may read many."""
    try:
        yield
    except InputError as error:
        message = f"Cannot read {describe(source)}. {error}"
        if GARBLED in str(error):
            message += " If its text is garbled, name its encoding= (--encoding), such as cp1252 or gb18030."
        raise InputError(message) from error


def _read_one(asset: Asset, name: str, kind: str | None, options: Options) -> pd.Series:
    return line_up({name: Reading(asset, kind, options)})[name]


def _pick(catalogues: list[Catalogue], wanted: Sequence[Column | None]) -> list[Asset]:
    """The assets that these names stand for. "all" stands for every one, and None for the only one."""
    assets = []
    for name in wanted:
        if name is None:
            assets.append(find_asset(catalogues, None))
        else:
            assets += find_assets(catalogues, None if name == "all" else name)
    return assets


def _distinct_names(assets: list[Asset]) -> list[str]:
    """Two columns of one asset share its name, so each gets its heading too."""
    counts = Counter(asset.name for asset in assets)
    return [
        asset.name if counts[asset.name] == 1 else f"{asset.name} {asset.table.heading(asset.column)}"
        for asset in assets
    ]


def _usual_column(name: str, headings: list[str], alone: bool) -> str | None:
    """The column for a series that was given none. None stands for the one that `read_returns` takes."""
    if words(name) in map(words, headings):
        return name
    if name == "volume":
        volumes = [heading for heading in headings if parse_heading(heading).field == "volume"]
        return volumes[0] if len(volumes) == 1 else name
    return None if name == "returns" or alone else name


def _usual_kind(name: str, asset: Asset) -> str:
    """The kind of a series that was given none. "returns" stands for the one that `read_returns` infers."""
    if words(name) == "volume":
        already_stationary = (asset.table.numbers(asset.column) < 0).mean() > 0.1
        return "raw" if already_stationary else "volume"
    holds_prices = asset.table.fields[asset.column] in PRICED
    named_as_prices = parse_heading(name).field in PRICED
    if holds_prices and not named_as_prices and name != "returns":
        raise InputError(f"Is {name!r} the prices' returns? Give kinds={{{name!r}: 'price'}} if so, or 'raw' (--kind).")
    return "returns" if words(name) == "returns" else "raw"
