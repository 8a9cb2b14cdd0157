"""What the next-step network sees of each period: a summary of the past, and the terms of a linear regression.

A move is a return, or the change in a level. Nothing here depends on theta, so the change of units from a move to what
the network predicts multiplies every theta's likelihood alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.signal import lfilter

LAGS = 3  # in the summary
REGRESSION_LAGS = 8
TREND_SPANS = (5, 20, 80, 400)
SIZE_SPANS = (2, 5, 12, 30, 80, 250)
UNIT_SPAN = 12  # returns are measured against their average size over this span
WILDEST = 200.0  # a step with a larger move or summary, in typical sizes, has exploded
LARGEST = 6e4  # that half precision holds


@dataclass(frozen=True)
class Reading:
    """Some steps of one series. Each array's first two axes are (paths, steps)."""

    move: np.ndarray
    magnitude: np.ndarray  # of a return, or of a level's distance from its centre
    unit: np.ndarray  # the size to expect of the move
    summary: np.ndarray
    regressors: np.ndarray

    @property
    def tame(self) -> np.ndarray:
        return (abs(self.move) < WILDEST * self.unit) & (abs(self.summary) < WILDEST).all(axis=-1)


@dataclass(frozen=True)
class Scale:
    """Typical values of one series, which put it into the network's units."""

    levels: bool
    start: float  # the level before the first
    centre: float
    spread: float
    size: float  # of a move

    @classmethod
    def of(cls, series: np.ndarray, levels: bool) -> "Scale":
        centre = float(np.median(series))
        spread = float(abs(series - centre).mean())
        size = float(abs(np.diff(series) if levels else series).mean())
        return cls(levels, float(series[0]), centre, spread or 1.0, size or 1.0)

    @property
    def features(self) -> int:
        return LAGS + len(TREND_SPANS) + len(SIZE_SPANS) + 1 + LAGS * self.levels

    @property
    def regressors(self) -> int:
        return REGRESSION_LAGS + self.levels

    def read(self, paths: np.ndarray, steps: np.ndarray) -> Reading:
        """Of `paths` (n, length), at `steps` (n, m). Only the move and magnitude read the step itself."""
        padding = ((0, 0), (REGRESSION_LAGS + 1, 0))
        padded = np.pad(paths.astype(float), padding, constant_values=self.start * self.levels)
        moves = (np.diff(padded) if self.levels else padded[:, 1:]) / self.size
        places = steps + REGRESSION_LAGS + moves.shape[1] * np.arange(len(paths))[:, None]

        def back(series: np.ndarray, lag: int) -> np.ndarray:
            return series.take(places - lag)

        def discounted(series: np.ndarray, span: int) -> np.ndarray:
            return lfilter([1.0], [1.0, 1 / span - 1], series)

        # Before the first step stands one move of the typical size, which keeps early averages above zero.
        guess = np.zeros(moves.shape[1])
        guess[REGRESSION_LAGS - LAGS : REGRESSION_LAGS] = 1 / LAGS
        sizes = abs(moves) + guess
        weights = guess + (np.arange(len(guess)) >= REGRESSION_LAGS)
        averages = {
            span: back(discounted(sizes, span), 1) / discounted(weights, span)[steps + REGRESSION_LAGS - 1] + 0.01
            for span in SIZE_SPANS
        }
        unit = np.ones(steps.shape) if self.levels else averages[UNIT_SPAN]
        last_moves = [back(moves, lag) for lag in range(1, REGRESSION_LAGS + 1)]
        values = (padded[:, 1:] - self.centre) / self.spread if self.levels else moves
        last_levels = [back(values, lag) for lag in range(1, LAGS + 1)] if self.levels else []

        summary = [move / unit for move in last_moves[:LAGS]]
        summary += [back(discounted(moves, span), 1) / unit / np.sqrt(span) for span in TREND_SPANS]
        summary += [2 * np.log(average / (1 if span == UNIT_SPAN else unit)) for span, average in averages.items()]
        summary += [3 / np.sqrt(1 + steps), *last_levels]
        regressors = last_moves + last_levels[:1]
        return Reading(back(moves, 0), abs(back(values, 0)), unit, _columns(summary), _columns(regressors))


