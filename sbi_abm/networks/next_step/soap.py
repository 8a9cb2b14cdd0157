"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each weight matrix's gradients.

A likelihood that is summed over many steps has to be far more precise than a posterior. Adam gets there slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, MEMORY = 0.95, 0.99
REFRESH = 20  # steps between eigendecompositions


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], rate: float) -> None:
        super().__init__(parameters, {"lr": rate})
        self.steps = 0

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        self.steps += 1
        rate = group["lr"] * (1 - MEMORY**self.steps) ** 0.5 / (1 - MOMENTUM**self.steps)
        for weight in group["params"]:
            gradient, state = weight.grad.view(len(weight), -1), self.state[weight]
            if not state:
                state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
                state["rows"], state["columns"] = (gradient.new_zeros(size, size) for size in gradient.shape)
            state["rows"].addmm_(gradient, gradient.T, beta=MEMORY)
            state["columns"].addmm_(gradient.T, gradient, beta=MEMORY)
            if self.steps % REFRESH == 1 or self.steps < REFRESH:
                # Eigenvectors come sorted, so each keeps its place, and the squares gathered there stay about right.
                state["bases"] = [torch.linalg.eigh(state[side].double())[1].float() for side in ("rows", "columns")]
            left, right = state["bases"]
            state["mean"].lerp_(gradient, 1 - MOMENTUM)
            state["square"].lerp_((left.T @ gradient @ right).square_(), 1 - MEMORY)
            turned = (left.T @ state["mean"] @ right).div_(state["square"].sqrt().add_(1e-8))
            weight.view_as(gradient).addmm_(left @ turned, right.T, alpha=-rate)
