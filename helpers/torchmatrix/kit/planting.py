"""Planted faults: deliberate bugs in the library under test, which show that a scenario can fail.

A fault is a function that takes a MonkeyPatch, in faults.py or faults/ of a library's scenario folder, or of its folder
in the kit. A scenario names those that it must catch:

    @pytest.mark.catches("doubled-gradients")
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from torchmatrix.base import paths
from torchmatrix.base.errors import did_you_mean

Fault = Callable[[pytest.MonkeyPatch], None]
_KIT = Path(__file__).resolve().parent
_PLANTED = "TORCHMATRIX_PLANTED"
_faults: dict[str, dict[str, Fault]] = {}


def fault(plant: Fault) -> Fault:
    """Registers a fault under its function's name, with hyphens. Its docstring says what goes wrong."""
    file, name = Path(plant.__code__.co_filename).resolve(), plant.__name__.replace("_", "-")
    home = next((folder for folder in (_KIT, paths.scenarios()) if folder in file.parents), None)
    library = file.relative_to(home).parts[0] if home else plant.__module__.split(".")[2]
    known = _faults.setdefault(library, {}).setdefault(name, plant)
    if (known.__code__.co_firstlineno, Path(known.__code__.co_filename).resolve()) != (
        plant.__code__.co_firstlineno,
        file,
    ):
        raise ValueError(f"{library} has two faults named {name}")
    return plant


@functools.cache
def faults_of(library: str) -> dict[str, Fault]:
    """Those in the kit, and those in the library's scenario folder."""
    for module in sorted((_KIT / library).glob("faults/[!_]*.py")):
        importlib.import_module(f"{__package__}.{library}.faults.{module.stem}")
    folder = paths.scenarios() / library
    for file in sorted([*folder.glob("faults.py"), *folder.glob("faults/*.py")]):
        spec: Any = importlib.util.spec_from_file_location(f"{library}_faults_{file.stem}", file)
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    return _faults.setdefault(library, {})


def plant(library: str, name: str, patch: pytest.MonkeyPatch) -> None:
    faults = faults_of(library)
    if name not in faults:
        raise LookupError(f"{library} has no fault {name!r}. {did_you_mean(name, faults)}")
    faults[name](patch)
    patch.setenv(_PLANTED, f"{library}:{name}:{os.getpid()}")


def plant_as_in_parent() -> None:
    """For a fresh interpreter that a library's own launcher spawned, in which no fixture runs."""
    if planted := os.environ.get(_PLANTED):
        library, name, pid = planted.split(":")
        if int(pid) != os.getpid() and library not in _faults:  # a fork already has it
            plant(library, name, pytest.MonkeyPatch())


def wrap(patch: pytest.MonkeyPatch, owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Replaces a function or a method with `around(original, *its arguments)`."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments, **options: around(original, *arguments, **options))
