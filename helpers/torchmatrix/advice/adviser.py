"""Finds the results that speak for a stack of exact versions, and joins them into one assessment."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from packaging.requirements import Requirement
from packaging.version import Version

from torchmatrix.advice.archive import Archive, Key, key_of
from torchmatrix.judge.verdicts import Finding, Problem, State, Verdict, from_issue
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES, KnownIssue
from torchmatrix.matrix.ranges import admits, is_exact, series
from torchmatrix.results.merging import Measured, is_from_the_future, merge_results, supersedes
from torchmatrix.results.record import Hardware, Result, Status, Word
from torchmatrix.wording import label

ABSENT = "0"  # the version that known issues give a package that is not installed


class Basis(Word):
    """In order of strength."""

    EXACT = "exact"
    NEIGHBOUR = "neighbour"  # another release of the same series, or the same release under the library's other name
    UNTESTED = "untested"


@dataclass(frozen=True)
class Question:
    features: tuple[str, ...] = ()
    strict: bool = False  # each known issue that is not intended decides
    gpu: bool = False  # only results from GPUs count
    python: str = ""
    packages: Mapping[str, str] = field(default_factory=dict)  # the user's versions or ranges of other packages


@dataclass(frozen=True)
class Part:
    asked: Mapping[str, str]
    basis: Basis
    findings: tuple[Finding, ...] = ()  # from the published results and from the user's own; the one that decides leads

    @property
    def finding(self) -> Finding | None:
        return self.findings[0] if self.findings else None

    @property
    def indicated(self) -> Verdict:
        return self.finding.verdict if self.finding else Verdict.UNKNOWN


@dataclass(frozen=True)
class Assessment:
    stack: Mapping[str, str]
    parts: tuple[Part, ...]  # the whole stack if it was measured, and otherwise torch with each library
    recorded: tuple[Problem, ...]  # known issues that hold for this stack, and that its parts could not show
    missing: Mapping[str, State]  # the named features that ran in no part

    @property
    def basis(self) -> Basis:
        return max((part.basis for part in self.parts), key=list(Basis).index)

    @property
    def problems(self) -> list[Problem]:
        measured = [problem for part in self.parts for finding in part.findings for problem in finding.problems]
        lacking = [name for name, state in self.missing.items() if state is State.UNSUPPORTED]
        return [*measured, *self.recorded, *(Problem(f"These versions lack {n}", True, features=(n,)) for n in lacking)]

    def verdict(self, neighbours: bool) -> Verdict:
        """A neighbour's result decides only with `neighbours`."""
        trusted = [
            part.indicated if neighbours or part.basis is Basis.EXACT else Verdict.UNKNOWN for part in self.parts
        ]
        lacks = State.UNSUPPORTED in self.missing.values() and Verdict.UNKNOWN not in trusted
        if Verdict.BROKEN in trusted or lacks or any(problem.decides for problem in self.recorded):
            return Verdict.BROKEN
        return Verdict.UNKNOWN if Verdict.UNKNOWN in trusted or self.missing else Verdict.WORKS

    @property
    def doubts(self) -> list[str]:
        found = [(part.finding.measured.latest.label, part.finding.doubt) for part in self.parts if part.finding]
        doubts = [f"{cell}: {doubt}." for cell, doubt in found if doubt]
        doubts += [f"{label(part.asked)} has not been measured." for part in self.parts if not part.finding]
        untested = [name for name, state in self.missing.items() if state is State.UNTESTED]
        return doubts or [f"No scenario of {name} has run on these versions." for name in untested]


