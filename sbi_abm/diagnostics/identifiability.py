"""What one posterior says the data can and cannot tell. Widths are shares of the prior, so units do not matter.

Throughout, `draws` is an array (draws, parameters).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sbi_abm.diagnostics.modes import split_modes
from sbi_abm.models.priors import LogUniform, Marginal, Prior
from sbi_abm.simulation import seeding

PINNED = 0.7  # shares of the prior that are ruled out
NARROWED = 0.25
EDGE_BAND = 0.05  # the prior's outermost twentieth
EDGE_MASS = 0.2  # four times the prior's own mass there
EDGE_GAP = 0.25  # an interval that ends further from the bound than this share of its width does not press on it
STUCK_BAND = 0.005  # a whole interval this near a bound shows that the data lie beyond it
TRADE_OFF = 0.4  # rank correlation
SIMPLICITY = 0.08
PRIOR_DRAWS = 20_000
GOLDEN_RATIO = 0.6180339887  # its multiples spread evenly over the unit interval


@dataclass(frozen=True)
class Mode:
    weight: float
    low: float  # of its own 90% interval
    median: float
    high: float


@dataclass(frozen=True)
class Identification:
    """What the data say of one parameter."""

    narrowed: float  # one less the prior mass inside the 90% interval of each mode, over the prior's own 90%
    edge: str  # the bound that it presses on: "low", "high" or ""
    stuck: bool  # whether it has left that bound at all
    modes: tuple[Mode, ...]

    @property
    def status(self) -> str:
        if len(self.modes) > 1:
            return "several modes"
        if self.narrowed > PINNED:
            return "at the edge" if self.edge else "pinned down"
        return "narrowed" if self.narrowed > NARROWED else "near the prior"


@dataclass(frozen=True)
class TradeOff:
    """Two parameters that offset each other, with their best-known combination where it beats both of them."""

    first: str
    second: str
    correlation: float
    combination: str = ""
    estimate: float = np.nan
    low: float = np.nan
    high: float = np.nan
    narrowed: float = np.nan


def parameters(draws: np.ndarray, prior: Prior) -> dict[str, Identification]:
    prior_columns = _prior_sample(tuple(prior.items()))[1]
    columns = np.sort(draws.T)
    return {name: _identify(*row) for name, *row in zip(prior, columns, prior_columns, prior.discrete, strict=True)}


def _identify(ordered: np.ndarray, prior_values: np.ndarray, discrete: bool) -> Identification:
    """From sorted draws of the posterior and of the prior."""
    quantiles = np.searchsorted(prior_values, ordered) / PRIOR_DRAWS
    # The gaps between neighbouring integers are no valleys.
    runs = split_modes(np.sort(ordered + np.arange(len(ordered)) * GOLDEN_RATIO % 1) if discrete else quantiles)
    modes = tuple(Mode(len(ordered[run]) / len(ordered), *_interval(ordered[run])) for run in runs)
    kept = sum(_mass_between(prior_values, mode.low, mode.high) for mode in modes)
    if discrete:  # its lowest and highest values are as good an answer as any
        return Identification(1.0 if modes[0].low == modes[-1].high else max(0.0, 1 - kept / 0.9), "", False, modes)

    edge, stuck = "", False
    for side, from_bound in (("low", quantiles), ("high", 1 - quantiles[::-1])):
        near, _, far = _interval(from_bound)
        crowded = from_bound[int(EDGE_MASS * len(ordered))] < EDGE_BAND
        if crowded and near <= EDGE_GAP * (far - near) + 2 / PRIOR_DRAWS:
            edge, stuck = side, far < STUCK_BAND
    return Identification(max(0.0, 1 - kept / 0.9), edge, stuck, modes)


def trade_offs(draws: np.ndarray, prior: Prior, known: dict[str, Identification]) -> list[TradeOff]:
    """Strongest first. `known` is what `parameters` says of these draws."""
    names = list(prior)
    ranks = np.empty(draws.T.shape)
    np.put_along_axis(ranks, draws.T.argsort(), np.arange(len(draws)), axis=1)
    correlation = np.atleast_2d(np.corrcoef(ranks))
    sample = _prior_sample(tuple(prior.items()))[0]
    pairs = []
    for i, j in np.argwhere(np.triu(abs(correlation) > TRADE_OFF, 1)):
        first, second = names[i], names[j]
        best = TradeOff(first, second, correlation[i, j])
        # A combination must be clearly better known than either parameter alone.
        score_to_beat = max(NARROWED, 1 - 0.8 * (1 - max(known[first].narrowed, known[second].narrowed)))
        for formula, combine in _forms(prior, first, second, draws[:, i], draws[:, j]).items():
            low, median, high = _interval(np.sort(combine(draws[:, i], draws[:, j])))
            under_prior = combine(sample[i], sample[j])
            narrowed = max(0.0, 1 - np.mean((low <= under_prior) & (under_prior <= high)) / 0.9)
            # A weighted sum seldom has a meaning, so it must clearly beat a product or a ratio.
            handicap = SIMPLICITY if best.combination and combine not in (np.multiply, _ratio) else 0
            if narrowed > score_to_beat + handicap:
                best = TradeOff(first, second, correlation[i, j], formula, median, low, high, narrowed)
                score_to_beat = narrowed
        pairs.append(best)
    return sorted(pairs, key=lambda pair: -abs(pair.correlation))


def _forms(prior: Prior, first: str, second: str, a: np.ndarray, b: np.ndarray) -> dict[str, Callable]:
    """Combinations by their formula: product and ratio for positive parameters, and a weighted sum on linear scales."""
    forms: dict[str, Callable] = {}
    if min(prior[first].low, prior[second].low) >= 0:
        forms = {f"{first} * {second}": np.multiply, f"{first} / {second}": _ratio}
    if forms and any(isinstance(prior[name], LogUniform) for name in (first, second)):
        return forms
    weight = float(f"{-np.sign((a - a.mean()) @ b) * a.std() / b.std():.2g}")
    if 0.85 < abs(weight) < 1.15:
        weight = np.sign(weight)
    factor = "" if abs(weight) == 1 else f"{abs(weight):g} "
    return forms | {f"{first} {'+' if weight > 0 else '-'} {factor}{second}": lambda a, b: a + weight * b}


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / (b + 1e-300)


def shifts(draws: np.ndarray, other: np.ndarray, prior: Prior) -> np.ndarray:
    """How far each parameter's median moves from `draws` to `other`, in posterior standard deviations."""
    before = prior.to_normal(draws, seeding.generator(0, "within cells") if prior.discrete.any() else None)
    medians = prior.to_normal(np.stack([np.median(draws, axis=0), np.median(other, axis=0)]))
    with np.errstate(divide="ignore", invalid="ignore"):
        return (medians[1] - medians[0]) / before.std(axis=0)


@lru_cache(maxsize=8)
def _prior_sample(marginals: tuple[tuple[str, Marginal], ...]) -> tuple[np.ndarray, np.ndarray]:
    """Arrays (parameters, draws): as drawn, and with each parameter's values sorted."""
    unit = seeding.uniforms(0, "identifiability", PRIOR_DRAWS, len(marginals))
    sample = np.ascontiguousarray(Prior(dict(marginals)).from_unit(unit).T)
    return sample, np.sort(sample)


def _interval(ordered: np.ndarray) -> tuple[float, float, float]:
    """The 5%, 50% and 95% points of sorted values."""
    outer = len(ordered) // 20
    return float(ordered[outer]), float(ordered[len(ordered) // 2]), float(ordered[-1 - outer])


def _mass_between(ordered: np.ndarray, low: float, high: float) -> float:
    return float(ordered.searchsorted(high, "right") - ordered.searchsorted(low)) / len(ordered)
