"""Which assets a table holds, side by side or stacked, and which of them a name stands for."""

from collections.abc import Callable
from itertools import chain, groupby
from pathlib import Path
from textwrap import shorten
from typing import NamedTuple

import pandas as pd

from sbi_abm.data.columns import best_columns, fields_of
from sbi_abm.data.evidence import COMPARED, find_bars
from sbi_abm.data.headings import IDENTIFIERS, PRICED, parse_heading, words
from sbi_abm.data.numbers import is_number
from sbi_abm.data.sources import BUILT_IN, describe
from sbi_abm.data.table import Table
from sbi_abm.data.timeline import find_timelines, is_row_label
from sbi_abm.errors import InputError, unknown

LISTED = 50  # names in a message
BREAK = 6  # how many times the usual move a price jumps where another asset begins


class Asset(NamedTuple):
    """Where one asset's values lie, before they are read."""

    name: str
    place: str  # within the source: "AAA in column 'Close'"
    origin: str  # "sheet 'Daily' of prices.xlsx"
    table: Table
    column: int
    when: pd.Series  # by row: its time or its step, or else its number
    dates: int | None  # the column that says when
    beside: list[int]  # the other columns of numbers that are about it, but for open, high, low and volume


class Catalogue:
    """What all the assets of a table share, worked out once."""

    def __init__(self, table: Table, sheet: str, source: object, kind: str | None, dayfirst: bool | None) -> None:
        self.table = table
        self.sheet = sheet
        self.origin = f"sheet {sheet!r} of {describe(source)}" if sheet else describe(source)
        self.stem = Path(str(source).removesuffix(".gz")).stem if isinstance(source, str | Path) else "data"
        self.timelines = find_timelines(table, dayfirst)
        when = pd.Series(next(iter(self.timelines.values()), table.cells.index), table.cells.index)
        free = [i for i in table.cells if i not in chain(*self.timelines) and not is_row_label(table, i)]
        identifiers = [i for key in IDENTIFIERS for i in free if words(table.names[i]) == key]
        identifiers = identifiers or [i for i in free if _tells_assets_apart(table, i, when)][:1]
        self.stacks: dict = {(): slice(None)}  # each asset's rows, under all that they call it: a number, a ticker
        if identifiers:
            text = table.cells.loc[when.notna(), identifiers].astype("string").fillna("").apply(lambda c: c.str.strip())
            groups = text.groupby(text.iloc[:, 0].str.casefold(), sort=False)  # aapl is AAPL
            self.stacks = {tuple(pd.unique(rows.to_numpy().ravel("F"))): rows.index for _, rows in groups}
        # A known name counts whatever it holds, so that a bad cell is reported and no other column taken instead.
        numeric = [i for i in free if i not in identifiers and (table.fields[i] or table.mostly(i, is_number))]
        self.headings = [table.heading(i) for i in numeric if table.samples[i]]

        longest = max((when.loc[rows] for rows in self.stacks.values()), key=len)
        rows = longest.iloc[:COMPARED].dropna().sort_values().index.to_numpy()
        bars = find_bars({i: table.numbers(i, rows) for i in numeric[:7]})
        if bars and not self.timelines and table.fields[bars["open"]] != "bar" and bars["open"] > bars["close"]:
            raise InputError("Going by its opens and closes, the newest row may be first. Add a column of dates.")
        fields = fields_of(table, numeric, bars)
        self.beside = [i for i in numeric if fields[i] not in ("bar", "volume")]
        best = best_columns(table, fields, rows, kind)
        labels = list(best.values())  # each needs a name of its own to be picked by
        self.best = {i: name if labels.count(name) == 1 else table.heading(i) for i, name in best.items()}

    def find(self, wanted: str, fold: Callable[[str], str]) -> list[Asset]:
        """What a name stands for: a sheet, an identifier, and an asset or a column, any of which may be left out."""
        names = {i: [self.table.heading(i)] for i in self.table.cells if not is_row_label(self.table, i)}
        for i, (heading,) in names.items():  # "Close SPY" answers to "Close", and as the best to "SPY" and to no name
            names[i].append(heading.replace(parse_heading(heading).asset, "") or heading)
            names[i] += [self.best[i], ""] if i in self.best else []
        found = []
        for stack, rows in self.stacks.items():
            key = fold(wanted)
            for owner in map(fold, filter(None, (self.sheet, *stack))):
                key = f"{key} ".removeprefix(f"{owner} ").strip()
            found += [self._asset(stack[:1], rows, i) for i in names if key in map(fold, names[i])]
        return found

    def _asset(self, stack: tuple[str, ...], rows: pd.Index | slice, column: int) -> Asset:
        table = self.table
        label = self.best.get(column, parse_heading(table.names[column]).asset)
        owners = [name for name in (self.sheet, *stack) if name]
        name = " ".join(dict.fromkeys(owners if owners and len(self.best) == 1 else [*owners, label]))
        name = name if name and self.origin not in BUILT_IN else self.stem
        place = f"{f'{name} in ' if len(self.stacks) > 1 else ''}column {table.heading(column)!r}"
        dates = max((key for key in self.timelines if key[0] <= column), default=next(iter(self.timelines), ()))
        when = pd.Series(self.timelines.get(dates, table.cells.index), table.cells.index).loc[rows]
        beside = [i for i in self.beside if i != column and (len(self.best) == 1 or label in table.names[i])]
        return Asset(name, place, self.origin, table, column, when, dates[0] if dates else None, beside)


