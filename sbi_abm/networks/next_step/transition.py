"""The density of the next period given theta and the past, as a product over the series in their order.

Each series' factor is a mixture of normals (Bishop, 1994) around a regression whose slopes depend on theta:

    (residual - slopes(theta) . terms) / unit  ~  mixture(gates(a(theta) * b(past, this period's earlier series)))

Because theta and the past meet only in those products, a series goes through its tower once, and its likelihood under
many thetas is then a few small matrix products. The gates let the next move blend between rules, as it does where
agents switch. The regression gives the precision in linear effects that a network is slow to learn.

Hidden series come last. Each sees this period's observed series, and no series ever sees a hidden one.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

WIDTHS = (64, 96, 128)  # for one series, two, and more
RANK = 32
GATES = 12
HIDDEN_WEIGHT = 0.3  # in the loss, so that the network is spent mostly on the observed series
ALL = slice(None)
USUAL_LEVERAGE = 1.5  # the regressors' mean square, which is one on typical data


@dataclass(frozen=True)
class Steps:
    """All that follows from rows alone, whatever theta is."""

    embedded: Tensor  # (paths, steps, series, RANK)
    terms: Tensor  # (paths, steps, terms): the regressors, then the residuals
    residuals: Tensor  # (paths, steps, series)
    units: Tensor  # (paths, steps, series)
    tame: Tensor  # (paths, steps, 1)


class Tower(nn.Module):
    """Maps (..., features) to (..., series, RANK)."""

    def __init__(self, features: int, series: int) -> None:
        super().__init__()
        width = WIDTHS[min(series, len(WIDTHS)) - 1]
        self.straight = nn.Linear(features, series * RANK)
        self.curved = nn.Sequential(
            nn.Linear(features, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, series * RANK)
        )

    def forward(self, features: Tensor) -> Tensor:
        return (self.straight(features) + self.curved(features)).unflatten(-1, (-1, RANK))


class EachSeries(nn.Module):
    """A linear layer for each series, from (series, inputs, rows) to (series, outputs, rows)."""

    def __init__(self, series: int, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        bound = gain / math.sqrt(inputs)
        self.weight = nn.Parameter(torch.empty(series, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(series, outputs, 1).uniform_(-bound, bound))

    def forward(self, columns: Tensor, series: slice = ALL) -> Tensor:
        return torch.baddbmm(self.bias[series], self.weight[series], columns)


class Transition(nn.Module):
    """The network.

    Args:
        parameters: How many there are in theta.
        columns: `Past.columns`, the layout of the rows that it reads.
        hidden: How many of the series, at the end, are hidden.
        components: In each mixture.
    """

    visible_present: Tensor
    visible_terms: Tensor
    importance: Tensor

    def __init__(self, parameters: int, columns: list[int], hidden: int, components: int) -> None:
        super().__init__()
        features, regressors, series = columns[:3]
        self.columns = columns
        self.observed = series - hidden
        self.components = components
        self.theta = Tower(parameters, series)
        self.past = Tower(features, series)
        self.present = nn.Parameter(torch.zeros(series, RANK, 3 * series))  # three readings of each series
        self.slopes = EachSeries(series, RANK, regressors + series, gain=0)
        self.gates = EachSeries(series, RANK, 2 * GATES, gain=1)
        self.mixture = EachSeries(series, GATES, 3 * components, gain=0.1)  # logits, means and raw precisions
        self.mixture.bias.data[:, -components:, 0] = torch.linspace(1.2 - (components - 1) / 2, 1.2, components)
        # A series may see only the observed ones before it in the same period.
        is_observed = torch.arange(series) < self.observed
        earlier = torch.ones(series, series).tril(-1) * is_observed
        self.register_buffer("visible_present", earlier.repeat(1, 3)[:, None], persistent=False)
        self.register_buffer("visible_terms", torch.hstack([torch.ones(series, regressors), earlier]), persistent=False)
        self.register_buffer("importance", torch.where(is_observed, 1.0, HIDDEN_WEIGHT), persistent=False)

    def read_theta(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """For rows of theta: their embedding (n, series, RANK), and their slopes (n, series, terms)."""
        embedded = self.theta(theta)
        return embedded, self.slopes(embedded.permute(1, 2, 0)).permute(2, 0, 1) * self.visible_terms

    def read_rows(self, rows: Tensor) -> Steps:
        summary, regressors, residuals, magnitudes, units, tame = rows.split(self.columns, dim=-1)
        shocks = 4 * torch.asinh(residuals / units / 4)
        weights = (self.present * self.visible_present).flatten(0, 1)
        readings = torch.cat([shocks, shocks.abs(), magnitudes], dim=-1)
        present = nn.functional.linear(readings, weights).unflatten(-1, (-1, RANK))
        return Steps(self.past(summary) + present, torch.cat([regressors, residuals], dim=-1), residuals, units, tame)

    def mixtures(self, theta: Tensor, steps: Steps, series: slice = ALL) -> tuple[Tensor, Tensor, Tensor]:
        """The distribution of these series' residuals over their units.

        Args:
            theta: A row for each path. The steps of one path serve every row.
            steps: From `read_rows`.
            series: Those that are wanted.

        Returns:
            The logits, means and precisions (1 / sd), each (series, components, paths x steps).
        """
        embedded, slopes = self.read_theta(theta)
        expected = steps.terms @ slopes[:, series].mT / steps.units[..., series]
        products = (embedded[:, None, series] * steps.embedded[:, :, series]).flatten(0, 1).permute(1, 2, 0)
        hidden = nn.functional.glu(self.gates(products, series), dim=1)
        logits, means, raw = self.mixture(hidden, series).chunk(3, dim=1)
        return logits, means + expected.flatten(0, 1).T[:, None], nn.functional.softplus(raw) + 1e-12

    def log_density(self, theta: Tensor, steps: Steps) -> Tensor:
        """Of each residual over its unit, (paths, steps, series), given a row of theta for each path."""
        logits, means, precisions = self.mixtures(theta, steps)
        targets = steps.residuals / steps.units
        heights = logits + precisions.log() - (precisions * (targets.flatten(0, 1).T[:, None] - means)) ** 2 / 2
        densities = heights.logsumexp(dim=1) - logits.logsumexp(dim=1) - math.log(2 * math.pi) / 2
        return densities.T.view_as(targets)

    def loss(self, theta: Tensor, rows: Tensor) -> Tensor:
        """For each path, the mean over its rows of their negative log density.

        Steps that follow an unusually large past count for less, or nearly explosive paths would drown the gradient.
        A weight that depends on the past alone does not change which density is best.
        """
        steps = self.read_rows(rows)
        regressors = steps.terms[..., : self.columns[1]]
        units = torch.where(self.importance == 1, steps.units, steps.units[..., :1])  # a hidden one follows the first
        leverage = regressors.square().mean(dim=-1, keepdim=True) / units**2
        weights = self.importance * steps.tame * (USUAL_LEVERAGE / leverage).clamp(max=1)
        return -(weights * self.log_density(theta, steps)).sum(dim=-1).mean(dim=-1)
