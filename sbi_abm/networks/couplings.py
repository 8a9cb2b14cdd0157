"""A quicker route through sbi's `zuko_nice` flow: the same weights and the same density, which the tests hold it to.

Each affine coupling (Dinh, Sohl-Dickstein and Bengio 2017) shifts and scales the even outputs given the odd ones, or
the reverse. So the two halves stay apart, with no masks. Features run down the first axis, where elementwise work
vectorises, and a series' share of each coupling's first layer is computed once for all its draws.
"""

import math

import torch
from sbi.neural_nets.estimators.zuko_flow import ZukoFlow
from torch import Size, Tensor
from torch.nn import Linear
from torch.nn.functional import silu, softsign

LARGEST_LOG_SCALE = -math.log(1e-3)  # zuko's


class CouplingFlow(ZukoFlow):
    def loss(self, input: Tensor, condition: Tensor) -> Tensor:
        """The negative log density, shape (rows,), of `input` (rows, outputs) given `condition` (rows, features)."""
        context = self.embedding_net(condition).T
        halves = [input.T[0::2], input.T[1::2]]
        log_scales = []
        for kept, (first, *rest) in self._couplings():
            shift, log_scale = _affine(_linear(first, torch.cat([halves[kept], context])), *rest)
            halves[1 - kept] = torch.addcmul(shift, halves[1 - kept], log_scale.exp())
            log_scales.append(log_scale)
        return (torch.cat(halves).square() + math.log(2 * math.pi)).sum(dim=0) / 2 - torch.cat(log_scales).sum(dim=0)

    def sample(self, sample_shape: Size, condition: Tensor) -> Tensor:
        """Draws, shape (*sample_shape, rows, outputs): normal noise, taken backwards through the couplings."""
        context = self.embedding_net(condition).T
        rows, draws = len(condition), math.prod(sample_shape)
        values = torch.randn(self.input_shape[0], rows * draws, device=condition.device)
        halves = [values[0::2], values[1::2]]
        for kept, (first, *rest) in reversed(self._couplings()):
            size = len(halves[kept])
            from_context = torch.addmm(first.bias[:, None], first.weight[:, size:], context)
            hidden = (first.weight[:, :size] @ halves[kept]).view(-1, rows, draws).add_(from_context[..., None])
            shift, log_scale = _affine(hidden.flatten(1), *rest)
            halves[1 - kept] = (halves[1 - kept] - shift) / log_scale.exp()
        values[0::2], values[1::2] = halves
        return values.view(-1, rows, draws).permute(2, 1, 0).reshape(*sample_shape, rows, -1)

    def _couplings(self) -> list[tuple[int, list[Linear]]]:
        """For each: the half that it leaves as it is, and the three layers of its network."""
        return [(i % 2, list(coupling.hyper)[::2]) for i, coupling in enumerate(self.net.transform.transforms)]


def _linear(layer: Linear, columns: Tensor) -> Tensor:
    return torch.addmm(layer.bias[:, None], layer.weight, columns)


def _affine(hidden: Tensor, middle: Linear, last: Linear) -> tuple[Tensor, Tensor]:
    """A coupling's shift and log scale, from the output of its first layer."""
    in_place = not torch.is_grad_enabled()
    outputs = _linear(last, silu(_linear(middle, silu(hidden, in_place)), in_place))
    shift, scale = outputs.unflatten(0, (-1, 2)).unbind(1)
    return shift, LARGEST_LOG_SCALE * softsign(scale / LARGEST_LOG_SCALE)
