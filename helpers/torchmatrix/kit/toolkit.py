"""Whether this machine can compile a library's CUDA kernels, and run them."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

from torchmatrix.inject.gpus import simulated_count


def why_kernels_cannot_be_built(cuda_home: str | None, torch_cuda: str) -> str:
    """What is missing, or nothing. torch, and so each library that builds with it, needs nvcc of its own CUDA major."""
    if simulated_count():
        return "a real GPU (simulated ones cannot run compiled kernels)"
    major = torch_cuda.partition(".")[0]
    found = _nvcc_release(cuda_home) if cuda_home else ""
    return "" if found.partition(".")[0] == major else f"nvcc of CUDA {major} (found {found or 'none'})"


def _nvcc_release(cuda_home: str) -> str:
    try:
        said = subprocess.run([Path(cuda_home, "bin", "nvcc"), "--version"], capture_output=True, text=True).stdout
    except OSError:
        return ""
    release = re.search(r"release (\d+\.\d+)", said)
    return release[1] if release else ""
