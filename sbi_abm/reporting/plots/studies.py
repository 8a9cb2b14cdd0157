"""Figures of studies on simulations whose truth is known: calibration, and the ranking of models."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy.special import kolmogi

from sbi_abm.analysis.checking import Check
from sbi_abm.analysis.ranking import Ranking
from sbi_abm.reporting.plots import canvas
from sbi_abm.reporting.plots.canvas import BLACK, BLUE, FONT, GREY, PALE, RED, WIDTH, Target

MOST_COLUMNS = 5
MOST_POINTS = 1000


def calibration(check: Check, axes: Target = None) -> np.ndarray:
    """Two panels for each parameter: its ranks, which should stay in the grey band, above its recovery.

    The last two are the joint test and the coverage by length. There are up to five columns, and rows as needed.

    Args:
        check: From `sa.check`.
        axes: Where to draw: as many axes as there are panels, or an empty figure. By default a new figure.

    Returns:
        The panels.

    Example:
        >>> panels = sa.plots.calibration(sa.check(posterior, n=50, lengths=[500]))
    """
    canvas.expect(check, Check, "sa.check")
    findings = [*check.parameters["finding"].items(), ("all jointly", check.tarp)]
    blocks = -(-len(findings) // MOST_COLUMNS)
    columns = -(-len(findings) // blocks)
    grid = canvas.panels(axes, (2 * blocks, columns), (2 * columns, 3.6 * blocks))
    upper, lower = grid[::2].ravel(), grid[1::2].ravel()
    for panel, (name, finding), ranks in zip(upper, findings, check.ranks.to_numpy().T, strict=False):
        _ranks(panel, ranks)
        canvas.title(panel, f"{name}: {finding}", 24, BLACK if finding == "ok" else RED)
    for panel, name in zip(lower, check.truth, strict=False):
        _recovery(panel, check.truth[name], check.estimates[name])
    _coverage(lower[len(findings) - 1], check.by_length.filter(regex="^coverage "))
    for panel in [*upper[len(findings) :], *lower[len(findings) :]]:
        panel.set_axis_off()
    for panel in grid[::2, 0]:
        panel.set_ylabel("excess over uniform")
    return grid


def _ranks(panel: Axes, ranks: np.ndarray) -> None:
    """The empirical distribution less the uniform one, in Kolmogorov's 99% band."""
    levels, band = np.linspace(0, 1, 101), kolmogi(0.01) / np.sqrt(len(ranks))
    excess = np.searchsorted(np.sort(ranks), levels, "right") / len(ranks) - levels
    panel.axhspan(-band, band, color=PALE, linewidth=0)
    panel.plot(levels, excess, color=BLUE)
    reach = max(2 * band, 1.1 * abs(excess).max())
    panel.set(xlim=(0, 1), ylim=(-reach, reach), xticks=[0, 0.5, 1], xlabel="rank of the truth")


def _recovery(panel: Axes, truth: pd.Series, estimates: pd.Series) -> None:
    every, ends = max(1, len(truth) // MOST_POINTS), (truth.min(), truth.max())
    panel.plot(truth[::every], estimates[::every], ".", color=BLUE, markersize=2, alpha=0.4, rasterized=True)
    panel.plot(ends, ends, color=BLACK, linewidth=0.8)
    panel.set(xlim=ends, ylim=ends, xlabel=canvas.literal(f"true {truth.name}", 24), ylabel="estimate")
    for axis in (panel.xaxis, panel.yaxis):
        canvas.scale(axis, canvas.looks_logarithmic(truth), ticks=3)


def _coverage(panel: Axes, coverage: pd.DataFrame) -> None:
    panel.axhline(0.9, color=BLACK, linewidth=0.8)
    panel.plot(coverage.to_numpy(), ".-", color=BLUE, linewidth=0.6, alpha=0.7)
    panel.set_xticks(range(len(coverage)), [f"{length:,}" for length in coverage.index])
    panel.set(xlabel="length of the series", ylabel="90% intervals cover", ylim=(min(0.8, coverage.min(axis=None)), 1))
    panel.margins(x=0.15)
    panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def ranking(result: Ranking, axes: Target = None) -> np.ndarray:
    """Two panels: each model's probability, and how often its own simulations are taken for each model's.

    Args:
        result: From `sa.rank`.
        axes: Where to draw: as many axes as there are panels, or an empty figure. By default a new figure.

    Returns:
        The panels.

    Example:
        >>> panels = sa.plots.ranking(sa.rank(["garch", "market"], returns))  # doctest: +SKIP
    """
    canvas.expect(result, Ranking, "sa.rank")
    table, rows = result.table, np.arange(len(result.table))
    bars, matrix = row = canvas.panels(axes, (1, 2), (WIDTH + 0.6, 1.3 + 0.45 * len(table)))[0]
    probability, error = table[["probability", "error"]].fillna(0).to_numpy().T
    colours = [BLUE if status == "consistent" else GREY for status in table["verdict"]]
    below, above = np.minimum(error, probability), np.minimum(error, abs(1 - probability))
    bars.barh(rows, probability, 0.6, xerr=[below, above], color=colours, ecolor=BLACK, error_kw={"linewidth": 1})
    for place, status in enumerate(table["verdict"]):
        words = [f"{probability[place]:.0%}"] * (result.best is not None) + [status] * (status != "consistent")
        bars.text(probability[place] + above[place] + 0.02, place, ", ".join(words), va="center", fontsize=FONT - 1)
    bars.set_yticks(rows, [canvas.literal(f"{number}. {name}", 28) for number, name in enumerate(table.index, 1)])
    bars.set(xlim=(0, 1.2), xticks=[0, 0.5, 1], ylim=(len(table) - 0.5, -0.5))
    bars.set_xlabel("probability, with Monte Carlo error")
    bars.xaxis.set_major_formatter(PercentFormatter(1))
    canvas.title(bars, "Which model made the data?")

    confusion = result.confusion.loc[table.index, table.index].to_numpy()
    matrix.imshow(confusion, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (true, taken), share in np.ndenumerate(confusion):
        colour = "white" if share > 0.6 else BLACK
        matrix.text(taken, true, f"{share:.0%}", ha="center", va="center", color=colour, fontsize=FONT - 1)
    matrix.set(xticks=rows, xticklabels=rows + 1, yticks=rows, yticklabels=rows + 1)
    matrix.set(xlabel="taken for model", ylabel="simulated by model")
    canvas.title(matrix, "Can they be told apart?")
    canvas.warn(bars, result.conclusion if result.best is None else "")
    return row
