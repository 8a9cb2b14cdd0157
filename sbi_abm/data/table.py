"""The form that every source takes before anything in it is interpreted."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from sbi_abm.data.headings import parse_heading
from sbi_abm.data.numbers import MISSING, decimal_mark, parse_numbers
from sbi_abm.errors import InputError

MAX_ROWS = 10_000_000
MAX_COLUMNS = 20_000
SAMPLED_ROWS = 200


@dataclass(frozen=True)
class Table:
    """Cells, with the names of their columns. A column goes by its position from 0."""

    cells: pd.DataFrame  # of text, numbers or times; the index is the row that a message names
    names: list[str]  # "" where a column has none
    title: str = ""  # whatever stands above the header
    separator: str = ","
    notes: tuple[str, ...] = ()  # what was left out, for the user

    @property
    def columns(self) -> range:
        return range(len(self.names))

    @cached_property
    def fields(self) -> list[str]:
        """What each column's name says that it holds."""
        return [parse_heading(name).field for name in self.names]

    @cached_property
    def samples(self) -> list[list[str]]:
        """Each column's filled cells on rows spread over the table: enough to tell what it holds."""
        rows = np.unique(np.linspace(0, len(self.cells) - 1, SAMPLED_ROWS).astype(int))
        cells = self.cells.iloc[rows].astype(object).to_numpy(na_value="")
        columns = np.char.strip(cells.astype(str).T).tolist()
        return [[cell for cell in column if not MISSING.fullmatch(cell)] for column in columns]

    def mostly(self, column: int, test: Callable[[str], object]) -> bool:
        """Whether most of the column's filled cells pass the test. An empty column passes any."""
        sample = self.samples[column]
        return not sample or most([bool(test(cell)) for cell in sample])

    def decimal(self, column: int) -> str:
        """The column's decimal mark, or else the table's. "" if neither settles it."""
        return decimal_mark(self.samples[column]) or decimal_mark(chain(*self.samples[:20]))

    def numbers(self, column: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The values in the rows with these labels, NaN wherever there is no number."""
        values = parse_numbers(self.cells[column].loc[rows], self.decimal(column) or ".")
        return np.where(np.isinf(values), np.nan, values)

    def heading(self, column: int) -> str:
        """What a user calls the column: its name if it has one of its own, or else its position from 1."""
        name = self.names[column]
        if name and self.names.count(name) == 1:
            return name
        return str(column + 1)


def most(answers: list[bool]) -> bool:
    """Whether more than half are true."""
    return 2 * sum(answers) > len(answers)


def check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise InputError(f"It is over the limit of {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns. Keep only a part.")
