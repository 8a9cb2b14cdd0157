"""Gaussian process regression (Rasmussen and Williams 2006) with several outputs, fitted by autograd.

Output j of row i is f_j(x_i) plus noise of variance `noise[j] * relative_noise[i]`, and f_j has the covariance
`amplitude[j] * k(x, x')`. The outputs share the length scales of k, so one eigendecomposition of the kernel matrix
diagonalises the covariance of all of them (Rakitsch and others 2013), and sixty outputs cost hardly more than one.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sbi_abm.networks.isolation import seeded

TUNING_ROWS = 250  # the hyperparameters are fitted to a sample, since each step costs the cube of its rows
LEAST_NOISE = 1e-8  # as a share of the output's variance
LOG_VARIANCE_SPREAD = 5.0  # the standard deviation of the prior on each log amplitude and log noise


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """A process that has been conditioned on its training rows.

    Example:
        >>> from sbi_abm.networks.gaussian_process import GaussianProcess
        >>> x = np.linspace(0, 1, 20)[:, None]
        >>> means, variances = GaussianProcess.fit(x, x**2).predict(np.array([[0.5]]))
        >>> means.round(2)
        array([[0.25]])
    """

    inputs: Tensor  # (rows, inputs)
    length_scales: Tensor  # (inputs,)
    mean: Tensor  # (outputs,), like the next two
    amplitude: Tensor
    noise: Tensor
    eigenvectors: Tensor  # the inverse covariance of output j is eigenvectors / eigenvalues[:, j] @ eigenvectors.T
    eigenvalues: Tensor  # (rows, outputs)
    alpha: Tensor  # the inverse covariance times the centred targets, (rows, outputs)

    @classmethod
    def fit(
        cls,
        inputs: np.ndarray,
        targets: np.ndarray,
        relative_noise: np.ndarray | None = None,
        start: "GaussianProcess | None" = None,
        steps: int = 15,
    ) -> "GaussianProcess":
        """Finds the hyperparameters by the marginal likelihood, under a weak prior.

        Args:
            inputs: An array (rows, inputs).
            targets: An array (rows, outputs).
            relative_noise: A factor on each row's noise variance, (rows,); by default one.
            start: An earlier process, whose length scales are tried first.
            steps: Of L-BFGS.

        Returns:
            The process, conditioned on all the rows.
        """
        with seeded(0):
            x = _tensor(inputs)
            weights = 1 / _tensor(np.ones(len(x)) if relative_noise is None else relative_noise)
            mean = weights @ _tensor(targets) / weights.sum()
            y = _tensor(targets) - mean

            # The free numbers are logarithms of ratios to these, so that units do not matter.
            usual_scales = 1.5 * x.shape[1] ** 0.5 * (x.std(dim=0) + 1e-9)
            usual_amplitude = y.var(dim=0) + 1e-12
            usual_noise = weights @ y**2 / len(y) + 1e-12
            log_scales = ((start.length_scales if start else usual_scales) / usual_scales).log().requires_grad_()
            log_amplitude = torch.zeros_like(mean, requires_grad=True)
            log_noise = torch.full_like(mean, -1.5, requires_grad=True)

            def conditioned(rows: Tensor) -> "GaussianProcess":
                scales = usual_scales * log_scales.exp()
                amplitude = usual_amplitude * log_amplitude.exp()
                noise = usual_noise * (log_noise.exp() + LEAST_NOISE)
                spectrum, vectors = _diagonalise(_kernel(x[rows], x[rows], scales), weights[rows])
                values = spectrum[:, None] * amplitude + noise
                alpha = vectors @ (vectors.T @ y[rows] / values)
                return cls(x[rows], scales, mean, amplitude, noise, vectors, values, alpha)

            def loss() -> Tensor:
                """Minus twice the log marginal likelihood (their equation 5.8) and log prior, for each row."""
                optimiser.zero_grad()
                process = conditioned(sample)
                deviance = (y[sample] * process.alpha).sum() + process.eigenvalues.log().sum()
                level = log_scales.mean()  # the length scales may rise together more freely than apart
                penalty = level**2 + (log_scales - level).square().sum()
                penalty += (log_amplitude**2 + log_noise**2).sum() / LOG_VARIANCE_SPREAD**2
                total = (deviance + penalty) / len(sample)
                total.backward()
                return total

            sample = torch.randperm(len(x))[:TUNING_ROWS]
            optimiser = torch.optim.LBFGS(
                [log_scales, log_amplitude, log_noise],
                max_iter=steps,
                tolerance_change=1e-3,
                line_search_fn="strong_wolfe",
            )
            optimiser.step(loss)
            with torch.no_grad():
                return conditioned(torch.arange(len(x)))

    def predict(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and variances of new rows, noise included: each (n, outputs), from inputs (n, inputs)."""
        with seeded(0):
            cross = _kernel(_tensor(inputs), self.inputs, self.length_scales)
            means = self.mean + self.amplitude * (cross @ self.alpha)
            explained = (cross @ self.eigenvectors) ** 2 @ (self.amplitude / self.eigenvalues)
            variances = self.noise + self.amplitude * (2 - explained).clamp(min=0)  # k(x, x) is 2
            return means.numpy(), variances.numpy()

    def residuals(self) -> np.ndarray:
        """Each training row less its prediction from all the others, (rows, outputs): their equation 5.12."""
        with seeded(0):
            return (self.alpha / (self.eigenvectors**2 @ (1 / self.eigenvalues))).numpy()


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, float))


def _kernel(first: Tensor, second: Tensor, length_scales: Tensor) -> Tensor:
    """A constant plus Matern 3/2, which is rough enough for the cliffs where a model changes regime."""
    r = torch.cdist(first / length_scales, second / length_scales)
    return 1 + (1 + r) * torch.exp(-r)


def _diagonalise(kernel: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The s and V for which V' K V = diag(s) and V' diag(1 / weights) V = I."""
    root = weights.sqrt()[:, None]
    # Repeated rows would give equal eigenvalues, at which eigenvectors have no gradient, so the jitter is uneven.
    jitter = torch.linspace(1e-9, 2e-9, len(kernel), dtype=kernel.dtype).diag()
    spectrum, vectors = torch.linalg.eigh(root * kernel * root.T + jitter)
    return spectrum.clamp(min=0), root * vectors
