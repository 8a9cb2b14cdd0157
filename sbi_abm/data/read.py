"""The ways in: one asset's returns, those of many assets, or several series of one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Unpack

import numpy as np
import pandas as pd
from pandas.tseries.holiday import USFederalHolidayCalendar

from sbi_abm.data.assets import Asset, Catalogue, find_asset, find_assets
from sbi_abm.data.headings import PRICED, parse_heading, words
from sbi_abm.data.kinds import LEVELS
from sbi_abm.data.numbers import GARBLED
from sbi_abm.data.pace import find_hole, period_of, show
from sbi_abm.data.series import OTHER_PERIOD, Options, Reading
from sbi_abm.data.sources import describe, load, paths_in
from sbi_abm.errors import InputError, unknown

REMEDY = f"Closing the gap would shift every later row: fill it in, delete a blank line, or {OTHER_PERIOD}."


def read_returns(
    source: object, column: str | int | None = None, kind: str | None = None, **options: Unpack[Options]
) -> pd.Series:
    """Reads one asset's prices or returns, in whatever form they were saved.

    Args:
        source: A path; "-" for standard input; "sp500", "nasdaq" or "wti"; an array, a Series or a DataFrame.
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
        return _line_up({asset.name: Reading(asset, kind, options)})[asset.name]


def read_assets(
    source: object, columns: str | Sequence | None = "all", kind: str | None = None, **options: Unpack[Options]
) -> dict[str, pd.Series | InputError]:
    """Reads many assets, from one file or from several.

    Args:
        source: As in `read_returns`, or a list of paths.
        columns: The assets' names, "all", or None where each source must hold one asset.
        kind: As in `read_returns`.
        **options: Those of [every reader][sbi_abm.data.series.Options].

    Returns:
        Each asset's returns by name. With "all", one that cannot be read has its error in place of a series.

    Example:
        >>> list(sa.read_assets(["sp500", "wti"], start="2018"))
        ['sp500', 'wti']
    """
    results: dict[str, pd.Series | InputError] = {}
    names = [columns] if isinstance(columns, str | int | None) else list(columns)
    for path in paths_in(source) or [source]:
        with _about(path):
            tables = _open(path, kind, options)
            found = (find_assets(tables, None if name == "all" else name) for name in names)
            assets = [find_asset(tables, None)] if columns is None else [asset for each in found for asset in each]
        labels = [asset.name for asset in assets]  # two columns of one asset share its name
        for asset in assets:
            name = asset.name + (f" {asset.table.heading(asset.column)}" if labels.count(asset.name) > 1 else "")
            name = f"{name} in {path}" if name in results else name
            try:
                with _about(path):
                    results[name] = _line_up({name: Reading(asset, kind, options)})[name]
            except InputError as error:
                if names != ["all"]:
                    raise
                results[name] = error
    return results


