"""Faults that show only on GPUs, real or simulated."""

from __future__ import annotations

from typing import Any

import pytest
import torch

from torchmatrix.kit.lightning.adapter import fabric_package, pl
from torchmatrix.kit.planting import fault, wrap


@fault
def batch_left_on_the_cpu(patch: pytest.MonkeyPatch) -> None:
    """Batches are not moved to the rank's GPU."""
    patch.setattr(pl.LightningModule, "transfer_batch_to_device", lambda self, batch, *where: batch)
    patch.setattr(fabric_package.wrappers, "move_data_to_device", lambda batch, device: batch)
    # torch's DDP would move its inputs itself.
    patch.setattr(torch.nn.parallel.distributed, "_to_kwargs", lambda inputs, options, *where: ((inputs,), (options,)))


@fault
def every_rank_on_the_first_gpu(patch: pytest.MonkeyPatch) -> None:
    """Each rank takes cuda:0 for its own."""
    for package in (pl, fabric_package):
        patch.setattr(package.strategies.DDPStrategy, "root_device", property(lambda self: torch.device("cuda", 0)))


@fault
def cuda_started_before_the_fork(patch: pytest.MonkeyPatch) -> None:
    """Making a Trainer starts CUDA's driver, without torch's knowledge."""

    def starting_cuda(make: Any, *arguments: Any, **options: Any) -> None:
        make(*arguments, **options)
        torch._C._cuda_getDeviceCount()

    wrap(patch, pl.Trainer, "__init__", starting_cuda)
