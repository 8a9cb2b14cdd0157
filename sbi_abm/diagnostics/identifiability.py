"""What one posterior says the data can and cannot tell. Widths are shares of the prior, so units do not matter."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import pandas as pd

from sbi_abm.models.priors import LogUniform, Prior
from sbi_abm.simulation import seeding

PINNED, NARROWED = 0.7, 0.25
EDGE_BAND, EDGE_MASS = 0.05, 0.2  # four times the prior's own mass in its outermost twentieth
TRADE_OFF = 0.4  # rank correlation
SIMPLICITY = 0.08


def _prior_sample(prior: Prior) -> np.ndarray:
    return prior.from_unit(seeding.uniforms(0, "identifiability", 20_000, len(prior)))


def _quantiles(values: np.ndarray, prior_values: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(prior_values), values) / len(prior_values)


def _narrowed(quantiles: np.ndarray) -> float:
    """One less the prior mass inside the posterior's 90% interval, over the 90% inside the prior's own."""
    low, high = np.quantile(quantiles, [0.05, 0.95])
    return max(0.0, 1 - (high - low) / 0.9)


def parameters(draws: np.ndarray, prior: Prior) -> pd.DataFrame:
    """For each parameter: how far the data narrowed it, that in words, and the edge of the prior it presses on."""
    rows = []
    for values, prior_values in zip(draws.T, _prior_sample(prior).T, strict=True):
        quantiles = _quantiles(values, prior_values)
        narrowed, low, high = _narrowed(quantiles), np.mean(quantiles < EDGE_BAND), np.mean(quantiles > 1 - EDGE_BAND)
        status = "pinned down" if narrowed > PINNED else "narrowed" if narrowed > NARROWED else "near the prior"
        rows.append((narrowed, status, "" if max(low, high) < EDGE_MASS else "low" if low > high else "high"))
    return pd.DataFrame(rows, index=list(prior), columns=["narrowed", "status", "edge"])


def trade_offs(draws: np.ndarray, prior: Prior) -> pd.DataFrame:
    """Pairs that offset each other, with their best-known combination where it beats both of them."""
    names, sample = list(prior), _prior_sample(prior)
    alone = parameters(draws, prior)["narrowed"].to_numpy()
    correlation = pd.DataFrame(draws).corr("spearman").to_numpy()
    rows = []
    for i, j in combinations(range(len(names)), 2):
        if not abs(correlation[i, j]) > TRADE_OFF:
            continue
        forms = _forms(prior, names[i], names[j], draws[:, [i, j]])
        values = {form: (f(draws[:, i], draws[:, j]), f(sample[:, i], sample[:, j])) for form, f in forms.items()}
        scores = {form: _narrowed(_quantiles(*pair)) for form, pair in values.items()}
        # The sum has a fitted weight and seldom a meaning, so it must clearly beat a product or a ratio.
        best = max(scores, key=lambda form: scores[form] + SIMPLICITY * (form in list(scores)[:2]))
        row = {"first": names[i], "second": names[j], "correlation": correlation[i, j], "combination": ""}
        if scores[best] > NARROWED and 1 - scores[best] < 0.8 * (1 - max(alone[i], alone[j])):
            low, estimate, high = np.quantile(values[best][0], [0.05, 0.5, 0.95])
            known = {"estimate": estimate, "low": low, "high": high, "narrowed": scores[best]}
            row |= {"combination": best, **known}
        rows.append(row)
    columns = ["first", "second", "correlation", "combination", "estimate", "low", "high", "narrowed"]
    return pd.DataFrame(rows, columns=columns).sort_values("correlation", key=abs, ascending=False, ignore_index=True)


def _forms(prior: Prior, first: str, second: str, pair: np.ndarray) -> dict[str, Callable]:
    """Combinations by their formula: product and ratio for positive parameters, and a weighted sum on linear scales."""
    forms: dict[str, Callable] = {}
    if min(prior[first].low, prior[second].low) >= 0:
        forms = {f"{first} * {second}": np.multiply, f"{first} / {second}": lambda a, b: a / (b + 1e-300)}
    if not (forms and any(isinstance(prior[name], LogUniform) for name in (first, second))):
        weight = float(f"{-np.sign(np.cov(pair.T)[0, 1]) * pair[:, 0].std() / pair[:, 1].std():.2g}")
        weight = np.sign(weight) if 0.85 < abs(weight) < 1.15 else weight
        factor = "" if abs(weight) == 1 else f"{abs(weight):g} "
        forms[f"{first} {'+' if weight > 0 else '-'} {factor}{second}"] = lambda a, b: a + weight * b
    return forms


def shifts(draws: np.ndarray, other: np.ndarray, prior: Prior) -> pd.Series:
    """How far each median moves from `draws` to `other`, in posterior standard deviations."""
    before, after = prior.to_normal(draws), prior.to_normal(other)
    return pd.Series((np.median(after, axis=0) - np.median(before, axis=0)) / before.std(axis=0), index=list(prior))


def findings(draws: np.ndarray, prior: Prior) -> list[str]:
    """The same in plain sentences."""
    table, sentences = parameters(draws, prior), []
    for status, opening in (("pinned down", "The data pin down"), ("near the prior", "The data say little about")):
        if names := list(table.index[table["status"] == status]):
            sentences.append(f"{opening} {', '.join(names)}.")
    for name, edge in table["edge"][table["edge"] != ""].items():
        sentences.append(f"{name} presses on the {edge} edge of its prior, so that end of its interval is the prior's.")
    for pair in trade_offs(draws, prior).head(3).itertuples():
        sentence = f"{pair.first} and {pair.second} trade off (correlation {pair.correlation:+.2f})"
        known = f": what is known is {pair.combination}, at {pair.estimate:.3g} ({pair.low:.3g} to {pair.high:.3g})"
        sentences.append(sentence + (known if pair.combination else "") + ".")
    return sentences
