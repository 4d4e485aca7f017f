"""A sharded ZeRO optimizer checkpoint cannot be saved if a parameter has never had a gradient.

Run it with torchrun --nproc-per-node=1, on a GPU. Seen with ColossalAI 0.5.0 and torch 2.1.2, on a simulated GPU.
"""

import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import LowLevelZeroPlugin


def boosted():
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    model.unused = torch.nn.Parameter(torch.ones(1))
    booster = Booster(plugin=LowLevelZeroPlugin(precision="fp32"))
    return booster, *booster.boost(model, torch.optim.Adam(model.parameters(), lr=1.0))[:2]


colossalai.launch_from_torch()
booster, model, optimizer = boosted()
booster.backward(model(torch.ones(1, device="cuda")).sum(), optimizer)
optimizer.step()
booster.save_optimizer(optimizer, "optimizer", shard=True)
