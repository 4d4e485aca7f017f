"""Notes what a test asked of the simulated GPUs that only real ones can do. Such a test is `needs-hardware`.

An exception would not be enough: a library may catch it, and CUDA code does not check every launch of a kernel.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NoReturn

NOTES = "TORCHMATRIX_SIMULATED_LIMITS"  # a file, to which all the processes of one test append; the native part too
# These fail in code of their own, before they reach the native part.
_COMPILED_FOR_A_GPU = {
    "Triton": re.compile(r"site-packages/triton/|libcuda\.so cannot found|Cannot find a working triton"),
    "a compiled CUDA extension": re.compile(r"torch/utils/cpp_extension\.py:\d+"),
}


def beyond_the_simulation(what: str) -> NoReturn:
    if notes := os.environ.get(NOTES):
        with open(notes, "a", encoding="utf-8") as file:
            file.write(f"{what}\n")
    raise NotImplementedError(f"torchmatrix's simulated GPUs cannot run {what}. It needs a real GPU.")


def limit_met(notes: Path, traceback: str) -> str:
    """The first thing that a test needed a real GPU for. Empty if there was none."""
    noted = notes.read_text(encoding="utf-8").splitlines() if notes.exists() else []
    return next(iter([*noted, *(what for what, sign in _COMPILED_FOR_A_GPU.items() if sign.search(traceback))]), "")
