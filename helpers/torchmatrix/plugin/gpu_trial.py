"""Tries the GPUs with plain torch before a cell uses them: a kernel, cuBLAS, cuDNN and NCCL, on each one."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from torchmatrix.machine.hardware import Gpu, visibility_variables
from torchmatrix.ranks.leases import lease_gpus

_SECONDS = 300
# Only these say that this torch and this machine do not fit each other. Anything else is a fault that may pass.
_MISMATCH = re.compile(
    r"driver on your system is too old|driver version is insufficient|forward compatibility was attempted"
    r"|not supported in the installed CUDA driver|PTX was compiled with an unsupported toolchain"
    r"|no kernel image is available|ARCH_MISMATCH|not compatible with devices with SM"
)


@dataclass(frozen=True)
class GpuProblem:
    message: str
    mismatch: bool  # the driver is too old for this torch, or the torch has no kernels for this GPU


def try_gpus(gpus: Sequence[Gpu], together: bool, seconds: float = _SECONDS) -> GpuProblem | None:
    """In a child process, once no other test holds them. With `together`, NCCL is tried across them."""
    with lease_gpus(gpus, len(gpus)):
        # CUDA shows a process only one MIG slice.
        for group in [gpus] if together else [[gpu] for gpu in gpus]:
            if problem := _try_in_a_child(group, seconds):
                return problem
    return None


def _try_in_a_child(gpus: Sequence[Gpu], seconds: float) -> GpuProblem | None:
    command = [sys.executable, "-m", __name__, str(len(gpus))]
    environ = {**os.environ, **visibility_variables(gpus)}
    try:
        trial = subprocess.run(command, env=environ, capture_output=True, text=True, errors="replace", timeout=seconds)
    except subprocess.TimeoutExpired:
        return GpuProblem(f"a small computation on the GPUs did not end within {seconds:g} s", mismatch=False)
    if trial.returncode == 0:
        return None
    lines = trial.stderr.splitlines()
    mismatches = [line for line in lines if _MISMATCH.search(line)]
    said = mismatches or [line for line in lines if "Error: " in line] or [f"status {trial.returncode}"]
    return GpuProblem(f"this torch cannot use the GPUs: {said[-1].strip()[:300]}", bool(mismatches))


def _compute(count: int) -> None:
    import torch

    totals = []
    for index in range(count):
        ones = torch.ones(1, 1, 4, 4, device=f"cuda:{index}")
        totals.append(torch.nn.functional.conv2d(ones @ ones + 1, ones))
    if count > 1:
        torch.cuda.nccl.all_reduce(totals)
    for total in totals:
        total.item()  # CUDA reports a failure only once it is waited for


if __name__ == "__main__":
    _compute(int(sys.argv[1]))
