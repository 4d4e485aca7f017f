"""The command that repeats a result."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.selectors import selectors_for
from torchmatrix.results.record import CONTRIBUTED, Result

_OPTIONS = {
    "here": "--here",
    "shared-gpus": "--share-gpus",
    "simulated-gpus": "--simulate-gpus",
    "no-extra-pins": "--no-extra-pins",
    "own-pins": "--no-extra-pins",
}


def repeat_command(matrix: Matrix, result: Result, scenario: str = "", nox: bool = False, torch_build: str = "") -> str:
    """For the whole cell, or for one scenario of it. Results do not record a `torch_build` that is a path or URL."""
    variants = [part for part in result.variant.split("_") if part not in ("", CONTRIBUTED)]
    options = [_OPTIONS.get(variant, f"--torch-build={torch_build or variant}") for variant in variants]
    selectors = [] if "here" in variants else selectors_for(matrix, dict(result.versions))
    start = ["nox", "-s", result.target, "--"] if nox else ["torchmatrix", "run", result.target]
    chosen = [scenario, *_settings(result.selection)] if ".py" in scenario else result.selection
    return shlex.join([*start, *selectors, *options, *chosen])


def _settings(selection: Sequence[str]) -> list[str]:
    """The arguments that change how a scenario runs, without those that only choose scenarios."""
    kept = [word for before, word in zip(["", *selection], selection) if "-k" not in (before, word)]
    return [word for word in kept if not re.match(r"[\w-]+/|-k", word)]
