"""From the data's past: the fan of forecasts that continue them, and the hidden series beneath them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError
from sbi_abm.forecasting.risk import outcomes
from sbi_abm.moments.series import as_numbers
from sbi_abm.reporting.plots import canvas
from sbi_abm.reporting.plots.canvas import BLACK, BLUE, GREY, WIDTH, Target
from sbi_abm.results.fit import Fit
from sbi_abm.results.tables import cell

FAN = {0.98: 0.12, 0.9: 0.18, 0.5: 0.3}  # each band's share of the paths, and its opacity
HORIZON = 20
PAST = 3  # times the horizon


def fan(fit: Fit, axes: Target = None, *, paths: np.ndarray | None = None) -> np.ndarray:
    """The end of each series, and the bands that hold 50%, 90% and 98% of its forecasts. Returns are summed to a price.

    Args:
        fit: A fit to series.
        axes: Where to draw: a panel for each series.
        paths: From `fit.forecast`; by default 20 periods ahead.

    Returns:
        The panels.

    Example:
        >>> panels = sa.plots.fan(fit)  # doctest: +SKIP
    """
    canvas.expect(fit, Fit, "sa.fit")
    frame = fit.forecaster.frame
    paths = fit.forecast(HORIZON) if paths is None else as_numbers(paths)
    if paths.ndim < 2 or not paths.size or np.prod(paths.shape[2:]) != frame.shape[1]:
        raise InputError(f"Expected paths from this fit's forecast, but got shape {paths.shape}.")
    ahead = np.arange(paths.shape[1] + 1)
    column = canvas.panels(axes, (frame.shape[1], 1), (WIDTH, 1.2 + 1.8 * frame.shape[1]), sharex=True)[:, 0]
    for panel, name, future in zip(column, frame, outcomes(paths, fit.task.kinds).transpose(2, 0, 1), strict=True):
        is_returns = fit.task.kinds[name] == "returns"
        past = frame[name].cumsum() - frame[name].sum() if is_returns else frame[name]
        past = past.to_numpy()[-PAST * max(HORIZON // 2, paths.shape[1]) :]
        future = np.insert(future, 0, past[-1], axis=1)
        entries = {"data": panel.plot(np.arange(1 - len(past), 1), past, color=BLACK, linewidth=1)[0]}
        entries["median"] = panel.plot(ahead, np.median(future, axis=0), color=BLUE, linewidth=1)[0]
        for share, opacity in FAN.items():
            bounds = np.quantile(future, [(1 - share) / 2, (1 + share) / 2], axis=0)
            entries[f"{share:.0%} band"] = panel.fill_between(ahead, *bounds, color=BLUE, alpha=opacity, linewidth=0)
        panel.axvline(0, color=GREY, linewidth=0.5)
        panel.set_ylabel(_label(name, is_returns, "last"))
        panel.margins(x=0)
    is_dated = isinstance(frame.index, pd.DatetimeIndex)
    column[-1].set_xlabel(f"periods after {cell(frame.index[-1]) if is_dated else 'the last row'}")
    column[-1].xaxis.get_major_locator().set_params(integer=True)
    canvas.legend(column[0], entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, columnspacing=1)
    canvas.warn(column[0], canvas.caveat(fit))
    return column


def hidden(fit: Fit, axes: Target = None, *, series: Iterable[str] | None = None) -> np.ndarray:
    """The data, with returns summed to a price, above each hidden series and its 90% band.

    Args:
        fit: A fit to series, of a model that has hidden ones.
        axes: Where to draw: a panel for each series, observed and then hidden.
        series: The hidden series to draw; by default all.

    Returns:
        The panels.

    Example:
        >>> panels = sa.plots.hidden(sa.fit("market", returns))  # doctest: +SKIP
    """
    canvas.expect(fit, Fit, "sa.fit")
    table = fit.hidden(series)
    frame = fit.forecaster.frame
    times = canvas.times(fit)
    names = table.columns[::3]
    count = frame.shape[1] + len(names)
    column = canvas.panels(axes, (count, 1), (WIDTH, 0.7 + 1.25 * count), sharex=True)[:, 0]
    width = 1.0 if len(times) < 1000 else 0.5
    for panel, (name, values) in zip(column, frame.items(), strict=False):
        is_returns = fit.task.kinds[name] == "returns"
        entries = {"data": panel.plot(times, values.cumsum() if is_returns else values, color=BLACK, lw=width)[0]}
        panel.set_ylabel(_label(name, is_returns, "first"))
    for panel, name in zip(column[frame.shape[1] :], names, strict=True):
        bounds = table[f"{name}_low"], table[f"{name}_high"]
        entries["hidden, from the data so far"] = panel.plot(times, table[name], color=BLUE, linewidth=width)[0]
        entries["90% band"] = panel.fill_between(times, *bounds, color=BLUE, alpha=0.25, linewidth=0)
        panel.set_ylabel(canvas.literal(name, 16))
    for panel in column:
        panel.margins(x=0)
    column[-1].set_xlabel(canvas.time_label(times))
    canvas.legend(column[0], entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1)
    canvas.warn(column[0], canvas.caveat(fit))
    return column


def _label(name: str, is_returns: bool, origin: str) -> str:
    if not is_returns:
        return canvas.literal(name, 16)
    return f"log price,\n% from the {origin}" if name == "returns" else canvas.literal(f"{name}, summed", 16)
