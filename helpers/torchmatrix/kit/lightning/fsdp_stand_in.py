"""Lets Lightning's FSDP strategies, which insist on CUDA, run their real code on the CPU."""

from __future__ import annotations

from typing import Any

import pytest
import torch
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

from torchmatrix.kit.fsdp_on_cpu import CPU, FSDP_ACCEPTS_CPU, redirect_cuda_calls, skip_offloading
from torchmatrix.kit.lightning.adapter import fabric_package, pl
from torchmatrix.kit.planting import wrap
from torchmatrix.kit.versions import has

FP16_RUNS_ON_CPU = has("torch", ">=2.3")  # the first release whose sharded scaler takes a device


def stand_in_for_cuda(patch: pytest.MonkeyPatch) -> None:
    registries = {
        fabric_package: fabric_package.accelerators.ACCELERATOR_REGISTRY,
        pl: pl.accelerators.AcceleratorRegistry,
    }
    for package, registry in registries.items():
        patch.setitem(registry, "cuda", {**registry["cuda"], "accelerator": package.accelerators.CPUAccelerator})
    _give(patch, FullyShardedDataParallel, device_id=CPU)
    skip_offloading(patch)
    if not FSDP_ACCEPTS_CPU:
        redirect_cuda_calls(patch)
    elif has("torch", "<2.4"):  # these still ask CUDA as they gather an optimizer's state
        patch.setattr(torch.cuda, "memory_summary", lambda: "")
        patch.setattr(torch.cuda, "synchronize", lambda: None)
    # Without these two, mixed precision would be off, with only a warning.
    if FP16_RUNS_ON_CPU:
        _give(patch, ShardedGradScaler, device="cpu")
    wrap(patch, torch.autocast, "__init__", _autocast_on_cpu)


def _give(patch: pytest.MonkeyPatch, owner: Any, **fixed: Any) -> None:
    wrap(patch, owner, "__init__", lambda init, *arguments, **options: init(*arguments, **{**options, **fixed}))


def _autocast_on_cpu(init: Any, self: Any, device_type: str, *arguments: Any, **options: Any) -> None:
    # Activation checkpointing restores CUDA's autocast too, as disabled. That must not turn off the CPU's.
    init(self, "cpu" if options.get("enabled", True) else device_type, *arguments, **options)
