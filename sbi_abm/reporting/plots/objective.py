"""What a method minimised: how it fell, and its surface."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from sbi_abm.analysis.surface import LossSurface
from sbi_abm.errors import InputError
from sbi_abm.models.priors import LogUniform
from sbi_abm.reporting.plots import canvas
from sbi_abm.reporting.plots.canvas import BLACK, BLUE, FONT, RED, WIDTH, Target
from sbi_abm.results.fit import Fit
from sbi_abm.results.tables import cell


def convergence(fit: Fit, axes: Target = None) -> Axes:
    """A network's loss by epoch, or a search's distance or tolerance by the simulations spent.

    Args:
        fit: The result of any method.
        axes: Where to draw: as many axes as there are panels, or an empty figure. By default a new figure.

    Returns:
        The panel.

    Example:
        >>> panel = sa.plots.convergence(fit)
    """
    canvas.expect(fit, Fit, "sa.fit")
    history = fit.tables.get("history")
    if history is None or history.empty:
        raise InputError(f"This fit by {fit.method} has no history: it took no steps that could converge.")
    (panel,) = canvas.panels(axes, (1, 1), (5, 3)).flat
    trained = "held_out" in history
    across, *others = history.columns
    lines = {}
    for name, colour, dashes in zip(
        ("held_out", "training") if trained else others[:1], (BLUE, RED), "-:", strict=False
    ):
        (lines[name.replace("_", " ")],) = panel.plot(history[across], history[name], f".{dashes}", color=colour)
    panel.set(xlabel=across, ylabel="negative log density" if trained else next(iter(lines)))
    canvas.scale(panel.xaxis, False, ticks=6)
    if trained:
        canvas.legend(panel, lines)
        lowest, highest = history[["held_out", "training"]].min().min(), history["held_out"].max()
        if history["training"].max() > (top := highest + 2 * (highest - lowest)) > lowest:  # as one wild batch does
            panel.set_ylim(lowest - (top - lowest) / 20, top)
    else:
        canvas.scale(panel.yaxis, bool(history[others[0]].min() > 0), ticks=6)
    canvas.warn(panel, canvas.caveat(fit))
    return panel


def loss_surface(surface: LossSurface, axes: Target = None) -> np.ndarray:
    """Two panels: the distance over both parameters, and two cuts through it with their Monte Carlo error.

    Args:
        surface: From `sa.loss_surface`.
        axes: Where to draw: as many axes as there are panels, or an empty figure. By default a new figure.

    Returns:
        The panels.

    Example:
        >>> panels = sa.plots.loss_surface(sa.loss_surface(fit, "sigma", "nu", points=5, paths=10))
    """
    canvas.expect(surface, LossSurface, "sa.loss_surface")
    fit, distance, error = surface.fit, surface.distance.to_numpy(), surface.error.to_numpy()
    if np.isnan(distance).all():
        raise InputError("The model failed all over this surface, so there is nothing to draw.")
    across, up = surface.distance.columns, surface.distance.index
    logarithmic = {name: isinstance(one, LogUniform) for name, one in fit.task.prior.items()}
    plan, cuts = row = canvas.panels(axes, (1, 2), (WIDTH + 0.6, 3.7), width_ratios=[1.15, 1])[0]

    edges = [_edges(axis.to_numpy(), logarithmic[axis.name]) for axis in (across, up)]
    norm = LogNorm(vmax=np.nanquantile(distance, 0.9))  # a few peaks would take the colours that the valley needs
    mesh = plan.pcolormesh(*edges, distance, norm=norm, cmap="viridis", rasterized=True)
    bar = plan.figure.colorbar(mesh, ax=plan, pad=0.02, extend="max")
    bar.set_label("MSM distance", fontsize=FONT)
    bar.ax.tick_params(labelsize=FONT - 1)
    canvas.scale(bar.ax.yaxis, True, ticks=6)
    lowest = np.unravel_index(np.nanargmin(distance), distance.shape)
    # A point that is truly as low has as little noise; a high point's own large error must not excuse it.
    rows, columns = np.nonzero(distance - distance[lowest] <= 2 * np.sqrt(2) * error[lowest])
    (tied,) = plan.plot(across[columns], up[rows], "o", markersize=3.5, mfc="white", mec=BLACK, mew=0.5)
    (estimate,) = plan.plot(*fit.estimate[[across.name, up.name]], "*", markersize=12, mfc=RED, mec="white", mew=0.7)
    plan.set(xlabel=canvas.literal(across.name), ylabel=canvas.literal(up.name))
    canvas.scale(plan.yaxis, logarithmic[up.name], ticks=6)
    above: dict = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
    canvas.legend(plan, {"the fit's estimate": estimate, "within noise of the lowest": tied}, **above)

    floor, straight = np.nan_to_num(distance, nan=np.inf).argmin(axis=0), abs(up - fit.estimate[up.name]).argmin()
    routes = {
        f"at {up.name} = {cell(up[straight])}": (straight, RED, "--"),
        f"at the best {up.name}": (floor, BLUE, "-"),
    }
    lines = {}
    for label, (rows, colour, dashes) in routes.items():
        height, noise = (values[rows, np.arange(len(across))] for values in (distance, error))
        (lines[label],) = cuts.plot(across, height, f".{dashes}", color=colour)
        spread = 1 + 2 * noise / height  # as a factor, since a log scale has no room below zero
        cuts.fill_between(across, height / spread, height * spread, color=colour, alpha=0.18, linewidth=0)
    cuts.set(xlabel=canvas.literal(across.name), ylabel="MSM distance, with two standard errors")
    cuts.set_yscale("log")
    canvas.scale(cuts.yaxis, True, ticks=6)
    canvas.legend(cuts, lines, **above)
    for panel in row:
        canvas.scale(panel.xaxis, logarithmic[across.name], ticks=5)
    canvas.warn(plan, canvas.caveat(fit))
    return row


def _edges(centres: np.ndarray, log: bool) -> np.ndarray:
    if log:
        return np.exp(_edges(np.log(centres), False))
    middles = (centres[1:] + centres[:-1]) / 2
    return np.array([2 * centres[0] - middles[0], *middles, 2 * centres[-1] - middles[-1]])
