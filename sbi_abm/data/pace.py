"""How far apart the rows are, and where they are not as evenly spaced as a model takes them to be."""

import numpy as np
import pandas as pd

PERIODS = {"daily": (0.9, 4), "weekly": (5, 9), "monthly": (27, 33), "quarterly": (88, 94), "yearly": (360, 370)}
LONGEST_HOLIDAY = 14  # days: markets close for well over a week at the Chinese New Year


def show(when: object) -> str:
    return str(when).removesuffix(" 00:00:00") if isinstance(when, pd.Timestamp) else f"step {when:g}"


def gaps_of(index: pd.Index) -> np.ndarray:
    """The days from each row to the next, or the steps where there are no dates."""
    return np.diff(index.values) / (np.timedelta64(1, "D") if index.dtype.kind == "M" else 1)


def runs_one_way(values: np.ndarray, share: float) -> bool:
    """Whether the rises outnumber the falls, or the other way round, by this share of all the steps."""
    steps = np.sign(np.diff(values[~pd.isna(values)].astype(float)))
    return bool(steps.any() and abs(steps.sum()) >= share * np.count_nonzero(steps))


def spacing(index: pd.Index) -> float:
    """The usual number of days between rows, taken as one where there are no dates."""
    return float(np.median(gaps_of(index))) if index.dtype.kind == "M" and len(index) > 1 else 1


def period_of(index: pd.Index) -> str:
    """How often rows in order come: "daily", "weekly", "monthly", "quarterly", "yearly", "5-minute". "" if undated."""
    days = spacing(index)
    units = {"day": days, "hour": days * 24, "minute": days * 1440, "second": days * 86_400}
    names = [name for name, (low, high) in PERIODS.items() if low <= days <= high]
    names += [f"{count:.3g}-{unit}" for unit, count in units.items() if count > 0.999]
    return [*names, "sub-second"][0] if index.dtype.kind == "M" else ""


def never_closes(index: pd.Index) -> bool:
    """Whether there are rows on all seven days of the week."""
    return index.dtype.kind == "M" and np.bincount(index.day_of_week, minlength=7).min() > len(index) / 10


def find_hole(index: pd.Index) -> str | None:
    """A sentence naming the first place where rows in order skip a period. A market's holidays and nights do not."""
    gaps = gaps_of(index)
    period = period_of(index)
    usual = np.quantile(gaps, 0.5, method="lower") if len(gaps) else 0
    skips = gaps > 1.6 * usual  # a holiday may move a week's row by a few days
    if period == "daily" and not never_closes(index):
        skips = gaps > LONGEST_HOLIDAY
    elif period and usual < 0.9:
        # Trading resumes on a new day, or at a usual time. Ticks keep to no grid, so they skip nothing.
        days = index.normalize()
        resumes = pd.Series(index - days)[1:].where(skips)
        recurs = resumes.map(resumes.value_counts()).to_numpy() > max(1, days.nunique() / 4)
        skips &= (days[1:] == days[:-1]) & ~recurs & (np.mean(gaps == usual) > 0.5)
    if not skips.any():
        return None
    i = skips.argmax()
    return f"No row lies between {show(index[i])} and {show(index[i + 1])} in {period or 'numbered'} data."
