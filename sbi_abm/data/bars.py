"""Recognise open, high, low and close by how they behave, where their names are absent or unknown."""

import numpy as np

from sbi_abm.data.numbers import parse_sample
from sbi_abm.data.table import Table


def close_of_bars(table: Table, columns: list[int]) -> int | None:
    """The close, where the first columns behave as open, high, low and close, whatever they are called."""
    if len(columns) < 4:
        return None
    values = np.array([parse_sample(table.samples[i]) for i in columns[:5]])
    values = values[:, (values[:4] > 0).all(axis=0)]
    first, high, low, close = values[:4]
    inside = (low <= np.minimum(first, close)) & (np.maximum(first, close) <= high) & (high < 2 * low)
    # Four assets can lie in that order by chance, but then two of them do not keep crossing.
    rises = (close > first)[close != first]
    if not (high > low).any() or inside.mean() < 0.95 or np.count_nonzero(np.diff(rises)) < 0.2 * (len(rises) - 5):
        return None
    # An adjusted close comes next, at a ratio to the close that seldom changes.
    if len(values) == 5 and (values[4] > 0).all() and len(close) > 2:
        ratio = np.log(values[4] / close)
        if np.median(np.abs(np.diff(ratio))) < 0.1 * np.median(np.abs(np.diff(np.log(close)))):
            return columns[4]
    return columns[3]
