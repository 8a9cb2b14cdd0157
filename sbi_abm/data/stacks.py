"""Assets stacked one below the other: the columns that tell them apart, and the rows of each."""

from itertools import groupby
from typing import NamedTuple

import pandas as pd

from sbi_abm.data.headings import IDENTIFIERS, PRICED, words
from sbi_abm.data.numbers import is_number
from sbi_abm.data.table import Table

BREAK = 6  # how many times the usual move a price jumps where another asset begins


class Stack(NamedTuple):
    """One asset's rows."""

    labels: tuple[str, ...]  # all that they call it, such as a number and a ticker
    rows: pd.Index | slice


def find_identifiers(table: Table, columns: list[int], when: pd.Series) -> list[int]:
    """Those of the columns that say whose each row is, the most reliable first."""
    named = [column for name in IDENTIFIERS for column in columns if words(table.names[column]) == name]
    return named or [column for column in columns if _tells_assets_apart(table, column, when)][:1]


def find_stacks(table: Table, identifiers: list[int], when: pd.Series) -> list[Stack]:
    """With no identifiers, all the rows are one stack with no label."""
    if not identifiers:
        return [Stack((), slice(None))]
    labels = table.cells.loc[when.notna(), identifiers].astype("string").fillna("")
    labels = labels.apply(lambda column: column.str.strip())
    codes, spellings = pd.factorize(labels.iloc[:, 0])
    assets, _ = pd.factorize(spellings.str.normalize("NFKC").str.casefold())  # aapl is AAPL
    groups = labels.groupby(assets[codes], sort=False)
    return [Stack(tuple(pd.unique(group.to_numpy().ravel("F"))), group.index) for _, group in groups]


def _tells_assets_apart(table: Table, column: int, when: pd.Series) -> bool:
    """Under an unknown name, an identifier parts repeated times, or changes where one series ends."""
    if table.fields[column] or table.mostly(column, _is_amount):
        return False
    labels = table.cells[column]
    times_repeat = when.dropna().duplicated().mean() > 0.1
    if times_repeat:
        few_labels = labels.nunique() < len(when) / 2
        return few_labels and pd.concat([when, labels], axis=1).duplicated().mean() < 0.05

    price = max(table.columns, key=lambda other: (table.fields[other] in PRICED, other))
    if price == column or not _come_in_stretches(table.samples[column]):
        return False
    undated = when.dtype.kind == "i"
    if undated and labels.value_counts().nunique() == 1:  # simulated paths, all of one length
        return True
    # A new name for one company, or a new regime, leaves the price where it was.
    moves = pd.Series(table.numbers(price), labels.index).pct_change().abs()
    return moves[~labels.duplicated()].median() > BREAK * moves[moves > 0].median()


def _is_amount(cell: str) -> bool:
    """Whether the cell is a number, and not just digits that may be a code."""
    return is_number(cell) and not cell.isdecimal()


def _come_in_stretches(labels: list[str]) -> bool:
    """Whether there are several labels, each on one stretch of several rows."""
    stretches = len(list(groupby(labels)))
    return stretches == len(set(labels)) and 1 < stretches <= len(labels) / 2
