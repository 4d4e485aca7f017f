"""A recipe in ColossalAI: through the ZeRO optimizer itself, or through one of Booster's plugins."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from torchmatrix.kit.colossalai import adapter
from torchmatrix.kit.colossalai.models import Unused
from torchmatrix.kit.colossalai.recipe import ZeroRecipe, ZeroSide
from torchmatrix.kit.colossalai.reference import require_dtype
from torchmatrix.kit.compare import Tensors, gradients_of
from torchmatrix.ranks.world import World

_PRECISIONS = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}


class Plugin(enum.Enum):
    DDP = "ddp"
    ZERO_1 = "zero1"
    ZERO_2 = "zero2"


def with_zero(world: World, recipe: ZeroRecipe, stage: int, overlap: bool = False, **options: Any) -> ZeroSide:
    require_dtype(world, recipe)
    module = recipe.build().to(world.device, recipe.dtype)
    optimizer, scheduler = recipe.optimize(module.parameters())
    # A bucket holds the largest parameter but not the model, so gradients are reduced while backward still runs.
    options.setdefault("reduce_bucket_size", max(weight.numel() for weight in module.parameters()))
    zero = adapter.zero_optimizer(
        world,
        optimizer,
        partition_grad=stage == 2,
        overlap_communication=overlap,
        clip_grad_norm=recipe.max_norm,
        initial_scale=recipe.loss_scale,
        **options,
    )
    return ZeroSide(
        recipe,
        module,
        module,
        zero,
        scheduler,
        zero.backward,
        lambda: _assemble_gradients(world, module, zero),
        lambda: adapter.zero_no_sync(zero),
    )


@dataclass(frozen=True)
class Boosted(ZeroSide):
    booster: Any

    def save(self, folder: Path, sharded: bool = False) -> None:
        options = {"shard": True} if sharded else {}
        if sharded:
            adapter.require("sharded optimizer checkpoints", "0.3.1")
        self.booster.save_model(self.model, str(folder / "model"), **options)
        self.booster.save_optimizer(self.optimizer, str(folder / "optimizer"), **options)
        self.booster.save_lr_scheduler(self.scheduler, str(folder / "scheduler"))
        dist.barrier()

    def load(self, folder: Path) -> None:
        self.booster.load_model(self.model, str(folder / "model"))
        self.booster.load_optimizer(self.optimizer, str(folder / "optimizer"))
        self.booster.load_lr_scheduler(self.scheduler, str(folder / "scheduler"))


def with_booster(world: World, recipe: ZeroRecipe, plugin: Plugin, seed: int = 0, **options: Any) -> Boosted:
    if plugin is Plugin.DDP:
        chosen = adapter.plugins.TorchDDPPlugin(find_unused_parameters=recipe.model is Unused, **options)
    else:
        chosen = adapter.zero_plugin(
            stage=1 if plugin is Plugin.ZERO_1 else 2,
            precision=_PRECISIONS[recipe.dtype],
            max_norm=recipe.max_norm,
            initial_scale=recipe.loss_scale,
            **options,
        )
    require_dtype(world, recipe)
    booster, module = adapter.Booster(plugin=chosen), recipe.build(seed)
    optimizer, scheduler = recipe.optimize(module.parameters())
    model, optimizer, _, _, scheduler = booster.boost(module, optimizer, lr_scheduler=scheduler)
    return Boosted(
        recipe,
        module,
        model,
        _Clipping(optimizer, recipe.max_norm) if plugin is Plugin.DDP and recipe.max_norm else optimizer,
        scheduler,
        lambda loss: booster.backward(loss, optimizer),
        lambda: gradients_of(module) if plugin is Plugin.DDP else _assemble_gradients(world, module, optimizer),
        lambda: adapter.booster_no_sync(booster, model, optimizer),
        booster,
    )


class _Clipping:
    """The DDP plugin has no setting for clipping: a script asks its optimizer before each step."""

    def __init__(self, optimizer: Any, max_norm: float) -> None:
        self._optimizer, self._max_norm, self.zero_grad = optimizer, max_norm, optimizer.zero_grad

    def step(self) -> None:
        self._optimizer.clip_grad_by_norm(self._max_norm)
        self._optimizer.step()


def _assemble_gradients(world: World, module: Any, zero: Any) -> Tensors:
    """Puts together the pieces that each rank is about to step with. A last element counts the pieces found."""
    weights = dict(module.named_parameters())
    sizes = [weight.numel() + 1 for weight in weights.values()]
    everything = torch.zeros(sum(sizes), device=world.device)
    slots = dict(zip(map(id, weights.values()), everything.split(sizes)))
    scale = adapter.loss_scale(zero)
    for weight, start, piece in adapter.own_gradients(world, zero):
        place = slots[id(weight)][:-1][start : start + piece.numel()]
        place.copy_(piece[: place.numel()].float() / scale)
        slots[id(weight)][-1] = 1
    dist.all_reduce(everything)
    return {name: slots[id(each)][:-1].view(each.shape) for name, each in weights.items() if slots[id(each)][-1]}
