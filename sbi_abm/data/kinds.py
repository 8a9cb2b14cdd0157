"""Prices or returns, log or simple, percent or decimal: inferred where that is safe, and asked for where it is not."""

import re

import numpy as np
import pandas as pd

from sbi_abm.data.headings import PRICED, names_logs, parse_heading, words
from sbi_abm.data.pace import spacing
from sbi_abm.errors import InputError

RETURNS = ("log-return", "log-return-percent", "simple-return", "simple-return-percent")
PRICES = ("price", "log-price")
LEVELS = ("raw", "volume")
KINDS = (*PRICES, *RETURNS, *LEVELS)
TOTAL_LOSS = {"price": 0, "simple-return": -1, "simple-return-percent": -100}
# A year's volatility. Between the two lie both a pegged currency in percent and a new coin in decimals.
DECIMAL_BELOW = 0.25
PERCENT_ABOVE = 6
VOLUME_SPAN = 250  # rows


def _ask(name: str, problem: str, *kinds: str) -> InputError:
    return InputError(f"{name or 'It'} {problem}. Give kind= or kinds= (--kind): {', '.join(kinds or KINDS)}.")


def infer_kind(series: pd.Series, name: str, title: str, percent_signs: bool) -> str:
    """The kind of a column, from its values oldest first, its name, and the title above its table."""
    field = parse_heading(name).field
    values = series[series != 0].iloc[:100_000]
    # The usual step over the usual spread is about 1.4 for returns, and near 0 for a level that wanders.
    spread = (values - values.median()).abs().median()
    roughness = values.diff().abs().median() / spread if len(values) >= 50 and spread else np.nan
    negative = (values < 0).mean() > (0 if field.endswith("return") else 0.2)
    if negative and not roughness < 0.5 and not (field in PRICED and len(values) < 20):
        return _kind_of_returns(series, name, title, percent_signs)
    named_otherwise = percent_signs or names_logs(name) or (field == "return" and "index" not in words(name))
    gross_returns = abs(values.median() - 1) < 0.01 and values.std() > 0.003
    if negative or named_otherwise or (roughness > 1 and (field not in PRICED or gross_returns)):
        raise _ask(name, "by its name and values is neither plainly prices nor plainly returns")
    return "price"


def _kind_of_returns(series: pd.Series, name: str, title: str, percent_signs: bool) -> str:
    field = parse_heading(name).field
    dated = series.index.dtype.kind == "M"
    days = spacing(series.index)
    yearly = series.std() * np.sqrt((252 if days <= 4 else 365) / days)
    percent = percent_signs or "%" in name or "percent" in words(name)
    if series.std() > 50 or (not percent and re.fullmatch(r"(?:price |net )?(?:change|chg|diff\w*)", words(name))):
        raise _ask(name, "may hold differences of prices, which make no returns")
    if not percent and DECIMAL_BELOW < yearly < PERCENT_ABOVE:
        raise _ask(name, f"has a standard deviation of {series.std():.2g}, and may be in percent or not", *RETURNS)
    unit = "-percent" if percent or yearly >= PERCENT_ABOVE else ""
    if names_logs(name) or re.search(r"\blog\w* returns?\b", words(title)):
        return "log-return" + unit
    published = dated and re.search(r"\breturns?\b", words(title))  # data libraries publish simple returns
    if percent_signs or published or field == "total return" or re.search("simple|pct.change|change %", name.lower()):
        return "simple-return" + unit
    # As this package simulates returns, or reads them: under an asset's name, with every digit.
    if unit and (not dated or (not field and (series != series.round(6)).any())):
        return "log-return-percent"
    raise _ask(name, "holds returns, but nothing says of which sort", "log-return" + unit, "simple-return" + unit)


def to_returns(values: np.ndarray, kind: str) -> np.ndarray:
    """Percent log returns. The first price has none, and gets NaN."""
    if kind in PRICES:
        return 100 * np.diff(np.log(values) if kind == "price" else values, prepend=np.nan)
    if kind.startswith("simple"):
        return 100 * np.log1p(values / -TOTAL_LOSS[kind])
    return 100 * values if kind == "log-return" else values


def relative_volume(volume: pd.Series) -> pd.Series:
    """The log of volume over its exponentially weighted mean so far. A zero counts as the least recent volume."""
    traded = volume.where(volume > 0)
    traded = traded.fillna(traded.rolling(VOLUME_SPAN, min_periods=1).min())
    return np.log(traded / traded.ewm(span=VOLUME_SPAN).mean())
