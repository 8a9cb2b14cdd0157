"""How series move with each other and with the inputs: correlations at a lag, and a vector autoregression.

The VAR is an auxiliary model in recursive form (Sims 1980). Least squares regresses each variable on a constant, the
present and lagged inputs, the lags of all variables, and the same period's earlier variables. Sums are taken in double
precision about the mean, so a level far from zero costs no accuracy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property

import numpy as np

from sbi_abm.kernels.compiler import cached
from sbi_abm.kernels.jit import jit
from sbi_abm.moments.definition import Layout

ROUNDING = 2e-14  # a variance this small, relative to the mean square, is a few roundings in single precision
REDUNDANT = 1e-4  # a regressor is left out if the earlier ones miss it by less than this share of its squared changes
MOST_LAGS = 3
SPARE_ROWS = 10  # beyond one for each coefficient


@cache
def _compiled(kernel: Callable) -> Callable:
    return cached(kernel)


@jit
def _centre(x: np.ndarray, is_size: int, out: np.ndarray) -> float:
    """Fills `out` with x or |x| less its mean, and returns the sum of squares that rounding alone could leave."""
    total = 0.0
    squares = 0.0
    for t in range(len(out)):
        value = np.float64(abs(x[t]) if is_size else x[t])
        out[t] = value
        total += value
        squares += value * value
    mean = total / len(out)
    for t in range(len(out)):
        out[t] -= mean
    return ROUNDING * squares


@jit
def _inner(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for t in range(len(x)):
        total += x[t] * y[t]
    return total


def _correlate(paths: np.ndarray, lengths: np.ndarray, keys: np.ndarray, out: np.ndarray) -> None:
    work = np.empty((2, paths.shape[2]))
    for path in range(len(paths)):
        n = lengths[path]
        later = work[0][:n]
        earlier = work[1][:n]
        for column in range(len(keys)):
            later_row, later_is_size, earlier_row, earlier_is_size, first, last = keys[column]
            later_rounding = _centre(paths[path, later_row], later_is_size, later)
            earlier_rounding = _centre(paths[path, earlier_row], earlier_is_size, earlier)
            later_squares = _inner(later, later)
            earlier_squares = _inner(earlier, earlier)
            total = 0.0
            if later_squares > later_rounding and earlier_squares > earlier_rounding:  # a constant goes with nothing
                for lag in range(first, last + 1):
                    total += _inner(later[lag:], earlier[: max(n - lag, 0)]) / np.sqrt(later_squares * earlier_squares)
            out[path, column] = total / (last - first + 1)


def correlations(paths: np.ndarray, lengths: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Mean correlations over lags. A key locates the later variable and the earlier, then gives the lags' range."""
    values = np.empty((len(paths), len(keys)))
    _compiled(_correlate)(paths, lengths, keys, values)
    return values


@jit
def _cross_products(centred: np.ndarray, n: int, columns: np.ndarray, products: np.ndarray) -> None:
    """Between the lagged columns, each about its own mean, over the periods for which all of them exist."""
    start = columns[:, 1].max()
    sums = np.empty(len(columns))
    for i in range(len(columns)):
        variable, lag = columns[i]
        x = centred[variable][start - lag : n - lag]
        sums[i] = x.sum()
        for j in range(i + 1):
            other, other_lag = columns[j]
            y = centred[other][start - other_lag : n - other_lag]
            products[i, j] = _inner(x, y) - sums[i] * sums[j] / len(x)
            products[j, i] = products[i, j]


@jit
def _four_digits(value: float) -> float:
    unit = 10.0 ** (np.floor(np.log10(abs(value))) - 3)
    return np.rint(value / unit) * unit


@jit
def _sweep(products: np.ndarray, rounding: np.ndarray, redundant: np.ndarray, slopes: np.ndarray) -> None:
    """Regresses each column on those before it, by the sweep operator (Goodnight 1979).

    Row j of `slopes` gets column j's coefficients, and on the diagonal its residual sum of squares. A column that the
    earlier ones explain is not swept, so its coefficient in later regressions is zero.
    """
    count = len(products)
    squares = np.diag(products).copy()
    swept = np.zeros(count)
    for j in range(count):
        floor = rounding[j]
        for i in range(j):
            slopes[j, i] = products[i, j] * swept[i]
            floor += slopes[j, i] ** 2 * rounding[i]
        residual = products[j, j]
        slopes[j, j] = residual
        if residual <= floor:  # an identity, which is reported without its rounding errors: the same on every path
            slopes[j, j] = 0.0
            for i in range(j):
                is_term = slopes[j, i] ** 2 * squares[i] > floor
                slopes[j, i] = _four_digits(slopes[j, i]) if is_term else 0.0
        elif residual > redundant[j]:
            swept[j] = 1.0
            for later in range(j + 1, count):
                slope = products[j, later] / residual
                for i in range(count):
                    products[i, later] -= slope * products[i, j]
                products[j, later] = slope


@jit
def _residuals(centred: np.ndarray, n: int, columns: np.ndarray, slopes: np.ndarray, equation: int) -> np.ndarray:
    """Of one equation, from the period MOST_LAGS on, about their mean."""
    residuals = centred[columns[equation, 0]][MOST_LAGS:n].copy()
    for column in range(equation):
        variable, lag = columns[column]
        regressor = centred[variable][MOST_LAGS - lag : n - lag]
        slope = slopes[equation, column]
        for t in range(len(residuals)):
            residuals[t] -= slope * regressor[t]
    return residuals - residuals.mean()


