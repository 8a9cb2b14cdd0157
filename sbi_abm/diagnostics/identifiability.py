"""What one posterior says the data can and cannot tell. Widths are shares of the prior, so units do not matter.

Throughout, `draws` is an array (draws, parameters).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sbi_abm.diagnostics.modes import split_modes
from sbi_abm.kernels import seeding
from sbi_abm.models.priors import Integer, LogUniform, Marginal, Prior, Share

PINNED = 0.7  # shares of the prior that are ruled out
NARROWED = 0.25
EDGE_BAND = 0.05  # the prior's outermost twentieth
EDGE_MASS = 0.2  # four times the prior's own mass there
EDGE_GAP = 0.25  # an interval that ends further from the bound than this share of its width does not press on it
STUCK_BAND = 0.005  # a whole interval this near a bound shows that the data lie beyond it
PILED_BAND = 0.04  # and so does one this near, if its draws pile up on the bound:
PILED = 0.29  # the median lies 0.23 of the way out in the far tail of a normal, and 0.34 in half of one
TRADE_OFF = 0.4  # rank correlation
SIMPLICITY = 0.08
PRIOR_DRAWS = 8000
SPREAD_DRAWS = 500  # plenty for a standard deviation
GOLDEN_RATIO = 0.6180339887  # its multiples spread evenly over the unit interval


@dataclass(frozen=True)
class Mode:
    """One peak of a parameter's posterior, with its share of the draws."""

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
    """What the data say of each parameter, by name."""
    return parameters_of_each(draws[None], prior)[0]


def parameters_of_each(draws: np.ndarray, prior: Prior) -> list[dict[str, Identification]]:
    """For many posteriors at once, from an array (posteriors, draws, parameters)."""
    ordered = np.sort(np.ascontiguousarray(draws.transpose(2, 0, 1)))
    columns = [_identify(values, prior, name) for values, name in zip(ordered, prior, strict=True)]
    return [dict(zip(prior, row, strict=True)) for row in zip(*columns, strict=True)]


def _identify(ordered: np.ndarray, prior: Prior, name: str) -> list[Identification]:
    """From one parameter's sorted draws, a row for each posterior."""
    discrete = prior[name].discrete
    quantiles = _prior_quantiles(ordered, prior, name)
    known = []
    for values, shares_below, runs in zip(ordered, quantiles, split_modes(quantiles), strict=True):
        modes = tuple(Mode((run.stop - run.start) / len(values), *_interval(values[run])) for run in runs)
        prior_mass = sum(high - low for low, _, high in (_interval(shares_below[run]) for run in runs))
        is_one_integer = discrete and modes[0].low == modes[-1].high
        narrowed = 1.0 if is_one_integer else _narrowed(prior_mass)
        # An integer's lowest and highest values are as good an answer as any.
        edge, stuck = ("", False) if discrete else _edge(shares_below, prior[name])
        known.append(Identification(narrowed, edge, stuck, modes))
    return known


def _narrowed(prior_mass: float) -> float:
    """How much of the prior's own 90% is ruled out by a 90% interval that holds this much of the prior."""
    return max(0.0, 1 - prior_mass / 0.9)


def _prior_quantiles(ordered: np.ndarray, prior: Prior, name: str) -> np.ndarray:
    """The share of the parameter's own prior that lies below each sorted value."""
    marginal = prior[name]
    quantiles = marginal.to_unit(ordered)
    if isinstance(marginal, Integer):  # spread over its cell, since the gaps between integers are no valleys
        within = np.arange(ordered.shape[1]) * GOLDEN_RATIO % 1 - 0.5
        return np.sort(quantiles + within / marginal.count)
    if isinstance(marginal, Share):  # each of k shares has a Beta(1, k) prior
        return 1 - (1 - quantiles) ** sum(isinstance(one, Share) for one in prior.values())
    return quantiles


def _edge(quantiles: np.ndarray, marginal: Marginal) -> tuple[str, bool]:
    """The bound that these sorted quantiles press on, if any, and whether they are stuck on it."""
    crowded = int(EDGE_MASS * len(quantiles))
    low, median, high = _interval(quantiles)
    near = EDGE_GAP * (high - low) + 1e-4
    if np.isfinite(marginal.low) and quantiles[crowded] < EDGE_BAND and low <= near:
        return "low", _is_stuck(median, high)
    if np.isfinite(marginal.high) and 1 - quantiles[-1 - crowded] < EDGE_BAND and 1 - high <= near:
        return "high", _is_stuck(1 - median, 1 - low)
    return "", False


