"""Progress bars: the only thing that the library prints."""

import sys

from tqdm import tqdm


def progress(description: str, total: int, unit: str, initial: int = 0) -> tqdm:
    """A bar on standard error that appears after a second, and only where someone is watching."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(desc=description, total=total, initial=initial, unit=unit, delay=1, leave=False, disable=not watched)
