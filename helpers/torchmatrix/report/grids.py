"""Lays the results out over the matrix: a grid for each library, with torch along the top."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.answer import Answer, Question
from torchmatrix.advice.archive import Archive
from torchmatrix.advice.recommend import Recommendation, recommend
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.verdicts import Flaw, ranked
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import KnownIssue
from torchmatrix.matrix.locks import LockFolder
from torchmatrix.report.patches import PatchGrid, patch_grids_of
from torchmatrix.report.projects import ProjectGrid, project_grids
from torchmatrix.report.squares import Square, SquareRun, torch_range, version_order
from torchmatrix.results.changes import Sweep
from torchmatrix.results.merging import Measured, oldest_first
from torchmatrix.results.record import Hardware, Result

Key = tuple[tuple[str, str], ...]

_MOST_LISTED = 20_000  # scenarios. A report with more names only those that went wrong unexplained
_FEATURES = {"ddp": "DDP", "fsdp": "FSDP", "zero": "ZeRO", "pipeline": "pipeline", "checkpoints": "checkpoints"}
_FEATURE_WORDS = {**{name: name for name in _FEATURES}, "pipe": "pipeline", "checkpoint": "checkpoints"}


@dataclass(frozen=True)
class Row:
    library: str  # empty for torch alone
    title: str  # the library's
    version: str
    squares: tuple[Square, ...]

    @property
    def label(self) -> str:
        return f"{self.title} {self.version}" if self.library else "torch alone"

    @property
    def declares(self) -> str:
        ranges = (square.declared[self.library] for square in self.squares if self.library in square.declared)
        return next(map(torch_range, ranges), "")


@dataclass(frozen=True)
class Grid:
    library: str
    title: str
    torches: tuple[str, ...]
    rows: tuple[Row, ...]  # the newest leads

    @cached_property
    def squares(self) -> list[Square]:
        return [square for row in self.rows for square in row.squares]

    @cached_property
    def most_silent(self) -> int:
        return max((mark.silent for square in self.squares for mark in square.overall), default=0)

    @cached_property
    def features(self) -> set[str]:
        return {feature for square in self.squares for run in square.runs for feature in run.cell.by_feature}


@dataclass(frozen=True)
class Report:
    adviser: Adviser  # with the question that `check` and `recommend` ask by default
    results: tuple[Result, ...]  # oldest first, with those that a later run has replaced
    grids: tuple[Grid, ...]
    others: tuple[Square, ...]  # the cells that fit no grid, such as those with several libraries
    projects: tuple[ProjectGrid, ...] = ()
    patch_grids: tuple[PatchGrid, ...] = ()
    sweeps: tuple[Sweep, ...] = ()

    @property
    def matrix(self) -> Matrix:
        return self.adviser.matrix

    @cached_property
    def is_large(self) -> bool:
        return sum(len(result.scenarios) for result in self.results) > _MOST_LISTED

    @cached_property
    def squares(self) -> list[Square]:
        """Each once, though a patch release may be on a grid too."""
        laid_out = [*(grid.squares for grid in self.grids), *(patches.squares for patches in self.patch_grids)]
        return list({id(square): square for square in itertools.chain(*laid_out, self.others)}.values())

    @property
    def torches(self) -> list[str]:
        return sorted({torch for grid in self.grids for torch in grid.torches}, key=version_order)

    @cached_property
    def measured(self) -> list[Square]:
        return [square for square in self.squares if any(mark.measured for mark in square.overall)]

    @cached_property
    def contributed(self) -> list[tuple[Square, SquareRun]]:
        """The newest leads."""
        runs = [(square, run) for square in self.squares for run in square.runs if run.result.is_contributed]
        return sorted(runs, key=lambda pair: pair[1].result.date, reverse=True)

    @cached_property
    def hardware(self) -> list[Hardware]:
        """The kinds on which something was measured."""
        found = {mark.hardware for square in self.measured for mark in square.overall if mark.measured}
        return [hardware for hardware in Hardware if hardware in found]

    @cached_property
    def features(self) -> dict[str, str]:
        """With their titles. The main ones lead."""
        found = {feature for square in self.squares for run in square.runs for feature in run.cell.by_feature}
        return {**_FEATURES, **{feature: feature.replace("-", " ") for feature in sorted(found - {*_FEATURES, ""})}}

    @cached_property
    def recorded(self) -> Mapping[str, KnownIssue]:
        """Each known issue of the scenario folder in use, and each other that a run met."""
        judge = self.adviser.archive.judge
        met = (judge.by_id[id_] for id_ in self._meetings if id_ in judge.by_id)
        return {issue.id: issue for issue in (*judge.issues, *met)}

    @cached_property
    def issues(self) -> list[tuple[Flaw, list[tuple[Square, SquareRun]]]]:
        """Those, in the order of any list of caveats, each with the runs that met it."""
        return [
            (flaw, self._meetings.get(flaw.known_issue, [])) for flaw in ranked(map(Flaw.of, self.recorded.values()))
        ]

    @cached_property
    def _meetings(self) -> Mapping[str, list[tuple[Square, SquareRun]]]:
        met: dict[str, list[tuple[Square, SquareRun]]] = {}
        for square in sorted(self.squares, key=lambda each: [*map(version_order, [*each.stack.values()][::-1])]):
            for run in square.runs:
                for flaw in run.cell.flaws:
                    met.setdefault(flaw.known_issue, []).append((square, run))
        return met

    def library_of(self, name: str) -> str:
        return self.matrix.library_of(name)

    def recommended(self, grid: Grid, torch: str) -> Recommendation | None:
        """What `torchmatrix recommend` gives for this torch and the grid's library."""
        archive = self.adviser.archive
        if grid.library not in self.matrix.distributions or torch not in archive.measured_versions("torch"):
            return None
        return recommend(self.adviser, {"torch": [torch], grid.library: archive.measured_versions(grid.library)})

    @property
    def measurements(self) -> list[tuple[str, Measured]]:
        """Each with the name of its cell."""
        ours = [(str(square), run.measured) for square in self.squares for run in square.runs]
        theirs = ((project.name, square) for project in self.projects for square in project.squares)
        return [*ours, *((f"{name} with {square.result.label}", square.measured) for name, square in theirs)]

    @property
    def only_projects(self) -> bool:
        return bool(self.projects) and not self.results

    @property
    def date(self) -> str:
        return self.results[-1].date[:10] if self.results else ""


