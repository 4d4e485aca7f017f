"""Builds the native part of the simulated GPUs on first use, and keeps it."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torchmatrix.base.errors import MachineFault, MissingHardware
from torchmatrix.inject.gpus import DRIVER, NVML

_SOURCES = Path(__file__).parent / "native"
_LIBRARIES = {DRIVER: ("runtime.c", "limits.c", "nccl.c", "links.c", "reduce.c"), NVML: ("nvml.c",)}


class NoCompiler(MachineFault):
    """No C compiler on this machine could build the native part."""


def native_part(cache: Path, compilers: Sequence[Sequence[str]] | None = None) -> Path:
    """The folder with the built libraries, below `cache`. The first of `compilers` that works builds them."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise MissingHardware("Simulated GPUs need Linux on x86_64. Run on the CPU instead.")
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCES.glob("*.[ch]")))
    folder = cache / "simulated-gpus" / hashlib.sha256(sources + repr(platform.libc_ver()).encode()).hexdigest()[:16]
    if all((folder / name).is_file() and (folder / name).stat().st_size for name in _LIBRARIES):
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    complaint = "none was found"
    for compiler in _installed_compilers() if compilers is None else compilers:
        try:
            _build(compiler, folder)
            return folder
        except subprocess.CalledProcessError as error:
            complaint = f"{shlex.join(compiler)} failed: {error.stderr.strip()[-300:]}"
    raise NoCompiler(f"Simulated GPUs need a C compiler once, and {complaint}. Install gcc, or `pip install ziglang`.")


def _installed_compilers() -> list[list[str]]:
    commands = [shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]]
    zig = [[sys.executable, "-m", "ziglang", "cc"]] if importlib.util.find_spec("ziglang") else []
    return [*(command for command in commands if command and shutil.which(command[0])), *zig]


def _build(compiler: Sequence[str], folder: Path) -> None:
    """Each library appears whole or not at all, so runs that build at the same time do not disturb each other."""
    with tempfile.TemporaryDirectory(dir=folder) as work:
        for name, sources in _LIBRARIES.items():
            options = ["-std=gnu11", "-O2", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", f"{work}/{name}"]
            subprocess.run(
                [*compiler, *options, *(str(_SOURCES / source) for source in sources), "-lpthread", "-lm", "-ldl"],
                env={**os.environ, "ZIG_GLOBAL_CACHE_DIR": work, "ZIG_LOCAL_CACHE_DIR": work},
                check=True,
                capture_output=True,
                text=True,
                errors="replace",
            )
            os.replace(f"{work}/{name}", folder / name)
