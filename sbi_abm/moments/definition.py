"""What a moment is: the series that it may read, and how it is measured."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np

SIZE = ".abs"  # after the name of a series, it stands for the absolute value
LEARNED = "learned"  # the set of summaries that a network learns, and the start of each one's name

# From paths (n, series + inputs, length), their lengths (n,) and a key for each of m moments, to values (n, m).
Measure = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
# Only a fact is judged and shown. A witness is a fact that stands beside learned summaries, and is not fitted itself.
Role = Literal["fact", "witness", "sign", "learned"]


class Learned(Protocol):
    """A `Measure` of summaries that were learnt from `rows` simulations. A key is a place among its `names`."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def rows(self) -> int: ...

    def __call__(self, paths: np.ndarray, lengths: np.ndarray, keys: np.ndarray) -> np.ndarray: ...

    def has_seen(self, theta: np.ndarray) -> np.ndarray: ...

    def to_record(self) -> dict: ...


@dataclass(frozen=True)
class Definition:
    """One moment. Those with an equal `measure` are computed in one call, and told apart by their keys."""

    measure: Measure
    key: tuple[int, ...]
    meaning: str
    series: tuple[str, ...] = ()  # those that it reads
    shortest: int = 20
    dimension: int = 0  # above zero for a measure of size: multiplying the series by c multiplies it by c^dimension
    ignores_level: bool = False  # adding a constant to a series leaves it as it is
    role: Role = "fact"


@dataclass(frozen=True)
class Layout:
    """The rows of a path: the observed series, and then the inputs."""

    series: tuple[str, ...]
    kinds: tuple[str, ...]  # of each series: "returns" or "levels"
    inputs: tuple[str, ...] = ()

    @property
    def is_single(self) -> bool:
        """One series and no inputs, so that a moment's name need not say what it reads."""
        return len(self.series) == 1 and not self.inputs

    @property
    def has_few_inputs(self) -> bool:
        """Few enough to follow the response of each series to each of them over several lags."""
        return len(self.series) * len(self.inputs) <= 4

    @property
    def rows(self) -> tuple[str, ...]:
        return self.series + self.inputs

    @cached_property
    def returns(self) -> tuple[str, ...]:
        return tuple(name for name, kind in zip(self.series, self.kinds, strict=True) if kind == "returns")

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(name for name in self.series if name not in self.returns)

    def variables_of(self, name: str) -> tuple[str, ...]:
        """A series, and for returns their size too: volume and volatility go with |r|, and hardly with r."""
        return (name, name + SIZE) if name in self.returns else (name,)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return tuple(variable for name in self.series for variable in self.variables_of(name))

    def locate(self, variable: str) -> tuple[int, int]:
        """The variable's row in a path, and 1 if it is that row's size."""
        return self.rows.index(variable.removesuffix(SIZE)), int(variable.endswith(SIZE))
