"""The data from which the site compares any two cells. There are too many pairs to write a page for each."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torchmatrix.base.wording import first_line
from torchmatrix.judge.verdicts import harm_of
from torchmatrix.matrix.known_issues import Harm, KnownIssue
from torchmatrix.report import trends
from torchmatrix.report.grids import Report, key_of
from torchmatrix.report.squares import Square, SquareRun
from torchmatrix.report.titles import title_of
from torchmatrix.results.drift import DRIFT_LIMIT, fingerprints_of, kind_of_machine
from torchmatrix.results.measurements import overhead_interval
from torchmatrix.results.record import Outcome, Scenario


class Sides:
    """Each scenario has a number, which all the sides share."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._numbers: dict[str, int] = {}
        self._portability = trends.portability(report)
        self._names = {key_of(square.stack, report.matrix): square.name for square in report.squares}

    def shared(self) -> dict[str, Any]:
        """Ask for it after the last side."""
        return {"titles": list(map(title_of, self._numbers)), "rounding": DRIFT_LIMIT}

    def of(self, square: Square) -> dict[str, Any]:
        """By hardware."""
        return {mark.hardware.value: self._side(square, square.leading(mark.hardware)) for mark in square.overall}

    def _side(self, square: Square, run: SquareRun) -> dict[str, Any]:
        counted, issues = run.counted(), run.judge.by_id
        measuring = [each for each in run.scenarios if each.measurements]
        whole_cell = run.finding().problems[0] if run.unusable else None
        return {
            "verdict": str(run.mark()),
            "unusable": whole_cell and _entry(whole_cell.title, whole_cell.harm, whole_cell.known_issue),
            "passed": [self._number(each) for each in counted if each.agreed],
            "unsupported": [self._number(each) for each in counted if each.outcome is Outcome.UNSUPPORTED],
            "wrong": {self._number(each): _fault(each, issues) for each in counted if each.against_the_versions},
            "machine": repr(kind_of_machine(run.result)),
            "weights": {title_of(id_): each for id_, each in fingerprints_of(measuring).items()},
            "overheads": {title_of(e.id): ends for e in measuring if (ends := overhead_interval(e.measurements))},
            "reads": self._reads(square, run),
        }

    def _reads(self, square: Square, run: SquareRun) -> dict[str, list[str]]:
        """By the name of the square that wrote the checkpoint."""
        reads: dict[str, list[str]] = {}
        for grid in (grid for grid in self._portability if grid.hardware is run.hardware):
            for (writer, reader), loading in grid.loadings.items():
                if self._names.get(reader) == square.name and writer in self._names:
                    said = ". ".join(filter(None, [loading.verdict, first_line(loading.reason)]))
                    reads.setdefault(self._names[writer], []).append(f"{title_of(grid.scenario)}: {said}")
        return reads

    def _number(self, scenario: Scenario) -> int:
        return self._numbers.setdefault(scenario.id, len(self._numbers))


def _fault(scenario: Scenario, issues: Mapping[str, KnownIssue]) -> dict[str, Any]:
    if scenario.outcome is Outcome.KNOWN_ISSUE and (issue := issues.get(scenario.known_issue)):
        return _entry(issue.title, issue.harm, issue.id)
    return _entry(first_line(scenario.reason) or scenario.outcome.value, harm_of([scenario]), "")


def _entry(title: str, harm: Harm, issue: str) -> dict[str, Any]:
    return {"title": title, "harm": harm.label, "rank": harm.rank, "issue": issue}
