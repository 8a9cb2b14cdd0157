"""What is remembered of one series as it unfolds: its last few moves, and moving averages of them and of their sizes.

A move is a return, or the change in a level. The memory is a small record for each path, which a forecast carries on.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from sbi_abm.kernels.compiler import cached
from sbi_abm.kernels.jit import jit
from sbi_abm.kernels.maths import log_of_positive

f32 = np.float32
LAGS = 3  # in the summary
REGRESSION_LAGS = 8
TREND_SPANS = (5, 20, 80, 400, 10, 2000)  # of discounted sums of moves
SHOCK_SPANS = (10, 40, 160)  # of discounted sums of moves over their expected size, as in EGARCH
SIZE_SPANS = (2, 5, 12, 30, 80, 250, 1000)  # of mean sizes
SQUARE_SPANS = (10, 40)  # of root mean squares, as in GARCH
UNIT = SIZE_SPANS.index(12)  # returns are measured against their mean size over this span
LEAST_SIZE = 0.01  # keeps an average above zero, in typical sizes
LARGEST_SHOCK = 5.0
HALT = 5  # returns of zero in a row, after which further ones are not remembered
USUAL_START = 3.0  # typical moves, within which all paths count as starting from one level

SUMMED = np.array(TREND_SPANS + SHOCK_SPANS, float)
AVERAGED = np.array(SIZE_SPANS + SQUARE_SPANS, float)
FEATURES = LAGS + len(SUMMED) + len(AVERAGED) + 1  # a series of levels has LAGS more
TOTALS = 1 + len(TREND_SPANS)
MEMORY = np.dtype(
    [
        ("periods", float),
        ("last", float),  # the last level; zero for returns
        ("total", float),  # of all the moves, in typical sizes
        ("moves", float, REGRESSION_LAGS),  # latest first, in typical sizes
        ("levels", float, LAGS),  # latest first, in spreads from the centre
        ("sums", float, len(SUMMED)),
        ("means", float, len(AVERAGED)),
        ("weights", float, len(AVERAGED)),  # behind each mean, so that a short past is not diluted
    ]
)


@dataclass(frozen=True)
class Recall:
    """What is known of one series before some of its steps. Each array's first two axes are (paths, steps)."""

    last: np.ndarray  # from which a move is measured
    unit: np.ndarray  # the size to expect of the move
    summary: np.ndarray
    regressors: np.ndarray
    totals: np.ndarray  # of all the moves, and then their discounted sums


@dataclass(frozen=True)
class Scale:
    """Typical values of one series, which put it into the network's units."""

    levels: bool
    start: float | None  # the level before the first; None where each path starts from its own first value
    centre: float
    spread: float
    size: float  # of a move

    @classmethod
    def of(cls, paths: np.ndarray, levels: bool) -> "Scale":
        """From one series' paths (n, length). Medians over the paths leave out those that exploded."""
        centre = float(np.median(paths))
        spread = float(np.median(abs(paths - centre).mean(axis=1)))
        size = float(np.median(abs(np.diff(paths) if levels else paths).mean(axis=1)))
        start = float(np.median(paths[:, 0]))
        is_shared = not levels or np.median(abs(paths[:, 0] - start)) <= USUAL_START * size
        return cls(levels, start if is_shared else None, centre, spread or 1.0, size or 1.0)

    @property
    def features(self) -> int:
        return FEATURES + LAGS * self.levels

    @property
    def regressors(self) -> int:
        return REGRESSION_LAGS + self.levels

    def blank(self, paths: np.ndarray) -> np.ndarray:
        """The memory of each path (n, length) before its first step: of one move, of the typical size."""
        memory = np.zeros(len(paths), MEMORY)
        if self.levels:
            memory["last"] = paths[:, 0] if self.start is None else self.start
            memory["levels"] = ((memory["last"] - self.centre) / self.spread)[:, None]
        memory["means"] = 1
        memory["weights"] = np.mean([(1 - 1 / AVERAGED) ** lag for lag in range(LAGS)], axis=0)
        return memory

    def recall(self, memory: np.ndarray, paths: np.ndarray, steps: np.ndarray) -> Recall:
        """Carries `memory` on through `paths` (n, length), and reads it before each of `steps` (n, m).

        A path's steps are in rising order. The step `length` is the one after the last value.
        """
        last = np.empty(steps.shape)
        unit = np.empty(steps.shape, f32)
        summary = np.empty((*steps.shape, self.features), f32)
        regressors = np.empty((*steps.shape, self.regressors), f32)
        totals = np.empty((*steps.shape, TOTALS), f32)
        paths = np.require(paths, float, ["C", "W"])
        steps = np.require(steps, np.int64, ["C", "W"])
        scale = self.levels, self.centre, self.spread, self.size
        _compiled()(memory, paths, steps, scale, last, unit, summary, regressors, totals)
        return Recall(last, unit, summary, regressors, totals)


