"""The fixed runs of kit/fingerprint.py under a Trainer, and the Trainer's checkpoint of one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from torchmatrix.kit.compare import Tensors
from torchmatrix.kit.data import Batch
from torchmatrix.kit.fingerprint import EPOCHS, RUNS, parameters_of
from torchmatrix.kit.lightning.adapter import make_trainer, pl
from torchmatrix.kit.models import loss_of
from torchmatrix.kit.portability import RUN_NAME, CheckpointStyle
from torchmatrix.ranks.world import World


class FixedModule(pl.LightningModule):
    def __init__(self, run_name: str) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.run = RUNS[run_name]
        self.model = self.run.model()

    def training_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        return loss_of(self.model, batch)

    def configure_optimizers(self) -> dict[str, Any]:
        return dict(zip(("optimizer", "lr_scheduler"), self.run.optimizer_and_scheduler(self.parameters())))


def fit(world: World, module: FixedModule, epochs: int = EPOCHS, checkpoint: Path | None = None) -> Any:
    data = module.run.data(world.rank)
    # With a sampler for one replica already there, the Trainer does not split this rank's own data again.
    sampler: Any = torch.utils.data.DistributedSampler(data, num_replicas=1, rank=0, shuffle=False)
    trainer = make_trainer(world, max_epochs=epochs)
    trainer.fit(module, DataLoader(data, batch_size=None, sampler=sampler), ckpt_path=checkpoint and str(checkpoint))
    return trainer


def _write(world: World, path: Path) -> None:
    fit(world, FixedModule(RUN_NAME), epochs=1).save_checkpoint(path)


def _finish(world: World, path: Path | None) -> Tensors:
    module = FixedModule.load_from_checkpoint(str(path)) if path else FixedModule(RUN_NAME)
    fit(world, module, checkpoint=path)
    return parameters_of(module.model)


CHECKPOINTING = CheckpointStyle(_write, _finish)
