"""Priors of one parameter. Each maps the unit interval onto its values, which is how every method samples it."""

from dataclasses import KW_ONLY, dataclass, replace
from math import ceil, floor, isfinite, isnan, log
from numbers import Real
from typing import ClassVar, Self

import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.models import scipy_laws

FARTHEST = 1e-14  # the least chance of a tail at which all of scipy's quantiles are finite
NOT_NUMBERS = ("meaning", "name", "arguments")  # among the fields of priors


class Marginal:
    """The prior of one parameter.

    Attributes:
        low: The least value.
        high: The greatest.
        default: The value that `task.paths` takes when given none.
        meaning: A few words for tables.
    """

    low: float
    high: float
    default: float | None
    meaning: str
    discrete: ClassVar[bool] = False

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """The quantile function.

        Args:
            unit: Shares of the prior, in any shape.

        Returns:
            The value below which each share lies.
        """
        raise NotImplementedError

    def to_unit(self, value: np.ndarray) -> np.ndarray:
        """The distribution function.

        Args:
            value: Values of the parameter, in any shape.

        Returns:
            The share of the prior below each.
        """
        raise NotImplementedError

    def log_density(self, value: np.ndarray) -> np.ndarray:
        """At each `value`, which must lie within the bounds."""
        raise NotImplementedError

    def cut(self, low: float, high: float) -> Self:
        """This prior, given that the value lies between two bounds.

        Args:
            low: The least value.
            high: The greatest.
        """
        return replace(self, low=max(low, self.low), high=min(high, self.high))  # type: ignore[type-var]

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in NOT_NUMBERS or (name == "default" and value is None):
                continue
            if not isinstance(value, Real) or isnan(value):
                raise InputError(f"{type(self).__name__} needs a number for {name}, but got {value!r}.")
            object.__setattr__(self, name, float(value))
        if not self.low < self.high:
            raise InputError(
                f"The prior {self} is empty: low must be below high. To hold a parameter constant, use fixed=."
            )


@dataclass(frozen=True)
class Uniform(Marginal):
    """Every value between two bounds is equally likely.

    Args:
        low: The least value.
        high: The greatest.
        default: The value that `task.paths` takes when given none.
        meaning: A few words for tables.

    Example:
        >>> print(sa.Uniform(0, 3, default=1.5, meaning="how hard chartists chase"))
        uniform 0..3
    """

    low: float
    high: float
    _: KW_ONLY
    default: float | None = None
    meaning: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isfinite(self.high - self.low):
            raise InputError(f"The prior {self} needs finite bounds.")

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        return self.low + unit * (self.high - self.low)

    def to_unit(self, value: np.ndarray) -> np.ndarray:
        return (value - self.low) / (self.high - self.low)

    def log_density(self, value: np.ndarray) -> np.ndarray:
        return np.full(np.shape(value), -log(self.high - self.low))

    def __str__(self) -> str:
        return f"uniform {self.low:g}..{self.high:g}"


