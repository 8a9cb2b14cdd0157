"""Prices or returns, log or simple, percent or decimal: inferred where that is safe, and asked for where it is not."""

import re

import numpy as np

from sbi_abm.data.headings import PRICED, names_logs, parse_heading, words
from sbi_abm.errors import InputError

RETURNS = ("log-return", "log-return-percent", "simple-return", "simple-return-percent")
LEVELS = ("price", "log-price")
KINDS = (*LEVELS, *RETURNS, "raw")
# CRSP's prices are negated where they are the midpoint of bid and ask.
CRSP_PRICES = ("prc", "altprc", "dlyprc", "mthprc")
CRSP_CODES = (-44, -55, -66, -77, -88, -99)
MISSING_CODES = (-99.99, -999, -9999)
# A year's volatility below 1 is not in percent, and one above 2.5 is not a decimal.
DECIMAL_BELOW, PERCENT_ABOVE = 1.0, 2.5
UNDATED_DECIMAL_BELOW = 0.4  # rows with no dates may be minutes, whose percent returns are as small


def _ask(problem: str, *kinds: str) -> InputError:
    return InputError(f"{problem} Give kind= (--kind): {', '.join(kinds or KINDS)}.")


def _roughness(values: np.ndarray) -> float:
    """The usual step over the usual spread: about 1.4 for returns, and near 0 for a level that wanders."""
    values = values[values != 0]
    spread = np.median(np.abs(values - np.median(values))) if len(values) >= 50 else 0
    return float(np.median(np.abs(np.diff(values))) / spread) if spread else np.nan


def infer_kind(values: np.ndarray, name: str, *, title: str, percent_signs: bool, days: float, dated: bool) -> str:
    """The kind of a column, oldest first. `days` is the usual time between its rows."""
    key, field = words(name), parse_heading(name).field
    log = names_logs(name)
    negative = (values < 0).sum() / max(np.count_nonzero(values), 1)
    rough = _roughness(values)
    priced = field in PRICED
    returns = (negative > 0.2 and not (priced and len(values) < 20)) or (negative > 0 and field.endswith("return"))
    if log and (rough < 0.5 or (priced and not returns)):
        raise _ask("The name and the values suggest logs of prices; log-price takes natural logs.", *LEVELS, "raw")
    if not returns:
        if percent_signs or log or (field == "return" and "index" not in key) or (rough > 1 and not priced):
            raise _ask("The values are mostly positive, but do not look like prices.")
        if rough > 1 and abs(np.median(values) - 1) < 0.01 and values.std() > 0.003:
            raise _ask("The values scatter around 1, like gross returns. If they are, subtract 1.")
        return "price"
    if rough < 0.5:
        raise _ask("The values wander like a level, but are often negative, so they are neither prices nor returns.")

    yearly = values.std() * np.sqrt(252 / days if days <= 4 else 365 / days)
    if percent_signs or yearly > PERCENT_ABOVE or "%" in name or "percent" in key:
        unit = "-percent"
    elif yearly < (DECIMAL_BELOW if dated else UNDATED_DECIMAL_BELOW):
        unit = ""
    else:
        raise _ask(
            f"These returns, with a standard deviation of {values.std():.2g}, may be in percent or not.",
            *RETURNS,
            "raw",
        )
    if values.std() > 50:
        raise _ask(f"With a standard deviation of {values.std():.3g}, the values are too large for returns.")
    if log or re.search(r"\blog\w* returns?\b", words(title)):
        return "log-return" + unit
    published = dated and re.search(r"\breturns?\b", words(title))  # data libraries publish simple returns
    if percent_signs or published or field == "total return" or re.search("simple|pct change|change %", name.lower()):
        return "simple-return" + unit
    if unit and not (dated and field):  # as this package returns and simulates them
        return "log-return-percent"
    raise _ask(
        "These are returns, but nothing says whether log or simple.", "log-return" + unit, "simple-return" + unit
    )


def kind_from_prices(values: np.ndarray, prices: np.ndarray) -> str | None:
    """The kind under which returns match the prices beside them, if one clearly does."""
    with np.errstate(all="ignore"):
        moves = to_returns(np.abs(prices), "price")
        known = np.flatnonzero(np.isfinite(moves))
        if len(known) < 10:
            return None
        # Log and simple returns differ by more than rounding only on the largest moves.
        large = known[np.argsort(np.abs(moves[known]))[-max(len(known) // 20, 5) :]]
        errors = {kind: np.median(np.abs(to_returns(values[1:][large], kind) / moves[large] - 1)) for kind in RETURNS}
    best, second, *_ = sorted(RETURNS, key=lambda kind: np.nan_to_num(errors[kind], nan=np.inf))
    return best if errors[best] < min(0.05, errors[second] / 2) else None


def lower_bound(kind: str) -> float:
    """The value at which all is lost, so that there is no log return."""
    return {"price": 0, "simple-return": -1, "simple-return-percent": -100}.get(kind, -np.inf)


def to_returns(values: np.ndarray, kind: str) -> np.ndarray:
    """Percent log returns: one fewer than there are prices."""
    if kind == "price":
        return 100 * np.diff(np.log(values))
    if kind == "log-price":
        return 100 * np.diff(values)
    if kind.startswith("simple"):
        return 100 * np.log1p(values / -lower_bound(kind))
    return 100 * values if kind == "log-return" else values
