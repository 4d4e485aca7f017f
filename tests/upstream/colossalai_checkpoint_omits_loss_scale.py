"""A ZeRO optimizer's checkpoint does not hold its loss scale.

Run it with torchrun --nproc-per-node=1, on a GPU. Seen with ColossalAI 0.5.0 and torch 2.1.2, on a simulated GPU.
"""

import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import LowLevelZeroPlugin


def boosted():
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    booster = Booster(plugin=LowLevelZeroPlugin(precision="fp16", initial_scale=4, growth_interval=1))
    return booster, *booster.boost(model, torch.optim.Adam(model.parameters(), lr=1.0))[:2]


colossalai.launch_from_torch()
booster, model, optimizer = boosted()
booster.backward(model(torch.ones(1, device="cuda")).sum(), optimizer)
optimizer.step()
booster.save_optimizer(optimizer, "optimizer.pt")
booster, _, resumed = boosted()
booster.load_optimizer(resumed, "optimizer.pt")
scales = [each.mixed_precision_mixin.loss_scale for each in (optimizer, resumed)]
assert scales[0] == scales[1], f"saved and resumed: {scales}"
