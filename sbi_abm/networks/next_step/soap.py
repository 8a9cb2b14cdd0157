"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each weight matrix's gradients.

A likelihood that is summed over many steps has to be far more precise than a posterior. Adam gets there slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
MEMORY = 0.99
REFRESH = 20  # steps between eigendecompositions
# Adam's steps cannot be longer. These could, a hundredfold, where a basis has turned since its squares were gathered.
LONGEST_STEP = (1 - MOMENTUM) / ((1 - MEMORY) * (1 - MOMENTUM**2 / MEMORY)) ** 0.5


class Soap(torch.optim.Optimizer):
    """A vector counts as one column, and three axes as a stack of matrices."""

    def __init__(self, parameters: Iterable[Tensor], rate: float) -> None:
        super().__init__(parameters, {"lr": rate})
        self.steps = 0

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        self.steps += 1
        rate = group["lr"] * (1 - MEMORY**self.steps) ** 0.5 / (1 - MOMENTUM**self.steps)
        for weight in group["params"]:
            gradient = weight.grad if weight.dim() > 1 else weight.grad[:, None]
            rows = gradient @ gradient.mT
            columns = gradient.mT @ gradient
            state = self.state[weight]
            if not state:
                shapes = {"mean": gradient, "square": gradient, "rows": rows, "columns": columns}
                state.update({name: torch.zeros_like(like) for name, like in shapes.items()})
            state["rows"].lerp_(rows, 1 - MEMORY)
            state["columns"].lerp_(columns, 1 - MEMORY)
            if self.steps % REFRESH == 1 or self.steps < REFRESH:
                # Eigenvectors come sorted, so each keeps its place, and the squares gathered there stay about right.
                state["bases"] = [torch.linalg.eigh(state[side].double())[1].float() for side in ("rows", "columns")]
            left, right = state["bases"]
            state["mean"].lerp_(gradient, 1 - MOMENTUM)
            state["square"].lerp_((left.mT @ gradient @ right).square_(), 1 - MEMORY)
            turned = (left.mT @ state["mean"] @ right).div_(state["square"].sqrt().add_(1e-8))
            weight.view_as(gradient).sub_(left @ turned.clamp_(-LONGEST_STEP, LONGEST_STEP) @ right.mT, alpha=rate)