def _is_stuck(median: float, farthest: float) -> bool:
    """From the distances to the bound of the median and of the interval's far end."""
    return farthest < STUCK_BAND or (farthest < PILED_BAND and median < PILED * farthest)


def trade_offs(draws: np.ndarray, prior: Prior, known: dict[str, Identification]) -> list[TradeOff]:
    """The pairs of parameters that offset each other, strongest first. `known` is what `parameters` says of them."""
    names = list(prior)
    columns = np.ascontiguousarray(draws.T)
    correlation = _rank_correlations(columns)
    sample = _prior_sample(tuple(prior.items()))
    pairs = []
    for i, j in np.argwhere(np.triu(abs(correlation) > TRADE_OFF, 1)):
        first = names[i]
        second = names[j]
        best = TradeOff(first, second, correlation[i, j])
        # A combination must be clearly better known than either parameter alone.
        left_alone = 1 - max(known[first].narrowed, known[second].narrowed)
        score_to_beat = max(NARROWED, 1 - 0.8 * left_alone)
        for formula, combine in _forms(prior, first, second, columns[i], columns[j]).items():
            low, median, high = _interval(np.sort(combine(columns[i], columns[j])))
            under_prior = combine(sample[i], sample[j])
            prior_mass = np.count_nonzero((low <= under_prior) & (under_prior <= high)) / PRIOR_DRAWS
            narrowed = _narrowed(prior_mass)
            # A weighted sum seldom has a meaning, so it must clearly beat a product or a ratio.
            handicap = SIMPLICITY if best.combination and combine not in (np.multiply, _ratio) else 0
            if narrowed > score_to_beat + handicap:
                best = TradeOff(first, second, correlation[i, j], formula, median, low, high, narrowed)
                score_to_beat = narrowed
        pairs.append(best)
    return sorted(pairs, key=lambda pair: -abs(pair.correlation))


def _rank_correlations(columns: np.ndarray) -> np.ndarray:
    """Spearman's, with ties in the order drawn."""
    centred = np.arange(columns.shape[1]) - (columns.shape[1] - 1) / 2
    ranks = np.empty(columns.shape)
    for row, values in zip(ranks, columns, strict=True):
        row[values.argsort()] = centred
    ranks[np.ptp(columns, axis=1) == 0] = 0
    return ranks @ ranks.T / max(centred @ centred, 1e-300)


def _forms(prior: Prior, first: str, second: str, a: np.ndarray, b: np.ndarray) -> dict[str, Callable]:
    """Combinations by their formula: product and ratio for positive parameters, and a weighted sum on linear scales."""
    forms: dict[str, Callable] = {}
    if min(prior[first].low, prior[second].low) >= 0:
        forms = {f"{first} * {second}": np.multiply, f"{first} / {second}": _ratio}
    if forms and any(isinstance(prior[name], LogUniform) for name in (first, second)):
        return forms
    # The weight under which the two offset each other, to two digits, or 1 if it is near that.
    weight = -np.sign((a - a.mean()) @ b) * a.std() / b.std()
    weight = float(f"{weight:.2g}")
    if 0.85 < abs(weight) < 1.15:
        weight = np.sign(weight)
    factor = "" if abs(weight) == 1 else f"{abs(weight):g} "
    sign = "+" if weight > 0 else "-"
    return forms | {f"{first} {sign} {factor}{second}": lambda a, b: a + weight * b}


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / (b + 1e-300)


def shifts(draws: np.ndarray, other: np.ndarray, prior: Prior) -> np.ndarray:
    """How far each parameter's median moves from `draws` to `other`, in posterior standard deviations."""
    rng = seeding.generator(0, "within cells") if prior.discrete.any() else None
    spread = prior.to_normal(draws[:: max(1, len(draws) // SPREAD_DRAWS)], rng).std(axis=0)
    medians = prior.to_normal(np.stack([np.sort(one.T)[:, len(one) // 2] for one in (draws, other)]))
    with np.errstate(divide="ignore", invalid="ignore"):
        return (medians[1] - medians[0]) / spread


@lru_cache(maxsize=8)
def _prior_sample(marginals: tuple[tuple[str, Marginal], ...]) -> np.ndarray:
    """An array (parameters, draws)."""
    unit = seeding.uniforms(0, "identifiability", PRIOR_DRAWS, len(marginals))
    return np.ascontiguousarray(Prior(dict(marginals)).from_unit(unit).T)


def _interval(ordered: np.ndarray) -> tuple[float, float, float]:
    """The 5%, 50% and 95% points of sorted values."""
    outer = len(ordered) // 20
    return float(ordered[outer]), float(ordered[len(ordered) // 2]), float(ordered[-1 - outer])
