"""The table of `fit_many`: parameters through time, or asset by asset."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from sbi_abm.errors import InputError
from sbi_abm.reporting.plots import canvas
from sbi_abm.reporting.plots.canvas import BLACK, BLUE, GREY, ORANGE, PALE, WIDTH, Target

VERDICTS = {"consistent": PALE, "unchecked": GREY, "partial": ORANGE, "rejected": BLACK}
HOLLOW: dict = {"marker": "o", "markerfacecolor": "white", "markersize": 3, "markeredgewidth": 0.7, "linestyle": ""}
MOST_ASSETS = 4  # on one time axis
MOST_MARKS = 40  # beyond this, lines at the breaks would hide the estimates; the strip still has them all


def parameters_of(table: object) -> list[str]:
    """The parameters in a table from `fit_many`; none for anything else."""
    if not isinstance(table, pd.DataFrame) or not {"asset", "end", "verdict", "comparable"} <= set(table):
        return []
    return [name for name in table if f"{name}_low" in table and f"{name}_high" in table]


def rolling(table: pd.DataFrame, axes: Target = None, *, parameters: Iterable[str] | None = None) -> np.ndarray:
    """A panel for each parameter through time, below a strip of verdicts; with one row an asset, a panel for each.

    A line breaks wherever other moments are set aside than before, since that alone can move the estimate.

    Args:
        table: From `posterior.fit_many`.
        axes: Where to draw: as many axes as there are panels, or an empty figure. By default a new figure.
        parameters: Those to draw; by default all.

    Returns:
        The panels.

    Example:
        >>> table = posterior.fit_many(returns, window=500, step=250)
        >>> panels = sa.plots.rolling(table, parameters=["sigma"])
    """
    if not parameters_of(table) or table.empty:
        raise InputError("Expected the table that fit_many returns, with at least one row.")
    names = canvas.choose(parameters, parameters_of(table))
    if table[names].isna().all(axis=None):
        raise InputError("Every row was rejected, so there is no estimate to draw. The column `note` may say why.")
    return (_by_asset if table["asset"].is_unique else _through_time)(table, names, axes)


def _through_time(table: pd.DataFrame, names: list[str], axes: Target) -> np.ndarray:
    assets = dict(list(table.dropna(subset="end").groupby("asset", sort=False)))
    if len(assets) > MOST_ASSETS:
        raise InputError(f"{len(assets)} assets are too many for one time axis. Select up to {MOST_ASSETS} by `asset`.")
    heights = [0.25 * len(assets), *[1.0] * len(names)]
    column = canvas.panels(axes, (len(heights), 1), (WIDTH, 1.3 + sum(heights)), sharex=True, height_ratios=heights)
    strip, *others = column[:, 0]
    entries: dict[str, Any] = {}
    for lane, ((asset, rows), colour) in enumerate(zip(assets.items(), canvas.COLOURS, strict=False)):
        ends = rows["end"].infer_objects()
        ends = pd.to_datetime(ends) if pd.api.types.is_string_dtype(ends) else ends  # as a CSV gives it back
        rows = rows.assign(end=ends.dt.tz_localize(None) if ends.dtype.kind == "M" else ends)
        changes = rows["end"][~rows["comparable"] & (rows["verdict"] != "rejected")]
        entries[f"{asset}: median and interval"] = Line2D([], [], color=colour, linestyle=canvas.DASHES[lane])
        _verdicts(strip, rows, lane)
        strip.plot(changes, np.full(len(changes), lane - 0.4), "v", color=BLACK, markersize=3)
        for panel, name in zip(others, names, strict=True):
            _trace(panel, rows, name, colour, canvas.DASHES[lane])
            for change in changes if len(changes) <= MOST_MARKS and len(assets) == 1 else ():
                panel.axvline(change, color=GREY, linewidth=0.5, linestyle="dotted")

    entries |= {
        status: Patch(color=colour) for status, colour in VERDICTS.items() if (table["verdict"] == status).any()
    }
    if (table["verdict"] == "partial").any():
        entries["partial: not calibrated"] = (entries.pop("partial"), Line2D([], [], color=BLACK, **HOLLOW))
        entries["other moments set aside: not comparable"] = Line2D([], [], color=BLACK, marker="v", ms=4, ls="")
    strip.set_yticks(range(len(assets)), [canvas.literal(asset, 18) for asset in assets])
    strip.set_ylim(len(assets) - 0.5, -0.7)
    strip.spines[:].set_visible(False)
    strip.tick_params(length=0)
    strip.margins(x=0.01)
    canvas.legend(strip, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, columnspacing=1)
    for panel, name in zip(others, names, strict=True):
        panel.margins(x=0.01)
        panel.set_ylabel(canvas.literal(name, 14))
        canvas.scale(panel.yaxis, canvas.looks_logarithmic(table[name]))
    if ends.dtype.kind == "M":
        canvas.dates(others[-1].xaxis)
    others[-1].set_xlabel("end of the window")
    strip.figure.align_ylabels(others)
    return column[:, 0]


def _verdicts(strip: Axes, rows: pd.DataFrame, lane: int) -> None:
    """Each window's verdict fills the time around its end."""
    ends = rows["end"].to_numpy()
    edges = np.concatenate([ends[:1], ends[:-1] + np.diff(ends) / 2, ends[-1:]])
    for status, colour in VERDICTS.items():
        chosen = (rows["verdict"] == status).to_numpy()
        spans = list(zip(edges[:-1][chosen], np.diff(edges)[chosen], strict=True))
        if spans:
            strip.broken_barh(spans, (lane - 0.3, 0.7), color=colour, linewidth=0.3)


