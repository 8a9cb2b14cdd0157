"""A quick refusal of work that would not fit in memory."""

import psutil

from sbi_abm.errors import InputError


def require_memory(needed: int, what: str) -> None:
    """Raises unless so many bytes are free. `what` begins the sentence."""
    if needed > 1e8 and needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"{what} need {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. Ask for less."
        )
