"""The static site. Its first page holds only the grids: the rest is in script files, which file:// lets it load."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from markupsafe import Markup

from torchmatrix.catalogue.reach import load_reach
from torchmatrix.report import charts, trends
from torchmatrix.report.changes import swept_steps
from torchmatrix.report.commands import command_that_shows
from torchmatrix.report.details import Details
from torchmatrix.report.findings import coverage, findings
from torchmatrix.report.grids import Grid, Report
from torchmatrix.report.junit import junit_in_parts
from torchmatrix.report.markdown import markdown
from torchmatrix.report.pairs import Sides
from torchmatrix.report.pictures import badges, grid_picture
from torchmatrix.report.rendering import render
from torchmatrix.report.squares import Square
from torchmatrix.report.timelines import Sighting, Timelines
from torchmatrix.results.own_files import Maker, write_own_files

_STATIC = Path(__file__).parent / "static"
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_site(report: Report, folder: Path) -> None:
    """Replaces an earlier report in the folder, and touches no other file."""
    write_own_files(folder, dict(_files(report)))


def printable(text: str) -> str:
    """Without what neither UTF-8 nor XML can hold, though JSON can."""
    return _UNPRINTABLE.sub("\ufffd", text)


def _files(report: Report) -> Iterator[tuple[str, Maker]]:
    # A feature's name is text from a test, so its file is named by a number.
    views = {feature: f"features/{index}.js" for index, feature in enumerate(report.features)}
    details, sides = Details(report), Sides(report)
    yield _text("index.html", _index, report)
    for feature, name in views.items():
        yield _script(name, functools.partial(render, "grids.html", report=report, feature=feature))
    yield _script("answers.js", lambda: {f"{g.library} {t}": _answer(report, g, t) for g, t in _choices(report)})
    for square in report.squares:
        yield _script(f"cells/{square.name}.js", functools.partial(details.of, square))
    for square in report.measured:
        yield _script(f"sides/{square.name}.js", functools.partial(sides.of, square))
    yield _script("sides.js", sides.shared)
    yield from (_text(f"{page}.html", _page, report, page) for page in _PAGES)
    yield from (_text(file.name, file.read_text, "utf-8") for file in sorted(_STATIC.iterdir()))
    yield _text("cells.json", lambda: "[\n" + ",\n".join(map(json.dumps, _answers(report.squares))) + "\n]\n")
    yield _text("report.md", markdown, report)
    yield "junit.xml", lambda: junit_in_parts(report)
    yield _text("grid.svg", grid_picture, report)
    yield from (_text(f"badges/{name}", str, picture) for name, picture in badges(report))


def _choices(report: Report) -> list[tuple[Grid, str]]:
    return [(grid, torch) for grid in report.grids if grid.library for torch in reversed(grid.torches)]


def _answer(report: Report, grid: Grid, torch: str) -> str:
    return render("answer.html", report=report, grid=grid, torch=torch, recommended=report.recommended(grid, torch))


def _index(report: Report) -> str:
    """It opens on the first library that has a working release, with its newest such torch."""
    choices = _choices(report)
    working = (each for each in choices if (found := report.recommended(*each)) and not found.answer.problems)
    choice = next(working, choices[0] if choices else None)
    question = {"choice": choice, "answer": choice and Markup(_answer(report, *choice))}
    return render(
        "index.html", report=report, feature="", coverage=coverage(report), findings=findings(report), **question
    )


_PAGES: dict[str, Callable[[Report], dict[str, Any]]] = {
    "issues": lambda report: {
        "timelines": Timelines(report),
        "Sighting": Sighting,
        "surveyed": load_reach().projects,
        "command_that_shows": command_that_shows,
    },
    "compare": lambda report: {},
    "changes": lambda report: {"steps": swept_steps(report)},
    "overhead": lambda report: {"plots": list(map(charts.overhead_chart, trends.overheads(report)))},
    "drift": lambda report: {"plots": list(map(charts.drift_chart, trends.drifts(report)))},
    "portability": lambda report: {"grids": trends.portability(report), "symbols": trends.PORTABILITY_SYMBOLS},
}


def _page(report: Report, page: str) -> str:
    return render(f"{page}.html", report=report, **_PAGES[page](report))


def _answers(squares: Iterable[Square]) -> list[dict[str, object]]:
    """For each cell and kind of hardware with a result. A run outside the matrix's own environment has no entry."""
    runs = (run for square in squares for run in square.runs if not run.result.departures)
    return [
        {
            "versions": run.measured.latest.versions,
            "hardware": run.hardware,
            "verdict": answer.verdict,
            "basis": answer.basis,
            "problems": [flaw.name for flaw in answer.problems],
            "caveats": [flaw.name for flaw in answer.caveats],
        }
        for run in runs
        for answer in [run.answer()]
    ]


def _text(name: str, make: Callable[..., str], *arguments: Any) -> tuple[str, Maker]:
    return name, lambda: [printable(make(*arguments))]


def _script(name: str, make: Callable[[], object]) -> tuple[str, Maker]:
    """JSON's escapes leave only printable ASCII."""
    return name, lambda: [f"torchmatrixLoaded({json.dumps(name)}, ", json.dumps(make(), separators=(",", ":")), ");\n"]
