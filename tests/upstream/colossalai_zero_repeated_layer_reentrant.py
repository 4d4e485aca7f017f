"""ZeRO stage 2 fails on a layer that is used twice under reentrant checkpointing.

Run it with torchrun --nproc-per-node=1, on a GPU. Seen with ColossalAI 0.5.0 and torch 2.1.2, on a simulated GPU.
"""

import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import LowLevelZeroPlugin
from torch.utils.checkpoint import checkpoint


def boosted():
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    booster = Booster(plugin=LowLevelZeroPlugin(stage=2, precision="fp32"))
    return booster, *booster.boost(model, torch.optim.SGD(model.parameters(), lr=1.0))[:2]


colossalai.launch_from_torch()
booster, model, optimizer = boosted()
value = torch.ones(1, device="cuda", requires_grad=True)
for _ in range(2):
    value = checkpoint(model, value, use_reentrant=True)
booster.backward(value.sum(), optimizer)
