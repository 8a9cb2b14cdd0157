"""The corner plot: each parameter against its prior, and each pair against the other."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter, map_coordinates

from sbi_abm.analysis.comparison import Fits
from sbi_abm.errors import InputError
from sbi_abm.models.priors import LogUniform, Prior, Share
from sbi_abm.reporting.plots import canvas
from sbi_abm.reporting.plots.canvas import BLACK, PALE, WIDTH, Target
from sbi_abm.results.fit import Fit

BINS = 80
MARGIN = 0.08  # inches
FLAT = 0.15  # relative variation of a density over its panel


@dataclass(frozen=True)
class Span:
    """A parameter's axis, cut into bins that are equal on the page."""

    low: float
    high: float
    log: bool

    @classmethod
    def of(cls, name: str, fits: Iterable[Fit], also: float | None) -> "Span":
        """The draws' range and half as much again on each side, within the prior: a narrow posterior stays legible."""
        fits = [fit for fit in fits if name in fit.draws]
        priors = [fit.task.prior[name] for fit in fits]
        log = all(isinstance(prior, LogUniform) for prior in priors)
        marks = [*np.concatenate([fit.draws[name].quantile([0.001, 0.999]) for fit in fits]), also]
        ends = (np.log if log else np.asarray)([end for end in marks if end is not None and (end > 0 or not log)])
        margin = np.ptp(ends) / 2 or 1e-3 * (abs(ends[0]) or 1)
        low, high = (np.exp if log else np.asarray)([ends.min() - margin, ends.max() + margin])
        return cls(max(low, min(one.low for one in priors)), min(high, max(one.high for one in priors)), log)

    @property
    def grid(self) -> np.ndarray:
        return (np.geomspace if self.log else np.linspace)(self.low, self.high, BINS + 1)

    def place(self, values: ArrayLike) -> np.ndarray:
        """Positions along `grid`."""
        return np.interp(np.asarray(values, float), self.grid, np.arange(BINS + 1))


def posterior(
    fits: Fit | Fits,
    axes: Target = None,
    *,
    parameters: Iterable[str] | None = None,
    truth: Mapping[str, float] | None = None,
) -> np.ndarray:
    """One fit, or several overlaid, on a square array of axes. Contours hold 90% and 50% of the draws.

    Args:
        fits: One fit, or a list or dict of them.
        axes: Where to draw: as many axes as there are panels, or an empty figure. By default a new figure.
        parameters: Those to draw; by default all.
        truth: Values to mark, by parameter.

    Returns:
        The panels, shape (parameters, parameters).

    Example:
        >>> sa.plots.posterior(fit, parameters=["sigma", "nu"]).shape
        (2, 2)
    """
    named = _labelled(fits)
    drawn = {label: fit for label, fit in named.items() if len(fit.draws)}
    if not drawn:
        next(iter(named.values())).required_draws()
    names = canvas.choose(parameters, dict.fromkeys(name for fit in drawn.values() for name in fit.draws))
    known, size = dict({} if truth is None else truth), len(names)
    spans = {name: Span.of(name, drawn.values(), known.get(name)) for name in names}
    side = max(4.4, min(1.6 * size + 0.6, WIDTH), 1.15 * size + 0.6)
    regions = [0.9, 0.5] if len(drawn) < 3 else [0.9]  # more would be a tangle
    is_ours = size > 1 and (axes is None or isinstance(axes, Figure))
    grid = canvas.panels(
        axes,
        (size, size),
        (side, side if size > 1 else 3),
        gridspec_kw={"wspace": 0.13, "hspace": 0.13} if is_ours else {"wspace": 0, "hspace": 0},
    )
    styles = dict(zip(drawn, zip(cycle(canvas.COLOURS), cycle(canvas.DASHES)), strict=False))

    for (row, column), panel in np.ndenumerate(grid):
        if column > row:
            panel.set_axis_off()
            continue
        pair = {name: spans[name] for name in (names[column], names[row])}
        draw: Any = _marginal if row == column else partial(_joint, regions=regions)
        for label, fit in drawn.items():
            if set(pair) <= set(fit.draws):
                draw(panel, fit, pair, *styles[label], filled=len(drawn) == 1)
        if set(pair) <= set(known) and row == column:
            panel.axvline(known[names[row]], color=BLACK, linewidth=1)
        elif set(pair) <= set(known):
            panel.plot(*(known[name] for name in pair), "+", color=BLACK, markersize=8, markeredgewidth=1.5)
        _frame(panel, pair, bottom=row == size - 1, left=column == 0)
    grid[0, 0].figure.align_xlabels(list(grid[-1]))
    grid[0, 0].figure.align_ylabels(list(grid[:, 0]))

    entries: dict[str, Any] = {}
    for label, fit in named.items():
        colour, dashes = styles.get(label, ("none", "solid"))
        remark = "" if fit.verdict.status == "consistent" else f" ({fit.verdict.status})"
        entries[label + (remark if label in drawn else f" ({fit.verdict.status}, no draws)")] = Line2D(
            [], [], color=colour, linestyle=dashes
        )
    entries["prior "] = Patch(color=PALE)
    entries |= {"truth ": Line2D([], [], color=BLACK, marker="+", linewidth=1)} if known else {}
    contours = "contours: " + " and ".join(f"{share:.0%}" for share in regions)
    entries |= {contours: Patch(color="none")} if size > 1 else {}
    canvas.legend(grid[0, -1], entries, loc="upper right" if size > 1 else "best")
    grid[0, -1].get_legend().set_in_layout(False)
    # In an overlay the legend says whose verdict is which, and only a partial one needs more words.
    warned = [fit for fit in drawn.values() if len(named) == 1 or fit.verdict.status == "partial"]
    canvas.warn(grid[0, 0], " ".join(dict.fromkeys(map(canvas.caveat, warned))))
    if is_ours:
        _set_margins(grid)
    return grid


