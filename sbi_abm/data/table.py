"""The form that every source takes before anything in it is interpreted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sbi_abm.data.headings import PRICED, parse_heading
from sbi_abm.errors import InputError

MAX_ROWS = 10_000_000
MAX_COLUMNS = 20_000
TEXT = pd.StringDtype("pyarrow")


@dataclass(frozen=True)
class Table:
    cells: pd.DataFrame  # columns 0, 1, ... of text, numbers or times; the index is the row that a message names
    names: list[str]  # "" where a column has none
    title: str = ""  # whatever stands above the header
    separator: str = ","
    notes: tuple[str, ...] = ()

    @cached_property
    def samples(self) -> list[list[str]]:
        """Each column's text on the same rows, spread over the table: enough to tell what it holds."""
        rows = np.unique(np.linspace(0, len(self.cells) - 1, 200).astype(int))
        sample = self.cells.iloc[rows].to_numpy(dtype=object).T
        return [[str(cell).strip() for cell in column] for column in np.where(pd.isna(sample), "", sample)]

    @cached_property
    def prices(self) -> dict[str, int]:
        """The best column of prices of each asset that the names speak of."""
        headings = list(enumerate(map(parse_heading, self.names)))
        return {asset: i for best in reversed(PRICED) for i, (field, asset) in headings if field == best}

    def heading(self, column: int) -> str:
        """What a user calls the column: its name, or else its position from 1."""
        return self.names[column] or str(column + 1)


def check_size(rows: int, columns: int = 1) -> None:
    for count, limit, what in (rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns"):
        if count > limit:
            raise InputError(f"There are {count:,} {what}, and the limit is {limit:,}. Keep only the part you need.")
