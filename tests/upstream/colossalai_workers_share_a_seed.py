"""Every worker of a prepared loader draws the same random numbers, in every epoch.

Run it with torchrun --nproc-per-node=1, on a GPU. Seen with ColossalAI 0.5.0 and torch 2.1.2, on a simulated GPU.
"""

import colossalai
import torch
from colossalai.booster.plugin import TorchDDPPlugin


class Draws:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return torch.rand(())


colossalai.launch_from_torch()
loader = TorchDDPPlugin().prepare_dataloader(Draws(), batch_size=1, num_workers=2)
draws = [batch.item() for _ in range(2) for batch in loader]
assert len(set(draws)) == 4, f"two workers drew, in two epochs: {draws}"
