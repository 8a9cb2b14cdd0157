"""What each moment is worth. One masked network answers for every subset, so nothing is retrained."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sbi_abm.analysis.checking import fresh_bank
from sbi_abm.diagnostics.calibration import contraction, information_gain
from sbi_abm.diagnostics.identifiability import shifts
from sbi_abm.errors import InputError
from sbi_abm.kernels import seeding
from sbi_abm.results import reweighting, tables
from sbi_abm.results.fit import Fit
from sbi_abm.simulation.task import Task
from sbi_abm.simulation.workers import ClientLike

if TYPE_CHECKING:
    from sbi_abm.methods.npe.posterior import Posterior

DRAWS = 25  # for each series, where only their mean variance is wanted


@dataclass(frozen=True, eq=False, repr=False)
class MomentValues:
    """What `sa.moment_values` returns.

    Attributes:
        contraction: Moments by parameters: the share of the prior's variance that each removes alone.
        gains: By moment, in nats: `alone`, and `lost_without` it.
        small_set: Moments in the order chosen, with the share of the information kept so far.
    """

    contraction: pd.DataFrame
    gains: pd.DataFrame
    small_set: pd.Series

    @property
    def conclusion(self) -> str:
        """The small set, in a sentence."""
        return f"{', '.join(self.small_set.index)} keep {self.small_set.iloc[-1]:.0%} of the information."

    @property
    def table(self) -> pd.DataFrame:
        """The gains and contractions side by side, rounded."""
        return pd.concat([self.gains, self.contraction], axis=1).round(2).rename_axis("moment") + 0.0  # no -0

    def __repr__(self) -> str:
        return f"{self.table.to_string()}\n{self.conclusion}"

    def _repr_html_(self) -> str:
        return tables.to_html(self.conclusion, self.table)


def choosable(task: Task) -> list[str]:
    """The moments that a network reads, but for the signs of blemishes, which are always kept."""
    return list(compress(task.moments.names, task.fitted & ~task.moments.is_sign))


def moment_values(
    posterior: "Posterior",
    n: int = 1000,
    *,
    length: int | None = None,
    keep: float = 0.95,
    seed: int = 0,
    threads: int | None = None,
    client: ClientLike = None,
) -> MomentValues:
    """What each moment tells of the parameters, on fresh simulations.

    Args:
        posterior: One that was trained with masking, as by default.
        n: Simulations.
        length: Theirs; by default the posterior's whole range.
        keep: The small set grows by the most informative moment until it has this share of the information gain.
        seed: Fixes the simulations and the draws.
        threads: Cores to simulate on; by default all.
        client: A Dask client to simulate on, or its scheduler's address.

    Returns:
        Tables by moment, and a small set that keeps most of the information.

    Example:
        >>> values = sa.moment_values(posterior, 20, length=1000, keep=0.1)
        >>> list(values.gains.columns)
        ['alone', 'lost_without']
    """
    prior = posterior.task.prior
    names = choosable(posterior.task)
    bank = fresh_bank(posterior, n, seed, length, threads, client)
    theta = bank.theta.to_numpy()
    moments = bank.moments.to_numpy()
    log_prior = prior.log_prob(theta)
    some = bank.take(slice(300))

    # Signs of blemishes also tell of the tails. They go with every set, but must not speak for a moment alone.
    signs = list(compress(posterior.task.moments.names, posterior.task.moments.is_sign))

    def gain(kept: Collection[str], left_out: Collection[str] = ()) -> float:
        without = [name for name in names if name not in kept] + list(left_out)
        return information_gain(posterior.log_prob(theta, moments, length=bank.lengths, without=without), log_prior)[0]

    def narrowing(name: str) -> np.ndarray:
        draws = posterior.sample(some.moments, DRAWS, seed, length=some.lengths, without={*names, *signs} - {name})
        prior_variance = (DRAWS - 1) / DRAWS / 12  # as so few draws from the prior would show it
        return contraction(prior.to_unit(draws), prior_variance).clip(min=0)

    whole = gain(names)
    lost = [whole - (gain(set(names) - {name}) if len(names) > 1 else 0) for name in names]
    gains = pd.DataFrame({"alone": [gain([name], signs) for name in names], "lost_without": lost}, index=names)
    chosen: dict[str, float] = {}
    while len(chosen) < len(names) and max(chosen.values(), default=0) < keep:
        shares = pd.Series({name: gain([*chosen, name]) / whole for name in names if name not in chosen})
        chosen[shares.idxmax()] = shares.max()
    return MomentValues(pd.DataFrame(map(narrowing, names), names, list(prior)), gains, pd.Series(chosen))


def drop_each_moment(fit: Fit) -> pd.DataFrame:
    """How far an NPE fit's median moves without each moment.

    Args:
        fit: Fresh from a posterior, on several moments.

    Returns:
        Moments by parameters, in posterior standard deviations.

    Example:
        >>> sa.drop_each_moment(fit).loc["variance", "sigma"]  # doctest: +SKIP
    """
    names = [name for name in choosable(fit.task) if name in fit.used]
    if fit.method != "npe" or fit.learnt is None or len(names) < 2:
        raise InputError(
            "This needs a fit on several moments, fresh from a posterior. For others, fit again with without=."
        )
    draws = fit.required_draws()
    unused = [name for name in fit.task.moments if name not in fit.used]
    rows = {}
    for name in names:
        query = {"length": fit.observed.length, "without": [*unused, name]}
        (other,) = fit.learnt.sample(fit.observed.moments, len(draws), fit.seed, **query)
        rng = seeding.generator(fit.seed, f"without {name}")
        try:  # the network knows its own prior, and the fit may have been reweighted to another
            other, _ = reweighting.resample(other, fit.learnt.task.prior, fit.task.prior, rng)
            rows[name] = shifts(draws, other, fit.task.prior)
        except InputError:
            rows[name] = np.full(len(fit.task.prior), np.nan)
    return pd.DataFrame(rows, index=list(fit.task.prior)).T
