"""Which assets a table holds, side by side or stacked, and which of them a name stands for."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbi_abm.data.agreement import COMPARED
from sbi_abm.data.bars import find_bars
from sbi_abm.data.columns import best_columns
from sbi_abm.data.dates import is_date
from sbi_abm.data.headings import PRICED, parse_heading, words
from sbi_abm.data.numbers import is_number
from sbi_abm.data.stacks import Stack, find_stacks
from sbi_abm.data.table import Table
from sbi_abm.data.timeline import Timeline, find_timelines, is_row_label
from sbi_abm.errors import InputError


@dataclass(frozen=True)
class Asset:
    name: str  # "" where nothing in the source names it
    place: str  # the start of a message's words for it: "AAA in column 'Close' of sheet 'Daily' of "
    table: Table
    column: int
    rows: np.ndarray | slice  # positions in the table
    timeline: Timeline | None
    beside: list[int]  # the columns of numbers that are about it, but for open, high and low


class Catalogue:
    """What all the assets of a table share, worked out once."""

    def __init__(self, table: Table, sheet: str, kind: str | None, dayfirst: bool | None) -> None:
        self.table = table
        self.sheet = sheet
        self.timelines = find_timelines(table, dayfirst)
        when = self.timelines[0].when if self.timelines else None
        taken = {column for timeline in self.timelines for column in timeline.columns}
        free = [i for i in range(len(table.names)) if i not in taken and not is_row_label(table, i)]
        numeric = [i for i in free if _may_hold_numbers(table, i)]
        identifiers, self.stacks = find_stacks(table, free, numeric, when)
        self.numeric = [i for i in numeric if i not in identifiers]

        order = pd.Series(table.cells.index if when is None else when, table.cells.index)
        longest = max((order.iloc[stack.rows] for stack in self.stacks), key=len)
        rows = longest.iloc[:COMPARED].dropna().sort_values(kind="stable").index.to_numpy()
        bars = find_bars(table, self.numeric, rows)
        if bars and when is None:
            field = parse_heading(table.names[bars.open]).field
            if field in PRICED or (not field and bars.open > bars.close):
                raise InputError("Its opens and closes suggest that the rows are newest first. Add a column of dates.")
        best = best_columns(table, self.numeric, rows, bars, kind)
        counts = Counter(best.values())
        # Each needs a name of its own to be picked by.
        self.best = {
            i: name if len(best) == 1 or (counts[name] == 1 and name) else self._own(i) for i, name in best.items()
        }

        self.beside = defaultdict(list)
        for i in self.numeric:
            if parse_heading(table.names[i]).field not in ("bar", "volume") and not (bars and i == bars.open):
                self.beside[self._subject(i)].append(i)

    def _own(self, column: int) -> str:
        return self.table.heading(column) if self.table.names.count(self.table.names[column]) == 1 else str(column + 1)

    def _subject(self, column: int) -> str:
        return parse_heading(self.table.names[column]).asset if len(self.best) > 1 else ""

    def find(self, wanted: str, fold: Callable[[str], str]) -> list[Asset]:
        """What a name stands for: a sheet, an identifier and a column or an asset, any of which may be left out."""
        found = []
        rest = _after(fold(wanted), [fold(self.sheet)])
        for stack in self.stacks:
            key = _after(rest, [fold(name) for name in stack.names])
            found += [self.asset(stack, i) for i in self._columns(key, fold)]
        return found

    def _columns(self, key: str, fold: Callable[[str], str]) -> list[int]:
        if not key:
            return list(self.best)
        names = dict(enumerate(self.table.names))
        return (
            [i for i, name in self.best.items() if fold(name) == key]
            or [i for i in names if fold(self.table.heading(i)) == key]
            # "Close" among "Close SPY" and "Close QQQ"
            or [i for i, name in names.items() if words(name.replace(parse_heading(name).asset, "")) == key]
        )

    def asset(self, stack: Stack, column: int) -> Asset:
        table = self.table
        label = self.best.get(column, parse_heading(table.names[column]).asset)
        owners = [name for name in (self.sheet, *stack.names[:1]) if name]
        name = " ".join(dict.fromkeys(owners if owners and len(self.best) == 1 else [*owners, label])).strip()
        place = f"{name} in " * (len(self.stacks) > 1)
        place += f"column {table.heading(column)!r} of " * bool(table.names[column] or len(self.numeric) > 1)
        place += f"sheet {self.sheet!r} of " * bool(self.sheet)
        before = [timeline for timeline in self.timelines if timeline.columns[0] < column]
        timeline = before[-1] if before else next(iter(self.timelines), None)
        beside = [i for i in self.beside[self._subject(column)] if i != column]
        return Asset(name, place, table, column, stack.rows, timeline, beside)


def _after(text: str, names: list[str]) -> str:
    """The text without the name that it begins with."""
    return next((text[len(name) + 1 :] for name in names if name and f"{text} ".startswith(f"{name} ")), text)


def _may_hold_numbers(table: Table, column: int) -> bool:
    if not table.samples[column]:
        return bool(table.names[column]) or len(table.names) == 1
    if parse_heading(table.names[column]).field:  # so that a bad cell is reported, and no other column taken instead
        return not all(is_date(cell) and not is_number(cell) for cell in table.samples[column])
    return table.mostly(column, is_number)
