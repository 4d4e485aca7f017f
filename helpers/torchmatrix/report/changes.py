"""The page of what generated programs found."""

from __future__ import annotations

from dataclasses import dataclass

from packaging.version import Version

from torchmatrix.advice.changes import Change, changes_in, step_of
from torchmatrix.base.wording import count, label
from torchmatrix.report.grids import Report
from torchmatrix.results.changes import SUFFIX, Sweep


@dataclass(frozen=True)
class SweptStep:
    anchor: str
    title: str
    summary: str
    changes: list[Change]


def swept_steps(report: Report) -> list[SweptStep]:
    """By library, with the newest release first."""

    def order(sweep: Sweep) -> tuple[str, Version, bool]:
        name, version = list(sweep.new.items())[min(1, len(sweep.new) - 1)]
        return report.library_of(name), Version(version), not sweep.old

    return [_step(report, each) for each in sorted(report.sweeps, key=order, reverse=True)]


def _step(report: Report, sweep: Sweep) -> SweptStep:
    changes = changes_in(report.matrix, report.adviser.archive.issues, sweep)
    answered, refused, left = (
        sum(getattr(each, key) for each in sweep.coverage) for key in ("programs", "no_answer", "not_shrunk")
    )
    summary = (
        f"{count(len(changes), 'change' if sweep.old else 'broken rule')} in {count(answered, 'program')}, "
        f"on {sweep.date}. {refused} more gave no answer{f', and {left} differ and were not shrunk' if left else ''}."
    )
    title = step_of(sweep.old, sweep.new) if sweep.old else f"{label(sweep.new)}, against itself"
    return SweptStep(sweep.file_name.removesuffix(SUFFIX), title, summary, changes)
