"""Priors. Each maps the unit interval onto its parameter, which is how every method samples and transforms it."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, asdict, dataclass
from math import isfinite, lgamma, log
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from sbi_abm.errors import InputError

EDGE = 1e-7  # a value on its bound would have an infinite normal score


class Marginal:
    """The prior of one parameter."""

    low: float
    high: float
    default: float | None
    meaning: str

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def to_unit(self, value: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def log_density(self, value: np.ndarray) -> np.ndarray:
        """Within the bounds."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "meaning" and value is not None:
                if not isinstance(value, Real) or value != value:
                    raise InputError(f"{type(self).__name__} needs a number for {name}, but got {value!r}.")
                object.__setattr__(self, name, float(value))
        if not self.low < self.high:
            raise InputError(
                f"The prior {self} is empty: low must be below high. To hold a parameter constant, use fixed=."
            )


@dataclass(frozen=True)
class Uniform(Marginal):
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
    """N(mean, sd) cut to low..high; either bound may be infinite."""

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

    def _distribution(self) -> Any:
        from scipy.stats import truncnorm

        return truncnorm((self.low - self.mean) / self.sd, (self.high - self.mean) / self.sd, self.mean, self.sd)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        return self._distribution().ppf(np.clip(unit, 1e-16, 1 - 1e-16))

    def to_unit(self, value: np.ndarray) -> np.ndarray:
        return self._distribution().cdf(value)

    def log_density(self, value: np.ndarray) -> np.ndarray:
        return self._distribution().logpdf(value)

    def __str__(self) -> str:
        return f"normal({self.mean:g}, {self.sd:g}) on {self.low:g}..{self.high:g}"


@dataclass(frozen=True, kw_only=True)
class Share(Uniform):
    """A share of the agents. A model's shares are jointly uniform over all values that sum to at most `high`."""

    low: float = 0.0
    high: float = 1.0

    def __str__(self) -> str:
        return f"share, together at most {self.high:g}"


KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Uniform, LogUniform, TruncatedNormal, Share)}


class Prior(Mapping[str, Marginal]):
    """The joint prior, by parameter name. Arrays have the parameters on their last axis."""

    def __init__(self, marginals: Mapping[str, Marginal]) -> None:
        for name, marginal in marginals.items():
            if not isinstance(marginal, Marginal):
                raise InputError(f"The prior of {name!r} must be one of {', '.join(KINDS)}, but it is {marginal!r}.")
        self._marginals = dict(marginals)
        self._shares = [i for i, marginal in enumerate(self.values()) if isinstance(marginal, Share)]
        self.low = np.array([marginal.low for marginal in self.values()])
        self.high = np.array([marginal.high for marginal in self.values()])
        if len(set(self.high[self._shares])) > 1 or self.low[self._shares].any():
            raise InputError("All Share priors of a model start at zero and have the same high: their largest sum.")

    def __getitem__(self, name: str) -> Marginal:
        return self._marginals[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._marginals)

    def __len__(self) -> int:
        return len(self._marginals)

    def __repr__(self) -> str:
        return "Prior(" + "; ".join(f"{name}: {marginal}" for name, marginal in self.items()) + ")"

    def _each(self, method: str, values: np.ndarray) -> np.ndarray:
        return np.stack([getattr(one, method)(values[..., i]) for i, one in enumerate(self.values())], axis=-1)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """Uniform points of the unit cube become draws from the prior."""
        unit, left = np.array(unit, float), 1.0
        for rank, i in enumerate(self._shares):  # stick breaking
            unit[..., i] = left * (1 - (1 - unit[..., i]) ** (1 / (len(self._shares) - rank)))
            left = left - unit[..., i]
        return np.clip(self._each("from_unit", unit), self.low, self.high)

    def to_unit(self, theta: np.ndarray) -> np.ndarray:
        unit, left = self._each("to_unit", np.clip(np.asarray(theta, float), self.low, self.high)), 1.0
        for rank, i in enumerate(self._shares):
            taken, left = np.minimum(unit[..., i] / left, 1), np.maximum(left - unit[..., i], 1e-300)
            unit[..., i] = 1 - (1 - taken) ** (len(self._shares) - rank)
        return unit

    def from_normal(self, scores: np.ndarray) -> np.ndarray:
        """Standard normal scores become draws from the prior, so that no score falls outside it."""
        return self.from_unit(ndtr(np.asarray(scores, float)))

    def to_normal(self, theta: np.ndarray) -> np.ndarray:
        return ndtri(np.clip(self.to_unit(theta), EDGE, 1 - EDGE))

    def log_prob(self, theta: np.ndarray) -> np.ndarray:
        theta = np.asarray(theta, float)
        inside = ((self.low <= theta) & (theta <= self.high)).all(axis=-1)
        inside &= (theta[..., self._shares] / self.high[self._shares]).sum(axis=-1) <= 1 + 1e-12
        density = self._each("log_density", np.clip(theta, self.low, self.high)).sum(axis=-1)
        return np.where(inside, density + lgamma(len(self._shares) + 1), -np.inf)

    def to_record(self) -> dict[str, dict]:
        return {name: {"kind": type(one).__name__, "settings": asdict(one)} for name, one in self.items()}  # type: ignore[call-overload]

    @classmethod
    def from_record(cls, record: dict[str, dict]) -> "Prior":
        return cls({name: KINDS[entry["kind"]](**entry["settings"]) for name, entry in record.items()})
