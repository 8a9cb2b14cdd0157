"""The form that every source takes before anything in it is interpreted."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sbi_abm.data.numbers import is_missing, parse_numbers
from sbi_abm.errors import InputError

MAX_ROWS = 10_000_000
MAX_COLUMNS = 20_000
TEXT = pd.StringDtype("pyarrow")


@dataclass(frozen=True)
class Table:
    cells: pd.DataFrame  # columns 0, 1, ... of text, numbers or times; the index is the row that a message names
    names: list[str]  # "" where a column has none
    title: str = ""  # whatever stands above the header
    decimal: str | None = "."  # the mark for a column whose own cells, such as 1,234, leave it open
    notes: tuple[str, ...] = ()

    @cached_property
    def samples(self) -> list[list[str]]:
        """Each column's filled cells on rows spread over the table: enough to tell what it holds."""
        rows = np.unique(np.linspace(0, len(self.cells) - 1, 200).astype(int))
        columns = self.cells.iloc[rows].to_numpy(dtype=object, na_value="").T
        return [[text for cell in column if not is_missing(text := str(cell).strip())] for column in columns]

    def mostly(self, column: int, test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(cell)) for cell in self.samples[column]) > len(self.samples[column])

    def numbers(self, column: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The values in the rows with these labels, NaN wherever there is no number."""
        values = parse_numbers(self.cells[column].loc[rows], usual=self.decimal or ".")
        return np.where(np.isinf(values), np.nan, values)

    def heading(self, column: int) -> str:
        """What a user calls the column: its name, or else its position from 1."""
        return self.names[column] or str(column + 1)


def check_size(rows: int, columns: int = 1) -> None:
    for count, limit, what in (rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns"):
        if count > limit:
            raise InputError(f"There are {count:,} {what}, and the limit is {limit:,}. Keep only the part you need.")
