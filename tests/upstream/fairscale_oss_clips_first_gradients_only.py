"""OSS.clip_grad_norm leaves out a parameter that had no gradient at its first call.

Run it with torchrun --nproc-per-node=1. Seen with FairScale 0.4.13 and torch 2.1.2.
"""

import torch
import torch.distributed as dist
from fairscale.optim import OSS

dist.init_process_group("gloo")
first, second = torch.zeros(1, requires_grad=True), torch.zeros(1, requires_grad=True)
optimizer = OSS([first, second], torch.optim.SGD, lr=1.0)
first.grad = torch.tensor([3.0])
optimizer.clip_grad_norm(100.0)
second.grad = torch.tensor([4.0])
norm = optimizer.clip_grad_norm(100.0)
assert norm == 5, f"the norm of (3, 4) is given as {norm}"
