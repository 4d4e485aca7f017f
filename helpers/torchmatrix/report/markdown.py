"""The report as Markdown, small enough for a job summary, and the part of the README that is generated."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from torchmatrix.base.errors import BadInput
from torchmatrix.report.findings import findings
from torchmatrix.report.grids import Grid, Report
from torchmatrix.report.projects import ProjectGrid
from torchmatrix.report.squares import Flag, Grade, Square
from torchmatrix.results.record import Outcome, Status

START, END = "<!-- findings -->", "<!-- /findings -->"
MOST_BYTES = 1_000_000  # GitHub drops a job summary above 1 MiB
_MOST_FAILURES = 100
_RED = {outcome for outcome in Outcome if outcome.red}


def markdown(report: Report) -> str:
    key = [*(f"{grade.symbol} {grade.label}" for grade in Grade), *(f"{flag.symbol} {flag.label}" for flag in Flag)]
    lines = ["# Which versions work together", "", *(f"- {escape(line)}" for line in findings(report)), ""]
    lines += [escape(f"{'; '.join(key)}. Counts are passed/ran. SI: some ran with a stand-in for CUDA."), ""]
    failures = list(_failures(report))
    if failures:
        lines += ["## Red outcomes", "", *_table(["cell", "target", "scenario", "outcome"], failures[:_MOST_FAILURES])]
        lines += [f"And {len(failures) - _MOST_FAILURES} more.", ""] if len(failures) > _MOST_FAILURES else []
    for project in report.projects:
        lines += _project(project)
    for grid in () if report.only_projects else report.grids:
        lines += _grid(grid)
    for patches in report.patch_grids:
        rows = [[str(square), _marks(square)] for line in patches.lines for square in reversed(line.squares)]
        lines += [f"## Every release of {escape(patches.distribution)}", "", *_table(["cell", "verdict"], rows)]
    if report.others and not report.only_projects:
        rows = [[str(square), _marks(square)] for square in report.others]
        lines += ["## Other cells", "", *_table(["cell", "verdict"], rows)]
    if report.contributed:
        rows = [
            [str(square), run.result.gpus_and_driver, run.result.date[:10], run.mark().in_words]
            for square, run in report.contributed
        ]
        lines += ["## Contributed results", "", *_table(["cell", "GPUs", "date", "verdict"], rows)]
    if met := [(flaw, {square for square, _ in meetings}) for flaw, meetings in report.issues if meetings]:
        rows = [[flaw.title, flaw.harm.label, str(len(squares)), flaw.workaround] for flaw, squares in met]
        lines += ["## Known issues", "", *_table(["known issue", "harm", "cells", "workaround"], rows)]
    whole = "\n".join(lines).encode()
    if len(whole) <= MOST_BYTES:
        return whole.decode()
    return whole[:MOST_BYTES].rpartition(b"\n")[0].decode() + "\n\nCut short here. The site has the rest.\n"


def with_findings(readme: str, report: Report, picture: str) -> str:
    before, start, rest = readme.partition(START)
    _, end, after = rest.partition(END)
    if not start or not end:
        raise BadInput(f"README.md has no place for the findings. Add a line {START}, and then a line {END}.")
    image = f"![The verdict for each version of each library, against each version of torch]({picture})"
    lines = [START, image, "", *(f"- {escape(line)}" for line in findings(report)), END]
    return before + ("\r\n" if "\r\n" in readme else "\n").join(lines) + after


def escape(text: str) -> str:
    """One line, in which nothing is markup, a link or a mention."""
    line = " ".join("".join(character if character.isprintable() else " " for character in text).split())
    return re.sub(r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", line)


def _grid(grid: Grid) -> list[str]:
    """With torch down the side: a page of Markdown is too narrow for a column for each."""
    head = [f"{row.label} ({row.declares})" if row.declares else row.label for row in grid.rows]
    rows = [[torch, *(_marks(row.squares[index]) for row in grid.rows)] for index, torch in enumerate(grid.torches)]
    return [f"## {escape(grid.title)}", "", *_table(["torch", *head], reversed(rows))]


def _project(project: ProjectGrid) -> list[str]:
    rows = (
        [each.result.label, each.measured.hardware.label, f"{each.grade.symbol} {each.grade.label}", each.count]
        for each in project.squares
    )
    return [f"## {escape(project.name)}", "", *_table(["cell", "hardware", "its own tests", "passed"], rows)]


def _marks(square: Square) -> str:
    words = (
        f"{mark.grade.symbol}{''.join(flag.symbol for flag in mark.flags)} {mark.count} {mark.ran_on}"
        for mark in square.overall
    )
    return "; ".join(words) or Grade.UNTESTED.symbol


def _failures(report: Report) -> Iterator[list[str]]:
    for cell, measured in report.measurements:
        latest = measured.latest
        where = [cell, f"{latest.target} {latest.variant}"]
        if latest.status is not Status.RAN and not latest.known_issue:
            yield [*where, "the whole cell", f"{latest.status.label}: {latest.reason[:200]}"]
        for scenario in () if latest.status.unusable else (each for each in measured.scenarios if each.outcome in _RED):
            flaky = " (flaky)" if scenario.id in measured.flaky else ""
            yield [*where, scenario.id[:200], f"{scenario.outcome}{flaky}: {scenario.reason[:200]}"]


def _table(head: list[str], rows: Iterable[list[str]]) -> list[str]:
    return [*(f"| {' | '.join(map(escape, row))} |" for row in (head, ["---"] * len(head), *rows)), ""]
