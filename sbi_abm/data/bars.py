"""Recognise open, high, low and close by how they behave, in any order and whatever they are called."""

from typing import NamedTuple

import numpy as np

from sbi_abm.data.table import Table


class Bars(NamedTuple):
    columns: list[int]  # all four
    open: int
    close: int


def find_bars(table: Table, columns: list[int], rows: np.ndarray) -> Bars | None:
    """Four neighbours among the first columns, if two of them always enclose the others. `rows` are oldest first."""
    leading = np.array([table.numbers(i, rows) for i in columns[:7]] if len(columns) >= 4 else [])
    for start in range(len(leading) - 3):
        four = columns[start : start + 4]
        values = leading[start : start + 4]
        values = values[:, (values > 0).all(axis=0) & (np.ptp(values, axis=0) > 0)]
        low, *inner, high = np.argsort(values.sum(axis=1))
        first, second = sorted(inner)
        encloses = (values[low] == values.min(axis=0)) & (values[high] == values.max(axis=0))
        # Four assets can lie like that by chance, but then two of them do not keep crossing.
        crossings = np.count_nonzero(np.diff(np.sign(values[first] - values[second])))
        if crossings < max(0.2 * len(encloses), 1) or encloses.mean() < 0.95:
            continue
        # A day opens near where the last one closed.
        if_first_opens = np.abs(values[first, 1:] - values[second, :-1]).mean()
        if_second_opens = np.abs(values[second, 1:] - values[first, :-1]).mean()
        if if_second_opens < 0.8 * if_first_opens:
            return Bars(four, open=four[second], close=four[first])
        if if_first_opens < 0.8 * if_second_opens or (high, low) == (1, 2):  # or else, the customary order
            return Bars(four, open=four[first], close=four[second])
    return None
