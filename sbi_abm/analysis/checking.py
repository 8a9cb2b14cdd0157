"""Whether a trained posterior is calibrated, judged on fresh simulations: over its whole prior, or near one series."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sbi_abm.diagnostics import calibration
from sbi_abm.diagnostics.identifiability import shifts
from sbi_abm.diagnostics.reach import LEVEL
from sbi_abm.errors import InputError, whole_number
from sbi_abm.kernels import seeding
from sbi_abm.methods.abc import fit_abc
from sbi_abm.methods.simulator import usual_budget
from sbi_abm.models.priors import Prior
from sbi_abm.results import tables
from sbi_abm.simulation.bank import Bank, draw_bank
from sbi_abm.simulation.observed import DataLike
from sbi_abm.simulation.runner import Runner
from sbi_abm.simulation.workers import ClientLike

if TYPE_CHECKING:
    from sbi_abm.methods.npe.posterior import Posterior

DRAWS = 200
NEIGHBOURS = 500
ROWS = 1000  # at each length, by default
MOST_PERIODS = 15_000_000  # in all of those, which leaves fewer rows where series are very long
FEWEST_ROWS = 300


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """What `sa.check` returns.

    Attributes:
        parameters: By parameter: coverage, ranks, recovery, contraction and a finding.
        by_length: The coverage of 90% intervals, the share of "consistent" verdicts, and the information gain.
        tarp: The finding of the joint test.
        ranks: Of the truth among the draws, by series, for each parameter and for TARP.
        truth: The parameters of each series.
        estimates: Their posterior medians.
    """

    parameters: pd.DataFrame
    by_length: pd.DataFrame
    tarp: str
    ranks: pd.DataFrame
    truth: pd.DataFrame
    estimates: pd.DataFrame

    @property
    def passed(self) -> bool:
        """Whether no test found a fault."""
        return self.tarp == "ok" and bool((self.parameters["finding"] == "ok").all())

    @property
    def conclusion(self) -> str:
        """The answer in a sentence or two."""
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


def fresh_bank(
    posterior: "Posterior", n: int, seed: int, length: int | None, threads: int | None, client: ClientLike
) -> Bank:
    """Simulations that no training has seen, without those that failed."""
    task = posterior.task if length is None or not posterior.task.series else posterior.task.replace(length=length)
    bank = draw_bank(Runner(task, n, threads, client), n, seed, f"check {length}")
    if len(bank) - bank.n_failed < 10:
        raise InputError(f"Only {len(bank) - bank.n_failed} of {n} fresh simulations are usable. Ask for more.")
    return bank.take(~bank.failed)


def _coverage(draws: np.ndarray, truth: np.ndarray, prior: Prior) -> np.ndarray:
    return calibration.coverage(calibration.untied(draws, prior, "draws"), calibration.untied(truth, prior, "truth"))


def check(
    posterior: "Posterior",
    n: int | None = None,
    *,
    lengths: int | Sequence[int] | None = None,
    seed: int = 0,
    threads: int | None = None,
    client: ClientLike = None,
) -> Check:
    """Whether a posterior is calibrated over its whole prior.

    It ranks the true parameters of fresh simulations among their draws: one at a time, as in Talts and others (2018),
    "Validating Bayesian inference algorithms with simulation-based calibration", and jointly, by the TARP test of Lemos
    and others (2023).

    Args:
        posterior: From `sa.train` or `sa.load`.
        n: Simulations at each length. By default 1,000, and fewer beyond 15,000 periods: 500 at 30,000.
        lengths: By default the ends and the middle of the posterior's range.
        seed: Fixes the simulations and the draws.
        threads: Cores to simulate on; by default all.
        client: A Dask client to simulate on, or its scheduler's address.

    Returns:
        The figures, and whether it `passed`.

    Example:
        >>> sa.check(posterior, 100, lengths=1000).ranks.shape
        (100, 6)
    """
    if not hasattr(posterior, "density"):
        raise InputError(f"Expected a posterior, but got {posterior!r}. Open one with sa.load.")
    prior = posterior.task.prior
    chosen = np.unique(np.rint(np.geomspace(*posterior.task.lengths, 3)) if lengths is None else lengths).astype(int)
    truths = []
    samples = []
    rows = {}
    for length in chosen.tolist():
        usual = int(np.clip(MOST_PERIODS // max(length, 1), FEWEST_ROWS, ROWS))
        bank = fresh_bank(posterior, usual if n is None else whole_number("n", n), seed, length, threads, client)
        truth = bank.theta.to_numpy()
        moments = bank.moments.to_numpy()
        draws = posterior.sample(moments, DRAWS, seed, length=length)
        typicality = posterior.reach.typicality(moments, length, posterior.task.moments.mask())
        gain, error = calibration.information_gain(
            posterior.log_prob(truth, moments, length=length), prior.log_prob(truth)
        )
        rows[length] = {
            **{f"coverage {name}": cover for name, cover in zip(prior, _coverage(draws, truth, prior), strict=True)},
            "consistent": np.mean(typicality >= LEVEL),
            "information_gain": gain,
            "information_gain_error": error,
        }
        truths.append(truth)
        samples.append(draws)
    truth = np.concatenate(truths)
    draws = np.concatenate(samples)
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
    posterior: "Posterior",
    returns: DataLike,
    *,
    budget: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    client: ClientLike = None,
) -> pd.DataFrame:
    """Three second opinions on the network's answer for one series.

    Args:
        posterior: From `sa.train` or `sa.load`.
        returns: The data: a series, a frame of several, or an `Observed`.
        budget: Paths to simulate.
        seed: Fixes the simulations and the draws.
        threads: Cores to simulate on; by default all.
        client: A Dask client to simulate on, or its scheduler's address.

    Returns:
        A row for each parameter. `coverage_near` is that of 90% intervals on the fresh simulations most like the data.
        `abc_shift` is how far a fresh ABC run's median lies from the network's, and `seed_shift` the furthest member's
        of an ensemble, both in standard deviations. ABC is the blunter method, so an `abc_width` above one is usual.

    Example:
        >>> table = sa.check_near(posterior, returns, budget=1000)
        >>> list(table.columns[:4])
        ['estimate', 'low', 'high', 'coverage_near']
    """
    prior = posterior.task.prior
    fit = posterior.fit(returns, seed=seed)
    draws = fit.required_draws()
    length = fit.observed.length
    aside = fit.verdict.set_aside
    bank = fresh_bank(posterior, budget or usual_budget(posterior.task, 120_000), seed, length, threads, client)
    scaling = posterior.reach.scaling
    used = posterior.task.moments.mask(aside) & posterior.task.fitted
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
