"""The check of the data's own steps. A stepwise fit reads every one of them, so it has to answer for every one.

Under a right model the ranks of the next values, as normal scores, are independent and standard normal (Diebold,
Gunther and Tay, 1998). A network is never quite right, so the data's are compared with those of simulated series.
"""

import numpy as np
from scipy.special import ndtri

from sbi_abm.diagnostics.bands import FEWEST_PATHS, Bands
from sbi_abm.networks.next_step.learnt import NextStep
from sbi_abm.results.findings import Finding

MOST_SERIES = 120
LONG_LAGS = 20
TRAITS = (  # what it means if each statistic is too low, and too high
    ("fall below its forecasts", "rise above its forecasts"),
    ("are calmer than it expects", "are wilder than it expects"),
    ("have more large falls", "have more large rises"),
    ("have thinner tails", "have fatter tails"),
    ("reverse more", "persist more"),
    ("revert more over time", "trend more over time"),
    ("have less clustering from step to step", "have more clustering from step to step"),
    ("have less lasting clustering", "have more lasting clustering"),
    ("grow wilder after a fall", "grow wilder after a rise"),
)


def findings(
    next_step: NextStep,
    names: tuple[str, ...],
    inputs: np.ndarray,
    real: tuple[np.ndarray, np.ndarray],
    simulated: tuple[np.ndarray, np.ndarray],
) -> list[Finding]:
    """No finding or one.

    Args:
        next_step: The network.
        names: Of the series.
        inputs: (inputs, length).
        real: The fit's centre as normal scores (1, parameters), and the data (1, series, length).
        simulated: The same for many simulated series, each with its truth.
    """
    if len(simulated[0]) < FEWEST_PATHS:
        return []
    scores, paths = (part[:MOST_SERIES] for part in simulated)
    usual = Bands.of(np.array([_traits(next_step, *pair, inputs) for pair in zip(scores, paths, strict=True)]))
    misses = usual.misses(_traits(next_step, real[0][0], real[1][0], inputs)).reshape(len(names), -1)
    faults = [
        f"those of {names[series]} {TRAITS[trait][int(misses[series, trait] > 0)]} "
        f"(by {abs(misses[series, trait]):.1f} standard deviations)"
        for series, trait in np.argwhere(abs(misses) > usual.chance_miss(misses.size))
    ]
    if not faults:
        return []
    text = (
        f"The real steps are unlike the fitted model's: {'; '.join(faults)}. A likelihood bends the parameters to make "
        "up for that, so prefer a fit on moments."
    )
    return [Finding("real steps", "misfit", text, "the real steps are unlike the model's")]


def _traits(next_step: NextStep, scores: np.ndarray, path: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The statistics of TRAITS for each series of one path (series, length), in a row."""
    recalls = next_step.past.recall(path[None], inputs)
    values = path.T[None].astype(float)
    theta = next_step.encode(scores[None])
    row = []
    for index in range(len(path)):
        (ranks,) = next_step.predict(theta, recalls, values, index).cdf(values[..., index])
        shocks = ndtri(ranks[1:].clip(1e-5, 1 - 1e-5))  # nothing is known before the first
        centred = (shocks - shocks.mean()) / shocks.std()
        sizes = abs(centred) - abs(centred).mean()
        row += [shocks.mean(), shocks.std(), np.mean(centred**3), -abs(centred).mean()]
        row += [_lagged(centred, centred, 1, 1), _lagged(centred, centred, 2, LONG_LAGS)]
        row += [_lagged(sizes, sizes, 1, 1), _lagged(sizes, sizes, 2, LONG_LAGS), _lagged(centred, sizes, 1, 5)]
    return np.array(row)


def _lagged(earlier: np.ndarray, later: np.ndarray, first: int, last: int) -> float:
    """The mean product over these lags."""
    return sum(earlier[:-lag] @ later[lag:] for lag in range(first, min(last + 1, len(later)))) / len(later)
