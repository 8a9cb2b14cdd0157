"""Exploring the prior: what the model can produce, before any data are looked at."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from sbi_abm.diagnostics.divergence import describe_failures
from sbi_abm.diagnostics.reach import FEWEST_ROWS, Reach
from sbi_abm.kernels import seeding
from sbi_abm.methods.simulator import Simulator
from sbi_abm.models.step import StepModel
from sbi_abm.moments.scaling import refuse_useless
from sbi_abm.results.findings import Finding
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.fingerprint import check_noisy

_reaches: WeakKeyDictionary[Bank, Reach] = WeakKeyDictionary()  # one bank often serves many series


@dataclass(frozen=True, eq=False)
class Survey:
    """What is known of the model under its prior.

    Attributes:
        reach: The moments that it can produce, from which the verdict follows.
        bank: Draws from the prior, with their moments.
        findings: What those showed, such as a part of the prior that diverges.
        learnt: Whatever the method made of them, for its own use.
        can_set_aside: Whether the method can then answer without some of the moments.
    """

    reach: Reach
    bank: Bank
    findings: tuple[Finding, ...] = ()
    learnt: object = None
    can_set_aside: bool = True

    @classmethod
    def of(cls, bank: Bank, fingerprint: np.ndarray | None = None) -> "Survey":
        rows = in_random_order(bank)
        usable = ~rows.failed
        failures = describe_failures(rows.theta.to_numpy(), rows.failed, bank.task.prior)
        noiseless = check_noisy(bank.task, bank.fingerprint if fingerprint is None else fingerprint)
        findings = (
            *(Finding("divergence", "note", text) for text in failures),
            *(Finding("no noise", "caution", text, "the model has no noise") for text in noiseless),
        )
        if bank not in _reaches:
            _reaches[bank] = Reach.fit(bank.task.moments, rows.moments.to_numpy()[usable], rows.lengths[usable])
        return cls(_reaches[bank], bank, findings)

    def refuse_useless(self, wanted: np.ndarray) -> None:
        """Raises if a function of the user's that is `wanted` is constant, or copies another moment."""
        suspects = wanted & ~self.reach.informative
        if suspects.any() and len(self.bank):
            refuse_useless(self.bank.moments.to_numpy()[~self.bank.failed], self.reach.moments, suspects)


Explorer = Callable[[Simulator], Iterable[Survey]]  # each survey is better than the last; a rejection ends them


def in_random_order(bank: Bank) -> Bank:
    """Rows made elsewhere may come sorted, and then no run of them would be a sample of the prior."""
    if bank.seed is not None:
        return bank
    return bank.take(seeding.generator(0, "shuffle").permutation(len(bank)))


def explore(simulator: Simulator, share: float, most: int = 20_000) -> Survey:
    """Spends about `share` of the budget on the prior, or up to half if that buys a verdict."""
    fingerprint = noise_probe(simulator)
    allowance = simulator.left
    rows = max(1, min(most, int(share * allowance)))
    for_a_verdict = max(FEWEST_ROWS, 20 * int(simulator.task.moments.is_fact.sum()))
    if for_a_verdict <= allowance / 2:
        rows = max(rows, for_a_verdict)
    bank = simulator.bank(rows)
    usable = len(bank) - bank.n_failed
    if 0 < usable < for_a_verdict:
        topped_up = int(1.1 * for_a_verdict * len(bank) / usable)
        if topped_up <= allowance / 2:
            bank = simulator.bank(topped_up, bank)
    return Survey.of(bank, fingerprint)


def exploring(share: float, most: int = 20_000) -> Explorer:
    """The usual explorer: one call of `explore`."""
    return lambda simulator: [explore(simulator, share, most)]


def noise_probe(simulator: Simulator) -> np.ndarray | None:
    """Repeated runs of a model that might seed itself; a step model and the built-ins cannot."""
    model = simulator.task.model
    if isinstance(model, StepModel) or model.is_built_in:
        return None
    return simulator.fingerprint()
