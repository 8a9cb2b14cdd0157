"""What a stepwise network sees of a series: each move, and a summary of everything before it.

A move is a return, or the change in a level. Nothing here depends on theta, so the change of units from a move to its
target multiplies every theta's likelihood alike.
"""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

LAGS = 3
TREND_SPANS = (5, 20, 80, 400)
SIZE_SPANS = (2, 5, 12, 30, 80, 250)
UNIT_SPAN = 12  # returns are measured against their average size over this span
WILDEST = 200.0  # a step with a larger target or feature has exploded, and is left out


@dataclass(frozen=True)
class Past:
    """Typical values over the prior, which put every series into the network's units."""

    levels: bool
    start: float  # the level before the first
    centre: float
    spread: float
    size: float  # of a move

    @classmethod
    def fit(cls, paths: np.ndarray, levels: bool) -> "Past":
        """Medians over paths, so that those which explode do not set the units."""

        def typical(values: np.ndarray) -> float:
            each = abs(values).mean(axis=1)
            return float(np.median(each[each > 0])) if each.any() else 1.0

        paths = paths.astype(float)
        centre, moves = float(np.median(paths)), np.diff(paths) if levels else paths
        return cls(levels, float(np.median(paths[:, 0])), centre, typical(paths - centre), typical(moves))

    @property
    def features(self) -> int:
        return self(np.full((1, 1), self.start * self.levels))[1].shape[1]

    def __call__(self, paths: np.ndarray, steps: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The targets and features of the given steps of each path, or of all, and the path that each came from."""
        steps = np.tile(np.arange(paths.shape[1]), (len(paths), 1)) if steps is None else steps
        padded = np.pad(paths.astype(float), ((0, 0), (LAGS + 1, 0)), constant_values=self.start * self.levels)
        moves = (np.diff(padded) if self.levels else padded[:, 1:]) / self.size
        sizes = abs(moves)
        sizes[:, :LAGS] = 1 / LAGS  # a first guess, which keeps early averages above zero

        def back(series: np.ndarray, lag: int) -> np.ndarray:
            return np.take_along_axis(series, steps + LAGS - lag, axis=1)

        def discounted(series: np.ndarray, span: int) -> np.ndarray:
            return back(lfilter([1.0], [1.0, 1 / span - 1], series), 1)

        weights = np.ones((1, sizes.shape[1]))
        weights[:, :LAGS] = 1 / LAGS
        averages = {span: discounted(sizes, span) / discounted(weights, span) + 0.01 for span in SIZE_SPANS}
        unit = np.ones(steps.shape) if self.levels else averages[UNIT_SPAN]
        columns = [back(moves, lag) / unit for lag in range(1, LAGS + 1)]
        columns += [discounted(moves, span) / unit / np.sqrt(span) for span in TREND_SPANS]
        columns += [2 * np.log(average / (1 if span == UNIT_SPAN else unit)) for span, average in averages.items()]
        columns += [3 / np.sqrt(1 + steps)]
        if self.levels:
            columns += [(back(padded[:, 1:], lag) - self.centre) / self.spread for lag in range(1, LAGS + 1)]
        targets, features = back(moves, 0) / unit, np.stack(columns, axis=-1)
        tame = (abs(targets) < WILDEST) & (abs(features) < WILDEST).all(axis=-1)
        features = 4 * np.arcsinh(features[tame].astype(np.float32) / 4)  # straight in the bulk, logarithmic beyond
        return targets[tame].astype(np.float32), features, np.nonzero(tame)[0]