def build_report(results: Iterable[Result], judge: Judge, sweeps: Iterable[Sweep] = ()) -> Report:
    matrix = judge.matrix
    results = list(results)
    ours = (result for result in results if not result.has_changed_rules and not result.subject)
    ordered = oldest_first(_with_features(judge.apply(result)) for result in ours)
    archive = Archive.of(judge, ordered)
    runs = _runs(archive, ordered)
    declared, locks = _from_locks(matrix)
    for result in ordered:
        declared.update({(name, result.stack.get(name, "")): wanted for name, wanted in result.declared.items()})

    @cache
    def square(key: Key) -> Square:
        ranges = {name: declared[name, version] for name, version in key[1:] if (name, version) in declared}
        return Square(dict(key), ranges, tuple(runs.get(key, ())), locks.get(key, ""))

    extra = {key_of(matrix.cell(stack).stack, matrix) for stack in matrix.extra_cells}
    patches = [key_of(cell.stack, matrix) for cell in matrix.patch_cells]
    ours_too = (key for key, own in runs.items() if not all(run.result.is_contributed for run in own))
    on_grids = [key for key in ours_too if len(key) <= 2 and key not in extra and key not in patches]
    listed = {name: library.versions for name, library in matrix.libraries.items()}
    grids = []
    for library in dict.fromkeys([*listed, *sorted(key[1][0] for key in on_grids if key[1:]), ""]):
        stacks = [dict(key) for key in on_grids if (key[1][0] if key[1:] else "") == library]
        torches = sorted({*matrix.torch, *(stack["torch"] for stack in stacks)}, key=version_order)
        versions = {*listed.get(library, ()), *(stack[library] for stack in stacks)} if library else {""}
        rows = [
            Row(
                library,
                matrix.title_of(library),
                version,
                tuple(square((("torch", torch), *partner)) for torch in torches),
            )
            for version in sorted(versions, key=version_order, reverse=True)
            for partner in [[(library, version)] if library else []]
        ]
        grids.append(Grid(library, matrix.title_of(library) or "torch alone", tuple(torches), tuple(rows)))
    placed = {tuple(each.stack.items()) for grid in grids for each in grid.squares}
    patched = {key[1][0] for key in patches if key in runs and key not in placed}
    patch_grids = tuple(patch_grids_of(square(key) for key in patches if key[1][0] in patched))
    others = sorted(
        {*extra, *runs} - placed - {key for key in patches if key[1][0] in patched},
        key=lambda key: (version_order(key[0][1]), key),
    )
    projects = project_grids(results)
    rest = tuple(map(square, others))
    return Report(
        Adviser(archive, Question()), tuple(ordered), tuple(grids), rest, projects, patch_grids, tuple(sweeps)
    )


