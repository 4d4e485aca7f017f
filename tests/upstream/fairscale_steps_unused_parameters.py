"""ShardedDataParallel gives an unused parameter a gradient of zero, so that Adam counts a step for it.

Run it with torchrun --nproc-per-node=2. Seen with FairScale 0.4.13 and torch 2.1.2.
"""

import torch
import torch.distributed as dist
from fairscale.nn import ShardedDataParallel
from fairscale.optim import OSS

dist.init_process_group("gloo")
model = torch.nn.Linear(1, 1)
model.unused = torch.nn.Parameter(torch.ones(1))
optimizer = OSS(model.parameters(), torch.optim.Adam, lr=0.1)
sharded = ShardedDataParallel(model, optimizer)
sharded(torch.ones(1)).backward()
optimizer.step()
assert model.unused not in optimizer.optim.state, "Adam has counted a step for the unused parameter"
