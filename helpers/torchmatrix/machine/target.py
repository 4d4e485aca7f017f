"""Where a cell runs: cpu-N or gpu-N."""

from __future__ import annotations

from dataclasses import dataclass

from torchmatrix.base.errors import BadInput, MissingHardware, did_you_mean
from torchmatrix.machine.hardware import Gpu, find_gpus, simulated_gpus

TARGETS = tuple(f"{device}-{size}" for device in ("cpu", "gpu") for size in (1, 2, 4, 8))


@dataclass(frozen=True)
class Target:
    device: str
    size: int

    @classmethod
    def parse(cls, name: str) -> Target:
        name = "cpu-8" if name == "cpu" else name  # all that a CPU can run
        if name not in TARGETS:
            raise BadInput(f"{name!r} is not a target. {did_you_mean(name, TARGETS)}")
        device, size = name.split("-")
        return cls(device, int(size))

    def __str__(self) -> str:
        return f"{self.device}-{self.size}"

    def require_gpus(self, share: bool = False, simulate: bool = False) -> tuple[Gpu, ...]:
        """The GPUs that a run on this target may use. Raises if there are too few."""
        if self.device == "cpu":
            return ()
        inventory = simulated_gpus(self.size) if simulate else find_gpus()
        needed = 1 if share else self.size
        if len(inventory.together(needed)) < needed:
            sharing = "add --share-gpus to put several ranks on one GPU, " if inventory.gpus else ""
            raise MissingHardware(
                f"{self} needs {needed} GPU{'s' if needed > 1 else ''}, and found {inventory}. Nothing was installed. "
                f"Use cpu-{self.size} to run the same scenarios on CPU, {sharing}"
                "or add --simulate-gpus to run their CUDA code on simulated GPUs."
            )
        return inventory.together(needed)
