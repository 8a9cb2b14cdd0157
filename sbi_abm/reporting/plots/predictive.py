"""The fitted model beside the data: its facts, and its paths."""

import numpy as np
from matplotlib.axes import Axes

from sbi_abm.errors import InputError, whole_number
from sbi_abm.reporting.plots import canvas
from sbi_abm.reporting.plots.canvas import BLACK, BLUE, FONT, GREY, PALE, RED, WIDTH, Target
from sbi_abm.results.fit import Fit
from sbi_abm.results.tables import cell
from sbi_abm.simulation import seeding

FURTHEST = 2.5  # in half-widths of the band; a fact beyond this is drawn at the margin, with an arrow
ROLES: dict[str, dict] = {
    "fitted": {"marker": "o", "color": BLUE},
    "not fitted": {"marker": "D", "color": BLACK, "markerfacecolor": "white"},
    "out of reach": {"marker": "X", "color": RED, "markersize": 8},
}


def facts(fit: Fit, axes: Target = None, *, level: float = 0.95) -> Axes:
    """Each fact of the data against the band that the fitted model gives it. Every row has a scale of its own."""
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
    """The data, if the fit has its series, above `n` paths from the fit's draws, all on one scale."""
    canvas.expect(fit, Fit, "sa.fit")
    draws, series = fit.required_draws(), fit.observed.series
    theta = draws[seeding.generator(seed, "plotted paths").integers(len(draws), size=whole_number("n", n))]
    lines = [] if series is None else [(f"data: {series.name}" if series.name else "data", series.to_numpy(), BLACK)]
    for number, path in enumerate(fit.task.paths(theta, seed=seed), 1):
        label = f"{fit.task.model.name}, simulated path {number}"
        lines.append((label if np.isfinite(path).all() else f"{label} (diverged)", path, BLUE))
    dated = series is not None and series.index.dtype.kind == "M"
    times = series.index if series is not None and dated else np.arange(fit.observed.length)

    column = canvas.panels(axes, (len(lines), 1), (WIDTH, 0.6 + 1.1 * len(lines)), sharex=True, sharey=True)[:, 0]
    for panel, (label, values, colour) in zip(column, lines, strict=True):
        panel.plot(times, values if np.isfinite(values).all() else values * np.nan, color=colour, linewidth=0.5)
        panel.set_ylabel("return, %" if fit.task.model.observes == "returns" else "level")
        panel.margins(x=0)
        canvas.title(panel, label)
    column[-1].set_xlabel("date (simulated paths match the data in kind, not in timing)" if dated else "period")
    canvas.warn(column[0], canvas.caveat(fit))
    return column
