"""A new nested FullyShardedDataParallel cannot load its own shards.

Run it with torchrun --nproc-per-node=2, on two GPUs. Seen with FairScale 0.4.13 and torch 2.1.2, on simulated GPUs.
"""

import torch
import torch.distributed as dist
from fairscale.nn import FullyShardedDataParallel as FSDP


def build():
    return FSDP(torch.nn.Sequential(FSDP(torch.nn.Linear(4, 4).cuda()), torch.nn.Linear(4, 4).cuda()))


dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())
build().load_local_state_dict(build().local_state_dict())