class Adviser:
    def __init__(self, archive: Archive, question: Question) -> None:
        self.matrix, self.archive, self.question = archive.judge.matrix, archive, question
        self.issues = {issue.id: issue for issue in archive.judge.issues}
        self._parts: dict[Key, Part] = {}

    def without_packages(self) -> Adviser:
        """For stacks that are yet to be installed, with whatever extra pins they need."""
        return Adviser(self.archive, dataclasses.replace(self.question, packages={}))

    def assess(self, stack: Mapping[str, str], fresh: Result | None = None) -> Assessment:
        """`fresh` is a result of this very stack, which takes the place of all others."""
        if fresh:
            parts = [Part(stack, Basis.EXACT, (self.examine(Measured((fresh,))),))]
        else:
            parts = [self.part(pair) for pair in pairs_of(stack)]
            whole = self.part(stack)
            if whole.finding and not whole.finding.doubt and (whole.basis is Basis.EXACT or _none_exact(parts)):
                parts = [whole]
        if any(not _states(parts, name) for name in self.question.features) and len(stack) > 1 and not fresh:
            alone = self.part({"torch": stack["torch"]})  # for a feature of torch's own
            if any(_states([alone], name) and not _states(parts, name) for name in self.question.features):
                parts.append(alone)
        missing = {
            name: State.UNSUPPORTED if states == {State.UNSUPPORTED} else State.UNTESTED
            for name in self.question.features
            if (states := _states(parts, name)) <= {State.UNSUPPORTED, State.UNTESTED}
        }
        return Assessment(stack, tuple(parts), () if fresh else self._recorded(stack, parts), missing)

    def part(self, stack: Mapping[str, str]) -> Part:
        if (key := key_of(stack)) not in self._parts:
            self._parts[key] = self._find(stack)
        return self._parts[key]

    def examine(self, measured: Measured) -> Finding:
        return self.archive.judge.examine(measured, self.question.features, self.question.strict)

    def measurements(self, stack: Mapping[str, str]) -> list[Measured]:
        """The published results and the user's own are never merged, so that each is told under its own date."""
        results = [result for result in self.archive.results(stack) if result.is_compatibility_run]
        sources = ([each for each in results if self.archive.is_published(each) is source] for source in (True, False))
        merged = (measured for source in sources for measured in merge_results(source))
        return [measured for measured in merged if measured.hardware.is_a_real_gpu or not self.question.gpu]

    def names_of(self, name: str) -> list[str]:
        """A package's own name, and then its others."""
        library = self.matrix.distributions.get(name)
        return [name, *(other for other in (library.imports if library else ()) if other != name)]

    def measured_versions(self, name: str) -> list[str]:
        names = self.names_of(name)
        versions = {version for stack in self._stacks for other, version in stack.items() if other in names}
        return sorted((version for version in versions if not self.is_compromised(name, version)), key=Version)

    def is_compromised(self, name: str, version: str) -> bool:
        library = self.matrix.distributions.get(name)
        return library is not None and Version(version) in map(Version, library.compromised)

    def beyond_declared(self, stack: Mapping[str, str]) -> dict[str, str]:
        """The libraries whose declared range leaves out this torch, with that range."""
        ranges = {n: self.archive.declared(self.names_of(n), version) for n, version in stack.items() if n != "torch"}
        torch = Version(stack["torch"]).base_version
        return {name: wanted for name, wanted in ranges.items() if wanted and not admits(wanted, torch)}

    @cached_property
    def _stacks(self) -> list[dict[str, str]]:
        return self.archive.stacks

    @cached_property
    def _stacks_by_torch_series(self) -> dict[tuple[int, ...], list[dict[str, str]]]:
        grouped: dict[tuple[int, ...], list[dict[str, str]]] = {}
        for stack in self._stacks:
            if "torch" in stack:
                grouped.setdefault(series(stack["torch"]), []).append(stack)
        return grouped

    def _find(self, stack: Mapping[str, str]) -> Part:
        exact = self.best(stack)
        if exact and not exact[0].doubt:
            return Part(stack, Basis.EXACT, exact)
        for neighbour in self._neighbours(stack):
            if (near := self.best(neighbour)) and not near[0].doubt and not (exact and exact[0].problems):
                return Part(stack, Basis.NEIGHBOUR, near)
        return Part(stack, Basis.EXACT if exact else Basis.UNTESTED, exact)

    def _neighbours(self, stack: Mapping[str, str]) -> list[dict[str, str]]:
        """The nearest first."""
        ranked = []
        near = self._stacks_by_torch_series.get(series(stack["torch"]), [])
        for other in (other for other in near if len(other) == len(stack) and key_of(other) != key_of(stack)):
            twins = [next((other[n] for n in self.names_of(name) if n in other), "") for name in stack]
            pairs = list(zip(stack.values(), twins))
            if all(twin and series(twin) == series(version) for version, twin in pairs):
                gap = sum(abs(Version(a).micro - Version(b).micro) + (Version(a) != Version(b)) for a, b in pairs)
                ranked.append((gap, len(other.keys() - stack.keys()), label(other), other))
        return [other for *_, other in sorted(ranked, key=lambda row: row[:3])]

    def best(self, stack: Mapping[str, str]) -> tuple[Finding, ...]:
        """For the setting that is nearest the user's: what each source says of it, with the one that decides first."""
        usable = [measured for measured in self.measurements(stack) if self._matches_user_packages(measured.latest)]
        nearest = max(usable, key=self._closeness, default=None)
        sources = [each for each in usable if nearest and each.setting == nearest.setting]
        findings = [self.examine(each) for each in sources if not any(_measures_again(o, each) for o in sources)]
        return tuple(
            sorted(findings, key=lambda each: (each.verdict is not Verdict.BROKEN, bool(each.doubt), -each.ran))
        )

    def _matches_user_packages(self, result: Result) -> bool:
        """A run outside the matrix is used only if its NumPy and other packages match the user's."""
        if result.status is Status.ERROR or not result.departures:
            return result.status is not Status.ERROR
        own = self.question.packages
        if any(not admits(own.get(name, ""), version) for name, version in _packages_of(self.matrix, result).items()):
            return False
        return all(is_exact(own.get(name, "")) for name in broken_pins(self.matrix, result))

    def _closeness(self, measured: Measured) -> tuple[object, ...]:
        result, own = measured.latest, self.question.packages
        same_packages = any(is_exact(own.get(name, "")) for name in result.packages)
        return (
            not measured.partial,
            bool(self.question.python) and f"{result.versions.get('python')}.".startswith(f"{self.question.python}."),
            bool(result.departures) and same_packages,
            measured.hardware is Hardware.CPU,
            measured.hardware.is_a_real_gpu,
            not result.variant,
            result.date,
        )

    def _recorded(self, stack: Mapping[str, str], parts: Sequence[Part]) -> tuple[Problem, ...]:
        """Such as an issue of the user's Python, or one whose range takes in a release that was never measured."""
        question = self.question
        versions = {**{name: v for name, v in question.packages.items() if is_exact(v)}, **stack}
        versions |= {"python": question.python} if question.python else {}
        findings = [finding for part in parts for finding in part.findings]
        exact = [finding.measured for part in parts if part.basis is Basis.EXACT for finding in part.findings]
        shown = {problem.known_issue for finding in findings for problem in finding.problems}
        problems = []
        for issue in self.issues.values():
            if issue.device not in ("", "gpu" if question.gpu else "cpu") or not issue.affects(self.matrix, versions):
                continue
            if (issue.id in shown and not issue.status) or any(self._already_tested(each, issue) for each in exact):
                continue
            covered = [s for finding in findings for s in finding.measured.scenarios if issue.covers(s.id)]
            named = not question.features or any({*s.features} & {*question.features} for s in covered)
            decides = bool(issue.status) or (question.strict and named and not issue.intended)
            problems.append(from_issue(issue, decides, covered))
        return tuple(problems)

    def _already_tested(self, measured: Measured, issue: KnownIssue) -> bool:
        """True if this run had the affected versions, and included the issue's scenarios."""
        result = measured.latest
        applied = issue.affects(self.matrix, {**_packages_of(self.matrix, result), **result.versions}, result.probes)
        return applied and (bool(issue.status) or any(issue.covers(scenario.id) for scenario in result.scenarios))


