"""The smallest LightningModule, on samples that are their own numbers, which notes what the Trainer gives it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.data import DataLoader

from torchmatrix.kit.compare import weights_of
from torchmatrix.kit.lightning.adapter import launch_fabric, make_trainer, pl
from torchmatrix.kit.reference import sgd
from torchmatrix.ranks.world import World


def numbers(count: int, batch_size: int | None = 1, **options: Any) -> DataLoader[Any]:
    return DataLoader(torch.arange(count), batch_size, **options)


def line() -> torch.nn.Module:
    """Always the same, and the generator is left as it was: whether that is seeded is a scenario's choice."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return torch.nn.Linear(1, 1)


def loss_on(model: Any, batch: torch.Tensor) -> torch.Tensor:
    inputs = batch.reshape(-1, 1) / 10
    return (model(inputs) - inputs.cos()).square().mean()


def trained_on(world: World, windows: Iterable[Iterable[int]], size: int = 0) -> dict[str, torch.Tensor]:
    """A Witness's weights by plain torch, after a step for each window of samples. `size` divides each loss."""
    model = line().to(world.device)
    optimizer = sgd(model.parameters())
    for window in map(list, windows):
        optimizer.zero_grad()
        for number in window:
            (loss_on(model, torch.tensor([number], device=world.device)) / (size or len(window))).backward()
        optimizer.step()
    return weights_of(model)


class Witness(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = line()
        self.batches = 0
        self.samples: dict[int, list[Any]] = defaultdict(list)  # by epoch
        self.validated_after: list[int] = []  # training batches

    def training_step(self, batch: Any, batch_idx: int) -> Any:
        self.batches += 1
        self.samples[self.current_epoch] += batch.tolist()
        return loss_on(self.layer, batch)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0:
            self.validated_after.append(self.batches)

    def configure_optimizers(self) -> Any:
        return sgd(self.parameters())


def fit(world: World, module: Any, *loaders: Any, ckpt_path: str | None = None, **options: Any) -> Any:
    """Returns the Trainer. It validates only if given a second loader, and runs no sanity check unless asked."""
    settings = {"num_sanity_val_steps": 0, "max_epochs": 1, **({"limit_val_batches": 0} if len(loaders) < 2 else {})}
    trainer = make_trainer(world, **{**settings, "enable_checkpointing": _saves(options), **options})
    trainer.fit(module, *loaders, ckpt_path=ckpt_path)
    return trainer


def _saves(options: dict[str, Any]) -> bool:
    return any(isinstance(callback, pl.callbacks.ModelCheckpoint) for callback in options.get("callbacks", ()))


def samples_from_trainer(world: World, loader: DataLoader[Any], epochs: int) -> list[list[Any]]:
    witness = Witness()
    fit(world, witness, loader, max_epochs=epochs)
    return list(witness.samples.values())


def samples_from_fabric(world: World, loader: DataLoader[Any], epochs: int) -> list[list[Any]]:
    loader = launch_fabric(world).setup_dataloaders(loader)
    return [[sample for batch in loader for sample in batch.tolist()] for _ in range(epochs)]
