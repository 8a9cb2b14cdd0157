"""How far apart the rows are, and where they are not as evenly spaced as a model takes them to be."""

import numpy as np

from sbi_abm.data.timeline import show

FREQUENCIES = {"daily": (0.9, 4), "weekly": (5, 9), "monthly": (27, 33), "quarterly": (88, 94), "yearly": (360, 370)}
STRETCH = 9  # rows over which a spacing must hold to be a frequency, and not a holiday
LONG_ROWS, LONG_DAYS = 5, 14  # a long gap exceeds both


def _gaps(when: np.ndarray) -> np.ndarray:
    return np.diff(when) / np.timedelta64(1, "D")


def spacing(when: np.ndarray) -> float:
    """The usual number of days between rows, taken as one where there are no dates."""
    return float(np.median(_gaps(when))) if when.dtype.kind == "M" and len(when) > 1 else 1


def frequency(days: float) -> str:
    if name := next((name for name, (low, high) in FREQUENCIES.items() if low <= days <= high), None):
        return name
    units = (("day", 1), ("hour", 24), ("minute", 1440), ("second", 86_400))
    unit, count = next(((unit, days * per_day) for unit, per_day in units if days * per_day > 0.999), (None, 0))
    return f"{count:.3g}-{unit}" if unit else "sub-second"


def closed_days(when: np.ndarray, still: np.ndarray) -> np.ndarray:
    """A mask of the still rows on days of the week that never move, while the other days do."""
    weekday = when.astype("datetime64[D]").astype(int) % 7
    rows, stills = np.bincount(weekday, minlength=7), np.bincount(weekday[still], minlength=7)
    closed = ((rows >= 4) & (stills >= 0.95 * (rows - 1)))[weekday]
    return still & closed & (2 * still[~closed].sum() < (~closed).sum())


def unevenness(when: np.ndarray) -> list[str]:
    """Notes on a change of frequency and on long gaps."""
    gaps, notes = _gaps(when), []
    if not len(gaps):
        return []
    usual = np.full(len(gaps), np.median(gaps))
    if count := len(gaps) // STRETCH:
        paces = np.median(gaps[: count * STRETCH].reshape(count, STRETCH), axis=1)
        # Ticks come at any pace, so within a day only a change from daily rows counts.
        slow = (paces > 4 * paces.min()) & (paces > 0.9)
        if slow.any():
            i = int(np.argmax(slow != slow[0]))
            before, after = (frequency(np.median(paces[slow == side])) for side in (slow[0], slow[i]))
            notes.append(
                f"the rows change from {before} to {after} near {show(when[i * STRETCH])}, "
                "so choose one part with start= or end= (--start, --end)"
            )
            usual = np.maximum(usual, paces.max())
    long = gaps > np.maximum(LONG_ROWS * usual, LONG_DAYS)
    if long.any():
        i = int(gaps.argmax())
        which = "a long gap," if long.sum() == 1 else f"{long.sum():,} long gaps, the longest"
        notes.append(f"bridged {which} from {show(when[i])} to {show(when[i + 1])}, as one step")
    return notes
