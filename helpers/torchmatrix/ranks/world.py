"""A rank's place in its test, and its process group."""

from __future__ import annotations

import datetime
import os
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torchmatrix.ranks.job import Job, Launcher

if TYPE_CHECKING:
    import torch

# gloo's destructor joins threads that may be waiting for the GIL. A rank never needs it to run, so the group is kept.
_kept_alive: list[Any] = []


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    gpus: int = 0  # how many the test has leased; fewer than `size` where the ranks share one
    nodes: int = 1

    @property
    def node(self) -> int:
        return self.rank // (self.size // self.nodes)

    @property
    def local_rank(self) -> int:
        return self.rank % (self.size // self.nodes)

    @property
    def device(self) -> torch.device:
        import torch

        return torch.device("cuda", self.local_rank % self.gpus) if self.gpus else torch.device("cpu")

    @property
    def backend(self) -> str:
        """NCCL refuses two ranks on one GPU."""
        return "nccl" if self.gpus >= self.size else "gloo"


def start_process_group(job: Job, world: World) -> None:
    import torch
    import torch.distributed as dist

    if world.gpus:
        torch.cuda.set_device(world.device)
    # A file store leaves MASTER_PORT free for the test. Under torchrun, that port is the agent's own store.
    method = "env://" if job.plan.launcher is Launcher.TORCHRUN else job.store or f"file://{job.folder / 'store'}"
    # The supervisor keeps the deadline: it reports a hang with stacks, and waits while a rank is in the debugger.
    timeout = datetime.timedelta(days=7)
    dist.init_process_group(world.backend, method, timeout, rank=world.rank, world_size=world.size)
    _kept_alive.append(dist.group.WORLD)


def gpu_allocations() -> int:
    """How many tensors this process has made on its GPUs so far. Asking does not start CUDA."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return 0
    return sum(cuda.memory_stats(gpu).get("allocation.all.allocated", 0) for gpu in range(cuda.device_count()))


def refresh_after_fork() -> None:
    """Undoes what a fork copies, and a fresh process would not share with its siblings."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        # Ranks with equal random weights would hide a missing broadcast.
        torch.default_generator.seed()
        asked = os.environ.get("OMP_NUM_THREADS", "")
        threads = max(1, int(asked)) if asked.isdigit() else 1
        # Once it has been set, the GPUs' autograd threads race to set it again in any fork, and can abort it.
        if getattr(torch, "get_num_threads", int)() != threads:
            torch.set_num_threads(threads)
        # Some releases cache the count from before the lease narrowed CUDA_VISIBLE_DEVICES.
        getattr(torch.cuda.device_count, "cache_clear", lambda: None)()
        # torch refuses CUDA to any fork of a process that has counted GPUs, as importing torch 2.3's dynamo does.
        # A rank with no GPU has nothing to be refused, and libraries would read the mark as their user's mistake.
        if not os.environ.get("CUDA_VISIBLE_DEVICES"):
            torch.cuda._is_in_bad_fork = lambda: False
