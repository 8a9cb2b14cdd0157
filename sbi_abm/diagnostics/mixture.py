"""A Gaussian mixture, kept as plain arrays, whose density over any subset of its columns is exact."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax


@dataclass(frozen=True, eq=False)
class Mixture:
    """Its `weights` have the shape (k,), its `means` (k, columns) and its `covariances` (k, columns, columns)."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, components: int, floor: float = 1e-6) -> "Mixture":
        """By expectation maximisation on `rows` (n, columns), with `floor` added to every variance."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture
        from threadpoolctl import threadpool_limits

        model = GaussianMixture(
            components, max_iter=25, tol=5e-3, reg_covar=floor, init_params="k-means++", random_state=0
        )
        # A rough fit serves. On a busy machine, more threads would only spin.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
            model.fit(rows)
        return cls(model.weights_, model.means_, model.covariances_)

    def only(self, columns: np.ndarray) -> "Mixture":
        """The marginal distribution of these columns."""
        return Mixture(self.weights, self.means[:, columns], self.covariances[:, columns][:, :, columns])

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draws, shape (n, columns)."""
        component = rng.choice(len(self.weights), n, p=self.weights)
        noise = rng.standard_normal((n, self.means.shape[1]))
        return self.means[component] + np.einsum("nij,nj->ni", np.linalg.cholesky(self.covariances)[component], noise)

    def conditional(self, column: int, given: np.ndarray, values: np.ndarray) -> tuple[float, float]:
        """The mean and standard deviation of one column, where the columns `given` have these values."""
        joint, gradients, precision = self.only(given)._components(values[None])
        weights = softmax(joint[:, 0])
        covariance = self.covariances[:, column][:, given]
        means = self.means[:, column] + np.einsum("ki,ki->k", covariance, gradients[:, 0])
        variances = self.covariances[:, column, column] - np.einsum("ki,kij,kj->k", covariance, precision, covariance)
        mean = weights @ means
        return float(mean), float(np.sqrt(weights @ (variances + (means - mean) ** 2)))

    def log_density(self, rows: np.ndarray) -> np.ndarray:
        """At each of `rows` (n, columns); shape (n,)."""
        return logsumexp(self._components(rows)[0], axis=0)

    def log_density_without_each(self, rows: np.ndarray) -> np.ndarray:
        """An array (rows, columns): the density of the other columns, by dividing out each one's conditional."""
        joint, gradients, precision = self._components(rows)
        diagonal = np.einsum("kii->ki", precision)[:, None]
        return logsumexp(joint[..., None] + (gradients**2 / diagonal - np.log(diagonal / (2 * np.pi))) / 2, axis=0)

    def _components(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each component: the log of weight times density (k, n), its downhill gradient, and the precision."""
        precision = np.linalg.inv(self.covariances)
        offsets = rows - self.means[:, None]
        gradients = offsets @ precision
        log_peaks = np.log(self.weights) - np.linalg.slogdet(2 * np.pi * self.covariances)[1] / 2
        return log_peaks[:, None] - np.einsum("kni,kni->kn", offsets, gradients) / 2, gradients, precision
