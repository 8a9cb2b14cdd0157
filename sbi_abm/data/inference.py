"""Prices or returns, log or simple, percent or decimal: inferred where that is safe, and asked for where it is not."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbi_abm.data.headings import PRICED, names_logs, parse_heading, words
from sbi_abm.data.kinds import KINDS, RETURNS
from sbi_abm.data.pace import is_dated, spacing
from sbi_abm.errors import InputError

# A year's volatility. Between the two lie both a pegged currency in percent and a new coin in decimals.
DECIMAL_BELOW = 0.25
PERCENT_ABOVE = 6
SAYS_DIFFERENCE = r"(?:price |net )?(?:change|chg|diff\w*)"


@dataclass(frozen=True)
class Clues:
    """All that there is to tell a column's kind by."""

    values: pd.Series  # oldest first, with no gaps
    name: str
    title: str  # above its table
    has_percent_signs: bool

    @property
    def field(self) -> str:
        return parse_heading(self.name).field

    def question(self, problem: str, *kinds: str) -> InputError:
        choices = ", ".join(kinds or KINDS)
        return InputError(f"{self.name or 'It'} {problem}. Give kind= or kinds= (--kind): {choices}.")


def infer_kind(column: Clues) -> str:
    """One of KINDS, or else an error that asks for it."""
    values = column.values[column.values != 0].iloc[:100_000]
    roughness = _roughness(values)
    named_as_prices = column.field in PRICED
    negative = (values < 0).mean() > (0 if column.field.endswith("return") else 0.2)
    wanders = roughness < 0.5
    too_few_to_overrule_name = named_as_prices and len(values) < 20
    if negative and not wanders and not too_few_to_overrule_name:
        return _kind_of_returns(column)

    named_as_returns = column.field == "return" and "index" not in words(column.name)
    labelled_otherwise = named_as_returns or names_logs(column.name) or column.has_percent_signs
    like_gross_returns = abs(values.median() - 1) < 0.01 and values.std() > 0.003
    too_rough = roughness > 1 and (like_gross_returns or not named_as_prices)
    if negative or labelled_otherwise or too_rough:
        raise column.question("by its name and values is neither plainly prices nor plainly returns")
    return "price"


def _roughness(values: pd.Series) -> float:
    """The usual step over the usual spread: about 1.4 for returns, near 0 for a level, and NaN for too few values."""
    spread = (values - values.median()).abs().median()
    if len(values) < 50 or not spread:
        return np.nan
    return values.diff().abs().median() / spread


def _kind_of_returns(column: Clues) -> str:
    unit = "-percent" if _in_percent(column) else ""
    log = "log-return" + unit
    simple = "simple-return" + unit
    title = words(column.title)
    dated = is_dated(column.values.index)
    if names_logs(column.name) or re.search(r"\blog\w* returns?\b", title):
        return log
    named_as_simple = column.field == "total return" or re.search("simple|pct.change|change %", column.name.lower())
    published = dated and re.search(r"\breturns?\b", title)  # data libraries publish simple returns
    if named_as_simple or published or column.has_percent_signs:
        return simple
    # As this package simulates returns, or reads them: under an asset's name, with every digit.
    unrounded = (column.values != column.values.round(6)).any()
    if unit and (not dated or (not column.field and unrounded)):
        return log
    raise column.question("holds returns, but nothing says of which sort", log, simple)


def _in_percent(column: Clues) -> bool:
    says_percent = column.has_percent_signs or "%" in column.name or "percent" in words(column.name)
    deviation = column.values.std()
    if deviation > 50 or (not says_percent and re.fullmatch(SAYS_DIFFERENCE, words(column.name))):
        raise column.question("may hold differences of prices, which make no returns")
    volatility = deviation * np.sqrt(_rows_per_year(column.values.index))
    if says_percent or volatility >= PERCENT_ABOVE:
        return True
    if volatility > DECIMAL_BELOW:
        raise column.question(f"has a standard deviation of {deviation:.2g}, and may be in percent or not", *RETURNS)
    return False


def _rows_per_year(index: pd.Index) -> float:
    days = spacing(index)
    days_per_year = 252 if days <= 4 else 365  # daily rows skip weekends and holidays
    return days_per_year / days
