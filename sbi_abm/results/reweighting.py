"""Moving draws to a narrower prior, by importance resampling."""

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError
from sbi_abm.models.priors import Prior
from sbi_abm.results.findings import Finding
from sbi_abm.results.tables import span

FEWEST_EFFECTIVE_DRAWS = 50


def resample(draws: np.ndarray, old: Prior, new: Prior, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """As many draws under the `new` prior, and the effective number of the old ones behind them."""
    if list(new) != list(old) or ((new.low < old.low) | (new.high > old.high)).any():
        raise InputError("Reweighting cannot reach beyond the prior that was fitted. Fit again under the wider one.")
    weights = np.exp(new.log_prob(draws) - old.log_prob(draws))
    effective = float(weights.sum() ** 2 / (weights**2).sum()) if weights.any() else 0.0
    if effective < FEWEST_EFFECTIVE_DRAWS:
        raise InputError(
            f"Only {effective:.0f} of the draws count under that prior, so it conflicts with the data or is very "
            "narrow. Fit again with it."
        )
    return draws[rng.choice(len(draws), len(draws), p=weights / weights.sum())], effective


def describe(before: pd.Series, after: pd.Series, effective: float) -> Finding:
    moves = ", ".join(
        f"{name} {span(before[name], after[name])}" for name in before.index if before[name] != after[name]
    )
    text = f"Reweighted to a narrower prior, with {effective:,.0f} effective draws: {moves or 'no estimate moves'}."
    return Finding("reweighting", "note", text)
