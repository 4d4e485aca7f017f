"""Where and how cells run, whatever the job."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from torchmatrix.base.errors import BadInput
from torchmatrix.environments.building import BUILD_CONSTRAINTS
from torchmatrix.machine.target import Target
from torchmatrix.results.record import SHARED, SIMULATED


def chosen_torch_build() -> str:
    return os.environ.get("TORCHMATRIX_TORCH_BUILD", "")


@dataclass(frozen=True)
class Setup:
    target: Target
    here: bool = False  # the current environment is the cell
    share_gpus: bool = False
    simulate_gpus: bool = False
    torch_build: str = field(default_factory=chosen_torch_build)
    extra_pins: bool = True
    disk_budget: str | None = None
    pass_env: tuple[str, ...] = ()  # more of the caller's variables, for the shipped scenarios
    hasty: bool = False  # each environment is used once
    build_constraints: str = BUILD_CONSTRAINTS

    def __post_init__(self) -> None:
        for option, given in (("--share-gpus", self.share_gpus), ("--simulate-gpus", self.simulate_gpus)):
            if given and self.target.device == "cpu":
                raise BadInput(f"{option} needs a GPU target, such as gpu-{self.target.size}.")

    @property
    def gpus_needed(self) -> int:
        return 0 if self.target.device == "cpu" else 1 if self.share_gpus else self.target.size

    @property
    def real_gpus_needed(self) -> int:
        return 0 if self.simulate_gpus else self.gpus_needed

    @property
    def variant(self) -> str:
        build = self.torch_build if self.torch_build.replace(".", "").isalnum() else "own-torch"
        parts = {
            "here": self.here,
            SHARED: self.share_gpus,
            SIMULATED: self.simulate_gpus,
            "no-extra-pins": not self.extra_pins,
            build: self.torch_build and not self.here,
        }
        return "_".join(name for name, holds in parts.items() if holds)
