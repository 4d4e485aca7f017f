"""A user's script for `colossalai run`. Its arguments are the number of GPUs, and a seed."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from torchmatrix.kit.planting import plant_as_in_parent
from torchmatrix.ranks.processes import skip_garbage_collection
from torchmatrix.ranks.world import World


def main() -> None:
    import torch
    import torch.distributed as dist

    from torchmatrix.kit.colossalai.adapter import launch_from_torch

    plant_as_in_parent()
    world = World(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), gpus=int(sys.argv[1]))
    launch_from_torch(world, seed=int(sys.argv[2]))
    total = torch.tensor([world.rank + 1.0], device=world.device)
    dist.all_reduce(total)
    seen = {"size": dist.get_world_size(), "sum": total.item(), "seed": torch.initial_seed()}
    Path(f"rank-{dist.get_rank()}.json").write_text(json.dumps(seen))
    dist.barrier()
    os._exit(0)  # gloo can hang or abort while the interpreter shuts down


if __name__ == "__main__":
    skip_garbage_collection()
    main()
