"""Assets stacked one above another: the column that tells them apart, and the rows of each."""

from itertools import groupby

import numpy as np
import pandas as pd

from sbi_abm.data.headings import IDENTIFIERS, PRICED, parse_heading, words
from sbi_abm.data.numbers import is_missing, parse_numbers, parse_sample
from sbi_abm.data.table import TEXT, Table
from sbi_abm.data.timeline import Timeline

BREAK = 6  # how many times the usual move a price jumps where another asset begins


def find_stacks(
    table: Table, columns: list[int], numeric: list[int], timelines: list[Timeline]
) -> tuple[int | None, dict[str, np.ndarray]]:
    """An identifier is known by its name, by telling repeated times apart, or by changing where the prices break."""
    keys = {words(table.names[i]): i for i in reversed(columns)}
    when = pd.Series(timelines[0].when if timelines else np.arange(len(table.cells))).dropna()
    named = [keys[key] for key in IDENTIFIERS if key in keys]
    repeats = when.duplicated().sum()
    repeating = repeats > 0.1 * len(when)
    labels = [
        i
        for i in columns
        if not parse_heading(table.names[i]).field
        and (
            _in_blocks(table.samples[i], i in numeric)
            or (repeating and (i not in numeric or words(table.names[i]).split()[-1:] in (["id"], ["code"])))
        )
    ]
    values = sorted(set(numeric) - set(labels), key=lambda i: (parse_heading(table.names[i]).field not in PRICED, i))
    for column in named[:1] + labels:
        names = table.cells[column].iloc[when.index].astype(TEXT).str.strip().fillna("").set_axis(when.index)
        codes, spellings = pd.factorize(names)
        codes = pd.factorize(spellings.str.normalize("NFKC").str.casefold())[0][codes]  # aapl is AAPL
        if column in named:
            parts = True
        elif repeating:
            parts = pd.DataFrame({"when": when, "name": codes}).duplicated().sum() < 0.1 * repeats
        else:
            runs = not timelines and len(set(np.bincount(codes))) == 1  # simulated paths of one length
            parts = bool(values) and (runs or _breaks(table.cells[values[0]].iloc[when.index], codes))
        if parts:
            groups = names.groupby(codes, sort=False).indices.values()
            return column, {names.iloc[rows[0]] or "(blank)": when.index.to_numpy()[rows] for rows in groups}
    return None, {}


def _in_blocks(sample: list[str], numeric: bool) -> bool:
    """Whether each value has one stretch of rows to itself. Numbers must count the stretches, as 0, 1, 2 do."""
    cells = [cell for cell in sample if not is_missing(cell)]
    blocks = [cell for cell, _ in groupby(cells)]
    if not 1 < len(blocks) == len(set(blocks)) <= len(cells) / 2:
        return False
    return not numeric or bool((np.diff(parse_sample(blocks)) == 1).all())


def _breaks(cells: pd.Series, codes: np.ndarray) -> bool:
    """A new name for one company, or a new regime, leaves the price where it was."""
    values = parse_numbers(cells)[0]
    known = values > 0
    moves, edges = np.abs(np.diff(np.log(values[known]))), np.diff(codes[known]) != 0
    return bool(edges.any() and moves.any() and np.median(moves[edges]) > BREAK * np.median(moves[moves > 0]))
