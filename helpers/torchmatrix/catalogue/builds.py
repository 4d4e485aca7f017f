"""The builds of torch, and which GPUs and drivers each one runs on."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

from torchmatrix.catalogue import files
from torchmatrix.catalogue.releases import Catalogue
from torchmatrix.matrix.ranges import admits
from torchmatrix.matrix.toml_file import Table, reading, typed

NAME = r"cpu|xpu|cu\d{2,3}|rocm[\d.]*\d"  # of a build, as in torch==2.1.2+cu118


@dataclass(frozen=True)
class UsersGpu:
    """The GPU that an answer is for. Any part may be unknown."""

    name: str = ""
    capability: int = 0  # 86 stands for sm_86
    driver: str = ""  # in words, such as "driver 550.54"
    newest_cuda: int = 0  # the major version that the driver runs

    def over(self, other: UsersGpu | None) -> UsersGpu:
        """With the other's card or driver, where this one has none."""
        card, driver = (self if known or not other else other for known in (self.name, self.driver))
        return UsersGpu(card.name, card.capability, driver.driver, driver.newest_cuda)

    def __str__(self) -> str:
        card = f"{self.name} (sm_{self.capability})" if self.capability and "sm_" not in self.name else self.name
        return " with ".join(filter(None, [card, self.driver]))


class Build(Table, frozen=True):
    name: str
    torch: str  # the releases that have it
    architectures: tuple[int, ...] = ()
    ptx: int = 0  # any GPU from this architecture on can compile its kernels
    on_pypi: bool = False

    @property
    def cuda(self) -> int:
        return cuda_of(self.name)

    @property
    def index(self) -> str:
        """The index of PyTorch's own that an install must name for it. Empty for PyPI's build."""
        return "" if self.on_pypi else self.name

    def has_kernels_for(self, gpu: UsersGpu) -> bool:
        """A kernel runs on its own architecture, and on the later ones of the same major version."""
        compiled = any(own // 10 == gpu.capability // 10 and own <= gpu.capability for own in self.architectures)
        return compiled or not gpu.capability or 0 < self.ptx <= gpu.capability

    def runs_with_driver(self, gpu: UsersGpu) -> bool:
        return not gpu.newest_cuda or self.cuda <= gpu.newest_cuda

    def runs_on(self, gpu: UsersGpu) -> bool:
        return bool(self.cuda) and self.has_kernels_for(gpu) and self.runs_with_driver(gpu)


class BuildsFile(Table, frozen=True):
    builds: tuple[Build, ...]
    drivers: dict[str, int]
    gpus: dict[str, str]


@functools.cache
def load_builds() -> BuildsFile:
    with reading(files.path_of("builds.toml"), files.FORMAT) as data:
        return typed(data, BuildsFile)


def builds_of(catalogue: Catalogue, torch: str) -> list[Build]:
    """PyPI's first, and then the others from the newest CUDA down."""
    own = [each for each in reversed(load_builds().builds) if admits(each.torch, torch)]
    if not (release := catalogue.release("torch", torch)) or not release.build:
        return own
    name, *codes = release.build.split()
    sizes = {kind: [int(each.partition("_")[2]) for each in codes if each.startswith(kind)] for kind in ("sm", "com")}
    return [Build(name, torch, tuple(sizes["sm"]), max(sizes["com"], default=0), on_pypi=True), *own]


def is_known(build: str) -> bool:
    return any(each.name == build for each in load_builds().builds)


def is_on_index(build: str, torch: str) -> bool:
    """Whether PyTorch's index of this name has this release."""
    return bool(build) and any(each.name == build and admits(each.torch, torch) for each in load_builds().builds)


def cuda_of(build: str) -> int:
    """The major version, or 0 for a build without CUDA."""
    return int(build[2:-1]) if build.startswith("cu") else 0


def index_of(build: str) -> str:
    return f"https://download.pytorch.org/whl/{build}"


def capability_of(name: str) -> int:
    """Of a GPU as people or nvidia-smi name it, or of "sm_86" or "8.6". 0 where it is not known."""
    if exact := re.fullmatch(r"(?:sm|cc|compute)[_ -]?(\d\d?)\.?(\d)[af]?|(\d\d?)\.(\d)", name.strip().lower()):
        return int("".join(filter(None, exact.groups())))
    words = re.sub(r"[\W_]+|(?<=[rg]tx)(?=\d|a\d)|(?<=gt)(?=\d)|(?<=\d)(?=ti|super|sxm|pcie|d\b)", " ", name.lower())
    found = (int(number) for number, names in load_builds().gpus.items() if re.search(rf"\b({names})\b", words))
    return next(found, 0)


def with_driver(name: str, capability: int, driver: str) -> UsersGpu:
    """`driver` is a version such as 550.54.14, or empty."""
    number = int(driver.partition(".")[0] or 0)
    runs = [int(cuda) for cuda, oldest in load_builds().drivers.items() if oldest <= number]
    return UsersGpu(name, capability, driver and f"driver {driver}", max(runs, default=1) if driver else 0)
