"""Faults in Booster, its checkpoints, its data loader and the launchers."""

from __future__ import annotations

import sys
from typing import Any

import colossalai
import pytest
import torch
from colossalai.booster.mixed_precision.fp16_torch import TorchAMPModule

from torchmatrix.kit.colossalai.adapter import Booster, plugins
from torchmatrix.kit.planting import fault, wrap


@fault
def checkpoint_loses_a_tensor(patch: pytest.MonkeyPatch) -> None:
    """The first weight is saved as zeros."""

    def save(original: Any, self: Any, model: Any, *arguments: Any, **options: Any) -> None:
        weight = next(model.parameters()).data
        kept = weight.clone()
        weight.zero_()
        original(self, model, *arguments, **options)
        weight.copy_(kept)

    wrap(patch, Booster, "save_model", save)


@fault
def optimizer_not_restored(patch: pytest.MonkeyPatch) -> None:
    """load_optimizer() loads nothing."""
    patch.setattr(Booster, "load_optimizer", lambda *arguments: None)


@fault
def scheduler_not_restored(patch: pytest.MonkeyPatch) -> None:
    """load_lr_scheduler() loads nothing."""
    patch.setattr(Booster, "load_lr_scheduler", lambda *arguments: None)


@fault
def autocast_off(patch: pytest.MonkeyPatch) -> None:
    """Mixed precision computes in fp32."""
    patch.setattr(TorchAMPModule, "forward", lambda self, inputs: self.module(inputs))


@fault
def same_samples_on_every_rank(patch: pytest.MonkeyPatch) -> None:
    """Every rank samples as rank 0."""
    wrap(patch, _loader_module(), "DistributedSampler", lambda make, data, **given: make(data, **{**given, "rank": 0}))


@fault
def unseeded_workers(patch: pytest.MonkeyPatch) -> None:
    """The loader's seed never reaches its workers."""
    wrap(
        patch,
        _loader_module(),
        "DataLoader",
        lambda make, data, **given: make(data, **{**given, "worker_init_fn": None}),
    )


@fault
def epochs_share_a_seed(patch: pytest.MonkeyPatch) -> None:
    """Each epoch starts its workers from the same seed."""

    class Reseeded(torch.utils.data.DataLoader):
        def __iter__(self) -> Any:
            torch.manual_seed(0)
            return super().__iter__()

    patch.setattr(_loader_module(), "DataLoader", Reseeded)


@fault
def launch_ignores_its_seed(patch: pytest.MonkeyPatch) -> None:
    """Each rank is left with a random seed of its own."""

    def launch(original: Any, **options: Any) -> None:
        original(**options)
        torch.seed()

    for name in ("launch", "launch_from_torch", "launch_from_slurm", "launch_from_openmpi"):
        wrap(patch, colossalai, name, launch)


def _loader_module() -> Any:
    return sys.modules.get("colossalai.booster.plugin.dp_plugin_base") or sys.modules[plugins.TorchDDPPlugin.__module__]
