"""Neural likelihood estimation (Papamakarios, Sterratt and Murray, 2019), as a rival to the last round's posterior.

Some models have a simple likelihood and an intricate posterior. Which of the two a network learns better is judged on
held-out rows, by how well each picks the theta that made a row's moments from among the others.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from sbi_abm.methods.npe.posterior import Posterior
from sbi_abm.methods.npe.training import training_rows
from sbi_abm.networks.density import Density, train_density
from sbi_abm.networks.mixture import as_features
from sbi_abm.simulation.bank import Bank

MOST_MOMENTS = 12  # with more, a density of the moments is the harder one to learn, and slow to sample
CONTEST_ROWS = 300
STRAIGHT = 10.0  # spreads
CLEAR_LEAD = 2.0  # standard errors

LogScore = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of rows of theta and of moments, up to a constant in theta


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The density of the moments given theta, on the scales of the posterior that it rivals."""

    posterior: Posterior
    density: Density

    @classmethod
    def train(cls, posterior: Posterior, bank: Bank, others: Bank, seed: int, members: int | None) -> "Likelihood":
        """On the posterior's own bank, with the same rows held out, and on `others`, wherever their theta came from."""
        theta, moments, _, held_out = training_rows(bank)
        others = others.take(~others.failed)
        theta = np.vstack([theta, others.theta])
        moments = np.vstack([moments, others.moments])
        targets = _targets(posterior, moments)
        density, _ = train_density(targets, _features(posterior, theta), held_out, seed, members=members, masking=False)
        return cls(posterior, density)

    def __call__(self, theta: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """Row by row; one row of moments serves every row of theta."""
        targets = _targets(self.posterior, moments)
        return self.density.log_prob(targets, _features(self.posterior, theta), np.zeros(theta.shape, bool))

    def beats_the_posterior(self, bank: Bank) -> bool:
        theta, moments, _, held_out = training_rows(bank)
        rows = min(held_out, CONTEST_ROWS)
        prior = self.posterior.task.prior

        def posterior_ratio(theta: np.ndarray, moments: np.ndarray) -> np.ndarray:
            return self.posterior.log_prob(theta, moments, points=1) - prior.log_prob(theta)

        lead = contrast(self, theta[:rows], moments[:rows]) - contrast(posterior_ratio, theta[:rows], moments[:rows])
        return bool(lead.mean() > CLEAR_LEAD * lead.std() / np.sqrt(rows))


def contrast(log_score: LogScore, theta: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """For each row of moments, the log probability given to its own theta among all of them (van den Oord et al.)."""
    rows = len(theta)
    scores = log_score(np.tile(theta, (rows, 1)), np.repeat(moments, rows, axis=0)).reshape(rows, rows)
    return np.diag(scores) - logsumexp(scores, axis=1)


def _targets(posterior: Posterior, moments: np.ndarray) -> np.ndarray:
    """Straight over the bulk of the rows, so that a likelihood that is normal stays so."""
    return (STRAIGHT * np.arcsinh(np.sinh(posterior.reach.scaling(moments)) / STRAIGHT)).astype(np.float32)


def _features(posterior: Posterior, theta: np.ndarray) -> np.ndarray:
    """Quantiles of the prior with mean zero and variance one, and the column that a density keeps for the length."""
    standard = (posterior.task.prior.to_unit(theta) - 0.5) * np.sqrt(12)
    return np.column_stack([as_features(standard), np.zeros(len(theta))]).astype(np.float32)
