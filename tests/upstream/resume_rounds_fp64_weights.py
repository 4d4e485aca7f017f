"""Resuming a run in double precision rounds its weights to fp32.

Run it with python, in an empty folder. Seen with Lightning 2.6.6.
"""

import lightning as L
import torch
from torch.utils.data import DataLoader


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_idx):
        return -0.1 * self.weight

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


unbroken, resumed = Model(), Model()
saver = L.pytorch.callbacks.ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
L.Trainer(
    accelerator="cpu", logger=False, enable_progress_bar=False, max_epochs=2, precision="64-true", callbacks=[saver]
).fit(unbroken, DataLoader([0]))
L.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, max_epochs=2, precision="64-true").fit(
    resumed, DataLoader([0]), ckpt_path="saved/epoch=0.ckpt"
)
assert resumed.weight == unbroken.weight, f"resumed: {resumed.weight.item()}, unbroken: {unbroken.weight.item()}"
