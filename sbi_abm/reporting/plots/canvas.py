"""What every figure shares: its panels, its colours, and names that stay text."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure, FigureBase
from numpy.typing import ArrayLike

from sbi_abm.errors import InputError, unknown
from sbi_abm.results.fit import Fit
from sbi_abm.results.tables import cell

# Okabe and Ito's palette. Dashes and markers repeat what colour says, so that a figure survives printing in grey.
BLUE, RED, GREEN, PINK, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
BLACK, GREY, PALE = "#1A1A1A", "#707070", "#DDDDDD"
COLOURS = (BLUE, RED, GREEN, PINK, ORANGE, SKY, BLACK)
DASHES: tuple = ("solid", "dashed", "dashdot", "dotted")
WIDTH, FONT = 7.0, 9  # inches, a journal's text width, and points

Target = Axes | FigureBase | np.ndarray | list | None


def panels(axes: Target, shape: tuple[int, int], size: tuple[float, float], **grid: Any) -> np.ndarray:
    """An array of axes of this shape: the caller's, or new ones."""
    if axes is None:
        import matplotlib.pyplot as plt

        axes = plt.figure()
    if isinstance(axes, Figure):
        axes.set_size_inches(size)
        axes.set_layout_engine("constrained")
    if isinstance(axes, FigureBase):
        axes = axes.subplots(*shape, squeeze=False, **grid)
    given = np.array(axes, object)
    if given.size != shape[0] * shape[1] or not all(isinstance(panel, Axes) for panel in given.flat):
        raise InputError(f"This figure needs {shape[0]} by {shape[1]} axes, as from plt.subplots{shape}, or none.")
    for panel in given.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=FONT - 1)
        for label in (panel.xaxis.label, panel.yaxis.label):
            label.set_fontsize(FONT)
    return given.reshape(shape)


def expect(value: object, kind: type, source: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"Expected a {kind.__name__}, as {source} returns, but got {type(value).__name__}.")


def choose(wanted: Iterable[str] | None, names: Iterable[str]) -> list[str]:
    names = list(names)
    chosen = [wanted] if isinstance(wanted, str) else list(() if wanted is None else wanted)
    for name in chosen:
        if name not in names:
            raise unknown("parameter", name, names)
    return chosen or names


def literal(name: object, width: int | None = None) -> str:
    """Matplotlib would read what lies between dollar signs as mathematics."""
    text = str(name) if width is None else textwrap.fill(str(name), width, max_lines=4)
    return text.replace("$", r"\$")


def legend(panel: Axes, entries: Mapping[str, Any], **options: Any) -> None:
    """Labels are set afterwards, because matplotlib drops those that start with an underscore."""
    made = panel.legend(list(entries.values()), ["-"] * len(entries), frameon=False, fontsize=FONT - 1, **options)
    for text, label in zip(made.get_texts(), entries, strict=True):
        text.set_text(literal(label, 48))


def title(panel: Axes, text: str, width: int = 90, colour: str = BLACK) -> None:
    panel.set_title(literal(text, width), loc="left", fontsize=FONT, color=colour)


def caveat(fit: Fit) -> str:
    """What a figure must say if it is seen without its report."""
    failed = ", ".join(fit.verdict.failed)
    reason = f"Out of reach: {failed}." if failed else f"Note that {'; '.join(fit.verdict.reservations)}."
    return {
        "partial": f"Partial fit: the closest this model gets, not calibrated. {reason}",
        "rejected": f"Rejected: the model cannot produce this data. {reason}",
        "unchecked": "Unchecked: too few simulations to tell whether the model fits.",
    }.get(fit.verdict.status, "")


def warn(panel: Axes, text: str) -> None:
    """Across the top of the figure, unless the caller has a title there."""
    figure = panel.figure
    if text and not figure.get_suptitle():
        width = int(13 * figure.bbox.width / figure.dpi)
        figure.suptitle(literal(text, width), x=0.01, ha="left", fontsize=FONT, color=RED)
    elif text:
        title(panel, text, colour=RED)


def scale(axis: Axis, log: bool, ticks: int = 4) -> None:
    """Plain numbers on either scale, and few of them. Call it once the axis has its limits."""
    panel: Any = axis.axes
    if log:
        panel.set(**{"xscale" if axis is panel.xaxis else "yscale": "log"})
    low, high = sorted(axis.get_view_interval())
    decades = np.log10(high / low) if log else 0
    if decades > 0.8:
        steps = (1, 2, 5) if 3 * decades <= ticks else (1, 3) if 2 * decades <= ticks + 0.5 else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=ticks + 3))
    else:
        axis.set_major_locator(ticker.MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: cell(value) if abs(value) >= 1000 else f"{value:.6g}")


def times(fit: Fit) -> pd.Index:
    frame = fit.observed.frame
    is_dated = frame is not None and isinstance(frame.index, pd.DatetimeIndex)
    return frame.index if frame is not None and is_dated else pd.RangeIndex(fit.task.lengths[0])


def time_label(times: pd.Index) -> str:
    return "date" if isinstance(times, pd.DatetimeIndex) else "period"


def dates(axis: Axis, ticks: int = 11) -> None:
    """Short labels, and at most so many."""
    locator = AutoDateLocator(minticks=ticks // 2, maxticks=ticks)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))


def looks_logarithmic(values: ArrayLike) -> bool:
    """For values that come without their prior: positive, over a wide range, and more symmetric in logs."""
    values = np.asarray(values, float)
    if not np.isfinite(values).any():
        return False
    low, middle, high = np.nanquantile(values, [0.02, 0.5, 0.98])
    return bool(low > 0 and high > 8 * low and middle < (np.sqrt(low * high) + (low + high) / 2) / 2)
