"""Which assets a table holds, side by side or stacked, and the column that serves each one best."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sbi_abm.data.columns import is_empty, label, side_by_side
from sbi_abm.data.dates import is_date
from sbi_abm.data.headings import IDENTIFIERS, parse_heading, words
from sbi_abm.data.numbers import is_missing, is_number
from sbi_abm.data.stacks import find_stacks
from sbi_abm.data.table import Table
from sbi_abm.data.timeline import Timeline
from sbi_abm.errors import InputError, unknown

LISTED = 50


@dataclass(frozen=True)
class Asset:
    label: str  # "" where nothing in the table names it
    column: int
    rows: np.ndarray | slice = field(default_factory=lambda: slice(None))


@dataclass(frozen=True)
class Catalogue:
    table: Table
    columns: list[Asset]  # the best column of each asset that stands side by side
    stacks: dict[str, np.ndarray]  # the rows of each identifier; empty unless assets are stacked
    subject: str  # the identifier, where every row has the same

    @cached_property
    def everything(self) -> list[Asset]:
        return self._stacked(self.columns)

    def _stacked(self, columns: list[Asset]) -> list[Asset]:
        if not self.stacks:
            return columns
        return [
            Asset(f"{name} {self.table.heading(asset.column)}" if len(columns) > 1 else name, asset.column, rows)
            for name, rows in self.stacks.items()
            for asset in columns
        ]

    def find(self, name: object) -> list[Asset]:
        """What the user means by a name: an asset, a column, or an identifier and then a column."""
        wanted, table = str(name).strip(), self.table
        if self.subject and wanted.casefold() == self.subject.casefold():
            return self.columns
        columns = [Asset(label(table, i), i) for i in range(len(table.names))]
        for fold in (str, str.casefold, words):
            key = fold(wanted)
            if found := [asset for asset in self.everything if asset.label and fold(asset.label) == key]:
                return found
            if found := [asset for asset in columns if fold(table.heading(asset.column)) == key]:
                return self._stacked(found)
        for asset in columns:
            heading = words(table.heading(asset.column))
            for stack, rows in self.stacks.items():
                if words(wanted) == f"{words(stack)} {heading}":
                    return [Asset(stack, asset.column, rows)]
        # "Close" among "Close SPY" and "Close QQQ"
        if found := [a for a in columns if words(table.names[a.column].replace(a.label, "")) == words(wanted) != ""]:
            return self._stacked(found)
        if found := [asset for asset in self.everything if self.stacks and asset.label.startswith(f"{wanted} ")]:
            return found
        choices = [*self.stacks, *map(table.heading, range(len(columns)))]
        raise unknown("column", name, choices if len(choices) <= LISTED else _nearest(wanted, choices))


def _nearest(name: str, choices: list[str]) -> list[str]:
    return sorted(choices, key=lambda choice: choice[:1].lower() != name[:1].lower())[:LISTED]


def several(names: list[str]) -> InputError:
    more = f" and {len(names) - LISTED:,} more" if len(names) > LISTED else ""
    return InputError(
        f"It holds {len(names):,} series: {', '.join(names[:LISTED])}{more}. "
        "Pick one with column= (--column), or take them all with read_assets (--column all)."
    )


def catalogue(table: Table, timelines: list[Timeline], kind: str | None) -> Catalogue:
    taken = {column for timeline in timelines for column in timeline.columns}
    free = [i for i in range(len(table.names)) if i not in taken]
    numeric = [i for i in free if _may_hold_numbers(table, i) and not _is_row_label(table, i)]
    identifier, stacks = find_stacks(table, free, numeric, timelines)
    columns = [i for i in numeric if i != identifier and words(table.names[i]) not in IDENTIFIERS]
    rows = max(stacks.values(), key=len, default=np.arange(len(table.cells)))
    assets = [Asset(*asset) for asset in side_by_side(table, columns, rows, kind)]
    labels = pd.Series([asset.label for asset in assets])
    if len(assets) > 1:  # each needs a name of its own to be picked by
        clash = labels.duplicated(keep=False) | (labels == "")
        assets = [replace(a, label=_own_name(table, a.column)) if c else a for a, c in zip(assets, clash, strict=True)]
    if len(stacks) == 1:
        return Catalogue(table, assets, {}, subject=next(iter(stacks)).removeprefix("(blank)"))
    return Catalogue(table, assets, stacks, subject="")


def _own_name(table: Table, column: int) -> str:
    return table.heading(column) if table.names.count(table.names[column]) == 1 else str(column + 1)


def _is_row_label(table: Table, column: int) -> bool:
    """pandas and R number the rows in a first column that has no name."""
    name = table.names[column]
    return name.startswith("Unnamed: ") or (column == 0 and not name and any(table.names))


def _may_hold_numbers(table: Table, column: int) -> bool:
    cells = [cell for cell in table.samples[column] if not is_missing(cell)]
    if not cells:
        return bool(table.names[column]) or len(table.names) == 1 or not is_empty(table, column)
    if parse_heading(table.names[column]).field:  # so that a bad cell is reported, and no other column taken instead
        return not all(is_date(cell) and not is_number(cell) for cell in cells)
    return 2 * sum(map(is_number, cells)) >= len(cells)
