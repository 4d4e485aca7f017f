"""`check --run`: measures a stack now."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.base.listener import Listener
from torchmatrix.environments.releases import releases_of
from torchmatrix.experiments.here import current_cell
from torchmatrix.experiments.keeping import keep
from torchmatrix.experiments.measuring import Measurer
from torchmatrix.experiments.request import Request
from torchmatrix.machine.target import Target
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.ranges import admits, as_specifier, is_exact
from torchmatrix.readers.stack import Stack
from torchmatrix.results.record import Result, Status
from torchmatrix.session.setup import Setup

_UNTIMED = ("-m", "not timing")
_OWN_PINS = "own-pins"


def measure_here(matrix: Matrix, target: Target, results: Path, listener: Listener) -> Result:
    cell = current_cell(matrix)
    measurer = Measurer(matrix, Request(Setup(target, here=True), pytest_args=_UNTIMED), listener)
    listener.note(f"Measuring {cell} in this environment, on {target}")
    return _kept(measurer.measure(cell), results, listener)


def measure_file(
    matrix: Matrix, stack: Stack, wanted: Mapping[str, str], target: Target, results: Path, listener: Listener
) -> Result:
    """In a new cell with the file's versions of the packages that matter, which no extra pin overrules.

    `wanted` gives torch and the libraries. For a range it takes the newest release.
    """
    if stack.doubts:
        raise BadInput(f"--run cannot rebuild this stack. {stack.doubts[0]} Run `torchmatrix check --run` in it.")
    measurer = Measurer(matrix, Request(Setup(target, extra_pins=False), pytest_args=_UNTIMED), listener)
    versions = {name: _release(matrix, name, each) for name, each in wanted.items()}
    cell = matrix.cell({**versions, **({"python": stack.python} if stack.python else {})})
    also = [f"{name}{as_specifier(each)}" for name, each in stack.found.items() if name not in ("python", *versions)]
    if stack.resolved:  # `pip freeze` and bug reports leave out packages such as setuptools
        also += [pin for pin in matrix.extra_pins(versions) if Requirement(pin).name not in stack.found]
    listener.note(f"Measuring {cell} in a new cell{' with ' if also else ''}{', '.join(also)}, on {target}")
    try:
        lock = measurer.session.resolver.lock_for(cell, also)
    except MachineFault as error:
        return Result(cell.versions, str(target), Status.ERROR, reason=str(error))
    result = measurer.measure(cell, lock=lock)
    return _kept(
        dataclasses.replace(result, variant=result.variant.replace("no-extra-pins", _OWN_PINS)), results, listener
    )


def _release(matrix: Matrix, name: str, wanted: str) -> str:
    if is_exact(wanted) and len(Version(wanted).release) > 2:
        return wanted
    compromised = matrix.distributions[name].compromised if name in matrix.distributions else ()
    releases = [r.version for r in releases_of(name) if not r.yanked and r.version not in compromised]
    fitting = [version for version in releases if admits(wanted, version) and not Version(version).is_prerelease]
    if not fitting:
        raise BadInput(f"The index has no release of {name}{as_specifier(wanted)}. Correct the version.")
    return fitting[-1]


def _kept(result: Result, results: Path, listener: Listener) -> Result:
    try:
        path = keep(result, results)
        listener.note(f"The result is in {path}" if path else "This run measured nothing, so the earlier result stays.")
    except OSError as error:
        listener.note(f"The result could not be kept in {results}: {error.strerror}.")
    return result
