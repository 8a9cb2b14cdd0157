"""How far apart the rows are, and where they are not as evenly spaced as a model takes them to be."""

import numpy as np
import pandas as pd

# The fewest and the most days that usually lie between two rows.
PERIODS = {"daily": (0.9, 4), "weekly": (5, 9), "monthly": (27, 33), "quarterly": (88, 94), "yearly": (360, 370)}
UNITS_PER_DAY = {"day": 1, "hour": 24, "minute": 1440, "second": 86_400}
INTRADAY = 0.9  # days: a shorter spacing than this
LONGEST_HOLIDAY = 14  # days: markets close for well over a week at the Chinese New Year


def is_dated(values: pd.Index | pd.Series) -> bool:
    return values.dtype.kind == "M"


def show(when: pd.Timestamp | float) -> str:
    """A row's time or step, as messages give it."""
    if isinstance(when, pd.Timestamp):
        return str(when).removesuffix(" 00:00:00")
    return f"step {when:g}"


def gaps_of(index: pd.Index) -> np.ndarray:
    """The days from each row to the next, or the steps where there are no dates."""
    unit = np.timedelta64(1, "D") if is_dated(index) else 1
    return np.diff(index.values) / unit


def runs_one_way(values: np.ndarray, share: float) -> bool:
    """Whether the rises outnumber the falls, or the other way round, by this share of all the steps."""
    known = values[~pd.isna(values)].astype(float)
    directions = np.sign(np.diff(known))
    moves = np.count_nonzero(directions)
    return bool(moves and abs(directions.sum()) >= share * moves)


def spacing(index: pd.Index) -> float:
    """The usual number of days between rows, taken as one where there are no dates."""
    if not is_dated(index) or len(index) < 2:
        return 1
    return float(np.median(gaps_of(index)))


def period_of(index: pd.Index) -> str:
    """How often rows in order come: "daily", "weekly", "monthly", "quarterly", "yearly", "5-minute". "" if undated."""
    if not is_dated(index):
        return ""
    days = spacing(index)
    for name, (fewest, most) in PERIODS.items():
        if fewest <= days <= most:
            return name
    for unit, per_day in UNITS_PER_DAY.items():
        if days * per_day > 0.999:
            return f"{days * per_day:.3g}-{unit}"
    return "sub-second"


def never_closes(index: pd.Index) -> bool:
    """Whether there are rows on all seven days of the week."""
    return is_dated(index) and np.bincount(index.day_of_week, minlength=7).min() > len(index) / 10


def find_hole(index: pd.Index) -> str | None:
    """A sentence naming the first place where rows in order skip a period. A market's holidays and nights do not."""
    if len(index) < 2:
        return None
    gaps = gaps_of(index)
    period = period_of(index)
    usual = np.quantile(gaps, 0.5, method="lower")
    skips = gaps > 1.6 * usual  # a holiday may move a week's row by a few days
    if period == "daily" and not never_closes(index):
        skips = gaps > LONGEST_HOLIDAY
    elif period and usual < INTRADAY:
        if np.mean(gaps == usual) <= 0.5:  # ticks keep to no grid, so they skip nothing
            return None
        skips &= ~_are_breaks(index, skips)
    if not skips.any():
        return None
    first = skips.argmax()
    return f"No row lies between {show(index[first])} and {show(index[first + 1])} in {period or 'numbered'} data."


def _are_breaks(index: pd.DatetimeIndex, skips: np.ndarray) -> np.ndarray:
    """A mask of the gaps after which trading resumes on a new day, or at a time at which it often does."""
    days = index.normalize()
    overnight = days[1:] != days[:-1]
    resumes_at = pd.Series(index - days)[1:].where(skips)
    occurrences = resumes_at.map(resumes_at.value_counts()).to_numpy()
    return overnight | (occurrences > max(1, days.nunique() / 4))
