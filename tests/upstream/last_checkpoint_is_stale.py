"""With a monitored metric, last.ckpt is written only when the epoch is among the best.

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
        self.log("score", float(self.current_epoch))
        return -self.weight

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


saver = L.pytorch.callbacks.ModelCheckpoint("saved", monitor="score", save_last=True)
L.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, max_epochs=3, callbacks=[saver]).fit(
    Model(), DataLoader([0])
)
step = torch.load("saved/last.ckpt")["global_step"]
assert step == 3, f"last.ckpt is from step {step} of 3"
