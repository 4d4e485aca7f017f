"""With torch 2's zero_grad(), ShardedDataParallel stops averaging gradients.

Run it with torchrun --nproc-per-node=2. Seen with FairScale 0.4.13 and torch 2.1.2.
"""

import torch
import torch.distributed as dist
from fairscale.nn import ShardedDataParallel
from fairscale.optim import OSS

dist.init_process_group("gloo")
model = torch.nn.Linear(1, 1)  # a lone parameter would get no bucket
torch.nn.init.zeros_(model.weight)
optimizer = OSS(model.parameters(), torch.optim.SGD, lr=1.0)
sharded = ShardedDataParallel(model, optimizer)
own = torch.tensor([1.0 + 2 * dist.get_rank()])  # its gradients are 1 and 3, with the mean 2
for _ in range(3):
    optimizer.zero_grad()
    sharded(own).backward()
    optimizer.step()
assert model.weight == -6, f"three steps of -2 gave {model.weight.item()}"
