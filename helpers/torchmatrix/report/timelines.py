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
from torchmatrix.report.squares import Square, SquareRun, version_order


class Sighting(enum.Enum):
    MET = ("✕", "a run met it")
    EXPECTED = ("?", "in its range, and not met by a run")
    ABSENT = ("✓", "its scenario ran, and passed")
    UNTESTED = ("·", "outside its range, and not run")

    def __init__(self, symbol: str, label: str) -> None:
        self.symbol, self.label = symbol, label


@dataclass(frozen=True)
class Timeline:
    package: str  # its title
    releases: Sequence[tuple[str, Sighting]]  # the oldest first

    @property
    def spans(self) -> list[tuple[str, Sighting]]:
        """Releases of one series that follow each other and agree are one entry, such as "2.0.0 to 2.0.7"."""
        groups = itertools.groupby(self.releases, lambda pair: (series(pair[0]), pair[1]))
        spans = [([version for version, _ in own], sighting) for (_, sighting), own in groups]
        return [(" to ".join(dict.fromkeys([own[0], own[-1]])), sighting) for own, sighting in spans]


class Timelines:
    def __init__(self, report: Report) -> None:
        self._matrix = report.matrix
        self._releases: dict[str, set[str]] = defaultdict(set)
        self._met: dict[str, set[tuple[str, str]]] = defaultdict(set)  # by issue
        self._passed: dict[tuple[str, str, str], set[str]] = defaultdict(set)  # by package, version and device
        for square in (square for square in report.squares if square.is_well_formed):
            releases = self._releases_of(square)
            for name, version in releases:
                self._releases[name].add(version)
            for run in square.runs:
                self._note(run, releases)
        self._every_pass = set().union(*self._passed.values())

    def of(self, issue: KnownIssue) -> list[Timeline]:
        """One for each package whose version decides, or else for each that it names."""
        named = [name for name in self._releases if any(name in map(self._library, each) for each in issue.when)]
        deciding = [name for name in named if any(self._range(each, name) for each in issue.when)]
        covered = {id_ for id_ in self._every_pass if issue.covers(id_)}
        return [
            Timeline(
                self._matrix.title_of(name),
                [
                    (each, self._sighting(issue, covered, name, each))
                    for each in sorted(self._releases[name], key=version_order)
                ],
            )
            for name in deciding or named
        ]

    def _sighting(self, issue: KnownIssue, covered: set[str], name: str, version: str) -> Sighting:
        if (name, version) in self._met[issue.id]:
            return Sighting.MET
        own = ({key: wanted for key, wanted in each.items() if self._library(key) == name} for each in issue.when)
        if any(each and self._matrix.holds(each, dict.fromkeys(each, version)) for each in own):
            return Sighting.EXPECTED
        devices = [issue.device] if issue.device else ["cpu", "gpu"]
        passed = any(not covered.isdisjoint(self._passed[name, version, device]) for device in devices)
        return Sighting.ABSENT if passed else Sighting.UNTESTED

    def _note(self, run: SquareRun, releases: Sequence[tuple[str, str]]) -> None:
        for id_ in run.issue_ids:
            self._met[id_].update(releases)
        passed = [each.id for each in run.counted() if each.agreed]
        for name, version in releases:
            self._passed[name, version, run.result.target[:3]].update(passed)

    def _releases_of(self, square: Square) -> list[tuple[str, str]]:
        return [(self._library(name), version) for name, version in square.stack.items()]

    def _library(self, distribution: str) -> str:
        library = self._matrix.distributions.get(distribution)
        return library.name if library else distribution

    def _range(self, condition: Mapping[str, object], name: str) -> str:
        return "".join(str(wanted) for key, wanted in condition.items() if self._library(key) == name)