@dataclass(frozen=True)
class LogUniform(Uniform):
    """Every order of magnitude between two bounds is equally likely: the prior for a scale or a rate.

    Args:
        low: The least value, above zero.
        high: The greatest.
        default: The value that `task.paths` takes when given none.
        meaning: A few words for tables.

    Example:
        >>> sa.LogUniform(0.1, 10).from_unit(np.array([0, 0.5, 1]))
        array([ 0.1,  1. , 10. ])
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low <= 0:
            raise InputError(f"The prior {self} needs a low bound above zero. To include zero, use Uniform.")

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        return self.low * np.exp(unit * log(self.high / self.low))

    def to_unit(self, value: np.ndarray) -> np.ndarray:
        return np.log(value / self.low) / log(self.high / self.low)

    def log_density(self, value: np.ndarray) -> np.ndarray:
        return -np.log(value * log(self.high / self.low))

    def __str__(self) -> str:
        return f"log-{super().__str__()}"


@dataclass(frozen=True)
class TruncatedNormal(Marginal):
    """A normal distribution, cut off at either bound or at neither.

    Args:
        mean: Before it is cut.
        sd: The standard deviation before it is cut.
        low: The least value.
        high: The greatest.
        default: The value that `task.paths` takes when given none.
        meaning: A few words for tables.

    Example:
        >>> print(sa.TruncatedNormal(1, 0.5, low=0))
        normal(1, 0.5) on 0..inf
    """

    mean: float
    sd: float
    low: float = -np.inf
    high: float = np.inf
    _: KW_ONLY
    default: float | None = None
    meaning: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 < self.sd < np.inf and isfinite(self.mean)):
            raise InputError(f"The prior {self} needs a finite mean and an sd above zero.")

    @property
    def _law(self) -> scipy_laws.Law:
        low_score = (self.low - self.mean) / self.sd
        high_score = (self.high - self.mean) / self.sd
        return scipy_laws.law("truncnorm", (low_score, high_score, self.mean, self.sd))

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        return self._law.quantile(np.clip(unit, 1e-16, 1 - 1e-16))

    def to_unit(self, value: np.ndarray) -> np.ndarray:
        return self._law.cdf(value)

    def log_density(self, value: np.ndarray) -> np.ndarray:
        return self._law.log_density(value)

    def __str__(self) -> str:
        return f"normal({self.mean:g}, {self.sd:g}) on {self.low:g}..{self.high:g}"


@dataclass(frozen=True, kw_only=True)
class Share(Uniform):
    """A share of the agents. A model's shares are jointly uniform over all values that sum to at most `high`.

    Args:
        low: Always zero.
        high: The largest sum, which is the same for all of a model's shares.
        default: The value that `task.paths` takes when given none.
        meaning: A few words for tables.

    Example:
        >>> shares = sa.Task("market", prior={"p_mom": sa.Share(high=0.5)})
        >>> print(shares.prior["p_mom"])
        share, together at most 0.5
    """

    low: float = 0.0
    high: float = 1.0

    def __str__(self) -> str:
        return f"share, together at most {self.high:g}"


@dataclass(frozen=True)
class Integer(Marginal):
    """Each whole number between two bounds is equally likely. The model gets it as a float.

    Args:
        low: The least value.
        high: The greatest, which is included.
        default: The value that `task.paths` takes when given none.
        meaning: A few words for tables.

    Example:
        >>> sa.Integer(1, 3).from_unit(np.array([0.1, 0.5, 0.9]))  # each has a cell of the unit interval
        array([1., 2., 3.])
    """

    low: int
    high: int
    _: KW_ONLY
    default: float | None = None
    meaning: str = ""
    discrete: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("low", "high"):
            if (bound := getattr(self, name)) % 1 != 0:
                raise InputError(f"Integer needs a whole number for {name}, but got {bound:g}.")
            object.__setattr__(self, name, int(bound))

    @property
    def count(self) -> int:
        return self.high - self.low + 1

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        return np.minimum(self.low + np.floor(unit * self.count), self.high)

    def to_unit(self, value: np.ndarray) -> np.ndarray:
        return (value - self.low + 0.5) / self.count

    def log_density(self, value: np.ndarray) -> np.ndarray:
        """The log of a probability, which is zero between whole numbers."""
        return np.where(value == np.rint(value), -log(self.count), -np.inf)

    def cut(self, low: float, high: float) -> Self:
        # A range that holds a single value keeps a neighbour too, since a prior needs two.
        first = min(ceil(max(low, self.low)), self.high - 1)
        last = max(floor(min(high, self.high)), first + 1)
        return replace(self, low=first, high=last)

    def __str__(self) -> str:
        return f"integer {self.low:.15g}..{self.high:.15g}"


@dataclass(frozen=True)
class Scipy(Marginal):
    """A continuous distribution of scipy.stats, cut to low..high. `arguments` are its shapes, then loc and scale."""

    name: str
    arguments: tuple[float, ...]
    low: float = -np.inf
    high: float = np.inf
    _: KW_ONLY
    default: float | None = None
    meaning: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "arguments", tuple(map(float, self.arguments)))
        object.__setattr__(self, "low", max(self.low, self._law.support[0]))
        object.__setattr__(self, "high", min(self.high, self._law.support[1]))
        super().__post_init__()
        _, between = self._chances()
        if between <= 0:
            raise InputError(f"The prior {self} has no mass between its bounds. Widen them.")

    @property
    def _law(self) -> scipy_laws.Law:
        return scipy_laws.law(self.name, self.arguments)

    def _chances(self) -> tuple[float, float]:
        """The chance that the uncut distribution falls below the bounds, and between them."""
        below = 0.0 if self.low == self._law.support[0] else float(self._law.cdf(np.array(self.low)))
        up_to = 1.0 if self.high == self._law.support[1] else float(self._law.cdf(np.array(self.high)))
        return below, up_to - below

    def _off_the_ends(self, value: np.ndarray) -> np.ndarray:
        """Rounding can put a value on an end of the support, where the density may be zero or infinite."""
        ends = np.clip(self._law.support, -1e300, 1e300)
        loc = self.arguments[-2]
        margins = 1e-300 + 1e-15 * (abs(ends) + abs(loc))
        return np.clip(value, ends[0] + margins[0], ends[1] - margins[1])

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        below, between = self._chances()
        chance = np.clip(below + unit * between, FARTHEST, 1 - FARTHEST)
        return self._off_the_ends(self._law.quantile(chance))

    def to_unit(self, value: np.ndarray) -> np.ndarray:
        below, between = self._chances()
        return (self._law.cdf(value) - below) / between

    def log_density(self, value: np.ndarray) -> np.ndarray:
        _, between = self._chances()
        return self._law.log_density(self._off_the_ends(value)) - log(between)

    def __str__(self) -> str:
        *shapes, loc, scale = self.arguments
        shown = [f"{shape:g}" for shape in shapes]
        if not shapes or (loc, scale) != (0, 1):
            shown += [f"loc={loc:g}", f"scale={scale:g}"]
        cut = "" if (self.low, self.high) == self._law.support else f" on {self.low:g}..{self.high:g}"
        return f"{self.name}({', '.join(shown)}){cut}"


KINDS = {kind.__name__: kind for kind in (Uniform, LogUniform, TruncatedNormal, Share, Integer, Scipy)}


def as_marginal(prior: object, *, default: float | None = None, meaning: str = "") -> Marginal:
    """The prior of one parameter, from one of ours or from a frozen continuous distribution of scipy.stats.

    Args:
        prior: For example `sa.Uniform(0, 1)` or `scipy.stats.beta(2, 2)`.
        default: The value that `task.paths` takes when given none.
        meaning: A few words for tables.

    Returns:
        A marginal, whose `cut(low, high)` bounds it.

    Example:
        >>> from scipy import stats
        >>> print(sa.as_marginal(stats.t(3), meaning="drift").cut(-5, 5))
        t(3) on -5..5
    """
    if scipy_laws.is_from_scipy(prior):
        prior = Scipy(*scipy_laws.describe(prior))
    if not isinstance(prior, Marginal):
        raise InputError(
            "Expected sa.Uniform, LogUniform, TruncatedNormal, Share, Integer or a frozen scipy.stats distribution, "
            f"but got {prior!r}."
        )
    if default is None and not meaning:
        return prior
    default = prior.default if default is None else default
    return replace(prior, default=default, meaning=meaning or prior.meaning)  # type: ignore[type-var]