@dataclass(frozen=True, eq=False)
class Past:
    """Turns paths into the network's rows, one for each step.

    A row holds, in order (see `columns`):
        summary: Of every series before this step, and of every input up to it.
        regressors: A constant, and the latest moves and level of each series and input.
        residuals: For each series, its move less a regression on those and on the earlier series' moves.
        magnitudes: For each series, how large it now is, as volume would feel a return.
        units: For each series, the size to expect of its residual.
        tame: One, or zero where the path has exploded. Such a row is otherwise that of a calm step.

    Attributes:
        series: The scale of each series.
        inputs: That of each input.
        whitening: An upper triangular matrix. It makes the regressors, followed by the moves, uncorrelated on typical
            data, which is to turn the moves into residuals.
    """

    series: tuple[Scale, ...]
    inputs: tuple[Scale, ...]
    whitening: np.ndarray

    @classmethod
    def plain(cls, series: Sequence[Scale], inputs: Sequence[Scale] = ()) -> "Past":
        """With no regression, so that the residuals are the moves themselves."""
        terms = 1 + sum(scale.regressors for scale in (*series, *inputs)) + len(series)
        return cls(tuple(series), tuple(inputs), np.eye(terms))

    @classmethod
    def fit(cls, path: np.ndarray, levels: Sequence[bool], inputs: np.ndarray) -> "Past":
        """The units and the regression of one typical `path` (series, length), with its `inputs` (inputs, length)."""
        scales = [Scale.of(*pair) for pair in zip(path, levels, strict=True)]
        plain = cls.plain(scales, [Scale.of(values, levels=True) for values in inputs])
        _, regressors, moves, *_ = np.split(plain(path[None], inputs)[0], np.cumsum(plain.columns)[:-1], axis=1)
        terms = np.hstack([regressors, moves]).astype(float)
        length, count = terms.shape
        ridge = (count / length) ** 2 + 1e-6  # a short series would otherwise be fitted exactly
        factor = np.linalg.cholesky(terms.T @ terms / length + ridge * np.eye(count))
        return replace(plain, whitening=np.triu(np.linalg.inv(factor).T))

    @cached_property
    def columns(self) -> list[int]:
        """The width of each part of a row."""
        features = sum(scale.features for scale in (*self.series, *self.inputs))
        count = len(self.series)
        return [features, len(self.whitening) - count, count, count, count, 1]

    def __call__(self, paths: np.ndarray, inputs: np.ndarray, steps: np.ndarray | None = None) -> np.ndarray:
        """The network's rows.

        Args:
            paths: (n, series, length), all finite.
            inputs: (inputs, length), the same for every path.
            steps: (n, m), the steps wanted of each path; by default all.

        Returns:
            A float32 array (n, m, sum(columns)).
        """
        every_step = np.arange(paths.shape[2])[None]
        steps = every_step.repeat(len(paths), axis=0) if steps is None else steps
        own = [scale.read(paths[:, index], steps) for index, scale in enumerate(self.series)]
        # An input is known in its own period, so it is read one step on.
        ahead = np.pad(inputs, ((0, 0), (0, 1)))
        given = [scale.read(ahead[[index]], every_step + 1) for index, scale in enumerate(self.inputs)]

        summary = np.dstack([one.summary for one in own] + [one.summary[0, steps] for one in given])
        regressors = [one.regressors for one in own] + [one.regressors[0, steps] for one in given]
        with np.errstate(over="ignore", invalid="ignore"):
            terms = np.dstack([np.ones(steps.shape), *regressors, *(one.move for one in own)]) @ self.whitening
            units = _columns([one.unit for one in own])
            magnitudes = _squashed(_columns([one.magnitude for one in own]))
            rows = np.dstack([_squashed(summary), terms, magnitudes, units, np.ones(steps.shape)]).astype(np.float32)
        tame = np.all([one.tame for one in own], axis=0) & (abs(rows) < LARGEST).all(axis=-1)
        rows[~tame] = np.repeat([0, 0, 0, 0, 1, 0], self.columns)
        return rows


def _squashed(values: np.ndarray) -> np.ndarray:
    """Straight in the bulk, and logarithmic beyond."""
    return 4 * np.arcsinh(values.astype(np.float32) / 4)


def _columns(arrays: list[np.ndarray]) -> np.ndarray:
    return np.stack(arrays, axis=-1)
