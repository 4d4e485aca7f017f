"""After LearningRateFinder, a scheduler goes back to the rate from before the search.

Run it with python, in an empty folder. Seen with Lightning 2.6.6.
"""

import lightning as L
import torch
from torch.utils.data import DataLoader


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.lr = 1e-7

    def training_step(self, batch, batch_idx):
        return (self.weight - 1) ** 2

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=self.lr)
        return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 1.0)]


model, finder = Model(), L.pytorch.callbacks.LearningRateFinder(1e-3, 0.2, num_training_steps=14)
trainer = L.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, max_epochs=2, callbacks=[finder])
trainer.fit(model, DataLoader(range(14)))
rate = trainer.optimizers[0].param_groups[0]["lr"]
assert rate == model.lr, f"the search found {model.lr}, and a constant schedule gives {rate}"
