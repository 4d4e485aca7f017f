"""The commands that a square offers: to install its environment, and to repeat its run."""

from __future__ import annotations

import functools
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.version import InvalidVersion

from torchmatrix.base.errors import BadInput
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import KnownIssue
from torchmatrix.matrix.repeat import repeat_command
from torchmatrix.matrix.selectors import selectors_for
from torchmatrix.report.grids import Report
from torchmatrix.report.squares import PLAIN, Square, SquareRun
from torchmatrix.results.record import Hardware, Result, Status

_INSTALL = "cell/bin/pip install --no-deps --require-hashes"
_catalogue = functools.cache(load_catalogue)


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
        selectors, repeat = selectors_for(matrix, dict(result.versions)), _for_readers(repeat_command(matrix, result))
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
    note = ""
    if _catalogue().needs_an_old_pip(cell.stack):
        lines += ["cell/bin/pip install 'pip<24.1'"]
        note = "Today's pip and uv refuse this release's metadata, so only an older pip or a lock installs it. "
    if built := matrix.built_in_cell(cell):  # their builds import torch
        lines += [f"grep -Ev {shlex.quote('^(' + '|'.join(built) + ')==')} lock.txt > first.txt"]
        lines += [f"{_INSTALL} -r first.txt", f"{_INSTALL} --no-build-isolation -r lock.txt"]
    else:
        lines += [f"{_INSTALL} -r lock.txt"]
    if not current_lock:
        note += "The matrix has no lock for this cell, so its dependencies are resolved afresh."
    elif result.lock and result.lock != current_lock:
        note += "The lock has changed since this run, so some dependencies will differ."
    return Commands(repeat, "\n".join(lines), note.strip())


def command_that_shows(report: Report, issue: KnownIssue, meetings: Sequence[tuple[Square, SquareRun]]) -> str:
    """One scenario that meets the issue, in the newest cell that did, or else in one that is in its range."""
    matrix = report.matrix
    for square, run in sorted(meetings, key=lambda pair: pair[1].hardware is Hardware.CPU)[::-1]:
        scenarios = next(flaw.scenarios for flaw in run.cell.flaws if flaw.known_issue == issue.id)
        shown = sorted(scenarios, key=lambda id_: not issue.covers(id_))[:1]
        if repeat := commands_for(matrix, replace(run.result, selection=tuple(shown)), square.lock).repeat:
            return repeat
    cell = next((cell for cell in reversed(matrix.locked_cells) if issue.affects(matrix, cell.versions)), None)
    modules = tuple(id_.partition("::")[0] for id_ in issue.scenarios or () if "*" not in id_.partition("::")[0])
    target = "gpu-2" if issue.device == "gpu" else "cpu-8"
    return (
        commands_for(matrix, Result(cell.versions, target, Status.RAN, selection=modules[:1]), "").repeat
        if cell
        else ""
    )


def _for_readers(command: str) -> str:
    return command.replace("torchmatrix run cpu-8 ", "torchmatrix run cpu ")
