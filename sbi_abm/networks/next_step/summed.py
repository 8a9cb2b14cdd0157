"""One series' log likelihood under many thetas: `Transition.log_density`, summed over the steps and made quick."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from sbi_abm.kernels.compiler import cached
from sbi_abm.kernels.maths import exp, log_of_positive
from sbi_abm.networks.isolation import seeded
from sbi_abm.networks.next_step.transition import Transition

f32 = np.float32
STEPS_AT_ONCE = 512  # so that the mixtures stay in cache
THETAS_AT_ONCE = 16


def summed(network: Transition, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The log likelihood of `rows` (steps, columns), as a function from (n, parameters) to (n,)."""
    add_densities = cached(_add_densities)
    with seeded(0), torch.inference_mode():
        pieces = [network.read_rows(piece) for piece in torch.as_tensor(rows).split(STEPS_AT_ONCE)]
        pasts = [piece.embedded.permute(1, 2, 0).contiguous() for piece in pieces]
    gates = network.gates
    mixture = network.mixture
    biases = mixture.bias.detach().numpy()[: network.observed, :, 0]

    @seeded(0)
    @torch.inference_mode()
    def evaluate(theta: np.ndarray) -> np.ndarray:
        embedded, slopes = network.read_theta(torch.as_tensor(theta))
        totals = np.zeros(len(theta))
        for series in range(len(biases)):
            readers = (embedded[:, series, None] * gates.weight[series]).split(THETAS_AT_ONCE)
            gate_bias = gates.bias[series]
            weight = mixture.weight[series, None]
            for piece, past in zip(pieces, pasts, strict=True):
                errors = piece.residuals[:, series] - slopes[:, series] @ piece.terms.T
                targets = (errors / piece.units[:, series]).numpy()
                for block, reader in enumerate(readers):
                    chosen = slice(block * THETAS_AT_ONCE, (block + 1) * THETAS_AT_ONCE)
                    hidden = nn.functional.glu((reader @ past[series]).add_(gate_bias), dim=1)
                    add_densities((weight @ hidden).numpy(), biases[series], targets[chosen], totals[chosen])
        return totals - len(rows) * len(biases) * np.log(2 * np.pi) / 2

    return evaluate


def _add_densities(mixtures: np.ndarray, biases: np.ndarray, targets: np.ndarray, totals: np.ndarray) -> None:
    """`mixtures` is (thetas, outputs, steps): each component's logit, then each one's mean, then its raw precision.

    Every loop over the steps is kept short and plain, so that it vectorises.
    """
    components = mixtures.shape[1] // 3
    steps = mixtures.shape[2]
    roots = np.empty((components, steps), f32)  # of the precisions
    top_logit = np.empty(steps, f32)
    top_height = np.empty(steps, f32)
    weight = np.empty(steps, f32)
    density = np.empty(steps, f32)
    for row in range(len(mixtures)):
        target = targets[row]
        for t in range(steps):
            top_logit[t] = -np.inf
            top_height[t] = -np.inf
            weight[t] = 0
            density[t] = 0
        for k in range(components):
            logits = mixtures[row, k]
            heights = mixtures[row, components + k]  # the means, until they are overwritten
            raw = mixtures[row, 2 * components + k]
            root = roots[k]
            logit_bias = biases[k]
            mean_bias = biases[components + k]
            raw_bias = biases[2 * components + k]
            for t in range(steps):
                value = raw[t] + raw_bias
                small = exp(-abs(value))  # softplus, exact also where 1 + small rounds to 1
                root[t] = max(value, f32(0)) + (log_of_positive(f32(1) + small) if small > f32(1e-4) else small)
            for t in range(steps):
                logits[t] += logit_bias
                heights[t] = logits[t] - f32(0.5) * (root[t] * (target[t] - heights[t] - mean_bias)) ** 2
            for t in range(steps):
                top_logit[t] = max(top_logit[t], logits[t])
                top_height[t] = max(top_height[t], heights[t])
        for k in range(components):
            logits = mixtures[row, k]
            heights = mixtures[row, components + k]
            root = roots[k]
            for t in range(steps):
                weight[t] += exp(logits[t] - top_logit[t])
                density[t] += exp(heights[t] - top_height[t]) * root[t]
        total = f32(0)
        for t in range(steps):
            total += log_of_positive(density[t] / weight[t] + f32(1e-37)) + top_height[t] - top_logit[t]
        totals[row] += total
