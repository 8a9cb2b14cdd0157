"""How far apart the rows are, and where they are not as evenly spaced as a model takes them to be."""

import numpy as np
import pandas as pd

PERIODS = {"daily": (0.9, 4), "weekly": (5, 9), "monthly": (27, 33), "quarterly": (88, 94), "yearly": (360, 370)}
STRETCH = 21  # rows over which a spacing must hold to be a frequency, and not a holiday
LONGEST_HOLIDAY = 14  # days: markets close for well over a week at the Chinese New Year


def show(when: object) -> str:
    return str(when).removesuffix(" 00:00:00") if isinstance(when, pd.Timestamp) else f"step {when:g}"


def _gaps(index: pd.Index) -> np.ndarray:
    """The days from each row to the next, or the steps where there are no dates."""
    return np.diff(index.values) / (np.timedelta64(1, "D") if index.dtype.kind == "M" else 1)


def spacing(index: pd.Index) -> float:
    """The usual number of days between rows, taken as one where there are no dates."""
    return float(np.median(_gaps(index))) if index.dtype.kind == "M" and len(index) > 1 else 1


def period_of(index: pd.Index) -> str:
    """How often rows in order come: "daily", "weekly", "monthly", "quarterly", "yearly", "5-minute". "" if undated."""
    if index.dtype.kind != "M":
        return ""
    days = spacing(index)
    units = {"day": days, "hour": days * 24, "minute": days * 1440, "second": days * 86_400}
    names = [name for name, (low, high) in PERIODS.items() if low <= days <= high]
    names += [f"{count:.3g}-{unit}" for unit, count in units.items() if count > 0.999]
    return names[0] if names else "sub-second"


def never_closes(index: pd.Index) -> bool:
    """Whether there are rows on all seven days of the week."""
    return index.dtype.kind == "M" and np.bincount(index.day_of_week, minlength=7).min() > len(index) / 10


def find_hole(index: pd.Index) -> str | None:
    """A sentence naming the first place where rows in order skip a period. A market's holidays and nights do not."""
    gaps = _gaps(index)
    if len(gaps) < 2:
        return None
    period = period_of(index)
    usual = np.quantile(gaps, 0.5, method="lower")
    skips = gaps > 1.6 * usual  # a holiday may move a week's row by a few days
    if period == "daily" and not never_closes(index):
        skips = gaps > LONGEST_HOLIDAY
    elif period and usual < 0.9:
        # A session opens on a new day, or at its usual time. Ticks keep to no grid, so they skip nothing.
        opens = pd.Series(index[1:][skips].time)
        recurs = opens.map(opens.value_counts()) > max(1, index.normalize().nunique() / 4)
        overnight = (np.diff(index.normalize()) > pd.Timedelta(0))[skips] & (gaps[skips] > 1 / 6)
        skips[skips] = ~(recurs | (overnight & (not never_closes(index)))) & (np.mean(gaps == usual) > 0.5)
    if not skips.any():
        return None
    i = skips.argmax()
    return f"No row lies between {show(index[i])} and {show(index[i + 1])} in {period or 'numbered'} data."


def filled_weekends(index: pd.DatetimeIndex, still: np.ndarray) -> np.ndarray:
    """A mask of the still rows on days of the week that never move, while the other days do."""
    weekday = index.day_of_week
    rows = np.bincount(weekday, minlength=7)
    closed = ((rows >= 4) & (np.bincount(weekday[still], minlength=7) >= 0.95 * (rows - 1)))[weekday]
    return still & closed & (2 * still[~closed].sum() < (~closed).sum())


def change_of_period(index: pd.DatetimeIndex) -> str | None:
    """A sentence naming where the rows change their pace, as from monthly to daily."""
    gaps = _gaps(index)
    paces = np.median(gaps[: len(gaps) // STRETCH * STRETCH].reshape(-1, STRETCH), axis=1)
    slow = (paces > 4 * paces.min(initial=np.inf)) & (paces > 0.9)  # ticks come at any pace within a day
    if not slow.any():
        return None
    change = STRETCH * np.argmax(slow != slow[0])
    before = period_of(index[change - STRETCH : change])
    return f"The rows change from {before} to {period_of(index[change:][:STRETCH])} near {show(index[change])}."


def long_gaps(index: pd.DatetimeIndex) -> list[str]:
    """A note on gaps longer than both a holiday and five rows, if there are any."""
    gaps = _gaps(index)
    if not (count := np.count_nonzero(gaps > max(5 * spacing(index), LONGEST_HOLIDAY))):
        return []
    which = "a long gap," if count == 1 else f"{count:,} long gaps, the longest"
    return [f"bridged {which} from {show(index[gaps.argmax()])} to {show(index[gaps.argmax() + 1])}, as one step"]
