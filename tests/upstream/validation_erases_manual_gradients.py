"""Validation erases gradients that manual optimisation is accumulating.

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

    def training_step(self, batch, batch_idx):
        self.manual_backward(-self.weight)
        if batch_idx == 1:
            self.optimizers().step()

    def validation_step(self, batch, batch_idx):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


model = Model()
L.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, max_epochs=1, val_check_interval=1).fit(
    model, DataLoader([0, 1]), DataLoader([0])
)
assert model.weight == 2, f"two gradients of -1 moved the weight by {model.weight.item()}"
