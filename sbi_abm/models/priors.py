"""The joint prior of a model's parameters, and with it the `marginals` that models declare it by."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from math import lgamma

import numpy as np
from scipy.special import ndtr, ndtri

from sbi_abm.errors import InputError
from sbi_abm.models.marginals import KINDS, Integer, LogUniform, Marginal, Share, TruncatedNormal, Uniform, as_marginal

__all__ = ["Integer", "LogUniform", "Marginal", "Prior", "Share", "TruncatedNormal", "Uniform", "as_marginal"]

EDGE = 1e-7  # a value on its bound would have an infinite normal score


class Prior(Mapping[str, Marginal]):
    """The joint prior, by parameter name. Arrays have the shape (..., parameters).

    Args:
        marginals: Each parameter's prior, as `as_marginal` takes it.

    Example:
        >>> task.prior.from_unit(np.random.default_rng(0).random((100, 5))).shape  # 100 draws
        (100, 5)
    """

    def __init__(self, marginals: Mapping[str, object]) -> None:
        self._marginals: dict[str, Marginal] = {}
        for name, marginal in marginals.items():
            try:
                self._marginals[name] = as_marginal(marginal)
            except InputError as error:
                raise InputError(f"The prior of {name!r} cannot be used. {error}") from None
        self.discrete = np.array([marginal.discrete for marginal in self.values()], bool)
        self._shares = [i for i, marginal in enumerate(self.values()) if isinstance(marginal, Share)]
        self.low = np.array([marginal.low for marginal in self.values()], float)
        self.high = np.array([marginal.high for marginal in self.values()], float)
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
        """Each marginal's method of this name, on its own column."""
        columns = [getattr(marginal, method)(values[..., i]) for i, marginal in enumerate(self.values())]
        return np.stack(columns, axis=-1)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """Uniform points of the unit cube become draws from the prior."""
        unit = np.array(unit, float)
        # Stick breaking: with k shares to go, the next takes a Beta(1, k) part of what is left.
        left = 1.0
        for rank, i in enumerate(self._shares):
            to_go = len(self._shares) - rank
            unit[..., i] = left * (1 - (1 - unit[..., i]) ** (1 / to_go))
            left = left - unit[..., i]
        return np.clip(self._each("from_unit", unit), self.low, self.high)

    def to_unit(self, theta: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """The inverse of `from_unit`.

        An integer goes to the middle of its cell. With `rng` it goes anywhere in it, so that draws from the prior are
        uniform on the cube, as training, regression and ranks need.
        """
        theta = np.clip(np.asarray(theta, float), self.low, self.high)
        if rng is not None and self.discrete.any():
            theta[..., self.discrete] += rng.uniform(-0.5, 0.5, theta[..., self.discrete].shape)
        unit = self._each("to_unit", theta).clip(0, 1)
        left = 1.0
        for rank, i in enumerate(self._shares):
            to_go = len(self._shares) - rank
            taken = np.minimum(unit[..., i] / left, 1)
            left = np.maximum(left - unit[..., i], 1e-300)
            unit[..., i] = 1 - (1 - taken) ** to_go
        return unit

    def from_normal(self, scores: np.ndarray) -> np.ndarray:
        """Standard normal scores become draws from the prior, so that no score falls outside it."""
        return self.from_unit(ndtr(np.asarray(scores, float)))

    def to_normal(self, theta: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """The inverse of `from_normal`, with `rng` as in `to_unit`."""
        return ndtri(np.clip(self.to_unit(theta, rng), EDGE, 1 - EDGE))

    def log_prob(self, theta: np.ndarray) -> np.ndarray:
        """The log density of the continuous parameters plus the log probability of the integers."""
        theta = np.asarray(theta, float)
        inside = ((self.low <= theta) & (theta <= self.high)).all(axis=-1)
        inside &= (theta[..., self._shares] / self.high[self._shares]).sum(axis=-1) <= 1 + 1e-12
        density = self._each("log_density", np.clip(theta, self.low, self.high)).sum(axis=-1)
        density += lgamma(len(self._shares) + 1)  # k shares fill only 1/k! of their cube
        return np.where(inside, density, -np.inf)

    def to_record(self) -> dict[str, dict]:
        return {name: {"kind": type(one).__name__, "settings": asdict(one)} for name, one in self.items()}  # type: ignore[call-overload]

    @classmethod
    def from_record(cls, record: dict[str, dict]) -> "Prior":
        return cls({name: KINDS[entry["kind"]](**entry["settings"]) for name, entry in record.items()})
