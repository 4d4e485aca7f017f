"""A half-precision ZeRO checkpoint does not hold the fp32 master weights.

Run it with torchrun --nproc-per-node=1, on a GPU. Seen with ColossalAI 0.5.0 and torch 2.1.2, on a simulated GPU.
"""

import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import LowLevelZeroPlugin


def boosted():
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    booster = Booster(plugin=LowLevelZeroPlugin(precision="bf16"))
    return booster, *booster.boost(model, torch.optim.SGD(model.parameters(), lr=1.0))[:2]


colossalai.launch_from_torch()
booster, model, optimizer = boosted()
optimizer.param_groups[0]["lr"] = 0.1  # which bf16 cannot hold
booster.backward(model(torch.ones(1, device="cuda")).sum(), optimizer)
optimizer.step()
booster.save_model(model, "model.pt")
booster.save_optimizer(optimizer, "optimizer.pt")
booster, new_model, resumed = boosted()
booster.load_model(new_model, "model.pt")
booster.load_optimizer(resumed, "optimizer.pt")
masters = [each.param_groups[0]["params"][0].item() for each in (optimizer, resumed)]
assert masters[0] == masters[1], f"saved and resumed: {masters}"
