"""For one torch and one library, the measured release that harms least, and the line that installs it."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from torchmatrix.matrix.known_issues import Harm
from torchmatrix.report.grids import Grid, Report
from torchmatrix.report.squares import Caveat, Mark, Square
from torchmatrix.results.record import Hardware


@dataclass(frozen=True)
class Candidate:
    square: Square
    mark: Mark
    caveats: tuple[Caveat, ...]

    @property
    def harms(self) -> tuple[int, ...]:
        """How many known issues of each harm it has, the worst first. A deliberate change harms nobody."""
        return tuple(sum(each.issue.harm is harm for each in self.caveats) for harm in Harm if harm is not Harm.CHANGED)


@dataclass(frozen=True)
class Answer:
    grid: Grid
    torch: str
    best: Candidate | None
    newest: Candidate | None  # of those that work, where that is not the best
    working: int
    broken: int
    unmeasured: int
    install: str

    @property
    def name(self) -> str:
        return f"{self.grid.library} {self.torch}"


def answers(report: Report) -> Iterator[Answer]:
    for grid in (grid for grid in report.grids if grid.library):
        yield from (answer(report, grid, torch) for torch in grid.torches)


def first_answer(report: Report) -> Answer | None:
    """What the page opens on: the first library that has a working release, with its newest such torch."""
    grids = [grid for grid in report.grids if grid.library]
    every = [answer(report, grid, torch) for grid in grids for torch in reversed(grid.torches)]
    return next((each for each in every if each.best), every[0] if every else None)


def answer(report: Report, grid: Grid, torch: str) -> Answer:
    squares = [row.squares[grid.torches.index(torch)] for row in grid.rows]
    measured = [each for each in map(_candidate, squares) if each]
    working = [each for each in measured if each.mark.grade.usable]
    # pip refuses a torch outside a release's declared range. The rows have the newest first, so that wins a tie.
    best = min(working, key=lambda each: (each.square.within_declared is False, each.harms), default=None)
    return Answer(
        grid,
        torch,
        best,
        working[0] if working and working[0] is not best else None,
        len(working),
        len(measured) - len(working),
        len(squares) - len(measured),
        _install(report, best.square) if best else "",
    )


def _candidate(square: Square) -> Candidate | None:
    """A real GPU's verdict speaks before the CPU's, and a simulated one never does."""
    decided = {mark.hardware: mark for mark in square.overall if mark.grade.decided}
    mark = next((decided[kind] for kind in (Hardware.GPU, Hardware.GPU_SHARED, Hardware.CPU) if kind in decided), None)
    return Candidate(square, mark, square.leading(mark.hardware).caveats) if mark else None


def _install(report: Report, square: Square) -> str:
    if square.within_declared is False or not square.is_well_formed:
        return ""
    pins = [f"{name}=={version}" for name, version in square.stack.items()]
    return shlex.join(["pip", "install", *pins, *report.matrix.extra_pins(square.stack)])
