"""The first thing that runs in a cell: it reports what is really there, imports it, and then starts pytest.

`python -m torchmatrix.plugin.cell ORDERS`, where ORDERS is a JSON file from the controller.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import json
import platform
import sys
import traceback
from pathlib import Path

import pytest
from packaging.requirements import InvalidRequirement, Requirement

from torchmatrix.inject.gpus import simulated_count
from torchmatrix.machine.blame import causes_of, import_blames_machine, with_cause
from torchmatrix.machine.hardware import find_gpus, simulated_gpus
from torchmatrix.plugin.gpu_trial import GpuProblem, try_gpus
from torchmatrix.plugin.recording import append_event
from torchmatrix.ranks.processes import die_with_parent, importing, skip_garbage_collection
from torchmatrix.results.quirks import QUIRKS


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
        probes={name: probe() for name, probe in QUIRKS.items()},
    )
    with importing():
        for module in (module for modules in orders["imports"].values() for module in modules):
            append_event(events, "importing", module=module)
            try:
                importlib.import_module(module)
            except (Exception, SystemExit) as error:
                _report_failed_import(events, module, error)
                return 1
    append_event(events, "imported")
    problem = _gpu_problem(orders["gpus"]) if orders["gpus"] else None
    if problem and not problem.mismatch:
        append_event(events, "machine-fault", reason=problem.message)
        return 1
    return pytest.main([*orders["pytest"], *([f"--tm-unusable-gpus={problem.message}"] if problem else [])])


def _report_failed_import(events: str, module: str, error: BaseException) -> None:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in frame.filename]
    places = "".join(f"\n  {frame.filename}:{frame.lineno} in {frame.name}" for frame in frames[-6:])
    said = [f"{type(each).__name__}: {each}" for each in causes_of(error)]
    machine = next(filter(import_blames_machine, said), "")
    reason = f"import {module}: {with_cause(said[0], machine)}{places}"
    append_event(events, "machine-fault" if machine else "import-failed", reason=reason)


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


def _gpu_problem(needed: int) -> GpuProblem | None:
    inventory = simulated_gpus(simulated_count()) if simulated_count() else find_gpus()
    if len(gpus := inventory.together(needed)) < needed:
        return GpuProblem(f"the run started with {needed} GPUs or more, and now has {inventory}", mismatch=False)
    return try_gpus(gpus, together=needed > 1)


if __name__ == "__main__":
    sys.exit(main())
elif __name__ == "__mp_main__":  # a rank that a library has spawned, through multiprocessing
    skip_garbage_collection()
