"""A quicker route through sbi's `zuko_nice` flow: the same weights and the same density, which the tests hold it to.

Each coupling shifts and scales the even outputs given the odd ones, or the reverse. So the two halves stay apart, with
no masks. Features run down the first axis, where elementwise work vectorises, and a series' share of each coupling's
first layer is computed once for all its draws.
"""

import math
from typing import Any

import torch
from sbi.neural_nets.estimators.zuko_flow import ZukoFlow
from torch import Tensor
from torch.nn.functional import silu, softsign

LARGEST_LOG_SCALE = -math.log(1e-3)  # zuko's


class CouplingFlow(ZukoFlow):
    def loss(self, input: Tensor, condition: Tensor) -> Tensor:
        context, halves, log_scales = self.embedding_net(condition).T, [input.T[0::2], input.T[1::2]], []
        for turn, (first, middle, last) in enumerate(self._layers()):
            given = turn % 2
            shift, log_scale = _rest(_linear(first, torch.cat([halves[given], context])), middle, last)
            halves[1 - given] = torch.addcmul(shift, halves[1 - given], log_scale.exp())
            log_scales.append(log_scale)
        return (torch.cat(halves).square() + math.log(2 * math.pi)).sum(dim=0) / 2 - torch.cat(log_scales).sum(dim=0)

    def sample(self, sample_shape: Any, condition: Tensor) -> Tensor:
        context, rows, n = self.embedding_net(condition).T, len(condition), math.prod(sample_shape)
        values = torch.randn(self.input_shape[0], rows * n, device=condition.device)
        halves = [values[0::2], values[1::2]]
        for turn, (first, middle, last) in reversed(list(enumerate(self._layers()))):
            given = halves[turn % 2]
            shared = torch.addmm(first.bias[:, None], first.weight[:, len(given) :], context)
            hidden = (first.weight[:, : len(given)] @ given).view(-1, rows, n).add_(shared[..., None])
            shift, log_scale = _rest(hidden.flatten(1), middle, last)
            halves[1 - turn % 2] = (halves[1 - turn % 2] - shift) / log_scale.exp()
        values[0::2], values[1::2] = halves
        return values.view(-1, rows, n).permute(2, 1, 0).reshape(*sample_shape, rows, -1)

    def _layers(self) -> list:
        flow: Any = self.net
        return [list(coupling.hyper)[::2] for coupling in flow.transform.transforms]


def _linear(layer: Any, columns: Tensor) -> Tensor:
    return torch.addmm(layer.bias[:, None], layer.weight, columns)


def _rest(hidden: Tensor, middle: Any, last: Any) -> tuple[Tensor, Tensor]:
    in_place = not torch.is_grad_enabled()
    outputs = _linear(last, silu(_linear(middle, silu(hidden, in_place)), in_place))
    shift, scale = outputs.unflatten(0, (-1, 2)).unbind(1)
    return shift, LARGEST_LOG_SCALE * softsign(scale / LARGEST_LOG_SCALE)
