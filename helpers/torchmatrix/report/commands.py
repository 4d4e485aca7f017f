"""The commands that a square offers: to install its environment, and to repeat its run."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass

from packaging.version import InvalidVersion

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.repeat import repeat_command
from torchmatrix.matrix.selectors import selectors_for
from torchmatrix.report.squares import PLAIN
from torchmatrix.results.record import Result, Status

_INSTALL = "cell/bin/pip install --no-deps --require-hashes"


@dataclass(frozen=True)
class Commands:
    repeat: str = ""
    install: str = ""
    note: str = ""  # how far the commands fall short of the recorded environment


def commands_for(matrix: Matrix, result: Result, current_lock: str) -> Commands:
    if unknown := sorted(result.stack.keys() - {"torch", *matrix.distributions}):
        return Commands(note=f"The matrix has no library {unknown[0]}. Add it to matrix.toml to repeat this run.")
    python = ".".join(result.versions.get("python", "").split(".")[:2])
    try:
        cell = matrix.cell({**result.stack, "python": python})
        selectors, repeat = selectors_for(matrix, dict(result.versions)), repeat_command(matrix, result)
    except (BadInput, InvalidVersion) as error:
        return Commands(note=f"No command can repeat this run: {error}")
    variants = result.departures - {PLAIN}
    if variants:
        return Commands(
            repeat, note="It ran in the user's own environment or torch build, which no lock here describes."
        )
    if result.status is Status.UNINSTALLABLE or not re.fullmatch(r"\d+\.\d+", cell.python):
        return Commands(repeat)
    venv = f"python{cell.python} -m venv cell"
    if PLAIN in result.variant:
        pins = shlex.join(f"{name}=={version}" for name, version in cell.stack.items())
        return Commands(repeat, f"{venv}\ncell/bin/pip install {pins}", "A plain install takes today's dependencies.")
    lines = [f"torchmatrix lock --export {shlex.join(selectors)} > lock.txt", venv]
    if built := matrix.built_in_cell(cell):  # their builds import torch
        lines += [f"grep -Ev {shlex.quote('^(' + '|'.join(built) + ')==')} lock.txt > first.txt"]
        lines += [f"{_INSTALL} -r first.txt", f"{_INSTALL} --no-build-isolation -r lock.txt"]
    else:
        lines += [f"{_INSTALL} -r lock.txt"]
    note = ""
    if not current_lock:
        note = "The matrix has no lock for this cell, so its dependencies are resolved afresh."
    elif result.lock and result.lock != current_lock:
        note = "The lock has changed since this run, so some dependencies will differ."
    return Commands(repeat, "\n".join(lines), note)