@cache
def _compiled() -> Callable:
    return cached(_scan)


def _scan(
    memories: np.ndarray,
    paths: np.ndarray,
    steps: np.ndarray,
    scale: tuple[bool, float, float, float],
    last: np.ndarray,
    units: np.ndarray,
    summary: np.ndarray,
    regressors: np.ndarray,
    totals: np.ndarray,
) -> None:
    levels, centre, spread, size = scale
    length = paths.shape[1]
    for path in range(len(paths)):
        memory = memories[path]
        place = 0
        for t in range(length + 1):
            unit = 1.0 if levels else memory.means[UNIT] + LEAST_SIZE
            while place < steps.shape[1] and steps[path, place] == t:
                last[path, place] = memory.last
                units[path, place] = unit
                _describe(memory, unit, levels, summary[path, place], regressors[path, place])
                totals[path, place, 0] = memory.total
                for i in range(1, TOTALS):
                    totals[path, place, i] = memory.sums[i - 1]
                place += 1
            if t < length:
                value = paths[path, t]
                memory.periods += 1
                if not levels and value == 0 and memory.periods > HALT and not memory.moves[:HALT].any():
                    continue  # a halt in trading is no sign of calm
                _remember(memory, (value - memory.last) / size, (value - centre) / spread, unit)
                memory.last = value if levels else 0.0


@jit
def _remember(memory: np.recarray, move: float, level: float, unit: float) -> None:
    memory.total += move
    for lag in range(REGRESSION_LAGS - 1, 0, -1):
        memory.moves[lag] = memory.moves[lag - 1]
    memory.moves[0] = move
    for lag in range(LAGS - 1, 0, -1):
        memory.levels[lag] = memory.levels[lag - 1]
    memory.levels[0] = level
    shock = min(max(move / unit, -LARGEST_SHOCK), LARGEST_SHOCK)
    for i in range(len(SUMMED)):
        memory.sums[i] = (1 - 1 / SUMMED[i]) * memory.sums[i] + (move if i < len(TREND_SPANS) else shock)
    for i in range(len(AVERAGED)):
        memory.weights[i] = (1 - 1 / AVERAGED[i]) * memory.weights[i] + 1
        newest = abs(move) if i < len(SIZE_SPANS) else move**2
        memory.means[i] += (newest - memory.means[i]) / memory.weights[i]


@jit
def _describe(memory: np.recarray, unit: float, levels: bool, summary: np.ndarray, regressors: np.ndarray) -> None:
    """The summary holds the last moves, the sums, the means, the path's youth, and any last levels."""
    for lag in range(LAGS):
        summary[lag] = memory.moves[lag] / unit
    for i in range(len(SUMMED)):
        summary[LAGS + i] = memory.sums[i] / np.sqrt(SUMMED[i]) / (unit if i < len(TREND_SPANS) else 1.0)
    for i in range(len(AVERAGED)):
        size = LEAST_SIZE + (memory.means[i] if i < len(SIZE_SPANS) else np.sqrt(memory.means[i]))
        summary[LAGS + len(SUMMED) + i] = 2 * log_of_positive(f32(size if i == UNIT else size / unit))
    summary[FEATURES - 1] = 3 / np.sqrt(1 + memory.periods)
    for lag in range(REGRESSION_LAGS):
        regressors[lag] = memory.moves[lag]
    if levels:
        for lag in range(LAGS):
            summary[FEATURES + lag] = memory.levels[lag]
        regressors[REGRESSION_LAGS] = memory.levels[0]
