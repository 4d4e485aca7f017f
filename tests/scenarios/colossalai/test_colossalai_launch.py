"""ColossalAI's own ways to start a process group. They need no stand-in."""

import functools
import json
import os
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

from torchmatrix import RunIf
from torchmatrix.kit.colossalai import script
from torchmatrix.kit.colossalai.adapter import launch, launch_as_task, launch_from_torch
from torchmatrix.kit.compare import from_every_rank

pytestmark = [RunIf(colossalai=True), pytest.mark.feature("launch"), pytest.mark.catches("launch-ignores-its-seed")]


@pytest.mark.parametrize(
    "start",
    [
        pytest.param(launch, id="launch", marks=pytest.mark.ranks(2, init=False)),
        pytest.param(launch_from_torch, id="launch_from_torch", marks=pytest.mark.ranks(2, init=False)),
        *(
            pytest.param(functools.partial(launch_as_task, name), id=name, marks=pytest.mark.ranks(2, init=False))
            for name in ("launch_from_slurm", "launch_from_openmpi")
        ),
        pytest.param(
            launch_from_torch,
            id="torchrun",
            marks=[RunIf(slow=True), pytest.mark.ranks(2, init=False, launcher="torchrun", timeout=180)],
        ),
    ],
)
def test_joins_the_ranks_and_seeds_them(world, start):
    start(world, seed=7)

    assert (dist.get_rank(), dist.get_world_size()) == (world.rank, world.size)
    total = torch.tensor([world.rank + 1.0], device=world.device)
    dist.all_reduce(total)
    assert total.item() == 3
    assert len(set(from_every_rank(random.random()))) == 1
    assert np.random.rand() == np.random.RandomState(7).rand()
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(7))


@pytest.mark.ranks(2, launcher="own", timeout=300)
def test_colossalai_run(world):
    options = ["--nproc_per_node=2", f"--master_port={os.environ['MASTER_PORT']}"]

    done = subprocess.run(
        ["colossalai", "run", *options, script.__file__, str(world.gpus), "7"], capture_output=True, text=True
    )

    said = dict.fromkeys(line for line in (done.stdout + done.stderr).splitlines() if "Error" in line)
    files = sorted(Path().glob("rank-*.json"))
    assert done.returncode == 0 and files, f"colossalai run ended with status {done.returncode}: {list(said)}"
    assert [json.loads(file.read_text()) for file in files] == [{"size": 2, "sum": 3, "seed": 7}] * 2