def pairs_of(stack: Mapping[str, str]) -> list[dict[str, str]]:
    torch = {"torch": stack["torch"]}
    return [{**torch, name: version} for name, version in stack.items() if name != "torch"] or [torch]


def broken_pins(matrix: Matrix, result: Result) -> set[str]:
    """The packages that a result lacked, or had outside the extra pins of its stack."""
    had = _packages_of(matrix, result)
    pins = (pin for pin in _pins(matrix, result) if pin.name in had)
    return {pin.name for pin in pins if had[pin.name] == ABSENT or not admits(str(pin.specifier), had[pin.name])}


def _packages_of(matrix: Matrix, result: Result) -> dict[str, str]:
    return {**{pin.name: ABSENT for pin in _pins(matrix, result) if pin.name in OTHER_PACKAGES}, **result.packages}


def _pins(matrix: Matrix, result: Result) -> list[Requirement]:
    return [Requirement(text) for pin in matrix.pins_for(result.versions) for text in pin.add]


def _measures_again(later: Measured, earlier: Measured) -> bool:
    """Whether a newer, whole run covered every module of the other, which then has no more to say."""
    modules = [{scenario.module for scenario in each.scenarios} for each in (later, earlier)]
    newer = later.latest.date > earlier.latest.date and not is_from_the_future(later.latest)
    covers = modules[1] <= modules[0] or later.latest.status.unusable
    return newer and covers and later.latest.is_whole and supersedes(later.latest, earlier.latest)


def _none_exact(parts: Sequence[Part]) -> bool:
    return all(part.basis is not Basis.EXACT for part in parts)


def _states(parts: Sequence[Part], feature: str) -> set[State]:
    return {each.features[feature] for part in parts for each in part.findings if feature in each.features}