def key_of(stack: Mapping[str, str], matrix: Matrix) -> Key:
    """torch, then the matrix's libraries in its order, then any others."""
    names = dict.fromkeys(["torch", *matrix.distributions, *sorted(stack)])
    return tuple((name, stack[name]) for name in names if name in stack)


def _runs(archive: Archive, results: Sequence[Result]) -> dict[Key, list[SquareRun]]:
    matrix = archive.matrix
    pythons = {key_of(cell.stack, matrix): cell.python for cell in matrix.locked_cells}
    cells = dict.fromkeys(cell for result in results for cell in archive.cells(result.stack))
    advisers = cache(
        lambda hardware, feature: Adviser(archive, Question((feature,) * bool(feature), False, (hardware,)))
    )

    def ask(cell: Examination, feature: str) -> Answer:
        return advisers(cell.measured.hardware, feature).answer_for(cell)

    def suite_of(cell: Examination) -> frozenset[str]:
        return frozenset(matrix.library_of(name) for name in cell.result.stack)

    by_size = sorted(cells, key=lambda cell: (not cell.result.is_contributed, len(cell.measured.scenarios)))
    sizes = {suite_of(cell): len(cell.measured.scenarios) for cell in by_size}
    runs: dict[Key, list[SquareRun]] = {}
    for cell in cells:
        runs.setdefault(key_of(cell.result.stack, matrix), []).append(SquareRun(cell, ask, sizes[suite_of(cell)]))

    def distance(run: SquareRun, python: str) -> tuple[bool, ...]:
        """From a whole run of the matrix's own cell."""
        variant = bool(run.result.departures)
        other_python = not f"{run.result.versions.get('python')}.".startswith(f"{python}.")
        empty = not (run.cell.overall.ran or run.cell.unusable)
        return run.plain, empty, run.measured.partial, run.result.is_contributed, variant, other_python

    return {key: sorted(own, key=lambda run: distance(run, pythons.get(key, ""))) for key, own in runs.items()}


def _from_locks(matrix: Matrix) -> tuple[dict[tuple[str, str], str], dict[Key, str]]:
    """What each release declares, and each cell's digest."""
    folder = LockFolder(matrix.folder / "locks")
    declared, digests = {}, {}
    for cell in matrix.locked_cells:
        if lock := folder.read(cell.name):
            declared.update({(name, cell.stack.get(name, "")): wanted for name, wanted in lock.declared.items()})
            digests[key_of(cell.stack, matrix)] = lock.digest
    return declared, digests


def _with_features(result: Result) -> Result:
    """A file need not record features. Its scenarios then have those that their modules' names spell out."""
    if any(scenario.features for scenario in result.scenarios):
        return result
    scenarios = []
    for scenario in result.scenarios:
        words = re.findall(r"[a-z]+", scenario.id.partition("::")[0])
        features = tuple(sorted({_FEATURE_WORDS[word] for word in words if word in _FEATURE_WORDS}))
        scenarios.append(dataclasses.replace(scenario, features=features))
    return dataclasses.replace(result, scenarios=tuple(scenarios))
