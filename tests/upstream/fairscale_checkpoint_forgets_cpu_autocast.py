"""checkpoint_wrapper does not restore the CPU's autocast for its second forward pass.

Run it with python. Seen with FairScale 0.4.13 and torch 2.1.2.
"""

import torch
from fairscale.nn import checkpoint_wrapper

model = torch.nn.Sequential(torch.nn.Linear(2, 2), checkpoint_wrapper(torch.nn.Linear(2, 1)))
with torch.autocast("cpu"):
    loss = model(torch.ones(1, 2)).sum()
loss.backward()
