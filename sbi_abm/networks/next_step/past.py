"""What the next-step network sees of each period: a summary of the past, and the terms of a linear regression.

Nothing here depends on theta, so the change of units from a move to what the network predicts multiplies every theta's
likelihood alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sbi_abm.networks.next_step.recall import Recall, Scale

WILDEST = 200.0  # a step with a larger move or summary, in typical sizes, has exploded
LARGEST = 6e4  # that half precision holds
STRAIGHT = 4.0  # squashing is straight to about here, and logarithmic beyond


@dataclass(frozen=True, eq=False)
class Hidden:
    """The regression of each hidden series on what is observed. The last axis of each array is the series.

    Attributes:
        slopes: On the whitened terms of a row, and then on the observed series' `Recall.totals`.
        sizes: The typical residual.
        bounds: The lowest and the highest value that there can be: zero and one for a share, and else infinite.
    """

    slopes: np.ndarray
    sizes: np.ndarray
    bounds: np.ndarray

    @classmethod
    def none(cls) -> "Hidden":
        return cls(np.empty((0, 0)), np.empty(0), np.empty((2, 0)))

    @classmethod
    def fit(cls, values: np.ndarray, predictors: np.ndarray, usual: int, weights: np.ndarray) -> "Hidden":
        """From arrays (paths, length, ...). The predictors after the `usual` ones count only where they tell much.

        They do for a value that wanders with the price. Any other series would wander off with them on longer data.
        """
        targets = (values * weights).reshape(-1, values.shape[2])
        design = (predictors * weights).reshape(len(targets), -1)
        full = np.linalg.lstsq(design, targets)[0]
        short = np.zeros_like(full)
        short[:usual] = np.linalg.lstsq(design[:, :usual], targets)[0]
        full_size, short_size = (abs(targets - design @ slopes).mean(axis=0) for slopes in (full, short))
        floor = 1e-6 * abs(targets).mean(axis=0) + 1e-30  # for one that the regression gives exactly
        wanders = full_size + floor < short_size / 2
        bounds = natural_bounds(values.min(axis=(0, 1)), values.max(axis=(0, 1)))
        return cls(np.where(wanders, full, short), np.where(wanders, full_size, short_size) + floor, bounds)


@dataclass(frozen=True, eq=False)
class Past:
    """Turns paths into the network's rows, one for each step.

    A row holds, in order (see `columns`):
        summary: Of every series before this step, and of every input up to it.
        regressors: A constant, and the latest moves and level of each series and input.
        residuals: For each series, its move less a regression on those and on the earlier series' moves. Then for
            each hidden series, its value less a regression on all of these.
        magnitudes: For each series, how large it now is, as volume would feel a return.
        units: For each series, the size to expect of its residual.
        tame: One, or zero where the path has exploded.

    Attributes:
        series: The scale of each observed series.
        inputs: That of each input.
        whitening: An upper triangular matrix. It makes the regressors, followed by the moves, uncorrelated on typical
            data, which is to turn the moves into residuals.
        hidden: The hidden series' regressions.
    """

    series: tuple[Scale, ...]
    inputs: tuple[Scale, ...]
    whitening: np.ndarray
    hidden: Hidden

    @classmethod
    def plain(cls, series: Sequence[Scale], inputs: Sequence[Scale] = ()) -> "Past":
        """With no regression, so that the residuals are the moves themselves."""
        terms = 1 + sum(scale.regressors for scale in (*series, *inputs)) + len(series)
        return cls(tuple(series), tuple(inputs), np.eye(terms), Hidden.none())

    @classmethod
    def fit(cls, paths: np.ndarray, levels: Sequence[bool], inputs: np.ndarray) -> "Past":
        """The units and the regressions of typical paths.

        Args:
            paths: (n, outputs, length), all finite: the observed series, then any hidden ones.
            levels: For each observed series, whether it holds levels.
            inputs: (inputs, length).
        """
        observed, hidden = np.split(paths.astype(float), [len(levels)], axis=1)
        scales = [Scale.of(observed[:, index], is_level) for index, is_level in enumerate(levels)]
        plain = cls.plain(scales, [Scale.of(values[None], levels=True) for values in inputs])
        recalls = plain.recall(observed, inputs)
        terms = plain._terms(recalls, observed.transpose(0, 2, 1))
        sizes = np.sqrt(np.square(terms).mean(axis=(1, 2), keepdims=True))
        weights = np.minimum(1, np.median(sizes) / sizes)  # so that no wild path decides the regressions
        terms = (terms * weights).reshape(-1, terms.shape[2])
        length, count = terms.shape
        ridge = (count / length) ** 2 + 1e-6  # a short series would otherwise be fitted exactly
        factor = np.linalg.cholesky(terms.T @ terms / length + ridge * np.eye(count))
        whitening = np.triu(np.linalg.inv(factor).T)

        past = replace(plain, whitening=whitening)
        if not hidden.size:
            return past
        predictors = past._hidden_terms(recalls, observed.transpose(0, 2, 1))
        return replace(past, hidden=Hidden.fit(hidden.transpose(0, 2, 1), predictors, count, weights))

    @cached_property
    def columns(self) -> list[int]:
        """The width of each part of a row."""
        features = sum(scale.features for scale in (*self.series, *self.inputs))
        outputs = len(self.series) + len(self.hidden.sizes)
        return [features, len(self.whitening) - len(self.series), outputs, outputs, outputs, 1]

    def __call__(self, paths: np.ndarray, inputs: np.ndarray, steps: np.ndarray | None = None) -> np.ndarray:
        """The network's rows. One that is not tame is otherwise that of a calm step.

        Args:
            paths: (n, outputs, length), all finite. The hidden series may be left out.
            inputs: (inputs, length), the same for every path.
            steps: (n, m), the steps wanted of each path, in rising order; by default all.

        Returns:
            A float32 array (n, m, sum(columns)).
        """
        values = paths if steps is None else np.take_along_axis(paths, steps[:, None], axis=2)
        rows = self.rows(self.recall(paths, inputs, steps), values.transpose(0, 2, 1))
        rows[rows[..., -1] == 0] = np.repeat([0, 0, 0, 0, 1, 0], self.columns)
        return rows

    def blank(self, paths: np.ndarray) -> list[np.ndarray]:
        """The memory of each observed series of `paths` (n, outputs, length), before the first step."""
        return [scale.blank(paths[:, index]) for index, scale in enumerate(self.series)]

    def recall(
        self,
        paths: np.ndarray,
        inputs: np.ndarray,
        steps: np.ndarray | None = None,
        memories: list[np.ndarray] | None = None,
    ) -> list[Recall]:
        """What is known before each step, of each observed series and then of each input.

        With `memories`, the paths go on from those and update them. The `inputs` always begin at the first period.
        """
        if steps is None:
            steps = np.broadcast_to(np.arange(paths.shape[2]), (len(paths), paths.shape[2]))
        memories = memories or self.blank(paths)
        periods = steps + memories[0]["periods"].astype(int)[:, None]
        recalls = [scale.recall(memories[index], paths[:, index], steps) for index, scale in enumerate(self.series)]
        for scale, values in zip(self.inputs, inputs[:, None], strict=True):
            # An input is known in its own period, so it is read one step on.
            whole = scale.recall(scale.blank(values), values, 1 + np.arange(values.shape[1])[None])
            recalls.append(Recall(*(part[0, periods] for part in vars(whole).values())))
        return recalls

    def rows(self, recalls: list[Recall], values: np.ndarray) -> np.ndarray:
        """The rows of steps at which the outputs take these `values` (n, m, outputs). Hidden ones may be left out."""
        count = len(self.series)
        rows = np.zeros((*values.shape[:2], sum(self.columns)), np.float32)
        summary, regressors, residuals, magnitudes, units, tame = np.split(rows, np.cumsum(self.columns)[:-1], axis=2)
        with np.errstate(over="ignore", invalid="ignore"):
            plain = self._terms(recalls, values)
            terms = plain @ self.whitening
            summary[:] = squashed(np.dstack([one.summary for one in recalls]))
            regressors[:] = terms[..., :-count]
            residuals[..., :count] = terms[..., -count:]
            if values.shape[2] > count:
                expected = self._hidden_terms(recalls, values) @ self.hidden.slopes
                residuals[..., count:] = squashed((values[..., count:] - expected) / self.hidden.sizes)
            units[:] = 1
            for index, scale in enumerate(self.series):
                value = values[..., index]
                magnitude = (value - scale.centre) / scale.spread if scale.levels else value / scale.size
                magnitudes[..., index] = squashed(abs(magnitude))
                units[..., index] = recalls[index].unit
            own_summary = summary[..., : sum(scale.features for scale in self.series)]
            is_calm = (abs(plain[..., -count:]) < WILDEST * units[..., :count]).all(axis=2)
            is_calm &= abs(own_summary).max(axis=2) < squashed(np.array(WILDEST))
            tame[..., 0] = is_calm & (abs(rows).max(axis=2) < LARGEST)
        return rows

    def residuals_and_units(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = np.split(rows, np.cumsum(self.columns)[:-1], axis=-1)
        return parts[2], parts[4]

    def unmoved(self, recalls: list[Recall]) -> np.ndarray:
        """The values (n, m, series) that the observed series would take if none of them moved."""
        return np.dstack([one.last for one in recalls[: len(self.series)]])

    def value_of_a_residual(self, index: int) -> float:
        """How far an observed series moves, in its own units, when its residual rises by one."""
        column = index - len(self.series)
        return self.series[index].size / self.whitening[column, column]

    def hidden_values(self, recalls: list[Recall], values: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """The hidden series that have these `residuals` (..., n, m, hidden), where the observed ones have `values`."""
        expected = self._hidden_terms(recalls, values) @ self.hidden.slopes
        return (expected + self.hidden.sizes * STRAIGHT * np.sinh(residuals / STRAIGHT)).clip(*self.hidden.bounds)

    def _hidden_terms(self, recalls: list[Recall], values: np.ndarray) -> np.ndarray:
        totals = [one.totals for one in recalls[: len(self.series)]]
        return np.dstack([self._terms(recalls, values) @ self.whitening, *totals])

    def _terms(self, recalls: list[Recall], values: np.ndarray) -> np.ndarray:
        """A constant, the regressors and the moves, before whitening."""
        sizes = [scale.size for scale in self.series]
        moves = (values[..., : len(sizes)] - self.unmoved(recalls)) / sizes
        return np.dstack([np.ones(values.shape[:2]), *(one.regressors for one in recalls), moves])


def natural_bounds(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """For series with these extremes, (2, series): zero below one that is never negative, and one above a share."""
    return np.array([np.where(lowest >= 0, 0, -np.inf), np.where((lowest >= 0) & (highest <= 1), 1, np.inf)])


def squashed(values: np.ndarray) -> np.ndarray:
    """Straight in the bulk, and logarithmic beyond."""
    return STRAIGHT * np.arcsinh(values.astype(np.float32, copy=False) / STRAIGHT)
