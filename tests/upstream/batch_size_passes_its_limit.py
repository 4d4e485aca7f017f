"""The batch size search ends above max_val.

Run it with python, in an empty folder. Seen with Lightning 2.6.6.
"""

import lightning as L
import torch
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.batch_size = 1

    def train_dataloader(self):
        return DataLoader(range(64), self.batch_size)

    def training_step(self, batch, batch_idx):
        return -self.weight

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


size = Tuner(L.Trainer(accelerator="cpu", logger=False)).scale_batch_size(Model(), init_val=3, max_val=10)
assert size <= 10, f"with max_val=10, the search gave {size}"
