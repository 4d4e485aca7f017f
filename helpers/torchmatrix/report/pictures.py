"""SVG pictures: the whole grid, and badges."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

from torchmatrix.base.wording import count
from torchmatrix.report.findings import torch_spans
from torchmatrix.report.grids import Report
from torchmatrix.report.rendering import render
from torchmatrix.report.squares import Flag, Grade, Square
from torchmatrix.results.record import Evidence, Hardware, Outcome

_GREEN, _OLIVE, _AMBER, _RED, _GREY = "#1a7f37", "#5c7a12", "#9a6700", "#cf222e", "#6e7781"


def grid_picture(report: Report) -> str:
    """A panel for each kind of hardware, with all libraries under one row of torches."""
    marks = [mark for grid in report.grids for square in grid.squares for mark in square.overall]
    notes = [(flag.symbol, flag.label) for flag in Flag if any(flag in mark.flags for mark in marks)]
    if any(Evidence.CPU_STAND_IN in mark.evidence for mark in marks):
        notes.append(("", "On CPU, CUDA-only code ran with a stand-in."))
    if any(mark.silent for mark in marks):
        notes.append(("◕ 7", "caveats with silently wrong results"))
    panels = report.hardware or [Hardware.CPU]
    return render("grid.svg", report=report, torches=report.torches, panels=panels, notes=notes)


def badges(report: Report) -> Iterator[tuple[str, str]]:
    """File names and pictures. Each badge names its hardware, and is there, as untested, before any result is."""
    for hardware in dict.fromkeys([Hardware.CPU, Hardware.GPU, *report.hardware]):
        yield _badge("torchmatrix", "torchmatrix", hardware, report.squares)
        for grid in report.grids:
            yield _badge(grid.library or "torch", grid.title, hardware, grid.squares)
            for row in grid.rows if grid.library else ():
                spans = torch_spans(row, hardware, lambda mark: mark.grade.usable)
                yield _badge(f"{row.library}-{row.version}", row.label, hardware, row.squares, spans)
    for project, hardware in itertools.product(report.projects, Hardware):
        if grades := {square.grade for square in project.on(hardware)}:
            colours = {frozenset([Grade.WORKS]): _GREEN, frozenset([Grade.UNTESTED]): _GREY}
            colour = _RED if Grade.BROKEN in grades else colours.get(frozenset(grades), _AMBER)
            yield _picture(f"project-{project.name}", project.name, hardware, project.summary(hardware), colour)


def _badge(name: str, title: str, hardware: Hardware, squares: Sequence[Square], spans: str = "") -> tuple[str, str]:
    own = [mark for square in squares for mark in square.overall if mark.hardware is hardware]
    marks = [mark for mark in own if mark.measured]
    usable = [mark for mark in marks if mark.grade.usable]
    errors = sum(mark.stopped is Outcome.ERROR for mark in own)
    clean = all(mark.grade is Grade.WORKS for mark in usable)
    message = f"torch {spans}" if spans else f"{len(usable)} of {len(marks)} cells work" if marks else "untested"
    if not marks:
        colour = _GREY
    elif all(mark.grade is Grade.BROKEN for mark in marks):
        colour = _RED
    elif errors or (usable != marks and not spans):
        colour = _AMBER
    else:
        colour = _GREEN if clean else _OLIVE
    notes = {
        "known issues": not clean,
        "partial": any(Flag.PARTIAL in mark.flags for mark in marks),
        "contributed": any(Flag.CONTRIBUTED in mark.flags for mark in marks),
        "stand-ins": any(Evidence.CPU_STAND_IN in mark.evidence for mark in marks),
        count(errors, "error"): bool(errors),
    }
    if said := ", ".join(note for note, holds in notes.items() if holds):
        message += f" ({said})"
    return _picture(name, title, hardware, message, colour)


def _picture(name: str, title: str, hardware: Hardware, message: str, colour: str) -> tuple[str, str]:
    picture = render("badge.svg", label=f"{title} on {hardware.label}", message=message, colour=colour)
    return f"{re.sub(r'[^A-Za-z0-9._-]', '-', name)[:150]}-{hardware.value}.svg", picture
