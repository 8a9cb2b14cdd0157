"""Prices or returns, log or simple, percent or decimal: inferred where that is safe, and asked for where it is not."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sbi_abm.data.digits import kind_by_digits
from sbi_abm.data.headings import PRICED, names_logs, parse_heading, words
from sbi_abm.data.kinds import KINDS, RETURNS
from sbi_abm.data.pace import is_dated, spacing
from sbi_abm.errors import InputError

# A year's volatility. Between the two lie both a pegged currency in percent and a new coin in decimals.
DECIMAL_BELOW = 0.25
PERCENT_ABOVE = 6
SAYS_DIFFERENCE = r"(?:price |net )?(?:change|chg|diff\w*)"
SAYS_DECIMAL = r"\b(?:decimal|fraction)s?\b"
SAYS_SIMPLE = "(?i)simple|pct.change|change %"
SAYS_RETURNS = r"\breturns?\b"
SAYS_LOG_RETURNS = r"\blog\w* returns?\b"


@dataclass(frozen=True)
class Column:
    """All that there is to tell a column's kind by."""

    values: pd.Series  # oldest first, with no gaps
    name: str
    title: str  # above its table
    has_percent_signs: bool

    @property
    def field(self) -> str:
        return parse_heading(self.name).field

    @cached_property
    def kind_by_digits(self) -> str | None:
        return kind_by_digits(self.values.to_numpy())

    def question(self, problem: str, *kinds: str) -> InputError:
        choices = ", ".join(kinds or KINDS)
        return InputError(f"{self.name or 'It'} {problem}. Give kind= or kinds= (--kind): {choices}.")


def infer_kind(column: Column) -> str:
    """One of KINDS, or else an error that asks for it."""
    values = column.values[column.values != 0].iloc[:100_000]
    roughness = _roughness(values)
    named_as_prices = column.field in PRICED
    often_negative = (values < 0).mean() > (0 if column.field.endswith("return") else 0.2)
    wanders = roughness < 0.5
    too_few_to_overrule_name = named_as_prices and len(values) < 20
    if often_negative and not wanders and not too_few_to_overrule_name:
        return _kind_of_returns(column)

    like_gross_returns = abs(values.median() - 1) < 0.01 and values.std() > 0.003
    too_rough = roughness > 1 and (like_gross_returns or not named_as_prices)
    if often_negative or too_rough or _is_labelled_as_no_price(column):
        raise column.question("by its name and values is neither plainly prices nor plainly returns")
    return "price"


def _roughness(values: pd.Series) -> float:
    """The usual step over the usual spread: about 1.4 for returns, near 0 for a level, and NaN for too few values."""
    spread = (values - values.median()).abs().median()
    if len(values) < 50 or not spread:
        return np.nan
    return values.diff().abs().median() / spread


def _is_labelled_as_no_price(column: Column) -> bool:
    """The returns of cash are positive and wander, so only their label tells them from prices."""
    title = words(column.title)
    titled_as_returns = re.search(SAYS_RETURNS, title) and not re.search("index|indices|price", title)
    if titled_as_returns and not column.field:
        return True
    named_as_returns = column.field == "return" and "index" not in words(column.name)
    return named_as_returns or names_logs(column.name) or column.has_percent_signs


def _kind_of_returns(column: Column) -> str:
    in_percent = _in_percent(column)
    log = "log-return-percent" if in_percent else "log-return"
    simple = "simple-return-percent" if in_percent else "simple-return"
    title = words(column.title)
    dated = is_dated(column.values.index)
    if names_logs(column.name) or re.search(SAYS_LOG_RETURNS, title):
        return log
    published = dated and re.search(SAYS_RETURNS, title)  # data libraries publish simple returns
    named_as_simple = column.field == "total return" or re.search(SAYS_SIMPLE, column.name)
    if published or named_as_simple or column.has_percent_signs:
        return simple
    if not column.field or not dated:
        if column.kind_by_digits:
            return log if column.kind_by_digits.startswith("log") else simple
        is_unrounded = (column.values != column.values.round(6)).any()
        if in_percent and (is_unrounded or not dated):  # as this package reads returns, or simulates them
            return log
    raise column.question("holds returns, but nothing says of which sort", log, simple)


def _in_percent(column: Column) -> bool:
    name = words(column.name)
    says_percent = column.has_percent_signs or "%" in column.name or "percent" in name
    deviation = column.values.std()
    if deviation > 50 or (re.fullmatch(SAYS_DIFFERENCE, name) and not says_percent):
        raise column.question("may hold differences of prices, which make no returns")
    volatility = deviation * np.sqrt(_rows_per_year(column.values.index))
    if says_percent or volatility >= PERCENT_ABOVE:
        return True
    if re.search(SAYS_DECIMAL, name):
        return False
    if column.kind_by_digits in ("log-return-percent", "simple-return-percent"):
        return True
    if volatility <= DECIMAL_BELOW:
        return False
    raise column.question(f"has a standard deviation of {deviation:.2g}, and may be in percent or not", *RETURNS)


def _rows_per_year(index: pd.Index) -> float:
    days = spacing(index)
    days_per_year = 252 if days <= 4 else 365  # daily rows skip weekends and holidays
    return days_per_year / days
