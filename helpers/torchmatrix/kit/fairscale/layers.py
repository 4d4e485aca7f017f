"""The pipeline scenarios' models. They are sent to the stages by pickle, so their classes live in a module."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from fairscale.nn import model_parallel
from torch import nn

from torchmatrix.kit.compare import Tensors, Training
from torchmatrix.kit.fairscale.pipeline import PipeTrace
from torchmatrix.kit.models import CLASSES

WIDTH = 8
Pair = tuple[torch.Tensor, torch.Tensor]


def three_stages(reused: bool) -> list[nn.Module]:
    """For the balance [2, 2, 1]. Where it is reused, the first layer runs again between the last two stages."""
    first = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.Tanh(), nn.Linear(2 * WIDTH, WIDTH))
    again = [first] if reused else []
    return [first, nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), *again, nn.Linear(WIDTH, CLASSES)]


def reused_in_final_stage() -> list[nn.Module]:
    """For the balance [2, 2, 2]. The last stage hands its activations back to the middle one, and then goes on."""
    middle, last = nn.Linear(WIDTH, WIDTH), nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh())
    return [nn.Linear(WIDTH, WIDTH), nn.Tanh(), middle, nn.Tanh(), last, middle, last, nn.Linear(WIDTH, CLASSES)]


class Fork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.left, self.right = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, inputs: torch.Tensor) -> Pair:
        return self.left(inputs), self.right(inputs)


class Cross(Fork):
    def forward(self, pair: Pair) -> Pair:
        return self.left(pair[0].tanh()), self.right(pair[0] * pair[1])


class Join(nn.Linear):
    def __init__(self) -> None:
        super().__init__(2 * WIDTH, CLASSES)

    def forward(self, pair: Pair) -> torch.Tensor:
        return super().forward(torch.cat(pair, dim=1))


def in_parallel(dense: Sequence[nn.Module]) -> list[nn.Module]:
    """This rank's half of `three_stages`, with every way in which a parallel layer takes or gives its activations."""
    first: Any = dense[0]
    halves = {
        first: nn.Sequential(_column(first[0], gather_output=False), nn.Tanh(), _row(first[2], input_is_parallel=True)),
        dense[2]: _column(dense[2], gather_output=True),
        dense[-1]: _row(dense[-1], input_is_parallel=False),
    }
    return [halves[layer] if layer in halves else copy.deepcopy(layer) for layer in dense]


def own_half(dense: PipeTrace) -> PipeTrace:
    """What `in_parallel` must hold on this rank, cut from the dense model's weights and gradients."""

    def cut(tensors: Tensors) -> Tensors:
        return {name: _cut(name.rpartition(" ")[2], tensor) for name, tensor in tensors.items()}

    training = Training(cut(dense.training.initial), cut(dense.training.final), dense.training.losses)
    return PipeTrace(training, cut(dense.gradients), dense.outputs)


def _cut(name: str, tensor: torch.Tensor) -> torch.Tensor:
    if name.startswith(("0.0.", "2.")):  # column-parallel
        return _half(tensor, dim=0)
    return _half(tensor, dim=1) if name.endswith("weight") else tensor


def _half(tensor: torch.Tensor, dim: int) -> torch.Tensor:
    return tensor.chunk(2, dim)[model_parallel.get_model_parallel_rank()]


def _column(dense: Any, **options: bool) -> nn.Module:
    return _like(dense, model_parallel.ColumnParallelLinear, _half(dense.bias, dim=0), options)


def _row(dense: Any, **options: bool) -> nn.Module:
    return _like(dense, model_parallel.RowParallelLinear, dense.bias, options)


def _like(dense: Any, kind: Any, bias: torch.Tensor, options: dict[str, bool]) -> nn.Module:
    """FairScale cuts the whole weight itself. It starts a bias at zero, so that is copied in."""
    layer = kind(
        dense.in_features, dense.out_features, init_method=lambda w: w.data.copy_(dense.weight.data), **options
    )
    layer.bias.data.copy_(bias.data)
    return layer
