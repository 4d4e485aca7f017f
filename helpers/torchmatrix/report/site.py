"""The static site. Its first page holds only the grids: the rest is in script files, which file:// lets it load."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path

from torchmatrix.errors import BadInput
from torchmatrix.report import charts, trends
from torchmatrix.report.commands import commands_for
from torchmatrix.report.findings import coverage, findings
from torchmatrix.report.grids import Report
from torchmatrix.report.junit import junit
from torchmatrix.report.markdown import markdown
from torchmatrix.report.pictures import badges, grid_picture
from torchmatrix.report.rendering import render
from torchmatrix.report.squares import Square
from torchmatrix.results.files import write_atomically
from torchmatrix.results.record import Result, Status

_STATIC = Path(__file__).parent / "static"
_WRITTEN = ".torchmatrix-files"  # lets the next report tell its own files from the user's
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_site(report: Report, folder: Path) -> None:
    """Replaces an earlier report in the folder, and touches no other file."""
    files = dict(_files(report))
    record = folder / _WRITTEN
    earlier = set(record.read_text(encoding="utf-8", errors="replace").splitlines()) if record.is_file() else set()
    if taken := [name for name in files if name not in earlier and (folder / name).exists()]:
        raise BadInput(f"{folder / taken[0]} is not from an earlier report. Move it, or choose another --out.")
    write_atomically(record, "\n".join(sorted({*earlier, *files})))
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(printable(text), encoding="utf-8")
    for name in earlier - files.keys():
        if re.fullmatch(r"(cells|features|badges)/[\w.-]+\.(js|svg)", name):
            (folder / name).unlink(missing_ok=True)
    write_atomically(record, "\n".join(sorted(files)))


def printable(text: str) -> str:
    """Without what neither UTF-8 nor XML can hold, though JSON can."""
    return _UNPRINTABLE.sub("\ufffd", text)


def _files(report: Report) -> Iterator[tuple[str, str]]:
    # A feature's name is text from a test, so its file is named by a number.
    views = {feature: f"features/{index}.js" for index, feature in enumerate(report.features)}
    summary = {"coverage": coverage(report), "findings": findings(report)}
    yield "index.html", render("index.html", report=report, feature="", views=views, **summary)
    for feature, name in views.items():
        yield name, _script(name, render("grids.html", report=report, feature=feature))
    for square in report.squares:
        yield (name := f"cells/{square.name}.js"), _script(name, _detail(report, square))
    overheads, drifts = (
        map(charts.overhead_chart, trends.overheads(report)),
        map(charts.drift_chart, trends.drifts(report)),
    )
    yield "overhead.html", render("overhead.html", report=report, plots=list(overheads))
    yield "drift.html", render("drift.html", report=report, plots=list(drifts))
    grids, symbols = trends.portability(report), trends.PORTABILITY_SYMBOLS
    yield "portability.html", render("portability.html", report=report, grids=grids, symbols=symbols)
    yield "issues.html", render("issues.html", report=report)
    yield from ((name, (_STATIC / name).read_text(encoding="utf-8")) for name in ("report.css", "report.js"))
    yield "cells.json", json.dumps(_verdicts(report), indent=1) + "\n"
    yield "report.md", markdown(report)
    yield "junit.xml", junit(report)
    yield "grid.svg", grid_picture(report)
    yield from ((f"badges/{name}", picture) for name, picture in badges(report))


def _verdicts(report: Report) -> list[dict[str, object]]:
    """For each cell and kind of hardware with a result. A run outside the matrix's own environment has no entry."""
    runs = (run for square in report.squares for run in square.runs if not run.result.departures)
    return [
        {"versions": run.measured.latest.versions, "hardware": run.hardware, "verdict": run.finding().verdict}
        for run in runs
    ]


def _detail(report: Report, square: Square) -> str:
    results = [run.result for run in square.runs] or [Result(square.stack, "cpu-2", Status.RAN)]
    commands = [commands_for(report.matrix, result, square.lock) for result in results]
    pins = report.matrix.pins_for(square.stack) if commands[0].repeat else []
    return render("square.html", square=square, offered=commands, pins=pins, features=report.features)


def _script(name: str, fragment: str) -> str:
    return f"torchmatrixLoaded({json.dumps(name)}, {json.dumps(printable(fragment))});\n"