def read_series(
    source: object, columns: Mapping | Sequence | None = None, *, kinds: dict | None = None, **options: Unpack[Options]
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
        tables = _open(source, kinds.get("returns"), options)
        headings = [heading for table in tables for heading in table.headings]
        alone = (
            isinstance(columns, Mapping) and len(columns) == 1 and (len(headings) == 1 or "returns" in kinds.values())
        )
        if not isinstance(columns, Mapping):
            columns = dict.fromkeys([columns] if isinstance(columns, str) else columns or headings)
        for name in kinds.keys() - columns.keys():
            raise unknown("series in kinds=", name, columns)
        readings = {}
        for name, column in columns.items():
            asset = find_asset(tables, column if column is not None else _usual_column(name, headings, alone))
            kind = kinds.get(name) or _usual_kind(name, asset)
            readings[name] = Reading(asset, None if kind == "returns" else kind, options)
        return _line_up(readings)


def _usual_column(name: str, headings: list[str], alone: bool) -> str | None:
    """A series' own column, or else the only volumes for "volume", and the usual column for "returns" or a lone one."""
    volumes = [heading for heading in headings if parse_heading(heading).field == "volume"]
    usual = {"returns": None, "volume": volumes[0] if len(volumes) == 1 else name}
    return name if words(name) in map(words, headings) else usual.get(name, None if alone else name)


def _usual_kind(name: str, asset: Asset) -> str:
    if words(name) == "volume":  # with many negative values, it has its stationary form already
        return "raw" if (asset.table.numbers(asset.column) < 0).mean() > 0.1 else "volume"
    if asset.table.fields[asset.column] in PRICED and parse_heading(name).field not in PRICED and name != "returns":
        raise InputError(f"Is {name!r} the prices' returns? Give kinds={{{name!r}: 'price'}} if so, or 'raw' (--kind).")
    return "returns" if words(name) == "returns" else "raw"


def _open(source: object, kind: str | None, options: Options) -> list[Catalogue]:
    tables = load(source, options.get("encoding"))
    return [Catalogue(table, sheet, source, kind, options.get("dayfirst")) for sheet, table in tables.items()]


@contextmanager
def _about(source: object) -> Iterator[None]:
    """Say which source a message is about: a command may read many."""
    try:
        yield
    except InputError as error:
        hint = " If its text is garbled, name its encoding= (--encoding), such as cp1252 or gb18030."
        raise InputError(f"Cannot read {describe(source)}. {error}{hint if GARBLED in str(error) else ''}") from error


def _line_up(readings: dict[str, Reading]) -> pd.DataFrame:
    """The rows that all the series have, on their dates, steps or numbers, with the words for what was read."""
    frame = pd.concat({name: reading.rows.value for name, reading in readings.items()}, axis=1, join="inner")
    if frame.empty:
        raise InputError("It holds too few values." if len(readings) == 1 else "The series have no row in common.")
    period = period_of(frame.index)
    levels = any(reading.kind in LEVELS for reading in readings.values())
    for reading in readings.values() if levels or len(readings) > 1 else ():
        empty = reading.empty.sort_index().loc[frame.index[0] : frame.index[-1]]
        if len(empty) and period == "daily":
            empty = empty[~_holidays(reading, empty.to_numpy())]
        reading.refuse(empty, f"so its value is missing. {REMEDY}")
        rows = reading.rows.row.loc[frame.index[0] : frame.index[-1]]
        for other in set(readings.values()) - {reading}:  # in stacks or sheets, each has dates of its own
            reading.refuse(rows[~rows.index.isin(other.asset.when)], f"but {other.asset.place} has no row. {REMEDY}")
    if levels and (hole := find_hole(frame.index)):
        raise InputError(f"{hole} {REMEDY}")
    span = f"{show(frame.index[0])} to {show(frame.index[-1])}" if period else "no dates"
    lines = []
    for reading in readings.values():
        kind = f"{reading.kind} (inferred)" if reading.inferred else reading.kind
        count = f"{len(frame):,} {period}".strip() + (" values" if reading.kind in LEVELS else " returns")
        lines.append(f"Read {reading.asset.place} of {reading.asset.origin} as {kind}: {count}, {span}.")
        lines += ["; ".join(reading.notes).capitalize() + "."] if reading.notes else []
    frame.attrs = {"read": "\n".join(lines), "reordered": not reading.rows.row.is_monotonic_increasing}
    labels = frame.index.rename("date") if period else frame.index.astype(int).rename("step")
    return frame.reset_index(drop=True) if reading.asset.dates is None else frame.set_axis(labels)


def _holidays(reading: Reading, rows: np.ndarray) -> np.ndarray:
    """A mask of the rows with no number at all, among prices or in a table that leaves known holidays empty."""
    days = reading.empty.index
    known = days.isin(USFederalHolidayCalendar().holidays(days.min(), days.max())).any()
    market = known or set(days.day_of_week) >= {5, 6} or bool(set(reading.table.fields) & set(PRICED))
    others = [reading.table.numbers(column, rows) for column in reading.table.cells if column != reading.asset.dates]
    return np.logical_and(market, ~np.nan_to_num(others).any(axis=0))
