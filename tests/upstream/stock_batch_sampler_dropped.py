"""Under DDP, a loader that was given torch's own BatchSampler loses its batching.

Run it with python, in an empty folder. Seen with Lightning 2.6.6.
"""

import lightning as L
import torch
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_idx):
        assert batch.shape == (2,), f"the batch has the shape {tuple(batch.shape)}"
        return -self.weight

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


data = torch.arange(8)
loader = DataLoader(data, batch_sampler=BatchSampler(SequentialSampler(data), 2, drop_last=False))
L.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, max_epochs=1, devices=2, strategy="ddp").fit(
    Model(), loader
)
