"""Assets stacked one above another: the columns that tell them apart, and the rows of each."""

from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from sbi_abm.data.headings import PRICED, parse_heading, words
from sbi_abm.data.table import TEXT, Table

IDENTIFIERS = ("permno", "gvkey", "isin", "ticker", "symbol", "tic", "ric", "cusip", "ts code", "asset")
BREAK = 6  # how many times the usual move a price jumps where another asset begins


class Stack(NamedTuple):
    names: list[str]  # what it is called, then what else its rows call it: a ticker beside a number
    rows: np.ndarray | slice  # positions in the table


def find_stacks(table: Table, free: list[int], numeric: list[int], when: np.ndarray | None) -> tuple[list, list[Stack]]:
    """The columns of identifiers, and the stacks. A table of one asset is one stack."""
    named = [i for key in IDENTIFIERS for i in free if words(table.names[i]) == key]
    times = pd.Series(np.arange(len(table.cells)) if when is None else when).dropna()
    unknown = [i for i in free if not parse_heading(table.names[i]).field and i not in named]
    repeats = times.duplicated().sum() if unknown else 0
    prices = sorted(numeric, key=lambda i: parse_heading(table.names[i]).field not in PRICED)

    def text(column: int) -> pd.Series:
        return table.cells[column].reset_index(drop=True)[times.index].astype(TEXT).str.strip().fillna("")

    def tells_apart(column: int) -> bool:
        """Under an unknown name, an identifier parts repeated times, or changes where one series ends."""
        if repeats > 0.1 * len(times):
            is_label = column not in numeric or len(set(table.samples[column])) <= len(times) / times.nunique()
            is_label = is_label or words(table.names[column]).endswith((" id", "code"))
            return is_label and pd.concat([times, text(column)], axis=1).duplicated().sum() < 0.1 * repeats
        price = next((i for i in prices if i != column), None)
        if price is None or not _in_blocks(table.samples[column], column in numeric):
            return False
        codes = pd.factorize(text(column))[0]
        equal_paths = when is None and len(set(np.bincount(codes))) == 1
        return equal_paths or _breaks(table.numbers(price)[times.index], codes)

    identifiers = named or [i for i in unknown if tells_apart(i)][:1]
    if not identifiers:
        return [], [Stack([], slice(None))]
    cells = pd.concat(map(text, identifiers), axis=1)
    groups = cells.groupby(cells[identifiers[0]].str.casefold(), sort=False).groups.values()  # aapl is AAPL
    return identifiers, [Stack([*pd.unique(cells.loc[rows].to_numpy().ravel("F"))], rows.to_numpy()) for rows in groups]


def _in_blocks(sample: list[str], numeric: bool) -> bool:
    """Whether each value has one stretch of rows to itself. Numbers must count the stretches, as 0, 1, 2 do."""
    blocks = [cell for cell, _ in groupby(sample)]
    if not 1 < len(blocks) == len(set(blocks)) <= len(sample) / 2:
        return False
    return not numeric or bool((np.diff(pd.to_numeric(blocks, errors="coerce")) == 1).all())


def _breaks(prices: np.ndarray, codes: np.ndarray) -> bool:
    """A new name for one company, or a new regime, leaves the price where it was."""
    moves = np.abs(np.diff(np.log(prices[prices > 0])))
    edges = np.diff(codes[prices > 0]) != 0
    return bool(edges.any() and moves.any() and np.median(moves[edges]) > BREAK * np.median(moves[moves > 0]))
