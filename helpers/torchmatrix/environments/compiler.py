"""The native part of the simulated GPUs, on a machine that may have no compiler."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from torchmatrix.environments.cache import Cache
from torchmatrix.environments.installer import run_uv
from torchmatrix.inject.gpus.building import NoCompiler, native_part


def simulated_gpu_libraries(cache: Cache, say: Callable[[str], None], may_download: bool) -> Path:
    """Without a compiler, ziglang is fetched for this one build, and then removed: it takes 400 MB."""
    try:
        return native_part(cache.data)
    except NoCompiler:
        if not may_download:
            raise
    say("installing ziglang, to build the simulated GPUs once")
    with tempfile.TemporaryDirectory(dir=cache.folder("simulated-gpus")) as work:
        run_uv(["pip", "install", f"--python={sys.executable}", "--target", work, "ziglang"], Path(work, "downloads"))
        return native_part(cache.data, [[f"{work}/ziglang/zig", "cc"]])
