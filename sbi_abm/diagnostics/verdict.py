"""The verdict: the headline of a fit, which answers for everything that the fit has found."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["consistent", "partial", "rejected", "unchecked"]
GRAVITY = ("unchecked", "consistent", "partial", "rejected")  # of several fits of one series, the last speaks for all


@dataclass(frozen=True)
class Verdict:
    """Whether the model can produce the data.

    Attributes:
        status: "consistent", "partial", "rejected" or "unchecked".
        failed: The fitted moments that the model cannot reach, or that the fitted model misses.
        p_value: The share of the prior's simulations that are less typical, in the moments that were kept.
        cause: Why the data are rejected, where their scale or their units are the reason.
        set_aside: Those of `failed` that the answer leaves out.
        reservations: A few words for each finding that a reader of the headline must not miss.
    """

    status: Status
    failed: tuple[str, ...] = ()
    p_value: float | None = None
    cause: str = ""
    set_aside: tuple[str, ...] = ()
    reservations: tuple[str, ...] = ()

    @property
    def explanation(self) -> str:
        sentences = [self._opening(), self.cause]
        if self.reservations:
            lead = "But" if self.status == "consistent" else "Note that"
            sentences.append(f"{lead} {'; '.join(self.reservations)}.")
        if self.status == "partial":
            sentences.append("This fit is the closest that the model gets: its intervals are not calibrated.")
        return " ".join(filter(None, sentences))

    def _opening(self) -> str:
        failed = ", ".join(self.failed)
        if self.status == "consistent":
            return "The model can produce data with these moments."
        if self.status == "unchecked":
            return "Too few simulations were run to tell whether the model can produce this data."
        if self.status == "rejected":
            return "The model cannot produce this data" + (f"; out of reach: {failed}." if failed else ".")
        if failed:
            return f"The model cannot reach {failed} together with the other moments."
        return "The model fits only in part."

    def __str__(self) -> str:
        return f"{self.status}. {self.explanation}"

    @classmethod
    def from_record(cls, record: dict) -> "Verdict":
        """Format 1 has no `set_aside`: a partial fit then left out every moment that failed."""
        fields: dict = {"set_aside": record["failed"] if record["status"] == "partial" else []} | record
        fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return cls(**fields)
