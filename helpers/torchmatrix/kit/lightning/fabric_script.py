"""A user's script for `fabric run`. Its argument is the number of GPUs."""

from __future__ import annotations

import sys

from torch.distributed.elastic.multiprocessing.errors import record

from torchmatrix.kit.lightning.adapter import Fabric
from torchmatrix.kit.lightning.launched import train_and_check
from torchmatrix.kit.lightning.recipes import Recipe, make_net
from torchmatrix.kit.planting import plant_as_in_parent
from torchmatrix.ranks.world import World

RECIPE = Recipe.of("accumulate", "lr-by-step", "fp64")


def main() -> None:
    plant_as_in_parent()
    fabric = Fabric()
    world = World(fabric.global_rank, 2, gpus=int(sys.argv[1]))
    train_and_check(world, fabric, make_net(world, RECIPE), RECIPE)


if __name__ == "__main__":
    record(main)()  # which hands an exception to the launcher
