"""The verdict: whether the observed moments are jointly within the model's reach."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["consistent", "partial", "rejected", "unchecked"]


@dataclass(frozen=True)
class Verdict:
    status: Status
    failed: tuple[str, ...] = ()  # the moments that the model cannot reach
    p_value: float | None = None  # the share of simulations that are less typical, in the moments that were kept
    cause: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "failed", _Names(self.failed))

    @property
    def set_aside(self) -> tuple[str, ...]:
        """The moments that the answer leaves out."""
        return self.failed if self.status == "partial" else ()

    @property
    def explanation(self) -> str:
        failed = ", ".join(self.failed)
        return {
            "consistent": "The model can produce data with these moments.",
            "partial": f"The model cannot reach {failed} together with the other moments. This fit is the closest "
            "that the model gets: its intervals are not calibrated.",
            "rejected": f"The model cannot produce this data; out of reach: {failed}.",
            "unchecked": "Too few simulations were run to tell whether the model can produce this data.",
        }[self.status] + (f" {self.cause}" if self.cause else "")

    def __str__(self) -> str:
        return f"{self.status}. {self.explanation}"


class _Names(tuple):
    """Equal to the same names in a list too, so that `verdict.failed == []` means what it says."""

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, list | tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__
