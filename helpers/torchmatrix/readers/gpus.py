"""The GPU and the driver that a report, an error or the output of nvidia-smi shows."""

from __future__ import annotations

import dataclasses
import re

from torchmatrix.catalogue.builds import UsersGpu, capability_of, with_driver

_CARD = re.compile(
    r"\bGPU ?\d+ ?: ?([^\n(]{2,60})"  # torch's report, and nvidia-smi -L
    r"|^\W*\| +\d+ +([^\n|]{2,40}?) +(?:On|Off) *\|"  # nvidia-smi's table
    r"|^[ \t]*[*-] +((?:NVIDIA|Tesla|Quadro|GeForce) [^\n]{2,60})"  # Lightning's report
    r"|\bCUDA capability (sm_\d+) is not compatible|which is of (?:cuda|compute) capability (?:\(CC\) )?(\d+\.\d)",
    re.MULTILINE | re.IGNORECASE,
)
_DRIVER = re.compile(r"driver version ?: ?(\d{3}(?:\.\d+){0,2})\b", re.IGNORECASE)
_DRIVERS_CUDA = re.compile(r"driver on your system is too old \(found version (\d\d?)0(\d)0\)")
_DRIVER_WORKS = re.compile(r"is cuda available ?: ?true", re.IGNORECASE)  # perhaps through NVIDIA's cuda-compat


def gpu_in(text: str) -> UsersGpu | None:
    """Of several GPUs the newest, since another may only drive a screen."""
    names = {" ".join(next(filter(None, found.groups())).split()) for found in _CARD.finditer(text)}
    capability, name = max(((capability_of(name), name) for name in names), default=(0, ""))
    gpu = with_driver(name, capability, driver[1] if (driver := _DRIVER.search(text)) else "")
    if refusal := _DRIVERS_CUDA.search(text):
        words = gpu.driver or f"a driver for CUDA {refusal[1]}.{refusal[2]}"
        return dataclasses.replace(gpu, driver=words, newest_cuda=int(refusal[1]))
    if _DRIVER_WORKS.search(text):
        gpu = dataclasses.replace(gpu, driver="", newest_cuda=0)
    return gpu if gpu.name or gpu.driver else None
