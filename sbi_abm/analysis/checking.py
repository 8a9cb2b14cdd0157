"""Whether a trained posterior is calibrated, judged on fresh simulations: over its whole prior, or near one series."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sbi_abm.diagnostics import calibration
from sbi_abm.diagnostics.identifiability import shifts
from sbi_abm.errors import InputError, whole_number
from sbi_abm.kernels import seeding
from sbi_abm.methods.abc import fit_abc
from sbi_abm.methods.simulator import usual_budget
from sbi_abm.models.priors import Prior
from sbi_abm.results import tables
from sbi_abm.simulation.bank import Bank, draw_bank
from sbi_abm.simulation.runner import Runner

if TYPE_CHECKING:
    from sbi_abm.methods.npe.posterior import Posterior

DRAWS = 200
NEIGHBOURS = 500


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    parameters: pd.DataFrame  # coverage, ranks, recovery, contraction and a finding
    by_length: pd.DataFrame  # coverage of 90% intervals, the share of "consistent" verdicts, information gain
    tarp: str  # the finding of the joint test
    ranks: pd.DataFrame  # by series, for each parameter and for TARP
    truth: pd.DataFrame
    estimates: pd.DataFrame

    @property
    def passed(self) -> bool:
        return self.tarp == "ok" and bool((self.parameters["finding"] == "ok").all())

    @property
    def conclusion(self) -> str:
        faults = [f"{name} ({finding})" for name, finding in self.parameters["finding"].items() if finding != "ok"]
        faults += [] if self.tarp == "ok" else ["the parameters jointly (TARP)"]
        unknown = ", ".join(self.parameters.index[self.parameters["contraction"] < 0.2])
        opening = "Calibrated" if self.passed else f"Miscalibrated for {', '.join(faults)},"
        return f"{opening} on {len(self.truth):,} fresh simulations." + (
            f" These moments say little about {unknown}." if unknown else ""
        )

    def __repr__(self) -> str:
        return "\n\n".join(
            [self.conclusion, *(tables.formatted(one).to_string() for one in (self.parameters, self.by_length))]
        )

    def _repr_html_(self) -> str:
        return tables.to_html(self.conclusion, self.parameters) + tables.to_html("By length", self.by_length)


def fresh_bank(posterior: "Posterior", n: int, seed: int, length: Any = None, **workers: Any) -> Bank:
    """Simulations that no training has seen, without those that failed."""
    task = posterior.task if length is None or not posterior.task.series else posterior.task.replace(length=length)
    bank = draw_bank(Runner(task, n, **workers), n, seed, f"check {length}")
    if len(bank) - bank.n_failed < 10:
        raise InputError(f"Only {len(bank) - bank.n_failed} of {n} fresh simulations are usable. Ask for more.")
    return bank.take(~bank.failed)


def _coverage(draws: np.ndarray, truth: np.ndarray, prior: Prior) -> np.ndarray:
    return calibration.coverage(calibration.untied(draws, prior, "draws"), calibration.untied(truth, prior, "truth"))


def check(posterior: "Posterior", n: int = 1000, *, lengths: Any = None, seed: int = 0, **workers: Any) -> Check:
    """`n` simulations at each of `lengths`: by default the ends and the middle of the posterior's range."""
    if not hasattr(posterior, "density"):
        raise InputError(f"Expected a posterior, but got {posterior!r}. Open one with sa.load.")
    prior, n = posterior.task.prior, whole_number("n", n)
    lengths = np.unique(np.rint(np.geomspace(*posterior.task.lengths, 3)) if lengths is None else lengths).astype(int)
    truths, samples, rows = [], [], {}
    for length in lengths.tolist():
        bank = fresh_bank(posterior, n, seed, length, **workers)
        truth, moments = bank.theta.to_numpy(), bank.moments.to_numpy()
        draws = posterior.sample(moments, DRAWS, seed, length=length)
        verdicts = posterior.reach.judge(moments, length, posterior.task.moments.mask())
        gain, error = calibration.information_gain(
            posterior.log_prob(truth, moments, length=length), prior.log_prob(truth)
        )
        rows[length] = {
            **{f"coverage {name}": cover for name, cover in zip(prior, _coverage(draws, truth, prior), strict=True)},
            "consistent": np.mean([verdict.status == "consistent" for verdict in verdicts]),
            "information_gain": gain,
            "information_gain_error": error,
        }
        truths.append(truth)
        samples.append(draws)
    truth, draws = np.concatenate(truths), np.concatenate(samples)
    references = seeding.uniforms(seed, "tarp", len(truth), len(prior))
    rng = seeding.generator(seed, "within cells")
    tarp = calibration.tarp_ranks(prior.to_unit(draws, rng), prior.to_unit(truth, rng), references)
    ranks = calibration.ranks(calibration.untied(draws, prior, "draws"), calibration.untied(truth, prior, "truth"))
    return Check(
        parameters=calibration.calibration_table(draws, truth, prior),
        by_length=pd.DataFrame.from_dict(rows, orient="index").rename_axis("length"),
        tarp=calibration.fault(tarp),
        ranks=pd.DataFrame(ranks, columns=list(prior)).assign(TARP=tarp),
        truth=pd.DataFrame(truth, columns=list(prior)),
        estimates=pd.DataFrame(np.median(draws, axis=1), columns=list(prior)),
    )


def check_near(
    posterior: "Posterior", returns: Any, *, budget: int | None = None, seed: int = 0, **workers: Any
) -> pd.DataFrame:
    """For one series, by parameter: three second opinions on the network's answer.

    `coverage_near` is that of 90% intervals on the fresh simulations most like the data. `abc_shift` is how far a fresh
    ABC run's median lies from the network's, and `seed_shift` the furthest member's of an ensemble, both in standard
    deviations. ABC is the blunter method, so an `abc_width` above one is usual.
    """
    fit, prior = posterior.fit(returns, seed=seed), posterior.task.prior
    draws, length, aside = fit.required_draws(), fit.observed.length, fit.verdict.set_aside
    bank = fresh_bank(posterior, budget or usual_budget(posterior.task, 120_000), seed, length, **workers)
    scaling, used = posterior.reach.scaling, posterior.task.moments.mask(aside)
    offsets = (scaling(bank.moments.to_numpy()) - scaling(fit.observed.moments.to_numpy()))[:, used]
    # Chosen by their moments and not their parameters, so a right posterior covers these at the nominal rate too.
    near = bank.take(np.argsort(np.linalg.norm(offsets, axis=1))[: min(NEIGHBOURS, len(bank) // 4)])
    nearby = posterior.sample(near.moments, DRAWS, seed, length=length, without=aside)
    table = fit.summary()[["estimate", "low", "high"]].assign(
        coverage_near=_coverage(nearby, near.theta.to_numpy(), prior)
    )
    other = fit_abc(bank, fit.observed, without=aside, seed=seed)
    if len(other.draws):
        table["abc_estimate"] = other.estimate
        table["abc_shift"] = shifts(draws, other.draws.to_numpy(), prior)
        table["abc_width"] = other.interval().diff(axis=1)["high"] / (table["high"] - table["low"])
    if len(posterior.density.networks) > 1:
        alone = [replace(posterior.density, networks=(network,)) for network in posterior.density.networks]
        members = [replace(posterior, density=density).fit(returns, seed=seed) for density in alone]
        table["seed_shift"] = np.max(
            [abs(shifts(draws, member.draws.to_numpy(), prior)) for member in members if len(member.draws)], axis=0
        )
    return table
