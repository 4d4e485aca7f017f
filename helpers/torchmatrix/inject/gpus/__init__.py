"""Simulated GPUs: torch's own CUDA code runs, on host memory and with the CPU's arithmetic.

native/ takes the place of the CUDA runtime, the driver, NVML and NCCL, and kernels.py that of torch's CUDA kernels.
Nothing else is replaced, so the libraries take the branches that they take on a GPU. See docs/running.md.
"""

from __future__ import annotations

import ctypes
import importlib
import os
from collections.abc import Mapping

from torchmatrix.inject.hooks import around_import, with_hook

COUNT = "TORCHMATRIX_SIMULATED_GPUS"  # the native part reads it too
LIBRARIES = "TORCHMATRIX_SIMULATED_LIBRARIES"  # the folder that holds the native part
# Under these names the dynamic loader takes them for NVIDIA's own, so a real GPU is never reached.
DRIVER, NVML = "libcuda.so.1", "libnvidia-ml.so.1"

_loaded: dict[str, ctypes.CDLL] = {}


def with_simulated_gpus(environ: Mapping[str, str], count: int, libraries: os.PathLike[str]) -> dict[str, str]:
    """These variables, changed so that each Python process which inherits them has `count` simulated GPUs."""
    kept = {name: value for name, value in environ.items() if name != "CUDA_VISIBLE_DEVICES"}  # it names real ones
    return with_hook({**kept, COUNT: str(count), LIBRARIES: os.fspath(libraries)}, __name__)


def simulated_count() -> int:
    """How many simulated GPUs this process has been given. 0 where it has the machine's own."""
    return int(os.environ.get(COUNT) or 0)


def start() -> None:
    """Gives this process its simulated GPUs. Call it before torch is imported."""
    around_import("torch", _load_native_part, _replace_kernels)


def driver_is_started() -> bool:
    """Whether this process, or the one that it was forked from, has started the simulated driver."""
    return DRIVER in _loaded and bool(_loaded[DRIVER].torchmatrix_driver_is_started())


def _load_native_part() -> None:
    for name in (DRIVER, NVML):
        # A library that is loaded globally comes before those that torch brings, for each name that both define.
        _loaded[name] = ctypes.CDLL(os.path.join(os.environ[LIBRARIES], name), ctypes.RTLD_GLOBAL)


def _replace_kernels() -> None:
    importlib.import_module(f"{__name__}.kernels").replace_cuda_kernels()
