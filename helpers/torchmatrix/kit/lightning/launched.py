"""What runs in the ranks that Lightning starts itself. A spawned rank must be able to import it."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

import torch

from torchmatrix.kit.compare import from_every_rank
from torchmatrix.kit.lightning.adapter import Fabric, pl
from torchmatrix.kit.lightning.fabric_run import FabricRun
from torchmatrix.kit.lightning.plain_run import train_with_torch
from torchmatrix.kit.lightning.recipes import History, Net, Recipe, assert_same_history, make_net
from torchmatrix.kit.planting import plant_as_in_parent
from torchmatrix.ranks.world import World

RECIPE = Recipe.of("accumulate", "lr-by-step", "val-epoch-end")
EXPECTED_WEIGHTS = "expected.pt"  # written by rank 0 once it has agreed with plain torch


class CheckEachRank(pl.Callback):
    def __init__(self, world: World) -> None:
        self._world = world

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        plant_as_in_parent()

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        Path(f"seed-{trainer.global_rank}").write_text(str(torch.initial_seed()))

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        _check(dataclasses.replace(self._world, rank=trainer.global_rank), pl_module.history)


def train_and_check(world: World, fabric: Any, net: Net, recipe: Recipe = RECIPE) -> int:
    plant_as_in_parent()
    _check(dataclasses.replace(world, rank=fabric.global_rank), FabricRun(fabric, recipe, net).fit(), recipe)
    return int(fabric.world_size)


def train_as_the_command_line_says(gpus: int) -> None:
    """Which must be two ranks, in double precision."""
    plant_as_in_parent()
    fabric, recipe = Fabric(), Recipe.of("accumulate", "lr-by-step", "fp64")
    world = World(fabric.global_rank, 2, gpus)
    train_and_check(world, fabric, make_net(world, recipe), recipe)


def _check(world: World, actual: History, recipe: Recipe = RECIPE) -> None:
    ranks, processes = zip(*from_every_rank([world.rank, os.getpid()]))
    assert list(ranks) == list(range(world.size)), f"the ranks call themselves {ranks}"
    assert len(set(processes)) == world.size, "two ranks are one process"
    expected = train_with_torch(world, recipe)
    assert_same_history(world, recipe, actual, expected)
    if world.rank == 0:
        torch.save(expected.weights, EXPECTED_WEIGHTS)
    torch.distributed.barrier()
