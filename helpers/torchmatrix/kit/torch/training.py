"""torch's ways to spread a model over ranks, behind one interface."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed import fsdp

from torchmatrix.kit.compare import Training, weights_of
from torchmatrix.kit.data import Batch
from torchmatrix.kit.models import loss_of, seeded
from torchmatrix.kit.reference import MakeOptimizer, sgd, wrap_in_ddp
from torchmatrix.kit.sharded_model import Block, TwoBlocks, gather_weights, is_block, layers_of, read_weights
from torchmatrix.kit.torch.adapter import mesh_of, whole
from torchmatrix.kit.unsharded import in_groups
from torchmatrix.ranks.world import World


@dataclass(frozen=True)
class Spread:
    model: Any
    optimizer: Any
    weights: Callable[[], dict[str, torch.Tensor]]  # all of them; call it on every rank
    no_sync: Callable[[], Any]
    clip: Callable[[float], object]

    def train(self, data: Sequence[Batch], accumulate: int = 1, max_norm: float | None = None) -> Training:
        initial = self.weights()
        for *early, last in in_groups(data, accumulate):
            self.optimizer.zero_grad()
            for batch in early:
                with self.no_sync():
                    loss_of(self.model, batch).backward()
            loss_of(self.model, last).backward()
            if max_norm is not None:
                self.clip(max_norm)
            self.optimizer.step()
        return Training(initial, self.weights())


def with_ddp(
    world: World,
    make_model: Callable[[], Any] = TwoBlocks,
    make_optimizer: MakeOptimizer = sgd,
    seed: int = 0,
    **options: Any,
) -> Spread:
    model = seeded(make_model, seed)
    wrapped = wrap_in_ddp(world, model, **options)
    optimizer = make_optimizer(wrapped.parameters())
    return Spread(wrapped, optimizer, lambda: weights_of(model), wrapped.no_sync, _clipper(model))


def with_fsdp1(world: World, seed: int = 0, **options: Any) -> Spread:
    model = seeded(TwoBlocks, seed)
    layers = layers_of(model)
    wrapped = fsdp.FullyShardedDataParallel(model, auto_wrap_policy=is_block, device_id=world.device, **options)
    weights = functools.partial(gather_weights, wrapped, layers)
    return Spread(wrapped, sgd(wrapped.parameters()), weights, wrapped.no_sync, wrapped.clip_grad_norm_)


def with_fsdp2(world: World, seed: int = 0, **options: Any) -> Spread:
    model, mesh = seeded(TwoBlocks, seed), mesh_of(world)
    layers = layers_of(model)
    for module in [*(layer for layer in model if isinstance(layer, Block)), model]:
        fsdp.fully_shard(module, mesh=mesh, **options)

    @contextlib.contextmanager
    def no_sync() -> Any:
        model.set_requires_gradient_sync(False)
        yield
        model.set_requires_gradient_sync(True)

    return Spread(model, sgd(model.parameters()), lambda: read_weights(layers, whole), no_sync, _clipper(model))


def _clipper(model: torch.nn.Module) -> Callable[[float], object]:
    return lambda max_norm: torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm)
