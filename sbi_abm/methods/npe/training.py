"""Neural posterior estimation: from a bank to a `Posterior`."""

import time
from dataclasses import replace

import numpy as np

from sbi_abm.diagnostics.calibration import calibration_table, information_gain
from sbi_abm.errors import InputError
from sbi_abm.forecasting.training import learn_next_step
from sbi_abm.kernels import seeding
from sbi_abm.methods.npe.emulation import emulated_rows
from sbi_abm.methods.npe.posterior import Posterior
from sbi_abm.methods.npe.sampler import encode
from sbi_abm.methods.survey import Survey, in_random_order
from sbi_abm.models.priors import Integer, Uniform
from sbi_abm.networks.density import train_density
from sbi_abm.results.findings import Finding
from sbi_abm.results.tables import plain
from sbi_abm.simulation.bank import Bank
from sbi_abm.simulation.learning import held_out_of

FEWEST_ROWS = 100
ROWS_AT_ONCE = 50_000  # to keep float64 copies small


def train(
    bank: Bank,
    seed: int = 0,
    *,
    estimator: str | None = None,
    trainer: str = "fast",
    epochs: int | None = None,
    width: int = 64,
    members: int | None = None,
    masking: bool | None = None,
    forecast_steps: int | None = None,
    device: str = "cpu",
) -> Posterior:
    """Trains a neural posterior (Papamakarios and Murray, 2016) on a bank, and checks it on held-out rows.

    With no options, the loss on those rows decides when to stop, how wide the network is, and whether an ensemble does
    better, within a number of steps that grows with the bank.

    Args:
        bank: The simulations, from `sa.simulate`.
        seed: Fixes the result.
        estimator: "mixture" (the default), or one of sbi's: "zuko_nice", "zuko_maf", "zuko_nsf", "maf", "nsf", "mdn".
        trainer: "fast", or "sbi" to hand the same rows and network to sbi's own NPE trainer.
        epochs: Exactly this many passes over the bank, at exactly this `width`.
        width: Of the widest network to try.
        members: An ensemble of exactly this many networks.
        masking: Whether to hide moments at random, so that the one posterior serves any subset of them. It is
            on by default, except for learned summaries.
        forecast_steps: Also train the network behind `fit.forecast` and `fit.hidden`, over the whole prior, on so many
            fresh steps. The checkpoint then carries it. Without it, each fit trains its own when it is first needed.
        device: The torch device to train on.

    Returns:
        The posterior. Its `training` holds the losses by epoch, and the checks.

    Example:
        >>> trained = sa.train(bank, epochs=1)  # a trial; leave epochs out in earnest
        >>> trained.task.length
        1000
    """
    if not isinstance(bank, Bank):
        raise InputError(f"Expected a Bank, but got {type(bank).__name__}. Make one with sa.simulate or sa.Bank.load.")
    started = time.perf_counter()
    task = bank.task
    survey = Survey.of(bank)
    theta, moments, lengths, held_out = training_rows(bank)
    survey.refuse_useless(task.moments.mask())

    pieces = [slice(start, start + ROWS_AT_ONCE) for start in range(0, len(theta), ROWS_AT_ONCE)]
    features = np.concatenate([encode(task, survey.reach, moments[piece], lengths[piece]) for piece in pieces])
    rng = seeding.generator(seed, "within cells")  # spreads an integer over its cell, so that it has a density
    scores = np.concatenate([task.prior.to_normal(theta[piece], rng).astype(np.float32) for piece in pieces])
    flat = [column for column, one in enumerate(task.prior.values()) if isinstance(one, Uniform | Integer)]
    # An emulator would fill in the parts of the prior where paths fail.
    emulated = None if bank.n_failed else emulated_rows(scores[held_out:], features[held_out:], flat, rng)
    density, history = train_density(
        scores,
        features,
        held_out,
        seed,
        flat=flat,
        emulated=emulated,
        estimator=estimator,
        trainer=trainer,
        epochs=epochs,
        width=width,
        members=members,
        masking=task.moments.summaries is None if masking is None else masking,
        device=device,
    )

    posterior = Posterior(task, density, survey.reach, fingerprint=bank.fingerprint)
    if forecast_steps is not None:
        spread = task.prior.from_unit(seeding.uniforms(seed, "forecasts", 100_000, len(task.prior)))
        next_step = learn_next_step(task, spread, seed, forecast_steps, device)
        posterior = replace(posterior, next_step=next_step)
    checks = _check(posterior, theta[:held_out], moments[:held_out], lengths[:held_out])
    training: dict = {
        "rows": len(bank),
        "bank_seed": bank.seed,
        "seed": int(seed),
        "trainer": trainer,
        "history": history,
    }
    training |= checks | {"seconds": time.perf_counter() - started}
    return replace(posterior, found=(*survey.findings, *_miscalibration(checks)), training=plain(training))


def training_rows(bank: Bank) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The theta, moments and lengths of the rows that did not fail, and how many of the first are held out."""
    shuffled = in_random_order(bank).unseen()
    rows = np.flatnonzero(~shuffled.failed)
    if len(rows) < FEWEST_ROWS:
        raise InputError(
            f"Training needs at least {FEWEST_ROWS} usable rows, but the bank has {len(rows)}. Simulate more."
        )
    theta, moments, lengths = (array[rows] for array in shuffled.arrays().values())
    return theta, moments, lengths, held_out_of(len(rows))


def _check(posterior: Posterior, theta: np.ndarray, moments: np.ndarray, lengths: np.ndarray) -> dict:
    prior = posterior.task.prior
    gain, error = information_gain(posterior.log_prob(theta, moments, length=lengths), prior.log_prob(theta))
    draws = posterior.sample(moments[:1000], 100, length=lengths[:1000])
    table = calibration_table(draws, theta[:1000], prior)
    return {"information_gain": gain, "information_gain_error": error, "calibration": table.to_dict("index")}


def _miscalibration(checks: dict) -> list[Finding]:
    faults = [f"{name} ({row['finding']})" for name, row in checks["calibration"].items() if row["finding"] != "ok"]
    if not faults:
        return []
    text = f"On held-out simulations the network is miscalibrated for {', '.join(faults)}. Train on more rows."
    is_safe = all(row["finding"] in ("ok", "too wide") for row in checks["calibration"].values())
    return [Finding("miscalibration", "note" if is_safe else "caution", text, "the network is miscalibrated")]
