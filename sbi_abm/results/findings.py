"""Findings: the things that the reader of a fit must know."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["note", "caution", "misfit"]
SEPARATOR = " | "  # between findings in one cell of a table


@dataclass(frozen=True)
class Finding:
    """One thing that the reader must know. A fit holds one list of them, and every output shows all of it.

    Attributes:
        kind: What it is about, such as "modes", "missed fact" or "driving day".
        severity: A "note" is only listed. A "caution" also reaches the verdict's sentence. A "misfit" shows that the
            model does not fit, so the verdict cannot be "consistent".
        text: The finding in full sentences.
        brief: The clause that stands for it in the verdict, such as "one day drives the answer".

    Example:
        >>> {finding.severity for finding in fit.found} <= {"note", "caution", "misfit"}
        True
    """

    kind: str
    severity: Severity
    text: str
    brief: str = ""

    def __str__(self) -> str:
        return self.text


def stored_findings(header: dict) -> tuple[Finding, ...]:
    """From a file's header. Format 1 has bare sentences, under "notes"."""
    if "findings" not in header:
        return tuple(Finding("note", "note", text) for text in header["notes"])
    return tuple(Finding(**fields) for fields in header["findings"])
