"""One process that trains on every rank's data: a reference that uses no collective and no wrapper."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torchmatrix.kit.compare import Training, weights_of
from torchmatrix.kit.data import Batch, batches
from torchmatrix.kit.models import loss_of, seeded
from torchmatrix.kit.reference import MakeOptimizer, sgd
from torchmatrix.ranks.world import World


def everyones_batches(world: World, sample: Sequence[int], steps: int = 4, size: int = 4) -> list[list[Batch]]:
    """What `batches` gives each rank, by rank, on this rank's device."""
    ranks = [dataclasses.replace(world, rank=rank) for rank in range(world.size)]
    return [batches(each, sample, steps, size, device=world.device) for each in ranks]


def in_groups(data: Sequence[Batch], size: int) -> list[Sequence[Batch]]:
    return [data[start : start + size] for start in range(0, len(data), size)]


def train_unsharded(
    world: World,
    make_model: Callable[[], Any],
    data: Sequence[Sequence[Batch]],
    make_optimizer: MakeOptimizer = sgd,
    accumulate: int = 1,
    max_norm: float | None = None,
) -> Training:
    """Each step follows the gradient summed over `accumulate` batches, and averaged over all the ranks in `data`."""
    model = seeded(make_model).to(world.device)
    initial, optimizer = weights_of(model), make_optimizer(model.parameters())
    for start in range(0, max(map(len, data)), accumulate):
        optimizer.zero_grad()
        for of_rank in data:
            for batch in of_rank[start : start + accumulate]:
                (loss_of(model, batch) / len(data)).backward()
        if max_norm is not None and torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm) <= max_norm:
            raise AssertionError(f"the gradients' norm is below {max_norm}, so clipping would show nothing")
        optimizer.step()
    return Training(initial, weights_of(model))


def train_on_whole_batches(
    world: World,
    make_model: Callable[[], Any],
    data: Sequence[Sequence[Batch]],
    accumulate: int = 1,
    make_optimizer: MakeOptimizer = sgd,
    max_norm: float | None = None,
) -> Training:
    """Each step takes one batch, which holds `accumulate` batches of every rank."""
    windows = zip(*(in_groups(of_rank, accumulate) for of_rank in data))
    parts = ([batch for of_rank in window for batch in of_rank] for window in windows)
    whole = [(torch.cat([inputs for inputs, _ in own]), torch.cat([labels for _, labels in own])) for own in parts]
    return train_unsharded(world, make_model, [whole], make_optimizer, max_norm=max_norm)
