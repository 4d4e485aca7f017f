"""What this machine has. GPUs are listed by nvidia-smi, so that asking never starts CUDA in the caller."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SIMULATED = "Simulated GPU"
_ASK_THE_DRIVER = """
import ctypes, uuid
cuda, count, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
name = ctypes.create_string_buffer(16)
cuda.cuInit(0), cuda.cuDeviceGetCount(ctypes.byref(count))
for place in range(count.value):
    cuda.cuDeviceGet(ctypes.byref(device), place), cuda.cuDeviceGetUuid(name, device)
    print(f"GPU-{uuid.UUID(bytes=name.raw)}")
"""


@dataclass(frozen=True)
class Gpu:
    index: str  # in PCI order, as nvidia-smi counts; for a MIG slice, its UUID
    uuid: str
    name: str
    driver: str
    capability: tuple[int, ...]  # empty where the driver is too old to tell
    mig: bool = False  # a MIG slice, or a GPU that is split into them

    @property
    def has_bf16(self) -> bool:
        """Native support. torch's own check also counts emulation."""
        return self.capability >= (8, 0)


@dataclass(frozen=True)
class GpuInventory:
    gpus: tuple[Gpu, ...]
    note: str = ""  # why there are none, or fewer than the machine holds

    def together(self, count: int) -> tuple[Gpu, ...]:
        """Those from which one test can take `count`. NCCL does not run on MIG slices, so they serve only alone."""
        return self.gpus if count <= 1 else tuple(gpu for gpu in self.gpus if not gpu.mig)

    def __str__(self) -> str:
        found = f"{len(self.gpus)} GPU{'' if len(self.gpus) == 1 else 's'}"
        details = [*sorted({gpu.name for gpu in self.gpus}), *filter(None, [self.note])]
        return f"{found} ({'; '.join(details)})" if details else found


def find_gpus() -> GpuInventory:
    """The GPUs that CUDA would show to this process."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return GpuInventory((), "nvidia-smi is not on PATH")
    try:
        # Drivers before 510 do not know compute_cap, and those before 450 have no MIG.
        for newer in (",mig.mode.current,compute_cap", ",mig.mode.current", ""):
            if not (answer := _query(program, f"index,uuid,name,driver_version{newer}")).returncode:
                break
    except (OSError, subprocess.TimeoutExpired) as error:
        return GpuInventory((), f"nvidia-smi did not answer: {error}")
    if answer.returncode:
        said = (answer.stdout + answer.stderr).strip().partition("\n")[0]
        return GpuInventory((), f"nvidia-smi failed: {said}")
    installed = _in_cudas_order(_parse(answer.stdout))
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = installed if setting is None else visible_gpus(installed, setting)
    hidden = len(installed) - len(visible)
    notes = [f"CUDA_VISIBLE_DEVICES hides {hidden}"] if hidden > 0 else []
    notes += ["NCCL does not run on MIG slices, so each serves one rank alone"] if any(g.mig for g in visible) else []
    return GpuInventory(tuple(visible), "; ".join(notes))


def make_gpu_devices() -> None:
    """CUDA's first use after a boot makes them, with privileges that an isolated command has given up."""
    if shutil.which("nvidia-smi") and not os.path.exists("/dev/nvidia-uvm"):
        _ask_the_driver()


def simulated_gpus(count: int) -> GpuInventory:
    """As the native part of the simulation describes them."""
    return GpuInventory(tuple(Gpu(str(n), f"simulated-{n}", SIMULATED, "simulated", (8, 0)) for n in range(count)))


def visibility_variables(gpus: Sequence[Gpu]) -> dict[str, str]:
    """They show a process just these GPUs: by index, because older torch cannot count those given by UUID."""
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(gpu.index for gpu in gpus)}


def visible_gpus(installed: Sequence[Gpu], setting: str) -> list[Gpu]:
    """Reads CUDA_VISIBLE_DEVICES as CUDA does: places in this list or UUID prefixes, up to the first invalid entry."""
    visible: list[Gpu] = []
    for entry in map(str.strip, setting.split(",")):
        if entry.startswith("MIG-") and installed:
            host = installed[0]
            matches = [Gpu(entry, entry, f"{host.name} MIG", host.driver, host.capability, mig=True)]
        else:
            matches = [
                gpu
                for place, gpu in enumerate(installed)
                if entry == str(place) or (entry[:4] == "GPU-" and gpu.uuid.startswith(entry))
            ]
        if len(matches) != 1:
            break
        if matches[0] in visible:
            return []
        visible += matches
    return visible


def cpu_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = re.match(r"(\d+) (\d+)", _read("/sys/fs/cgroup/cpu.max"))
    return max(1, min(cores, int(quota[1]) // int(quota[2]))) if quota else cores


def describe(gpus: Sequence[Gpu]) -> dict[str, Any]:
    """The hardware as a result file records it, with nothing that identifies the machine."""
    cpuinfo = _read("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)$", cpuinfo, re.MULTILINE)
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": model[1].strip() if model else platform.machine(),
        # torch picks its kernels by these, so they decide which machines can agree bitwise.
        "vector": next((flag for flag in ("avx512f", "avx2", "sve", "asimd") if f" {flag}" in cpuinfo), ""),
        "cores": cpu_cores(),
        "gpus": [gpu.name for gpu in gpus],
        "driver": gpus[0].driver if gpus else "",
    }


def _in_cudas_order(installed: list[Gpu]) -> list[Gpu]:
    """nvidia-smi counts in PCI order, and CUDA by default puts the fastest first, by a rule that is its own.

    So among mixed GPUs the driver is asked. Where it does not answer, the newest architecture counts as the fastest.
    """
    if os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({gpu.name for gpu in installed}) < 2:
        return installed
    said = _ask_the_driver()
    by_age = sorted(installed, key=lambda gpu: gpu.capability, reverse=True)
    return sorted(by_age, key=lambda gpu: said.index(gpu.uuid) if gpu.uuid in said else len(said))


def _ask_the_driver() -> str:
    """Each GPU's UUID, in CUDA's order."""
    environ = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    with contextlib.suppress(subprocess.TimeoutExpired):
        command = [sys.executable, "-I", "-c", _ASK_THE_DRIVER]
        return subprocess.run(command, env=environ, capture_output=True, text=True, timeout=60).stdout
    return ""


def _query(program: str, fields: str) -> subprocess.CompletedProcess[str]:
    command = [program, f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30)


def _parse(table: str) -> list[Gpu]:
    rows = [[field.strip() for field in line.split(",")] for line in table.splitlines()]
    return [
        Gpu(row[0], row[1], row[2], row[3], tuple(map(int, re.findall(r"\d+", "".join(row[4:])))), "Enabled" in row[4:])
        for row in rows
        if len(row) >= 4 and row[0].isdigit()
    ]


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
