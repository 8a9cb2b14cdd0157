"""The fitted model beside the data: its facts, its paths, and its bands over time."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sbi_abm.errors import InputError, whole_number
from sbi_abm.kernels import seeding
from sbi_abm.reporting.plots import canvas
from sbi_abm.reporting.plots.canvas import BLACK, BLUE, FONT, GREY, PALE, RED, WIDTH, Target
from sbi_abm.results import predictive
from sbi_abm.results.fit import Fit
from sbi_abm.results.tables import cell

FURTHEST = 2.5  # in half-widths of the band; a fact beyond this is drawn at the margin, with an arrow
BAND_PATHS = 200
ROLES: dict[str, dict] = {
    "fitted": {"marker": "o", "color": BLUE},
    "not fitted": {"marker": "D", "color": BLACK, "markerfacecolor": "white"},
    "out of reach": {"marker": "X", "color": RED, "markersize": 8},
}


def facts(fit: Fit, axes: Target = None, *, level: float = 0.95) -> Axes:
    """Each fact of the data against the band that the fitted model gives it. Every row has a scale of its own.

    Args:
        fit: The result of any method.
        axes: Where to draw: as many axes as there are panels, or an empty figure. By default a new figure.
        level: The share of the simulated paths that a band holds.

    Returns:
        The panel.

    Example:
        >>> panel = sa.plots.facts(fit)
    """
    canvas.expect(fit, Fit, "sa.fit")
    table = fit.predictive(level).dropna(subset="median")
    if table.empty:
        fit.required_draws()
        raise InputError("The bands need fresh paths, and this fit's model is absent or its paths all failed.")
    (panel,) = canvas.panels(axes, (1, 1), (WIDTH, 1.2 + 0.22 * len(table))).flat
    rows, gap = np.arange(len(table)), table["observed"] - table["median"]
    half_width = (table["high"] - table["median"]).where(gap > 0, table["median"] - table["low"])
    place = (gap / half_width).fillna(0).to_numpy()
    shown = np.clip(place, -FURTHEST, FURTHEST)

    entries = {f"model's {level:.0%} band": panel.barh(rows, 2, 0.62, -1, color=PALE)}
    panel.hlines(rows, -2 * FURTHEST, 2 * FURTHEST, color=PALE, linewidth=0.5, zorder=0)
    panel.axvline(0, color="white", linewidth=1.2)
    for role, style in ROLES.items():
        if (chosen := (table["role"] == role).to_numpy()).any():
            (entries[f"data, {role}"],) = panel.plot(shown[chosen], rows[chosen], ls="", **{"markersize": 5.5} | style)
    for side, arrow in ((-1, "<"), (1, ">")):
        beyond = rows[side * place > FURTHEST]
        panel.plot(np.full(len(beyond), side * (FURTHEST + 0.22)), beyond, arrow, color=GREY, markersize=4)

    panel.set(xlim=(-FURTHEST - 0.4, FURTHEST + 0.4), ylim=(len(table) - 0.4, -0.6))
    panel.set_xticks([-1, 0, 1], [f"{50 * (1 - level):g}%", "median", f"{50 * (1 + level):g}%"])
    panel.set_xlabel("place among the fitted model's paths")
    panel.set_yticks(rows, [canvas.literal(name) for name in table.index])
    figures = panel.secondary_yaxis("right")
    figures.set_ticks(
        rows, [f"{cell(row.observed)}  ({cell(row.low)} to {cell(row.high)})" for row in table.itertuples()]
    )
    figures.set_ylabel("data (model's band)", fontsize=FONT)
    for side in (panel, figures):
        side.tick_params(axis="y", length=0, labelsize=FONT - 1)
        side.spines[["left", "right"]].set_visible(False)
    canvas.legend(panel, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, columnspacing=1)
    canvas.warn(panel, canvas.caveat(fit))
    return panel


def paths(fit: Fit, axes: Target = None, *, n: int = 3, seed: int = 0) -> np.ndarray:
    """The data, if the fit has them, above `n` paths from the fit's draws. Each series has a column and a scale.

    Args:
        fit: The result of any method.
        axes: Where to draw: as many axes as there are panels, or an empty figure. By default a new figure.
        n: How many paths.
        seed: Fixes the result.

    Returns:
        The panels.

    Example:
        >>> sa.plots.paths(fit, n=2).size
        3
    """
    canvas.expect(fit, Fit, "sa.fit")
    rows = []
    if fit.observed.frame is not None:
        rows.append(
            (f"data: {fit.observed.name}" if fit.observed.name else "data", fit.observed.frame.to_numpy(), BLACK)
        )
    for number, path in enumerate(_fresh_paths(fit, whole_number("n", n), seed), 1):
        label = f"{fit.task.model.name}, simulated path {number}"
        rows.append((label, path, BLUE) if np.isfinite(path).all() else (f"{label} (diverged)", path * np.nan, BLUE))

    times = canvas.times(fit)
    columns = len(fit.task.series)
    size = (max(WIDTH, 3.2 * columns), 0.6 + 1.1 * len(rows))
    grid = canvas.panels(axes, (len(rows), columns), size, sharex=True, sharey="col")
    for panels, (label, values, colour) in zip(grid, rows, strict=True):
        canvas.title(panels[0], label)
        for panel, name, series in zip(panels, fit.task.series, values.T, strict=True):
            panel.plot(times, series, color=colour, linewidth=0.5)
            panel.set_ylabel(_axis_label(fit, name))
            panel.margins(x=0)
    untimed = canvas.time_label(times) == "date" and columns == 1 and not fit.task.model.inputs
    for panel in grid[-1]:
        if columns > 1 and isinstance(times, pd.DatetimeIndex):
            canvas.dates(panel.xaxis, ticks=6)
        panel.set_xlabel(
            "date (simulated paths match the data in kind, not in timing)" if untimed else canvas.time_label(times)
        )
    canvas.warn(grid[0, 0], canvas.caveat(fit))
    return grid[:, 0] if columns == 1 else grid


def bands(fit: Fit, axes: Target = None, *, n: int | None = None, seed: int = 0) -> np.ndarray:
    """A panel for each series: the data within the 50% and 90% bands, period by period, of `n` paths from the fit.

    Args:
        fit: The result of any method.
        axes: Where to draw: as many axes as there are panels, or an empty figure. By default a new figure.
        n: The paths behind the bands.
        seed: Fixes the result.

    Returns:
        The panels.

    Example:
        >>> panels = sa.plots.bands(fit, n=50)
    """
    canvas.expect(fit, Fit, "sa.fit")
    if n is None:
        n = min(BAND_PATHS, predictive.usual_paths(fit.task, fit.simulations) or BAND_PATHS)
    simulated = _fresh_paths(fit, whole_number("n", n, 2), seed)
    simulated = simulated[np.isfinite(simulated).all(axis=(1, 2))]
    if not len(simulated):
        raise InputError("Every path from this fit diverged, so there are no bands to draw.")
    quantiles = np.quantile(simulated, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0).transpose(2, 0, 1)

    times = canvas.times(fit)
    names = fit.task.series
    column = canvas.panels(axes, (len(names), 1), (WIDTH, 0.9 + 1.6 * len(names)), sharex=True)[:, 0]
    for panel, name, (lowest, low, median, high, highest) in zip(column, names, quantiles, strict=True):
        entries = {
            "model's 90% band": panel.fill_between(times, lowest, highest, color=BLUE, alpha=0.15, linewidth=0),
            "50% band": panel.fill_between(times, low, high, color=BLUE, alpha=0.3, linewidth=0),
            "median": panel.plot(times, median, color=BLUE, linewidth=0.8)[0],
        }
        if fit.observed.frame is not None:
            width = 1.0 if len(times) < 1000 else 0.3
            entries["data"] = panel.plot(times, fit.observed.frame[name], color=BLACK, linewidth=width)[0]
            _keep_legible(panel, np.concatenate([fit.observed.frame[name], low, high]))
        panel.set_ylabel(_axis_label(fit, name))
        panel.margins(x=0)
    column[-1].set_xlabel(canvas.time_label(times))
    canvas.legend(column[0], entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, columnspacing=1)
    canvas.warn(column[0], canvas.caveat(fit))
    return column


def _keep_legible(panel: Axes, values: np.ndarray) -> None:
    """A few wild paths can widen the outer band until these values look flat; it then runs off the panel."""
    bottom, top = panel.get_ylim()
    margin = np.ptp(values)
    panel.set_ylim(max(bottom, values.min() - margin), min(top, values.max() + margin))


def _fresh_paths(fit: Fit, n: int, seed: int) -> np.ndarray:
    """An array (n, length, series), each path at a draw of its own."""
    draws = fit.required_draws()
    theta = draws[seeding.generator(seed, "plotted paths").integers(len(draws), size=n)]
    return fit.task.paths(theta, seed=seed).reshape(n, fit.task.lengths[0], -1)


def _axis_label(fit: Fit, name: str) -> str:
    usual = {"returns": "return, %", "levels": "level"}
    return usual.get(name, canvas.literal(name + (", %" if fit.task.kinds[name] == "returns" else ""), 16))