def _set_margins(grid: np.ndarray) -> None:
    """From the outer panels, once. A layout engine would measure every panel twice, and that takes seconds."""
    figure = grid[0, 0].figure
    figure.set_layout_engine(None)
    outer = [*grid[:-1, 0], *grid[-1]]
    inside = Bbox.union([panel.bbox for panel in outer])
    whole = Bbox.union([panel.get_tightbbox() for panel in outer])
    heading = sum(text.get_window_extent().height + 0.02 * figure.bbox.height for text in figure.texts)
    pad = MARGIN * figure.dpi
    left, bottom = (inside.p0 - whole.p0 + pad) / figure.bbox.size
    right, top = 1 - np.array([2 * pad, heading + pad]) / figure.bbox.size
    figure.subplots_adjust(left, bottom, right, top)


def _labelled(fits: Fit | Fits) -> dict[str, Fit]:
    """Unlike a comparison, an overlay may mix series and models, so a label names whatever differs."""
    listed = list(fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Iterable) else [fits])
    if not listed or not all(isinstance(fit, Fit) for fit in listed):
        raise InputError("Expected a fit, a list of fits, or a dict of them by label.")
    if isinstance(fits, Mapping):
        return {str(label): fit for label, fit in fits.items()}
    traits = [(getattr(fit.observed.series, "name", None), fit.task.model.name, fit.method) for fit in listed]
    telling = [i for i in range(3) if len({one[i] for one in traits}) > 1] or [2]
    labels = [" ".join(str(one[i] or "data") for i in telling) for one in traits]
    numbered = [label if labels.count(label) == 1 else f"{label} {i}" for i, label in enumerate(labels, 1)]
    return dict(zip(numbered, listed, strict=True))


def _density(places: np.ndarray) -> np.ndarray:
    """On the grid, from (dimensions, draws). Mirroring keeps the mass that smoothing would push past a bound."""
    edges = [np.arange(BINS + 2) - 0.5] * len(places)
    counts = np.histogramdd(places.T, edges)[0] / places.shape[1]
    for axis in range(len(places)):
        np.moveaxis(counts, axis, 0)[[0, -1]] *= 2  # the outermost bins are half as wide
    widths = places.std(axis=1) * places.shape[1] ** (-1 / (len(places) + 4))
    return gaussian_filter(counts, np.maximum(widths, 0.7), mode="mirror")


def _prior_density(prior: Prior, name: str, span: Span) -> np.ndarray:
    """In the units of `_density`."""
    own, grid = prior[name], span.grid
    within = np.clip(grid, own.low, own.high)
    density = np.exp(own.log_density(within)) * np.isclose(grid, within) * np.gradient(grid, edge_order=2)
    shares = sum(isinstance(one, Share) for one in prior.values())
    return density * shares * (1 - own.to_unit(within)) ** (shares - 1) if isinstance(own, Share) else density


def _marginal(panel: Axes, fit: Fit, spans: dict[str, Span], colour: str, dashes: str, filled: bool) -> None:
    ((name, span),) = spans.items()
    density = _density(span.place(fit.draws[name])[None])
    panel.fill_between(span.grid, _prior_density(fit.task.prior, name, span), color=PALE, linewidth=0)
    panel.plot(span.grid, density, color=colour, linestyle=dashes, linewidth=1.4)
    if filled:
        panel.fill_between(span.grid, density, color=colour, alpha=0.2, linewidth=0)


def _joint(
    panel: Axes, fit: Fit, spans: dict[str, Span], colour: str, dashes: str, filled: bool, regions: list
) -> None:
    places = np.array([span.place(fit.draws[name]) for name, span in spans.items()])
    density, grids = _density(places), [span.grid for span in spans.values()]
    if density.std() < FLAT * density.mean():  # contours would trace nothing but noise
        panel.axvspan(*grids[0][[0, -1]], color=colour, alpha=0.12, linewidth=0)
        return
    # Levels are read off at the draws, so that smoothing does not inflate the regions.
    levels = np.unique(np.quantile(map_coordinates(density, places, order=1), 1 - np.array(regions)))
    panel.contour(*grids, density.T, levels, colors=colour, linestyles=dashes, linewidths=[0.9, 1.4])
    for level in levels if filled else ():
        panel.contourf(*grids, density.T, [level, np.inf], colors=colour, alpha=0.22)


def _frame(panel: Axes, spans: dict[str, Span], bottom: bool, left: bool) -> None:
    sides: Any = zip((panel.xaxis, panel.yaxis), (panel.set_xlim, panel.set_ylim), (bottom, left), strict=True)
    for (name, span), (axis, set_limits, outer) in zip(spans.items(), sides, strict=False):
        set_limits(span.low, span.high)
        canvas.scale(axis, span.log, ticks=3)
        axis.set_label_text(canvas.literal(name, 16) if outer else "")
        if not outer:  # ticks with no numbers say little, and take most of the time to draw
            axis.set_ticks([])
    panel.tick_params(labelbottom=bottom, labelleft=left, length=2.5)
    panel.tick_params(axis="x", labelrotation=45)
    if len(spans) == 1:
        panel.set(yticks=[], ylim=(0, None), ylabel="density" if left else "")
        panel.spines["left"].set_visible(False)
