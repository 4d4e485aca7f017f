"""The first thing that runs in a cell: it reports what is really there, imports it, and then starts pytest.

`python -m torchmatrix.plugin.cell ORDERS`, where ORDERS is a JSON file from the controller.
"""

from __future__ import annotations

import gc
import importlib
import importlib.metadata
import json
import platform
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
from packaging.requirements import InvalidRequirement, Requirement

from torchmatrix.plugin.recording import append_event
from torchmatrix.ranks.processes import die_with_parent, skip_garbage_collection

_TRY_CUDA = "import torch; (torch.ones(1, device='cuda') + 1).item()"


def main() -> int:
    die_with_parent()
    orders = json.loads(Path(sys.argv[1]).read_text())
    events = orders["events"]
    append_event(
        events,
        "installed",
        versions={"python": platform.python_version(), **_versions(list(orders["imports"]))},
        packages=_versions(orders["packages"]),
        declared={name: _declared_torch(name) for name in _versions(list(orders["imports"])) if name != "torch"},
    )
    gc.disable()  # imports make many objects, and next to no garbage
    for module in (module for modules in orders["imports"].values() for module in modules):
        append_event(events, "importing", module=module)
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            frames = [
                frame for frame in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in frame.filename
            ]
            places = "".join(f"\n  {frame.filename}:{frame.lineno} in {frame.name}" for frame in frames[-6:])
            append_event(events, "import-failed", reason=f"import {module}: {type(error).__name__}: {error}{places}")
            return 1
    gc.freeze()
    gc.enable()
    append_event(events, "imported")
    problem = _why_cuda_fails() if orders["gpu"] else ""
    return pytest.main([*orders["pytest"], *([f"--tm-unusable-gpus={problem}"] if problem else [])])


def _versions(names: list[str]) -> dict[str, str]:
    found = {name: next(iter(importlib.metadata.distributions(name=name)), None) for name in names}
    return {name: distribution.version for name, distribution in found.items() if distribution}


def _declared_torch(name: str) -> str:
    for text in importlib.metadata.requires(name) or ():
        try:
            requirement = Requirement(text.replace(".*", "") if ">=" in text else text)
        except InvalidRequirement:
            continue
        if requirement.name == "torch" and "extra" not in str(requirement.marker):
            return ",".join(sorted(map(str, requirement.specifier)))
    return ""


def _why_cuda_fails() -> str:
    """A driver too old for this torch, or a GPU too new for it, is the machine's lack. Asked in a child process."""
    trial = subprocess.run([sys.executable, "-c", _TRY_CUDA], capture_output=True, text=True, errors="replace")
    if trial.returncode == 0:
        return ""
    said = [line for line in trial.stderr.splitlines() if "Error: " in line] or [f"status {trial.returncode}"]
    return f"this torch cannot use the GPUs: {said[-1][:300]}"


if __name__ == "__main__":
    sys.exit(main())
elif __name__ == "__mp_main__":  # a rank that a library has spawned, through multiprocessing
    skip_garbage_collection()
