"""For a known issue, the releases that have it: where that was measured, and where only its range says so."""

from __future__ import annotations

import enum
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.matrix.known_issues import KnownIssue
from torchmatrix.matrix.ranges import series
from torchmatrix.report.grids import Report
from torchmatrix.report.squares import SquareRun, version_order
from torchmatrix.results.record import Hardware, Outcome


class Sighting(enum.Enum):
    MET = ("✕", "a run met it")
    SIMULATED = ("◇", "met only on simulated GPUs, and on no real one")
    EXPECTED = ("?", "in its range, and not met by a run")
    ABSENT = ("✓", "its scenario ran, and passed")
    UNTESTED = ("·", "outside its range, and not run")

    def __init__(self, symbol: str, label: str) -> None:
        self.symbol, self.label = symbol, label


@dataclass(frozen=True)
class Timeline:
    package: str
    releases: Sequence[tuple[str, Sighting]]  # the oldest first

    @property
    def spans(self) -> list[tuple[str, Sighting]]:
        """Releases of one series that follow each other and agree are one entry, such as "2.0.0 to 2.0.7"."""
        groups = itertools.groupby(self.releases, lambda pair: (series(pair[0]), pair[1]))
        spans = [([version for version, _ in own], sighting) for (_, sighting), own in groups]
        return [(" to ".join(dict.fromkeys([own[0], own[-1]])), sighting) for own, sighting in spans]


class Timelines:
    def __init__(self, report: Report) -> None:
        self._matrix, self._library = report.matrix, report.library_of
        self._met: dict[tuple[str, str, str], set[Hardware]] = defaultdict(set)  # by issue, package and version
        self._passed: dict[tuple[str, str, str], set[str]] = defaultdict(set)  # by package, version and device
        releases: dict[str, set[str]] = defaultdict(set)
        for square in (square for square in report.squares if square.is_well_formed):
            own = [(self._library(name), version) for name, version in square.stack.items()]
            for name, version in own:
                releases[name].add(version)
            for run in square.runs:
                self._note(run, own)
        self.releases = {name: sorted(versions, key=version_order) for name, versions in releases.items()}
        self._every_pass = set().union(*self._passed.values())

    def of(self, issue: KnownIssue) -> list[Timeline]:
        """One for each package whose version decides, or else for each that it names."""
        named = [name for name in self.releases if name in self.libraries_of(issue)]
        deciding = [name for name in named if any(self._range(each, name) for each in issue.when)]
        covered = {id_ for id_ in self._every_pass if issue.covers(id_)}
        return [
            Timeline(name, [(each, self._sighting(issue, covered, name, each)) for each in self.releases[name]])
            for name in deciding or named
        ]

    def libraries_of(self, issue: KnownIssue) -> list[str]:
        return [*map(self._library, issue.packages)]

    def having(self, issue: KnownIssue, timelines: Sequence[Timeline]) -> list[str]:
        """The releases that have the issue, or may: those of its timelines that were met or are in its range."""
        absent, lines = (Sighting.ABSENT, Sighting.UNTESTED), {each.package: each.releases for each in timelines}
        seen = [f"{name}-{v}" for name, releases in lines.items() for v, sighting in releases if sighting not in absent]
        any_of = {*self.libraries_of(issue)} - lines.keys()  # the issue names it, with no range
        return seen + [f"{name}-{version}" for name in sorted(any_of) for version in self.releases.get(name, ())]

    def _sighting(self, issue: KnownIssue, covered: set[str], name: str, version: str) -> Sighting:
        if hardware := self._met.get((issue.id, name, version)):
            return Sighting.SIMULATED if hardware == {Hardware.GPU_SIMULATED} else Sighting.MET
        own = ({key: wanted for key, wanted in each.items() if self._library(key) == name} for each in issue.when)
        if any(each and self._matrix.holds(each, dict.fromkeys(each, version)) for each in own):
            return Sighting.EXPECTED
        devices = [issue.device] if issue.device else ["cpu", "gpu"]
        passed = any(not covered.isdisjoint(self._passed[name, version, device]) for device in devices)
        return Sighting.ABSENT if passed else Sighting.UNTESTED

    def _note(self, run: SquareRun, releases: Sequence[tuple[str, str]]) -> None:
        passed = [each.id for each in run.cell.counted if each.outcome is Outcome.PASSED]
        for name, version in releases:
            self._passed[name, version, run.result.target[:3]].update(passed)
            for flaw in run.cell.flaws:
                self._met[flaw.known_issue, name, version].add(run.hardware)

    def _range(self, condition: Mapping[str, object], name: str) -> str:
        return "".join(str(wanted) for key, wanted in condition.items() if self._library(key) == name)
