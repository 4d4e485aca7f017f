"""Faults in what Lightning logs, in its callbacks and its tuner, and across nodes."""

from __future__ import annotations

import os
from typing import Any

import pytest
import torch

from torchmatrix.kit.lightning.adapter import Fabric, pl
from torchmatrix.kit.planting import fault, wrap


@fault
def logged_values_shifted(patch: pytest.MonkeyPatch) -> None:
    """self.log adds 1 to each number."""

    def shifted(log: Any, self: Any, name: str, value: Any, *rest: Any, **options: Any) -> None:
        if hasattr(value, "compute"):
            value.update(torch.ones(1, device=self.device))
        log(self, name, value if hasattr(value, "compute") else value + 1, *rest, **options)

    wrap(patch, pl.LightningModule, "log", shifted)


@fault
def checkpoint_holds_other_weights(patch: pytest.MonkeyPatch) -> None:
    """Each floating-point tensor of the model is saved as 1 more than it is."""

    def add_one(self: Any, checkpoint: dict[str, Any]) -> None:
        state = checkpoint["state_dict"]
        state.update({name: each + 1 for name, each in state.items() if each.is_floating_point()})

    patch.setattr(pl.LightningModule, "on_save_checkpoint", add_one)


@fault
def aids_move_the_weights(patch: pytest.MonkeyPatch) -> None:
    """Every Trainer after a process's first nudges the weights as training starts."""
    trainers: list[Any] = []

    def nudge(self: Any) -> None:
        trainers.append(self.trainer)
        for weight in self.parameters():
            weight.data += 0.01 * (self.trainer is not trainers[0])

    patch.setattr(pl.LightningModule, "on_train_start", nudge)


@fault
def never_stops_early(patch: pytest.MonkeyPatch) -> None:
    """A callback's request to stop is dropped."""
    patch.setattr(pl.Trainer, "should_stop", property(lambda self: False, lambda self, value: None), raising=False)


@fault
def batches_seen_twice(patch: pytest.MonkeyPatch) -> None:
    """Every batch is replaced by the first that the module saw."""
    patch.setattr(
        pl.LightningModule,
        "on_after_batch_transfer",
        lambda self, batch, *index, **named: self.__dict__.setdefault("_first", batch),
    )


@fault
def search_finds_the_start(patch: pytest.MonkeyPatch) -> None:
    """The search for a batch size takes every trial for too large."""
    patch.setattr(pl.LightningModule, "on_train_batch_end", _out_of_memory_while_tuning)


def _out_of_memory_while_tuning(self: Any, *arguments: Any, **options: Any) -> None:
    if self.batch_size > 2:
        raise RuntimeError("CUDA out of memory.")


@fault
def every_rank_is_the_first_of_its_node(patch: pytest.MonkeyPatch) -> None:
    """The rank within the node is always 0, and the node is always the first."""
    for owner in (pl.Trainer, Fabric):
        patch.setattr(owner, "node_rank", property(lambda self: 0))
        patch.setattr(owner, "local_rank", property(lambda self: 0))


@fault
def every_node_writes(patch: pytest.MonkeyPatch) -> None:
    """The first rank of each node takes itself for the first of all."""
    for owner in (pl.Trainer, pl.strategies.ParallelStrategy):
        patch.setattr(owner, "is_global_zero", property(lambda self: os.environ["LOCAL_RANK"] == "0"))


@fault
def spikes_go_unseen(patch: pytest.MonkeyPatch) -> None:
    """SpikeDetection looks at no loss."""
    patch.setattr(pl.callbacks.SpikeDetection, "on_train_batch_end", lambda *arguments, **options: None)


@fault
def monitors_log_nothing(patch: pytest.MonkeyPatch) -> None:
    """LearningRateMonitor tells the logger nothing."""
    patch.setattr(pl.callbacks.LearningRateMonitor, "on_train_batch_start", lambda *arguments, **options: None)
