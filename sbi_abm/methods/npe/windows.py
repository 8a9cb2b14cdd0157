"""Where rolling windows end."""

import re

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError, whole_number

PERIODS = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}


def window_ends(index: pd.Index, window: int, step: int | str | None) -> np.ndarray:
    """Counted from the start, and never in a calendar period that is still open, so that new days change no row."""
    if not isinstance(step, str) or step.isdigit():
        count = 1 if step is None else whole_number("step", int(step) if isinstance(step, str) else step)
        return np.arange(window, len(index) + 1, count)
    if not isinstance(index, pd.DatetimeIndex):
        raise InputError(f"The step {step!r} needs dates, which this series lacks. Give the step as a count.")
    multiple, unit = re.fullmatch(r"([1-9]\d*)?\s*(.*)", step.strip(), re.DOTALL).groups()  # type: ignore[union-attr]
    word = re.sub(r"(ly|s)$", "", unit.lower().replace("daily", "day"))
    try:
        periods = index.tz_localize(None).to_period(
            PERIODS.get(word, re.sub(r"^([MQY])E$", r"\1", unit.upper()) or "?")
        )
    except ValueError:
        raise InputError(
            f"Unknown step {step!r}. Give a count, or one of {', '.join(PERIODS)}, as in '2 weeks'."
        ) from None
    ends = 1 + np.flatnonzero(np.diff(periods.asi8 // int(multiple or 1)))
    if not (ends >= window).any():
        raise InputError(f"No full window of {window:,} ends with a completed {step!r}. Use a shorter window or step.")
    return ends[ends >= window]
