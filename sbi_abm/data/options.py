"""The options that every reader takes, checked once."""

import codecs
import re
from dataclasses import dataclass
from datetime import date
from typing import TypedDict

import pandas as pd

from sbi_abm.data.pace import show
from sbi_abm.errors import InputError, unknown

Bound = str | int | date | None


class Keywords(TypedDict, total=False):
    start: Bound
    end: Bound
    dayfirst: bool | None
    decimal: str | None
    jumps: str | None
    encoding: str | None


@dataclass(frozen=True)
class Options:
    start: Bound = None
    end: Bound = None
    dayfirst: bool | None = None
    decimal: str | None = None
    jumps: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.jumps not in (None, "keep", "drop"):
            raise unknown("jumps", self.jumps, ("keep", "drop"))
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal= (--decimal) must be '.' or ',', not {self.decimal!r}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise unknown("encoding", self.encoding, ("utf-8", "cp1252", "gb18030", "shift_jis", "...")) from None

    def select(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows from the first instant of `start` to the last of `end`, so that end="2020" takes in that year."""
        if self.start is None and self.end is None:
            return rows
        if rows.index.dtype.kind != "M":
            raise InputError("start= and end= (--start, --end) select by date, but there are no dates.")
        first = rows.index.min()
        last = rows.index.max()
        start = first if self.start is None else _period("start", self.start).start_time
        end = last if self.end is None else _period("end", self.end).end_time
        rows = rows[(start <= rows.index) & (rows.index <= end)]
        if rows.empty:
            raise InputError(f"No row lies between start and end. The dates run from {show(first)} to {show(last)}.")
        return rows


def _period(name: str, bound: Bound) -> pd.Period:
    text = bound.strip() if isinstance(bound, str) else str(bound).removesuffix(" 00:00:00")
    try:
        if not re.match(r"\d{4}|.*[A-Za-z]{3}", text):  # 01/02/2020 is ambiguous
            raise ValueError(text)
        return pd.Period(text)
    except ValueError as error:
        raise InputError(f"{name}= (--{name}) must be a date such as 2020-01-31 or 2020, not {bound!r}.") from error
