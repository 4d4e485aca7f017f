"""In fp16, the gradients are halved on the step at which the loss scale grows.

Run it with torchrun --nproc-per-node=1, on a GPU. Seen with ColossalAI 0.5.0 and torch 2.1.2, on a simulated GPU.
"""

import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import LowLevelZeroPlugin


def boosted():
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    booster = Booster(plugin=LowLevelZeroPlugin(precision="fp16", initial_scale=4, growth_interval=2))
    return booster, *booster.boost(model, torch.optim.SGD(model.parameters(), lr=1.0))[:2]


colossalai.launch_from_torch()
booster, model, optimizer = boosted()
for _ in range(2):
    optimizer.zero_grad()
    booster.backward(model(torch.ones(1, device="cuda")).sum(), optimizer)
    optimizer.step()
weight = next(model.parameters()).item()
assert weight == -2, f"two steps of -1 gave {weight}"
