"""The networks that read a row's features, in front of every estimator."""

from torch import Tensor, nn

BLOCKS = 2


class GatedNetwork(nn.Module):
    """Residual blocks whose gates multiply inputs (Shazeer, 2020), which lets a mask or a length modulate a moment."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.entry = nn.Linear(features, width)
        self.gates = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(BLOCKS))
        self.mixes = nn.ModuleList(nn.Linear(width, width) for _ in range(BLOCKS))

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.entry(features)
        for gate, mix in zip(self.gates, self.mixes, strict=True):
            switch, value = gate(hidden).chunk(2, dim=-1)
            hidden = hidden + mix(nn.functional.silu(switch) * value)
        return hidden


class Embedding(GatedNetwork):
    """The same, narrowed to half its width, since each layer of a flow reads it again."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__(features, width)
        self.exit = nn.Linear(width, width // 2)

    def forward(self, features: Tensor) -> Tensor:
        return self.exit(super().forward(features))
