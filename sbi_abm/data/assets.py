"""Which assets a table holds, side by side or stacked, and which of them a name stands for."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from textwrap import shorten
from typing import NamedTuple

import numpy as np
import pandas as pd

from sbi_abm.data.columns import best_columns, fields_of
from sbi_abm.data.evidence import COMPARED, Bars, find_bars
from sbi_abm.data.headings import parse_heading, words
from sbi_abm.data.numbers import is_number
from sbi_abm.data.sources import BUILT_IN, Source, describe, path_of
from sbi_abm.data.stacks import Stack, find_identifiers, find_stacks
from sbi_abm.data.table import Table
from sbi_abm.data.timeline import Timeline, find_timelines, is_row_label
from sbi_abm.errors import InputError, unknown

LISTED = 50  # names in a message


class Asset(NamedTuple):
    """Where one asset's values lie, before they are read."""

    name: str
    place: str  # within the source: "AAA in column 'Close'"
    origin: str  # "sheet 'Daily' of prices.xlsx"
    table: Table
    column: int
    when: pd.Series  # by row: its time or its step, or else its number
    time_column: int | None
    beside: list[int]  # the other columns of numbers that are about it, but for open, high, low and volume


class Catalogue:
    """What all the assets of a table share, worked out once.

    Attributes:
        timelines: The columns of dates or steps. There may be none.
        stacks: Each asset's rows. Assets that stand side by side share one stack.
        headings: Those of the columns that hold numbers.
        best: The column that each asset is read from unless another is named, with the asset's name.
    """

    def __init__(self, table: Table, sheet: str, source: Source, kind: str | None, dayfirst: bool | None) -> None:
        self.table = table
        self.sheet = sheet
        self.origin = f"sheet {sheet!r} of {describe(source)}" if sheet else describe(source)
        self.file_name = Path((path_of(source) or "data").removesuffix(".gz")).stem

        self.timelines = find_timelines(table, dayfirst)
        timed = [column for timeline in self.timelines for column in timeline.columns]
        others = [column for column in table.columns if column not in timed and not is_row_label(table, column)]
        when = self._when(self._timeline_of(column=0))
        identifiers = find_identifiers(table, others, when)
        self.stacks = find_stacks(table, identifiers, when)

        # A known name counts whatever it holds, so that a bad cell is reported and no other column taken instead.
        numeric = [column for column in others if table.fields[column] or table.mostly(column, is_number)]
        numeric = [column for column in numeric if column not in identifiers]
        self.headings = [table.heading(column) for column in numeric if table.samples[column]]

        longest = max((when.loc[stack.rows] for stack in self.stacks), key=len)
        compared_rows = longest.iloc[:COMPARED].dropna().sort_values().index.to_numpy()
        fields = fields_of(table, numeric, self._bars(numeric, compared_rows))
        self.beside = [column for column in numeric if fields[column] not in ("bar", "volume")]
        self.best = best_columns(table, fields, compared_rows, kind)
        names = list(self.best.values())
        for column, name in self.best.items():
            if names.count(name) > 1:  # each needs a name of its own to be picked by
                self.best[column] = table.heading(column)

    def _bars(self, numeric: list[int], rows: np.ndarray) -> Bars | None:
        bars = find_bars({column: self.table.numbers(column, rows) for column in numeric[:7]})
        if bars and not self.timelines:
            # Read backwards, the close follows on from the open, and passes for it.
            swapped = bars.open > bars.close and self.table.fields[bars.open] != "bar"
            if swapped:
                raise InputError("Going by its opens and closes, the newest row may be first. Add a column of dates.")
        return bars

    def _timeline_of(self, column: int) -> Timeline | None:
        """The nearest one to the left of the column, or else the first."""
        to_the_left = [timeline for timeline in self.timelines if timeline.columns[0] <= column]
        if to_the_left:
            return to_the_left[-1]
        return self.timelines[0] if self.timelines else None

    def _when(self, timeline: Timeline | None) -> pd.Series:
        rows = self.table.cells.index
        return pd.Series(timeline.when if timeline else rows, index=rows)

    @property
    def choices(self) -> list[str]:
        """The names that a message offers."""
        labels = [label for stack in self.stacks for label in stack.labels]
        return [name for name in (self.sheet, *labels, *self.headings) if name]

    @cached_property
    def _aliases(self) -> dict[int, list[str]]:
        """What each column answers to: "Close SPY" to "Close" too, and if it is the best, to "SPY" and to no name."""
        aliases = {}
        for column in self.table.columns:
            if is_row_label(self.table, column):
                continue
            heading = self.table.heading(column)
            without_asset = heading.replace(parse_heading(heading).asset, "")
            aliases[column] = [heading, without_asset or heading]
            if column in self.best:
                aliases[column] += [self.best[column], ""]
        return aliases

    def find(self, wanted: str, fold: Callable[[str], str]) -> list[Asset]:
        """What a name stands for: a sheet, an identifier, and an asset or a column, any of which may be left out.

        Two names count as the same if `fold` makes them so.
        """
        found = []
        for stack in self.stacks:
            rest = fold(wanted)
            for owner in filter(None, (self.sheet, *stack.labels)):
                rest = f"{rest} ".removeprefix(f"{fold(owner)} ").strip()
            columns = [column for column, aliases in self._aliases.items() if rest in map(fold, aliases)]
            found += [self._asset(stack, column) for column in columns]
        return found

    def _asset(self, stack: Stack, column: int) -> Asset:
        table = self.table
        label = self.best.get(column, parse_heading(table.names[column]).asset)
        name = self._name(stack, label)
        place = f"column {table.heading(column)!r}"
        if len(self.stacks) > 1:
            place = f"{name} in {place}"
        timeline = self._timeline_of(column)
        when = self._when(timeline).loc[stack.rows]
        time_column = timeline.columns[0] if timeline else None
        beside = [other for other in self.beside if other != column]
        if len(self.best) != 1:
            beside = [other for other in beside if label in table.names[other]]
        return Asset(name, place, self.origin, table, column, when, time_column, beside)

    def _name(self, stack: Stack, label: str) -> str:
        """The sheet, the identifier and, unless those are enough, the column's label. Failing all, the file's name."""
        parts = [part for part in (self.sheet, *stack.labels[:1]) if part]
        if not parts or len(self.best) != 1:
            parts.append(label)
        name = " ".join(dict.fromkeys(parts))
        return name if name and self.origin not in BUILT_IN else self.file_name


def find_assets(catalogues: list[Catalogue], column: str | int | None) -> list[Asset]:
    """What a name stands for, spelled as exactly as can be. None stands for every asset."""
    wanted = "" if column is None else str(column).strip()
    ever_looser = (str, str.casefold, words) if words(wanted) else (str,)
    for fold in ever_looser:
        if found := [asset for catalogue in catalogues for asset in catalogue.find(wanted, fold)]:
            return found
    choices = [name for catalogue in catalogues for name in catalogue.choices][:LISTED]
    if not choices:
        raise InputError("No column holds numbers.")
    if wanted:
        raise unknown("column", column, choices)
    raise InputError(f"No column holds closing prices or returns. Pick a column= (--column): {', '.join(choices)}.")


def find_asset(catalogues: list[Catalogue], column: str | int | None) -> Asset:
    """The one asset that a name stands for. Several are an error that lists them."""
    found = find_assets(catalogues, column)
    if len(found) > 1:
        names = shorten(", ".join(asset.name for asset in found), 10 * LISTED)
        raise InputError(
            f"It holds {len(found):,} series: {names}. "
            "Pick one with column= (--column), or take them all with read_assets (--column all)."
        )
    return found[0]
