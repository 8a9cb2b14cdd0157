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


def _ask(problem: str, *kinds: str) -> InputError:
    return InputError(f"{problem} Give kind= (kinds= in read_series; --kind): {', '.join(kinds or KINDS)}.")


def _roughness(values: np.ndarray) -> float:
    """The usual step over the usual spread: about 1.4 for returns, and near 0 for a level that wanders."""
    values = values[values != 0][:100_000]
    spread = np.median(np.abs(values - np.median(values))) if len(values) >= 50 else 0
    return float(np.median(np.abs(np.diff(values))) / spread) if spread else np.nan


def infer_kind(series: pd.Series, name: str, title: str, percent_signs: bool) -> str:
    """The kind of a column, from its values oldest first, its name, and the title above its table."""
    values = series.to_numpy()
    field = parse_heading(name).field
    priced = field in PRICED
    negative = (values < 0).sum() / max(np.count_nonzero(values), 1)
    returns = (negative > 0.2 and not (priced and len(values) < 20)) or (negative > 0 and field.endswith("return"))
    rough = _roughness(values)
    if names_logs(name) and (rough < 0.5 or (priced and not returns)):
        raise _ask("The name and the values suggest logs of prices; log-price takes natural logs.", *PRICES, "raw")
    if returns and rough < 0.5:
        raise _ask("The values wander like a level, but are often negative, so they are neither prices nor returns.")
    if returns:
        return _kind_of_returns(series, name, title, percent_signs)
    if percent_signs or names_logs(name) or (field == "return" and "index" not in words(name)):
        raise _ask("The name suggests returns, but the values are mostly positive.")
    if rough > 1 and (not priced or (abs(np.median(values) - 1) < 0.01 and values.std() > 0.003)):
        raise _ask("The values are mostly positive, but do not wander as prices do. From gross returns, subtract 1.")
    return "price"


def _kind_of_returns(series: pd.Series, name: str, title: str, percent_signs: bool) -> str:
    days = spacing(series.index)
    yearly = series.std() * np.sqrt((252 if days <= 4 else 365) / days)
    percent = percent_signs or "%" in name or "percent" in words(name)
    if series.std() > 50 or (not percent and re.fullmatch(r"(?:price |net )?(?:change|chg|diff\w*)", words(name))):
        raise _ask("The values may be differences of prices, which make no returns.")
    if not percent and DECIMAL_BELOW < yearly < PERCENT_ABOVE:
        raise _ask(f"These returns, with a standard deviation of {series.std():.2g}, may be in percent or not.")
    unit = "-percent" if percent or yearly >= PERCENT_ABOVE else ""
    field = parse_heading(name).field
    dated = series.index.dtype.kind == "M"
    if names_logs(name) or re.search(r"\blog\w* returns?\b", words(title)):
        return "log-return" + unit
    published = dated and re.search(r"\breturns?\b", words(title))  # data libraries publish simple returns
    if percent_signs or published or field == "total return" or re.search("simple|pct.change|change %", name.lower()):
        return "simple-return" + unit
    # As this package simulates returns, or reads them: under an asset's name, with every digit.
    if unit and (not dated or (not field and (series != series.round(6)).any())):
        return "log-return-percent"
    raise _ask(
        "These are returns, but nothing says whether log or simple.", "log-return" + unit, "simple-return" + unit
    )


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
