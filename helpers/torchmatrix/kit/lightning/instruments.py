"""Parts for Trainer scenarios whose right answer can be told by counting."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from torchmatrix.kit.lightning.adapter import pl


class StepCounter(pl.LightningModule):
    """Each optimizer step adds exactly 1 to its weight, so a checkpoint shows which step it is from."""

    def __init__(self, scores: Sequence[float] = ()) -> None:
        """`scores` are what its validations log, in turn."""
        super().__init__()
        self.count = torch.nn.Parameter(torch.zeros(()))
        self.scores = scores
        self.register_buffer("validations", torch.tensor(0))

    def training_step(self, batch: Any, batch_idx: int) -> Any:
        self.log("step_score", self.scores[int(self.count) % len(self.scores)] if self.scores else 0.0, batch_size=1)
        return -self.count

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self.log("score", self.scores[int(self.validations)], batch_size=1, sync_dist=True)
        self.validations += 1

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), lr=1.0)


def counts_in(folder: str) -> dict[str, int]:
    """For each checkpoint of a StepCounter, the step that its weight is from."""
    files = sorted(Path(folder).glob("*.ckpt"))
    return {file.stem: int(read_checkpoint(file)["state_dict"]["count"]) for file in files}


def read_checkpoint(file: Path | str) -> dict[str, Any]:
    return dict(torch.load(file, map_location="cpu", weights_only=False))


class _Batches(IterableDataset):
    def __init__(self, batches: Sequence[Any]) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._batches)


def just(batches: Sequence[Any]) -> DataLoader[Any]:
    """A loader of these very batches, which Lightning does not share out again."""
    return DataLoader(_Batches(batches), batch_size=None)


def in_sizes(values: torch.Tensor, sizes: Sequence[Sequence[int]]) -> list[list[torch.Tensor]]:
    """For each rank, batches of these sizes. Between them they hold the first values once each."""
    flat = list(itertools.chain(*sizes))
    parts = iter(values[: sum(flat)].split(flat))
    return [[next(parts) for _ in own] for own in sizes]


class Notebook(pl.loggers.Logger):
    """A logger that keeps what it is given."""

    name, version = "notebook", 0

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[tuple[int, dict[str, float]]] = []

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        self.rows.append((step, dict(metrics)))

    def log_hyperparams(self, *arguments: Any, **options: Any) -> None:
        pass

    def series(self, name: str) -> list[tuple[int, float]]:
        return [(step, metrics[name]) for step, metrics in self.rows if name in metrics]
