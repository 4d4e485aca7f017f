"""Which builds of torch the simulated GPUs serve."""

from __future__ import annotations

import re

from torchmatrix.base.errors import MissingHardware

# The native part copies the layouts of CUDA 12 and 13, and the kernels rest on private names of torch.
# A new torch joins once tests/harness/inject passes on it.
_OLDEST, _NEWEST = (2, 1), (2, 16)
_CUDA_MAJORS = ("12", "13")
SERVED = "torch {}.{} to {}.{}, as PyPI builds it for Linux on x86_64 (CUDA 12 or 13)".format(*_OLDEST, *_NEWEST)


def serves(torch: str, cuda: str | None = _CUDA_MAJORS[0]) -> bool:
    """`cuda` is the version that this torch was built for, or None for a build without CUDA."""
    series = tuple(map(int, re.findall(r"\d+", torch)[:2]))
    return _OLDEST <= series <= _NEWEST and (cuda or "").partition(".")[0] in _CUDA_MAJORS


def refusal(found: str) -> MissingHardware:
    return MissingHardware(f"Simulated GPUs serve {SERVED}, and not {found}. Choose one of those, or run on the CPU.")