@jit
def _switching(x: np.ndarray, residuals: np.ndarray, out: np.ndarray) -> None:
    """Whether the weight of the last level, trend and turn depends on the size of the last move, as when agents switch.

    These are correlations of the residuals with those products, after the score test for a smooth transition between
    regimes of Luukkonen, Saikkonen and Terasvirta (1988).
    """
    level = x[2:-1]
    trend = level - x[1:-2]
    turn = trend - (x[1:-2] - x[:-3])
    size = np.abs(trend)
    size -= size.mean()
    for order, term in enumerate((level, trend, turn)):
        product = term * size
        scale = np.sqrt(_inner(product, product)) * np.sqrt(_inner(residuals, residuals))
        out[order] = _inner(product, residuals) / scale if scale > 0 else 0.0


def _regress(
    paths: np.ndarray,
    lengths: np.ndarray,
    variables: np.ndarray,
    columns: np.ndarray,
    tested: np.ndarray,
    slopes: np.ndarray,
    spreads: np.ndarray,
    switching: np.ndarray,
) -> None:
    """Fills the last three for each path.

    `variables` has the rows (row of a path, is its size), `columns` the rows (variable, lag), and `tested` the
    equations whose switching is wanted.
    """
    centred = np.empty((len(variables), paths.shape[2]))
    products = np.empty((len(columns), len(columns)))
    rounding = np.empty(len(columns))
    redundant = np.empty(len(columns))
    for path in range(len(paths)):
        n = lengths[path]
        for variable in range(len(variables)):
            row, is_size = variables[variable]
            x = centred[variable][:n]
            floor = _centre(paths[path, row], is_size, x)
            changes = 0.0
            for t in range(n - 1):
                changes += (x[t + 1] - x[t]) ** 2
            for column in range(len(columns)):
                if columns[column, 0] == variable:
                    rounding[column] = floor
                    redundant[column] = REDUNDANT * changes
        _cross_products(centred, n, columns, products)
        for column in range(len(columns)):
            spreads[path, column] = np.sqrt(max(products[column, column], 0.0))
        _sweep(products, rounding, redundant, slopes[path])
        for equation in tested:
            if slopes[path, equation, equation] > 0:
                residuals = _residuals(centred, n, columns, slopes[path], equation)
                _switching(centred[columns[equation, 0]][:n], residuals, switching[path, equation])


class Result(IntEnum):
    """What a key (result, equation, term) asks of an equation, and what its term then is."""

    SLOPE = 0  # a column
    NOISE = 1
    OTHERS = 2  # a lag
    SWITCHING = 3  # 0 for the level, 1 for the trend, 2 for the turn


@dataclass(frozen=True)
class VectorAutoregression:
    """Measures the VAR of a layout, or the static regression that has no lags. An equation is known by its column."""

    layout: Layout
    is_static: bool = False

    @property
    def lags(self) -> int:
        """Fewer for more series, so that short data can still fit them."""
        count = len(self.layout.series)
        if self.is_static:
            return 0
        if count <= 3:
            return MOST_LAGS
        return 2 if count == 4 else 1

    @property
    def input_lags(self) -> int:
        return self.lags if self.layout.has_few_inputs else min(self.lags, 1)

    @cached_property
    def columns(self) -> list[tuple[str, int]]:
        """(variable, lag), in the order in which they enter."""
        inputs = [(name, lag) for lag in range(self.input_lags + 1) for name in self.layout.inputs]
        return inputs + [(name, lag) for lag in (*range(1, self.lags + 1), 0) for name in self.layout.variables]

    @property
    def shortest(self) -> int:
        return max(20, self.lags + len(self.columns) + SPARE_ROWS)

    def terms(self, variable: str) -> list[tuple[str, int]]:
        """The regressors in this variable's equation."""
        return self.columns[: self.columns.index((variable, 0))]

    def others(self, variable: str, lag: int) -> list[int]:
        """The columns of this variable's equation that hold other series at this lag."""
        own_row = self.layout.locate(variable)[0]
        return [
            column
            for column, (name, its_lag) in enumerate(self.terms(variable))
            if its_lag == lag and name in self.layout.variables and self.layout.locate(name)[0] != own_row
        ]

    def __call__(self, paths: np.ndarray, lengths: np.ndarray, keys: np.ndarray) -> np.ndarray:
        names = self.layout.variables + self.layout.inputs
        variables = np.array([self.layout.locate(name) for name in names])
        columns = np.array([(names.index(name), lag) for name, lag in self.columns])
        tested = np.unique(keys[keys[:, 0] == Result.SWITCHING, 1])
        slopes = np.empty((len(paths), len(columns), len(columns)))
        spreads = np.empty((len(paths), len(columns)))
        switching = np.zeros((len(paths), len(columns), 3))
        _compiled(_regress)(paths, lengths, variables, columns, tested, slopes, spreads, switching)
        values = np.empty((len(paths), len(keys)))
        for place, (result, equation, term) in enumerate(keys.tolist()):
            if result == Result.SLOPE:
                values[:, place] = slopes[:, equation, term]
            elif result == Result.NOISE:
                values[:, place] = np.sqrt(slopes[:, equation, equation] / (lengths - self.lags))
            elif result == Result.SWITCHING:
                values[:, place] = switching[:, equation, term]
            else:
                others = self.others(self.columns[equation][0], term)
                values[:, place] = (slopes[:, equation, others] * spreads[:, others]).sum(axis=1) / spreads[:, equation]
        return values
