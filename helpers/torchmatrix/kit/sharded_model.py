"""The model of the FSDP scenarios, and how to read its weights once they are sharded."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel

from torchmatrix.kit.models import CLASSES

# How far four steps of this model in half precision may end from fp32 training. They move a weight by up to 0.1,
# with an error of a few times the dtype's epsilon (1e-3 and 8e-3) in that distance.
HALF_TOLERANCES = {torch.float16: 3e-4, torch.bfloat16: 2.4e-3}


class Block(nn.Module):
    """Notes how often it has run, and in which dtypes."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.register_buffer("gain", torch.full((outputs,), 1.5))  # exact in every dtype
        self.runs = 0
        self.dtypes: dict[str, torch.dtype] = {}

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        self.runs += 1
        output = self.linear(features)
        fp32 = torch.ones(1, 1, dtype=torch.float32, device=features.device)
        self.dtypes = {
            "parameter": self.linear.weight.dtype,
            "buffer": self.gain.dtype,
            "output": output.dtype,
            "product of fp32 tensors": (fp32 @ fp32).dtype,  # only autocast narrows it
        }
        return torch.tanh(output) * self.gain.to(output.dtype)  # FSDP2 leaves buffers in fp32


class TwoBlocks(nn.Sequential):
    """Two blocks and a head. The second block has an odd number of parameters, so its shards need padding."""

    sample = (8,)

    def __init__(self) -> None:
        super().__init__(Block(8, 16), Block(16, 15), nn.Linear(15, CLASSES))


def layers_of(model: nn.Module) -> dict[str, nn.Module]:
    """Take them before wrapping, which changes their names."""
    return dict(model.named_modules())


def is_block(module: nn.Module, recurse: bool, *_: Any, **__: Any) -> bool:
    """A wrapping policy in the one form that every torch accepts."""
    return recurse or isinstance(module, Block)


def units_of(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, FullyShardedDataParallel)]


def read_weights(
    layers: Mapping[str, nn.Module], whole: Callable[[Any], Any] = lambda tensor: tensor
) -> dict[str, Any]:
    """Under the names of the plain model's state dict, without the library's own way of making one."""
    return {
        f"{path}.{name}": whole(getattr(layer, name)).detach().to("cpu", torch.float32, copy=True)
        for path, layer in layers.items()
        for name in {nn.Linear: ("weight", "bias"), Block: ("gain",)}.get(_plain_type(layer), ())
    }


def gather_weights(wrapped: nn.Module, layers: Mapping[str, nn.Module]) -> dict[str, torch.Tensor]:
    with FullyShardedDataParallel.summon_full_params(wrapped, writeback=False):
        return read_weights(layers)


def _plain_type(layer: nn.Module) -> Any:
    """FSDP2 gives each module that it shards a subclass."""
    return next((kind for kind in (nn.Linear, Block) if isinstance(layer, kind)), None)
