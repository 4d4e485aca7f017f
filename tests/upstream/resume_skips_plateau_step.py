"""A resumed ReduceLROnPlateau has missed the metric of the epoch that was saved.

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
        self.log("score", float(self.current_epoch), on_step=False, on_epoch=True)
        return -self.weight

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=1.0)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "score"}}


unbroken, resumed = Model(), Model()
saver = L.pytorch.callbacks.ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
L.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, max_epochs=3, callbacks=[saver]).fit(
    unbroken, DataLoader([0])
)
L.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, max_epochs=3).fit(
    resumed, DataLoader([0]), ckpt_path="saved/epoch=1.ckpt"
)
assert resumed.weight == unbroken.weight, f"resumed: {resumed.weight.item()}, unbroken: {unbroken.weight.item()}"