def _trace(panel: Axes, rows: pd.DataFrame, name: str, colour: str, dashes: str) -> None:
    breaks = np.flatnonzero(~rows["comparable"])
    ends = np.insert(rows["end"].to_numpy(), breaks, rows["end"].to_numpy()[breaks])
    middle, low, high = np.insert(rows[[name, f"{name}_low", f"{name}_high"]].to_numpy(float), breaks, np.nan, axis=0).T
    # The band's edge and a dot keep a window visible that has a break on both sides.
    panel.fill_between(ends, low, high, color=colour, alpha=0.18, linewidth=0.6)
    panel.plot(ends, middle, color=colour, linestyle=dashes, linewidth=1.1, marker=".", markersize=1.5)
    partial = rows[rows["verdict"] == "partial"]
    panel.plot(partial["end"], partial[name], color=colour, **HOLLOW)


def _by_asset(table: pd.DataFrame, names: list[str], axes: Target) -> np.ndarray:
    size = (2 + max(3, 1.1 * len(names)), 1.1 + 0.25 * len(table))
    row = canvas.panels(axes, (1, len(names)), size, sharey=True)[0]
    places, partial = np.arange(len(table)), (table["verdict"] == "partial").to_numpy()
    for panel, name in zip(row, names, strict=True):
        middle, low, high = table[[name, f"{name}_low", f"{name}_high"]].to_numpy(float).T
        panel.hlines(places, low, high, color=BLUE)
        panel.scatter(middle, places, 22, np.where(partial, "white", BLUE), edgecolors=BLUE, zorder=3)
        panel.set(xlabel=canvas.literal(name, 16), ylim=(len(table) - 0.5, -0.5))
        panel.tick_params(axis="x", labelrotation=45)
        canvas.scale(panel.xaxis, canvas.looks_logarithmic(middle), ticks=3)
    row[0].figure.align_xlabels(row)
    remarks = ("" if status == "consistent" else f" ({status})" for status in table["verdict"])
    row[0].set_yticks(
        places, [canvas.literal(f"{asset}{remark}", 40) for asset, remark in zip(table["asset"], remarks, strict=True)]
    )
    canvas.warn(row[0], "Hollow points are partial fits, whose intervals are not calibrated." * bool(partial.any()))
    return row
