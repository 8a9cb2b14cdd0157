"""A Gaussian process over the unit cube with several outputs, which share one kernel.

The covariance of rows i and j is k(x_i, x_j) B, plus w_i N where i = j. B is that of the signal, N that of the noise,
and w says how much rougher than usual a row is. One eigendecomposition of the kernel and one rotation of the outputs
make all of this diagonal, so many outputs cost hardly more than one. The names follow Rasmussen and Williams (2006).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from sbi_abm.moments.covariance import covariance, shrunk

EVALUATIONS = 20  # of the likelihood in one fit; a later fit goes on from where this one stopped
LEEWAY = 3.0  # the standard deviation of a prior on the settings, which are many where rows can be few


@dataclass(frozen=True, eq=False)
class Process:
    settings: np.ndarray  # the matrix that maps points to the kernel's inputs, a bend for each axis, the power of w
    inputs: np.ndarray  # the points, bent and mapped
    rotation: np.ndarray  # values times this are the outputs: independent, and with a noise of variance one
    signal: np.ndarray  # each output's variance
    basis: np.ndarray  # the kernel's eigenvectors, over the root of w
    variances: np.ndarray  # (eigenvectors, outputs)
    alpha: np.ndarray  # the inverse covariance times the data, in the same shape
    loss: float  # minus the log likelihood

    @classmethod
    def fit(
        cls, points: np.ndarray, values: np.ndarray, roughness: np.ndarray | None = None, start: "Process | None" = None
    ) -> "Process":
        """Finds the most probable settings. A row's w is its `roughness` to a power between zero and two."""
        dimension = points.shape[1]
        log_roughness = np.zeros(len(points)) if roughness is None else np.log(roughness)
        usual = settings = np.r_[np.eye(dimension).ravel(), np.zeros(dimension), 1.0]
        if start is None:
            spread = covariance(values) + 1e-9 * np.eye(values.shape[1])
            rotation, signal = _diagonalise(spread, spread / 100)
        else:
            settings = start.settings
            rotation = start.rotation
            signal = start.signal
        tried: list[Process] = []

        def loss(settings: np.ndarray) -> tuple[float, np.ndarray]:
            shares = (tried[-1].rotation, tried[-1].signal) if tried else (rotation, signal)
            process, slopes = _condition(settings, points, values, log_roughness, *shares)
            offset = (settings - usual) / LEEWAY
            tried.append(replace(process, loss=process.loss + offset @ offset / 2))
            return tried[-1].loss / len(points), (slopes + offset / LEEWAY) / len(points)

        bounds = [(None, None)] * (len(settings) - 1) + [(0, 2)]
        minimize(
            loss, settings, jac=True, bounds=bounds, method="L-BFGS-B", options={"maxfun": EVALUATIONS, "ftol": 1e-4}
        )
        return min(tried, key=lambda process: process.loss)

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outputs' means, and the variances of those means."""
        metric, bends = _unpack(self.settings, points.shape[1])
        cross = _kernel(_bend(points, bends)[0] @ metric, self.inputs)[0] @ self.basis
        explained = cross**2 @ (self.signal / self.variances)
        return cross @ self.alpha * self.signal, self.signal * np.maximum(2 - explained, 0)  # k(x, x) is 2

    def means(self, points: np.ndarray) -> np.ndarray:
        """In the values' own terms."""
        return self.predict(points)[0] @ np.linalg.inv(self.rotation)


def _unpack(settings: np.ndarray, dimension: int) -> tuple[np.ndarray, np.ndarray]:
    return settings[: dimension**2].reshape(dimension, dimension), settings[dimension**2 : -1]


def _bend(points: np.ndarray, bends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lets one end of a range matter more than the other. It gives the derivatives by the bends too."""
    x = points - 0.5
    bent = x * (1 + bends * x / 2 + (bends * x) ** 2 / 6)  # the start of expm1(b x) / b, and like it always rising
    return bent, x**2 * (1 / 2 + bends * x / 3)


def _kernel(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Matern 3/2 plus a constant, and its derivative by half the squared distance.

    Smoother kernels were sure of themselves beside the cliffs where a model changes regime, and wrong.
    """
    r = cdist(first, second)
    decay = np.exp(-r)
    return 1 + (1 + r) * decay, -decay


def _condition(
    settings: np.ndarray,
    points: np.ndarray,
    values: np.ndarray,
    log_roughness: np.ndarray,
    rotation: np.ndarray,
    signal: np.ndarray,
) -> tuple[Process, np.ndarray]:
    """The process with these settings and the best B and N for them, and the slopes of its loss by the settings."""
    metric, bends = _unpack(settings, points.shape[1])
    bent, d_bent = _bend(points, bends)
    inputs = bent @ metric
    kernel, d_kernel = _kernel(inputs, inputs)
    log_w = settings[-1] * log_roughness
    inverse_root_w = np.exp(-log_w / 2)[:, None]
    eigenvalues, vectors = eigh(inverse_root_w * kernel * inverse_root_w.T, driver="evd")
    eigenvalues = np.maximum(eigenvalues, 1e-12)[:, None]
    basis = inverse_root_w * vectors
    rows = basis.T @ values
    rotation, signal = _split(rows, eigenvalues, rotation, signal)
    data = rows @ rotation
    variances = eigenvalues * signal + 1
    alpha = data / variances
    loss = ((data * alpha + np.log(variances)).sum() + len(signal) * log_w.sum()) / 2
    loss -= len(points) * np.linalg.slogdet(rotation)[1]

    # The chain rule, from the kernel's squared distances back through the inputs to the settings.
    weights = basis @ alpha
    d_squares = ((basis * (signal / variances).sum(axis=1)) @ basis.T - (weights * signal) @ weights.T) * d_kernel
    d_inputs = d_squares.sum(axis=1)[:, None] * inputs - d_squares @ inputs
    d_log_w = (vectors**2 @ (1 / variances) - (vectors @ alpha) ** 2).sum(axis=1) / 2
    slopes = np.r_[(bent.T @ d_inputs).ravel(), (d_inputs @ metric.T * d_bent).sum(axis=0), d_log_w @ log_roughness]
    return Process(settings, inputs, rotation, signal, basis, variances, alpha, loss), slopes


def _split(
    rows: np.ndarray, eigenvalues: np.ndarray, rotation: np.ndarray, signal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Finds B and N from rows of covariance eigenvalue x B + N, by the MM algorithm of Zhou and others (2019)."""
    for _ in range(12):
        variances = eigenvalues * signal + 1
        alpha = rows @ rotation / variances
        parts = []
        for share, current in ((eigenvalues, signal), (np.ones_like(eigenvalues), 1.0)):
            scale = np.sqrt((share / variances).sum(axis=0))
            seen = np.sqrt(share) * alpha * current * scale
            squares, axes = np.linalg.eigh(seen.T @ seen)
            parts.append((axes * np.sqrt(np.maximum(squares, 0))) @ axes.T / np.outer(scale, scale))
        back = np.linalg.inv(rotation)
        rotation, signal = _diagonalise(*(shrunk(back.T @ part @ back, len(rows)) for part in parts))
    return rotation, signal


def _diagonalise(signal: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The floors keep an output with no noise, or with no signal, from becoming singular."""
    ratios, rotation = eigh(signal, noise + 1e-9 * signal + 1e-14 * np.eye(len(noise)))
    return rotation, np.maximum(ratios, 1e-3)
