"""With manual optimisation, DDP broadcasts buffers only before the first step.

Run it with python, in an empty folder. Seen with Lightning 2.6.6.
"""

import lightning as L
import torch
from torch.utils.data import DataLoader


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.automatic_optimization = False
        self.register_buffer("count", torch.tensor(0))

    def training_step(self, batch, batch_idx):
        assert self.count == batch_idx, f"the buffer is {self.count}, and {batch_idx} on rank 0"
        self.count += 1 + self.global_rank
        self.manual_backward(-self.weight)
        self.optimizers().step()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


L.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, max_epochs=1, devices=2, strategy="ddp").fit(
    Model(), DataLoader(range(6))
)
