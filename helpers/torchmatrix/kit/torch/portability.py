"""A checkpoint as torch's own tutorial writes it: one file with the state dicts of model, optimizer and scheduler."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from torchmatrix.kit.compare import Tensors
from torchmatrix.kit.fingerprint import EPOCHS, parameters_of, train_epochs
from torchmatrix.kit.portability import RUN, CheckpointStyle
from torchmatrix.ranks.world import World


def _parts(world: World) -> dict[str, Any]:
    model = RUN.model().to(world.device)
    optimizer, scheduler = RUN.optimizer_and_scheduler(model.parameters())
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def _write(world: World, path: Path) -> None:
    parts = _parts(world)
    train_epochs(**parts, data=RUN.data(device=world.device), epochs=1)
    torch.save({"epochs": 1, **{name: part.state_dict() for name, part in parts.items()}}, path)


def _finish(world: World, path: Path | None) -> Tensors:
    parts, done = _parts(world), 0
    if path:
        saved = torch.load(path, map_location="cpu")
        done = saved["epochs"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    train_epochs(**parts, data=RUN.data(device=world.device), epochs=EPOCHS - done)
    return parameters_of(parts["model"])


CHECKPOINTING = CheckpointStyle(_write, _finish)
