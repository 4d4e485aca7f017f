"""A training that nearly any disturbance changes: it has dropout, batch norm, momentum, a shuffle and a schedule."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from torchmatrix.kit.compare import weights_of
from torchmatrix.kit.lightning.adapter import make_trainer, pl
from torchmatrix.kit.models import seeded
from torchmatrix.ranks.world import World

ROWS = torch.linspace(-2, 2, 16).view(8, 2)


class Sensitive(pl.LightningModule):
    def __init__(self, draws: bool = True) -> None:
        """Without `draws`, it uses no random numbers."""
        super().__init__()
        self.net = seeded(
            lambda: nn.Sequential(nn.Linear(2, 6), nn.BatchNorm1d(6), nn.Dropout(0.5 * draws), nn.Linear(6, 1))
        )
        self.draws, self.lr, self.batch_size = draws, 0.01, 2
        self.example_input_array = ROWS[:4]

    def forward(self, rows: torch.Tensor) -> Any:
        return self.net(rows)

    def loss_on(self, rows: torch.Tensor) -> Any:
        return (self(rows) - rows.sum(1, keepdim=True)).square().mean()

    def training_step(self, batch: torch.Tensor, batch_idx: int) -> Any:
        self.log("loss", loss := self.loss_on(batch), on_epoch=True)
        return loss

    def validation_step(self, batch: torch.Tensor, batch_idx: int) -> None:
        self.log("score", self.loss_on(batch))

    def train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(ROWS, self.batch_size, shuffle=self.draws)

    def val_dataloader(self) -> DataLoader[Any]:
        return DataLoader(ROWS[:6], 2)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.SGD(self.parameters(), lr=self.lr, momentum=0.9)
        by_step, by_epoch = (torch.optim.lr_scheduler.StepLR(optimizer, size, 0.8) for size in (3, 1))
        return [optimizer], [{"scheduler": by_step, "interval": "step"}, by_epoch]


def outcome_of(trainer: Any, module: Any, logged: bool = True) -> dict[str, torch.Tensor]:
    """All that a user takes away from a run."""
    counts = {"the steps": trainer.global_step, "the rate": trainer.optimizers[0].param_groups[0]["lr"]}
    counts.update({name: trainer.callback_metrics[name] for name in ("loss_epoch", "score")} if logged else {})
    return {
        **weights_of(module.net),
        **{name: torch.tensor(float(value), dtype=torch.float64) for name, value in counts.items()},
    }


def train(world: World, module: Any, ckpt_path: str | None = None, **options: Any) -> Any:
    """Three epochs, from a fixed seed. Returns the Trainer."""
    saves = any(isinstance(each, pl.callbacks.ModelCheckpoint) for each in options.get("callbacks", ()))
    settings = {"max_epochs": 3, "num_sanity_val_steps": 0, "enable_checkpointing": saves}
    trainer = make_trainer(world, **{**settings, **options})
    torch.manual_seed(1)
    trainer.fit(module, ckpt_path=ckpt_path)
    return trainer