def find_assets(catalogues: list[Catalogue], column: str | int | None) -> list[Asset]:
    """What a name stands for, spelled as exactly as can be. None stands for every asset."""
    wanted = "" if column is None else str(column).strip()
    for fold in (str, str.casefold, words) if words(wanted) else (str,):
        if found := [asset for catalogue in catalogues for asset in catalogue.find(wanted, fold)]:
            return found
    choices = [name for c in catalogues for name in (c.sheet, *chain(*c.stacks), *c.headings) if name][:LISTED]
    if wanted:
        raise unknown("column", column, choices)
    raise InputError(f"No column holds closing prices or returns. Pick a column= (--column): {', '.join(choices)}.")


def find_asset(catalogues: list[Catalogue], column: str | int | None) -> Asset:
    """The one asset that a name stands for. Several are an error that lists them."""
    found = find_assets(catalogues, column)
    if len(found) > 1:
        raise InputError(
            f"It holds {len(found):,} series: {shorten(', '.join(asset.name for asset in found), 10 * LISTED)}. "
            "Pick one with column= (--column), or take them all with read_assets (--column all)."
        )
    return found[0]


def _tells_assets_apart(table: Table, column: int, when: pd.Series) -> bool:
    """Under an unknown name, an identifier parts repeated times, or changes where one series ends."""
    sample = table.samples[column]
    if table.fields[column] or table.mostly(column, lambda cell: is_number(cell) and not cell.isdecimal()):
        return False
    labels = table.cells[column]
    if when.dropna().duplicated().mean() > 0.1:
        return labels.nunique() < len(when) / 2 and pd.concat([when, labels], axis=1).duplicated().mean() < 0.05
    if not 1 < len(list(groupby(sample))) == len(set(sample)) <= len(sample) / 2:  # one stretch of rows for each
        return False
    # Simulated paths are of one length. A new name for one company, or a new regime, leaves the price where it was.
    price = max(table.cells, key=lambda i: (table.fields[i] in PRICED, i))
    moves = pd.Series(table.numbers(price), labels.index).pct_change().abs()
    paths = when.dtype.kind == "i" and labels.value_counts().nunique() == 1
    return price != column and (paths or moves[~labels.duplicated()].median() > BREAK * moves[moves > 0].median())
