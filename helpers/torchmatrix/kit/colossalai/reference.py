"""A recipe in plain torch: DDP, with fp32 copies of half-precision weights. Nothing here uses ColossalAI."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
import torch.distributed as dist

from torchmatrix.kit.colossalai.models import Checkpointing, Unused
from torchmatrix.kit.colossalai.recipe import ZeroRecipe, ZeroSide
from torchmatrix.kit.compare import Tensors
from torchmatrix.kit.reference import wrap_in_ddp
from torchmatrix.kit.torch.adapter import require_bf16
from torchmatrix.kit.versions import needs_hardware
from torchmatrix.ranks.world import World


def with_torch_ddp(world: World, recipe: ZeroRecipe) -> ZeroSide:
    require_dtype(world, recipe)
    module = dataclasses.replace(recipe, checkpointing=Checkpointing.OFF).build().to(recipe.dtype)
    model = wrap_in_ddp(world, module, find_unused_parameters=recipe.model is Unused)
    optimizer = _MasterWeights(module, recipe)
    return ZeroSide(
        recipe, module, model, optimizer, optimizer.scheduler, optimizer.backward, optimizer.gradients, model.no_sync
    )


def require_dtype(world: World, recipe: ZeroRecipe) -> None:
    """Older GPUs lack bf16. Older torches lack half-precision kernels on the CPU, and bf16 in gloo."""
    if recipe.dtype is torch.bfloat16:
        require_bf16(world)
    if world.gpus or recipe.dtype is torch.float32:
        return
    try:
        dist.all_reduce(torch.ones(1, dtype=recipe.dtype))
        recipe.model().to(recipe.dtype)(torch.ones(2, *recipe.model.sample, dtype=recipe.dtype)).sum().backward()
    except RuntimeError as error:
        if "not implemented for" not in str(error) and "Invalid scalar type" not in str(error):
            raise
        needs_hardware(f"needs a GPU (this torch cannot train in {recipe.dtype} on the CPU)")


class _MasterWeights:
    def __init__(self, module: Any, recipe: ZeroRecipe) -> None:
        self._weights = dict(module.named_parameters())
        self._masters = {name: weight.detach().float().clone() for name, weight in self._weights.items()}
        self._optimizer, self.scheduler = recipe.optimize(list(self._masters.values()))
        self._scale = recipe.loss_scale if recipe.dtype is torch.float16 else 1.0
        self._max_norm = recipe.max_norm

    def backward(self, loss: torch.Tensor) -> None:
        (self._scale * loss).backward()

    def gradients(self) -> Tensors:
        return {name: each.grad.float() / self._scale for name, each in self._weights.items() if each.grad is not None}

    def step(self) -> None:
        gradients = self.gradients()
        for name, master in self._masters.items():
            master.grad = gradients.get(name)
        if self._max_norm:
            norm = torch.nn.utils.clip_grad_norm_(self._masters.values(), self._max_norm)
            assert norm > self._max_norm, "the recipe's gradients are too small to be clipped"
        self._optimizer.step()
        for name, master in self._masters.items():
            self._weights[name].data.copy_(master)

    def zero_grad(self) -> None:
        for weight in self._weights.values():
            weight.grad = None
