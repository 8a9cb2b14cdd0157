"""What the draws say of the parameters, as findings."""

from dataclasses import dataclass, field

import numpy as np

from sbi_abm.diagnostics import identifiability
from sbi_abm.diagnostics.identifiability import Identification, TradeOff
from sbi_abm.models.priors import Prior
from sbi_abm.results.findings import Finding
from sbi_abm.results.tables import cell, span

MOST_TRADE_OFFS = 3
KINDS = ("identification", "modes", "edge", "trade-off")


@dataclass(frozen=True, eq=False)
class Description:
    """Some draws (n, parameters) with what they say, worked out once however many fits share them."""

    draws: np.ndarray
    prior: Prior
    known: dict[str, Identification]
    _kept: dict = field(default_factory=dict)

    @classmethod
    def of(cls, draws: np.ndarray, prior: Prior) -> "Description":
        return cls(draws, prior, identifiability.parameters(draws, prior))

    def findings(self, calibrated: bool) -> list[Finding]:
        if ("findings", calibrated) not in self._kept:
            self._kept["findings", calibrated] = findings(self.draws, self.prior, self.known, calibrated)
        return self._kept["findings", calibrated]

    def moved(self, level: float, shift: np.ndarray) -> np.ndarray:
        """The median, low and high (3, parameters), after a `shift` of each parameter's normal score."""
        if level not in self._kept:
            places = np.rint((len(self.draws) - 1) * np.array([0.5, (1 - level) / 2, (1 + level) / 2])).astype(int)
            quantiles = np.sort(self.draws.T)[:, places].T
            self._kept[level] = quantiles, self.prior.to_normal(quantiles)
        quantiles, scores = self._kept[level]
        return self.prior.from_normal(scores + shift) if shift.any() else quantiles


def stuck_findings(known: dict[str, Identification], prior: Prior) -> list[Finding]:
    """A parameter that never leaves its bound shows that the data lie beyond the prior."""
    return [
        Finding(
            "edge",
            "misfit",
            f"{name} is stuck on the {one.edge} bound of its prior ({prior[name]}), so its interval means nothing. "
            f"Widen that prior {'upwards' if one.edge == 'high' else 'downwards'}.",
            f"{name} is stuck on its bound",
        )
        for name, one in known.items()
        if one.stuck
    ]


def findings(draws: np.ndarray, prior: Prior, known: dict[str, Identification], calibrated: bool) -> list[Finding]:
    """Unless the fit is `calibrated`, nothing is said to be known."""
    found = []
    openings = {"pinned down": "The data pin down"} if calibrated else {}
    for status, opening in (openings | {"near the prior": "The data say little about"}).items():
        if names := [name for name, one in known.items() if one.status == status]:
            found.append(Finding("identification", "note", f"{opening} {', '.join(names)}."))
    for name, one in known.items():
        if len(one.modes) > 1:
            found.append(_modes(name, one))
        if one.edge and not one.stuck:
            text = f"{name} presses on the {one.edge} edge of its prior, so that end of its interval is the prior's."
            if one.status == "at the edge":  # it is the bound that makes the interval narrow
                advice = f" Widen that prior ({prior[name]}) to see whether the data lie beyond it."
                found.append(Finding("edge", "caution", text + advice, f"{name} presses on its bound"))
            else:
                found.append(Finding("edge", "note", text))
    pairs = identifiability.trade_offs(draws, prior, known)
    return found + [_trade_off(pair, calibrated) for pair in pairs[:MOST_TRADE_OFFS]]


def _modes(name: str, known: Identification) -> Finding:
    heaviest_first = sorted(known.modes, key=lambda mode: -mode.weight)
    listed = [f"{mode.weight:.0%} near {cell(mode.median)} ({span(mode.low, mode.high)})" for mode in heaviest_first]
    count = "two" if len(listed) == 2 else str(len(listed))
    text = f"{name} has {count} modes, with little between: {' and '.join(listed)}."
    return Finding("modes", "caution", text, f"{name} has {count} modes")


def _trade_off(pair: TradeOff, calibrated: bool) -> Finding:
    text = f"{pair.first} and {pair.second} trade off (correlation {pair.correlation:+.2f})"
    if pair.combination and calibrated:
        text += f": what is known is {pair.combination}, at {cell(pair.estimate)} ({span(pair.low, pair.high)})"
    return Finding("trade-off", "note", f"{text}.")
