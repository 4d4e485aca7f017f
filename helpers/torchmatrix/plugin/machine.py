"""What this run may use: the machine's GPUs, narrowed by the plugin's options."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import cached_property

import pytest

from torchmatrix.inject.gpus import simulated_count
from torchmatrix.machine.hardware import Gpu, GpuInventory, find_gpus, simulated_gpus
from torchmatrix.machine.installed import torch_is_cpu_only
from torchmatrix.ranks.job import Plan
from torchmatrix.ranks.leases import lease_gpus
from torchmatrix.ranks.supervisor import Observed
from torchmatrix.results.record import Evidence


class Machine:
    def __init__(self, config: pytest.Config) -> None:
        self.simulated = bool(simulated_count())
        self.device: str = config.option.tm_device
        self.max_ranks: int | None = config.option.tm_max_ranks
        self.share_gpus: bool = config.option.tm_share_gpus
        self._unusable: str | None = config.option.tm_unusable_gpus
        self._required: int = config.option.tm_required_gpus

    @cached_property
    def inventory(self) -> GpuInventory:
        if self.device == "cpu":
            return GpuInventory((), "the target is the CPU")
        if self._unusable:
            return GpuInventory((), self._unusable)
        return simulated_gpus(simulated_count()) if self.simulated else find_gpus()

    @property
    def vanished(self) -> str:
        """Says so where GPUs that the run started with have gone. To skip their tests would leave the run green."""
        if self._unusable or not self._required or len(self.inventory.gpus) >= self._required:
            return ""
        return f"the run started with {self._required} GPUs or more, and now has {self.inventory}"

    def gpus_for(self, ranks: int, at_least: int, may_share: bool = False) -> int:
        """How many GPUs a test takes, 0 for the CPU. It may be more than there are."""
        if may_share and self.device != "cpu":
            ranks = max(1, min(ranks, len(self.inventory.together(2)), self.max_ranks or ranks))
        wanted = max(at_least, 1 if self.share_gpus else ranks)
        if at_least or self.device == "gpu" or (self.share_gpus and self.device != "cpu"):
            return wanted
        return wanted if len(self.inventory.together(wanted)) >= wanted and not torch_is_cpu_only() else 0

    def lease(self, count: int) -> contextlib.AbstractContextManager[Sequence[Gpu]]:
        gpus = self.inventory.together(count) if count else ()
        # Each process has simulated GPUs of its own, so there is nobody to wait for.
        return contextlib.nullcontext(gpus[:count]) if self.simulated else lease_gpus(gpus, count)

    def evidence(self, seen: Observed, plan: Plan, gpus: int) -> Evidence:
        """By what the ranks used: a test that is given GPUs, and keeps to the CPU, shows nothing about them."""
        if not gpus or all(state.kept_to_the_cpu for state in seen.ranks.values()):
            return Evidence.CPU
        if self.simulated:
            return Evidence.GPU_SIMULATED
        return Evidence.GPU if gpus >= plan.size else Evidence.GPU_SHARED

    def lacks(self, ranks: int, gpus: int) -> list[str]:
        unmet = []
        if gpus > len(self.inventory.together(gpus)):
            unmet.append(f"{gpus} GPU{'s' if gpus > 1 else ''} ({self._found})")
        if self.max_ranks and max(ranks, gpus) > self.max_ranks:
            unmet.append(
                f"{max(ranks, gpus)} {'ranks' if ranks >= gpus else 'GPUs'} (the target allows {self.max_ranks})"
            )
        return unmet

    def lacks_bf16(self) -> list[str]:
        gpus = self.inventory.gpus
        without = sorted({gpu.name for gpu in gpus if not gpu.has_bf16})
        if gpus and not without:
            return []
        return [f"native bf16 on every GPU ({'found ' + ', '.join(without) if without else self._found})"]

    @property
    def _found(self) -> str:
        return ": ".join(filter(None, [f"found {len(self.inventory.gpus)}", self.inventory.note]))
