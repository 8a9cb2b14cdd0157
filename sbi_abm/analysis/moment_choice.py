"""What each moment is worth. One masked network answers for every subset, so nothing is retrained."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sbi_abm.analysis.checking import fresh_bank
from sbi_abm.diagnostics.calibration import contraction, information_gain
from sbi_abm.diagnostics.identifiability import shifts
from sbi_abm.errors import InputError
from sbi_abm.kernels import seeding
from sbi_abm.results import reweighting, tables
from sbi_abm.results.fit import Fit

if TYPE_CHECKING:
    from sbi_abm.methods.npe.posterior import Posterior


@dataclass(frozen=True, eq=False, repr=False)
class MomentValues:
    contraction: pd.DataFrame  # moments by parameters: the share of the prior's variance that each removes alone
    gains: pd.DataFrame  # by moment, in nats: `alone`, and `lost_without` it
    small_set: pd.Series  # moments in the order chosen, with the share of the information kept so far

    @property
    def conclusion(self) -> str:
        return f"{', '.join(self.small_set.index)} keep {self.small_set.iloc[-1]:.0%} of the information."

    @property
    def table(self) -> pd.DataFrame:
        return pd.concat([self.gains, self.contraction], axis=1).round(2).rename_axis("moment") + 0.0  # no -0

    def __repr__(self) -> str:
        return f"{self.table.to_string()}\n{self.conclusion}"

    def _repr_html_(self) -> str:
        return tables.to_html(self.conclusion, self.table)


def moment_values(
    posterior: "Posterior",
    n: int = 1000,
    *,
    length: int | None = None,
    keep: float = 0.95,
    seed: int = 0,
    **workers: Any,
) -> MomentValues:
    """On `n` fresh simulations. The small set grows by the most informative moment until it has `keep` of the gain."""
    bank, prior, names = (
        fresh_bank(posterior, n, seed, length, **workers),
        posterior.task.prior,
        posterior.task.moments.names,
    )
    log_prior, some = prior.log_prob(bank.theta.to_numpy()), bank.take(slice(300))

    def gain(kept: Any) -> float:
        without = [name for name in names if name not in kept]
        return information_gain(
            posterior.log_prob(bank.theta, bank.moments, length=bank.lengths, without=without), log_prior
        )[0]

    def narrowing(name: str) -> Any:
        draws = posterior.sample(some.moments, 100, seed, length=some.lengths, without=set(names) - {name})
        return contraction(prior.to_unit(draws), 1 / 12).clip(min=0)

    whole = gain(names)
    lost = [whole - (gain(set(names) - {name}) if len(names) > 1 else 0) for name in names]
    gains = pd.DataFrame({"alone": [gain([name]) for name in names], "lost_without": lost}, index=names)
    chosen: dict[str, float] = {}
    while len(chosen) < len(names) and max(chosen.values(), default=0) < keep:
        shares = pd.Series({name: gain([*chosen, name]) / whole for name in names if name not in chosen})
        chosen[shares.idxmax()] = shares.max()
    return MomentValues(pd.DataFrame(map(narrowing, names), names, list(prior)), gains, pd.Series(chosen))


def drop_each_moment(fit: Fit) -> pd.DataFrame:
    """Moments by parameters: how far this NPE fit's median moves without each, in posterior standard deviations."""
    if fit.method != "npe" or fit.learnt is None or len(fit.used) < 2:
        raise InputError(
            "This needs a fit on several moments, fresh from a posterior. For others, fit again with without=."
        )
    draws = fit.required_draws()
    unused = [name for name in fit.task.moments if name not in fit.used]
    rows = {}
    for name in fit.used:
        query = {"length": fit.observed.length, "without": [*unused, name]}
        (other,) = fit.learnt.sample(fit.observed.moments, len(draws), fit.seed, **query)
        rng = seeding.generator(fit.seed, f"without {name}")
        try:  # the network knows its own prior, and the fit may have been reweighted to another
            other, _ = reweighting.resample(other, fit.learnt.task.prior, fit.task.prior, rng)
            rows[name] = shifts(draws, other, fit.task.prior)
        except InputError:
            rows[name] = np.full(len(fit.task.prior), np.nan)
    return pd.DataFrame(rows, index=list(fit.task.prior)).T
