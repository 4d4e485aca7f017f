"""CosineAnnealingWarmRestarts, built with last_epoch, loses its place after a restart.

Run it with python. Seen with torch 2.13.0.
"""

import torch
from torch.optim.lr_scheduler import CosineAnnealingWarmRestarts

optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
scheduler = CosineAnnealingWarmRestarts(optimizer, T_0=3, T_mult=2)
for _ in range(7):
    optimizer.step()
    scheduler.step()
unbroken = scheduler.get_last_lr()
resumed = CosineAnnealingWarmRestarts(optimizer, T_0=3, T_mult=2, last_epoch=6).get_last_lr()
assert resumed == unbroken, f"resumed: {resumed}, unbroken: {unbroken}"
