"""EMAWeightAveraging averages from the first step, whatever update_starting_at_epoch says.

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
        return -self.weight

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


model, average = Model(), L.pytorch.callbacks.EMAWeightAveraging(decay=0.9, update_starting_at_epoch=2)
L.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, max_epochs=3, callbacks=[average]).fit(
    model, DataLoader([0, 1])
)
assert 5 <= model.weight <= 6, f"the third epoch has the weights 5 and 6, and their average is {model.weight.item()}"
