"""Which assets a table holds, side by side or stacked, and the column that serves each one best."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sbi_abm.data.bars import close_of_bars
from sbi_abm.data.dates import is_date
from sbi_abm.data.headings import IDENTIFIERS, PREFERENCE, parse_heading, words
from sbi_abm.data.numbers import is_missing, is_number, parse_numbers
from sbi_abm.data.table import TEXT, Table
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
        columns = [Asset(_label(table, i), i) for i in range(len(table.names))]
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


def only(assets: list[Asset]) -> Asset:
    if len(assets) == 1:
        return assets[0]
    more = f" and {len(assets) - LISTED:,} more" if len(assets) > LISTED else ""
    raise InputError(
        f"It holds {len(assets):,} series: {', '.join(asset.label for asset in assets[:LISTED])}{more}. "
        "Pick one with column= (--column), or take them all with read_assets (--column all)."
    )


def catalogue(table: Table, timelines: list[Timeline]) -> Catalogue:
    taken = {column for timeline in timelines for column in timeline.columns}
    free = [i for i in range(len(table.names)) if i not in taken]
    identifier, stacks = _stacks(table, free, timelines)
    columns = [i for i in free if i != identifier and words(table.names[i]) not in IDENTIFIERS]
    assets = _side_by_side(table, [i for i in columns if _may_hold_numbers(table, i) and not _is_row_label(table, i)])
    labels = pd.Series([asset.label for asset in assets])
    if len(assets) > 1:  # each needs a name of its own to be picked by
        clash = labels.duplicated(keep=False) | (labels == "")
        assets = [replace(a, label=_own_name(table, a.column)) if c else a for a, c in zip(assets, clash, strict=True)]
    if len(stacks) == 1:
        return Catalogue(table, assets, {}, subject=next(iter(stacks)).removeprefix("(blank)"))
    return Catalogue(table, assets, stacks, subject="")


def _label(table: Table, column: int) -> str:
    return parse_heading(table.names[column]).asset


def _own_name(table: Table, column: int) -> str:
    return table.heading(column) if table.names.count(table.names[column]) == 1 else str(column + 1)


def _is_row_label(table: Table, column: int) -> bool:
    """pandas and R number the rows in a first column that has no name."""
    name = table.names[column]
    return name.startswith("Unnamed: ") or (column == 0 and not name and any(table.names))


def _may_hold_numbers(table: Table, column: int) -> bool:
    cells = [cell for cell in table.samples[column] if not is_missing(cell)]
    if not cells:
        return bool(table.names[column]) or len(table.names) == 1 or not _is_empty(table, column)
    if parse_heading(table.names[column]).field:  # so that a bad cell is reported, and no other column taken instead
        return not all(is_date(cell) and not is_number(cell) for cell in cells)
    return 2 * sum(map(is_number, cells)) >= len(cells)


def _is_empty(table: Table, column: int) -> bool:
    if not all(map(is_missing, table.samples[column])):
        return False
    return bool(np.isnan(parse_numbers(table.cells[column])[0]).all())


def _field(table: Table, column: int) -> str:
    if words(table.names[column]) == "ret" and {"prc", "permno"} & set(map(words, table.names)):
        return "total return"  # CRSP's, with dividends and across splits
    return parse_heading(table.names[column]).field


def _side_by_side(table: Table, columns: list[int]) -> list[Asset]:
    filled = [i for i in columns if not _is_empty(table, i)]
    if len(filled) == 1 and _field(table, filled[0]) != "other":
        return [Asset(_label(table, filled[0]), filled[0])]
    fields = {i: _field(table, i) for i in columns}
    groups = defaultdict(list)
    for i in columns:
        if fields[i]:
            groups[_label(table, i)].append(i)

    def best(group: list[int]) -> list[Asset]:
        ranks = {i: (_is_empty(table, i), PREFERENCE.index(fields[i])) for i in group if fields[i] != "other"}
        return [Asset(_label(table, i), i) for i, rank in ranks.items() if rank == min(ranks.values())]

    # A plain "Close" is the table's subject, and columns such as "SMA 20" are about it.
    plain = best(groups.get("", []))
    if plain and fields[plain[0].column] != "return":
        better = [i for i in filled if fields[i] in PREFERENCE[:2] and len(groups[_label(table, i)]) == 1]
        return best([*groups[""], *better]) if len(better) == 1 else plain
    assets = [asset for group in groups.values() for asset in best(group)]
    if any(len(groups[asset.label]) > 1 and fields[asset.column] != "return" for asset in assets):
        return assets
    if not assets and (close := close_of_bars(table, filled)) is not None:
        return [Asset("", close)]
    # Among tickers, LOW and OPEN are tickers too.
    tickers = not all(name.isupper() for name in table.names if name)
    rest = [i for i in columns if not fields[i] or (tickers and fields[i] == "other" and table.names[i].isupper())]
    return sorted(assets + [Asset(table.names[i], i) for i in rest], key=lambda asset: asset.column)


def _stacks(table: Table, columns: list[int], timelines: list[Timeline]) -> tuple[int | None, dict[str, np.ndarray]]:
    """The column that tells stacked assets apart, and the rows of each."""
    keys = {words(table.names[i]): i for i in reversed(columns)}
    when = pd.Series(timelines[0].when if timelines else np.arange(len(table.cells))).dropna()
    named = [keys[key] for key in IDENTIFIERS if key in keys]
    repeats = when.duplicated().sum()
    labels = [
        i
        for i in columns
        if repeats > 0.1 * len(when)
        and not _field(table, i)
        and (not _may_hold_numbers(table, i) or words(table.names[i]).split()[-1:] in (["id"], ["code"]))
    ]
    for column in named[:1] + labels:
        names = table.cells[column].iloc[when.index].astype(TEXT).str.strip().fillna("").set_axis(when.index)
        if column in named or pd.DataFrame({"when": when, "name": names}).duplicated().sum() < 0.1 * repeats:
            codes, spellings = pd.factorize(names)
            same = pd.factorize(spellings.str.normalize("NFKC").str.casefold())[0]  # aapl is AAPL
            groups = names.groupby(same[codes], sort=False).indices.values()
            return column, {names.iloc[rows[0]] or "(blank)": when.index.to_numpy()[rows] for rows in groups}
    return None, {}
