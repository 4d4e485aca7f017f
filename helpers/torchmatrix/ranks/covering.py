"""Adds the lines that ran in ranks to the coverage that the starting process measures, if it measures any."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

_OPTIONS = ("branch", "source", "source_pkgs", "include", "omit", "relative_files", "plugins", "cover_pylib", "context")


def _running() -> Any:
    coverage = sys.modules.get("coverage")
    return coverage.Coverage.current() if coverage else None


def coverage_options() -> dict[str, Any]:
    """What a rank needs to measure as this process does. Empty where it does not measure."""
    running = _running()
    return {name: running.get_option(f"run:{name}") for name in _OPTIONS} if running else {}


def start_measuring(options: Mapping[str, Any], root: Path, file: Path) -> Callable[[], None]:
    """In a rank. Paths in the options are relative to `root`. Returns the function that stops and saves."""
    import coverage

    measuring = coverage.Coverage(data_file=str(file), config_file=False)
    for name, value in options.items():
        measuring.set_option(f"run:{name}", value)
    here = Path.cwd()
    os.chdir(root)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        measuring.start()
    os.chdir(here)

    def save() -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that one rank never imported a module says nothing of the run
            measuring.save()

    return save


def take_in(file: Path) -> None:
    """In the starting process."""
    if file.is_file() and (running := _running()):
        import coverage

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            running.get_data().update(coverage.CoverageData(str(file)))
