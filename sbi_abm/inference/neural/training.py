"""Neural posterior estimation: from a bank to a `Posterior`."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sbi_abm.diagnostics.calibration import calibration_table, information_gain
from sbi_abm.diagnostics.divergence import describe_failures
from sbi_abm.diagnostics.reach import Reach
from sbi_abm.errors import InputError, unknown, whole_number
from sbi_abm.inference.neural.network import Architecture, find_device, seeded
from sbi_abm.inference.neural.optimise import Examples, optimise, optimise_with_sbi, usual_epochs
from sbi_abm.inference.neural.posterior import Posterior, encode, masked
from sbi_abm.inference.tables import plain
from sbi_abm.moments.scaling import check_distinct
from sbi_abm.simulation import seeding
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.fingerprint import check_noisy
from sbi_abm.simulation.runner import require_memory

FEWEST_ROWS = 100
WHOLE_ROWS = 0.5  # the share of training rows that keep every moment
TRAINERS = ("fast", "sbi")


def train(
    bank: Bank,
    seed: int = 0,
    *,
    estimator: str | None = None,
    trainer: str = "fast",
    epochs: int | None = None,
    width: int = 64,
    members: int = 1,
    masking: bool = True,
    device: str = "cpu",
) -> Posterior:
    """Trains one of sbi's estimators, or an ensemble of `members` of them, and checks it on held-out rows.

    With `masking` moments are hidden at random, so that the one network serves any subset of them.
    `trainer="sbi"` hands the same rows and network to sbi's own NPE trainer.
    """
    if not isinstance(bank, Bank):
        raise InputError(f"Expected a Bank, but got {type(bank).__name__}. Make one with sa.simulate or sa.Bank.load.")
    if trainer not in TRAINERS:
        raise unknown("trainer", trainer, TRAINERS)
    started, task, where = time.perf_counter(), bank.task, find_device(device)
    epochs = None if epochs is None else whole_number("epochs", epochs)
    members = whole_number("members", members)
    notes = describe_failures(bank.theta.to_numpy(), bank.failed, task.prior)
    rows = np.flatnonzero(~bank.failed)
    if len(rows) < FEWEST_ROWS:
        raise InputError(
            f"Training needs at least {FEWEST_ROWS} usable rows, but the bank has {len(rows)}. Simulate more."
        )
    if bank.seed is None:  # rows made elsewhere may come sorted, and the first ones are held out
        rows = seeding.generator(seed, "shuffle").permutation(rows)
    theta, moments, lengths = (array[rows] for array in bank.arrays().values())
    notes += check_noisy(task, bank.fingerprint)
    check_distinct(moments, task.moments.names)
    reach = Reach.fit(task.moments, moments, lengths)

    pieces = [slice(start, start + 50_000) for start in range(0, len(rows), 50_000)]  # to keep float64 copies small
    features = torch.cat([encode(task, reach.scaling, moments[piece], lengths[piece]) for piece in pieces])
    scores = torch.cat([torch.as_tensor(task.prior.to_normal(theta[piece]), dtype=torch.float32) for piece in pieces])
    held_out = int(np.clip(len(rows) // 20, min(len(rows) // 5, 500), 10_000))
    examples = Examples(scores, features, held_out, partial(_hide_at_random, len(task.moments), masking))
    inputs = features.shape[1] + len(task.moments)
    architecture = Architecture(
        estimator or Architecture.usual_estimator(len(task.prior)), len(task.prior), inputs, width
    )

    require_memory(1000 * width**2 * members, "Networks this wide, in training,")
    networks = []
    for member in range(members):
        # A network this small gains little from more threads, and on a shared machine loses much.
        with seeded(seeding.integer(seed, f"network {member}"), threads=1, device=where):
            networks.append(architecture.build())
            if trainer == "sbi":
                history = optimise_with_sbi(networks[-1], examples, epochs, where)
            else:
                history = optimise(networks[-1], examples, epochs or usual_epochs(len(rows)), where)
    training = {"rows": len(bank), "bank_seed": bank.seed, "seed": int(seed), "trainer": trainer, "history": history}
    posterior = Posterior(task, architecture, tuple(networks), reach, masking, bank.fingerprint, training, notes)
    checks = _check(posterior, theta[:held_out], moments[:held_out], lengths[:held_out])
    faults = [f"{name} ({row['finding']})" for name, row in checks["calibration"].items() if row["finding"] != "ok"]
    if faults:
        notes += (f"On held-out simulations the network is miscalibrated for {', '.join(faults)}. Train on more rows.",)
    return replace(
        posterior, notes=notes, training=plain(training | checks | {"seconds": time.perf_counter() - started})
    )


def _hide_at_random(moments: int, masking: bool, features: Tensor) -> Tensor:
    """Most masked rows lose a moment or two, as most queries do, but every subset occurs."""
    whole, rate = torch.rand(2, len(features), 1)
    hidden = (torch.rand(len(features), moments) < rate**2) & (whole > WHOLE_ROWS) & masking
    return masked(features, hidden.to(features.device))


def _check(posterior: Posterior, theta: np.ndarray, moments: np.ndarray, lengths: np.ndarray) -> dict:
    prior = posterior.task.prior
    gain, error = information_gain(posterior.log_prob(theta, moments, length=lengths), prior.log_prob(theta))
    draws = posterior.sample(moments[:1000], 100, length=lengths[:1000])
    table = calibration_table(draws, theta[:1000], prior)
    return {"information_gain": gain, "information_gain_error": error, "calibration": table.to_dict("index")}
