"""The grid of a user's project: its own tests, in each cell that `torchmatrix test` ran them in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torchmatrix.matrix.ranges import admits
from torchmatrix.report.squares import Grade, version_order
from torchmatrix.results.merging import Measured, merge_results
from torchmatrix.results.record import Hardware, Outcome, Result, Scenario


@dataclass(frozen=True)
class ProjectSquare:
    measured: Measured

    @property
    def result(self) -> Result:
        return self.measured.latest

    @property
    def reds(self) -> list[Scenario]:
        return [each for each in self.measured.scenarios if each.outcome.red]

    @property
    def passed(self) -> int:
        return sum(each.outcome is Outcome.PASSED for each in self.measured.scenarios)

    @property
    def count(self) -> str:
        return f"{self.passed}/{sum(each.outcome.ran for each in self.measured.scenarios)}"

    @property
    def grade(self) -> Grade:
        if self.result.status.unusable or any(each.outcome.went_wrong for each in self.reds):
            return Grade.BROKEN
        if self.reds or self.result.met_errors:
            return Grade.UNKNOWN
        return Grade.WORKS if self.passed else Grade.UNTESTED

    @property
    def declared(self) -> bool:
        stack = self.result.stack
        return all(admits(wanted, stack[name]) for name, wanted in self.result.declared.items() if name in stack)

    @property
    def row(self) -> str:
        return (
            ", ".join(f"{name} {version}" for name, version in self.result.stack.items() if name != "torch")
            or "torch alone"
        )


@dataclass(frozen=True)
class ProjectGrid:
    name: str
    squares: Sequence[ProjectSquare]

    @property
    def torches(self) -> list[str]:
        return sorted({square.result.stack["torch"] for square in self.squares}, key=version_order)

    @property
    def rows(self) -> dict[str, list[list[ProjectSquare]]]:
        """For each set of libraries and each torch, a square for each kind of hardware."""
        return {
            row: [
                [s for s in self.squares if s.row == row and s.result.stack["torch"] == torch] for torch in self.torches
            ]
            for row in dict.fromkeys(square.row for square in self.squares)
        }

    def on(self, hardware: Hardware) -> list[ProjectSquare]:
        return [square for square in self.squares if square.measured.hardware is hardware]

    def summary(self, hardware: Hardware) -> str:
        squares = self.on(hardware)
        partial = " (partial)" if any(square.measured.partial for square in squares) else ""
        return f"{sum(square.grade is Grade.WORKS for square in squares)} of {len(squares)} cells pass{partial}"


def project_grids(results: Iterable[Result]) -> tuple[ProjectGrid, ...]:
    squares: dict[str, list[ProjectSquare]] = {}
    for measured in merge_results(result for result in results if result.subject):
        squares.setdefault(measured.latest.subject, []).append(ProjectSquare(measured))
    return tuple(ProjectGrid(name, own) for name, own in sorted(squares.items()))
