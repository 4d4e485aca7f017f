"""One square of a grid: all that was measured of one stack, and the marks that sum it up."""

from __future__ import annotations

import enum
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from torchmatrix.base import wording
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.verdicts import Finding, State, Verdict, counted
from torchmatrix.matrix.known_issues import Harm, KnownIssue
from torchmatrix.results.merging import Measured
from torchmatrix.results.record import Evidence, Hardware, Outcome, Result, Scenario

PLAIN = "no-extra-pins"


class Grade(enum.Enum):
    """The judge's verdict as the report shows it. The symbol alone tells them apart."""

    WORKS = ("✓", "works", "every scenario that ran passed")
    CAVEATS = ("◕", "works with caveats", "plain training works, and all that went wrong is a known issue")
    BROKEN = (
        "✕",
        "broken",
        "it cannot be installed or imported, plain training goes wrong, or a failure is unexplained",
    )
    UNKNOWN = ("?", "unknown", "nothing that decides went wrong, but only some scenarios could be run")
    UNSUPPORTED = ("∅", "unsupported", "these versions lack the feature")
    UNTESTED = ("·", "untested", "nothing ran, which says nothing about the versions")

    def __init__(self, symbol: str, label: str, meaning: str) -> None:
        self.symbol, self.label, self.meaning = symbol, label, meaning

    @classmethod
    def of(cls, finding: Finding, feature: str) -> Grade:
        if finding.verdict is Verdict.BROKEN:
            return cls.BROKEN
        if not finding.ran:
            states = {finding.features.get(feature)} if feature else {*finding.features.values()}
            return cls.UNSUPPORTED if states == {State.UNSUPPORTED} else cls.UNTESTED
        if finding.verdict is Verdict.UNKNOWN:
            return cls.UNKNOWN
        return cls.WORKS if finding.passed == finding.ran else cls.CAVEATS

    @property
    def usable(self) -> bool:
        return self in (Grade.WORKS, Grade.CAVEATS)

    @property
    def decided(self) -> bool:
        return self.usable or self is Grade.BROKEN

    @property
    def measured(self) -> bool:
        return self not in (Grade.UNSUPPORTED, Grade.UNTESTED)


class Flag(enum.Enum):
    DECLARED_BUT_BROKEN = ("!", "declared but broken")
    UNDECLARED_BUT_WORKS = ("+", "works though undeclared")
    PLAIN_INSTALL_WORSE = ("†", "a plain install, without the extra pins, does worse")
    FLAKY = ("~", "flaky: repeats disagree")
    PARTIAL = ("*", "partial: only some scenarios were run")
    OTHER_RUNS_DIFFER = ("‡", "another Python or build differs")

    def __init__(self, symbol: str, label: str) -> None:
        self.symbol, self.label = symbol, label


@dataclass(frozen=True)
class Mark:
    hardware: Hardware
    grade: Grade
    passed: int = 0
    ran: int = 0
    evidence: tuple[str, ...] = ()
    note: str = ""  # why nothing ran
    flags: tuple[Flag, ...] = ()
    harm: Harm | None = None  # the worst of what went wrong
    silent: int = 0  # the known issues of these versions that silently give wrong results

    @property
    def count(self) -> str:
        return f"{self.passed}/{self.ran}" if self.ran else self.note

    @property
    def ran_on(self) -> str:
        """Short enough for a square."""
        if self.hardware is Hardware.GPU_SIMULATED:
            return "simulated"
        if Evidence.CPU_STAND_IN not in self.evidence:
            return self.hardware.label
        return "stand-in" if len(self.evidence) == 1 else f"{self.hardware.label}+SI"

    def __str__(self) -> str:
        count = f"{self.passed} of {self.ran} passed" if self.ran else self.note
        evidence = f"evidence {' and '.join(self.evidence)}" if self.evidence else ""
        verdict = ", ".join(filter(None, [f"{self.grade.label} on {self.hardware.label}", count, evidence]))
        silent = [f"{wording.count(self.silent, 'known issue')} with silently wrong results"] if self.silent else []
        return "; ".join([verdict, *silent, *(flag.label for flag in self.flags)])


@dataclass(frozen=True)
class Caveat:
    issue: KnownIssue
    met: bool  # otherwise only its range takes in these versions: the run did not have its scenario
    features: tuple[str, ...] = ()

    @property
    def order(self) -> tuple[int, bool]:
        return self.issue.harm.rank, not self.issue.everyday


@dataclass(frozen=True)
class SquareRun:
    """The merged results of one stack, on one Python, one kind of hardware and one variant."""

    measured: Measured
    judge: Judge

    @property
    def hardware(self) -> Hardware:
        return self.measured.hardware

    @property
    def unusable(self) -> bool:
        return self.measured.latest.status.unusable

    @cached_property
    def result(self) -> Result:
        """The one whose command repeats most of the run."""
        if self.unusable:
            return self.measured.latest
        return max(reversed(self.measured.results), key=lambda result: (result.ran, not result.selection))

    @property
    def plain(self) -> bool:
        return PLAIN in self.result.variant

    @property
    def scenarios(self) -> tuple[Scenario, ...]:
        return () if self.unusable else self.measured.scenarios

    @cached_property
    def features(self) -> set[str]:
        return {feature for scenario in self.scenarios for feature in scenario.features}

    @cached_property
    def issue_ids(self) -> list[str]:
        return [problem.known_issue for problem in self._overall.problems if problem.known_issue]

    @cached_property
    def caveats(self) -> tuple[Caveat, ...]:
        """With those that it had no scenario for, or a result from a smaller suite would look the better for it."""
        issues = self.judge.by_id
        found = {each.id: Caveat(each, False) for each in self.judge.in_range(self.result) if not self.unusable}
        for problem in (problem for problem in self._overall.problems if problem.known_issue in issues):
            found[problem.known_issue] = Caveat(issues[problem.known_issue], True, problem.features)
        return tuple(sorted(found.values(), key=lambda caveat: caveat.order))

    def worse_than(self, other: SquareRun, feature: str) -> bool:
        """Something that passes in the other run does not in this one."""
        passed = {each.id for each in other.counted(feature) if each.agreed}
        if self.unusable:
            return bool(passed)
        return any(each.against_the_versions and each.id in passed for each in self.counted(feature))

    def finding(self, feature: str = "") -> Finding:
        if not feature or self.unusable:
            return self._overall
        return self.judge.examine(self.measured, [feature], among=self._by_feature.get(feature, ()))

    def mark(self, feature: str = "") -> Mark:
        if feature not in self._marks:
            self._marks[feature] = self._mark(feature)
        return self._marks[feature]

    def counted(self, feature: str = "") -> Sequence[Scenario]:
        return self._by_feature.get(feature, ())

    def _mark(self, feature: str) -> Mark:
        measured, finding = self.measured, self.finding(feature)
        flaky = (Flag.FLAKY,) * measured.flaky_status
        if self.unusable:
            return Mark(self.hardware, Grade.BROKEN, note=measured.latest.status.value, flags=flaky)
        chosen = self.counted(feature)
        if not finding.ran:
            causes = {*(each.outcome for each in chosen), measured.latest.status}
            note = next((cause.value for cause in (Outcome.ERROR, Outcome.NEEDS_HARDWARE) if cause in causes), "")
            return Mark(self.hardware, Grade.of(finding, feature), note=note)
        flaky = flaky or (Flag.FLAKY,) * bool(measured.flaky and measured.flaky & {each.id for each in chosen})
        harms = (each.harm for each in finding.problems if not feature or feature in each.features)
        silent = (each for each in self.caveats if each.issue.harm is Harm.WRONG_RESULTS)
        grade, evidence = Grade.of(finding, feature), {each.evidence for each in chosen if each.outcome.ran}
        return Mark(
            self.hardware,
            grade,
            finding.passed,
            finding.ran,
            tuple(sorted(kind.value for kind in evidence if kind)),
            flags=flaky + (Flag.PARTIAL,) * self._partial,
            harm=next(harms, None),
            silent=sum(not feature or feature in each.features for each in silent) if grade.usable else 0,
        )

    @cached_property
    def _overall(self) -> Finding:
        return self.judge.examine(self.measured)

    @cached_property
    def _partial(self) -> bool:
        return self.measured.partial or all(each.met_errors for each in self.measured.results)

    @cached_property
    def _marks(self) -> dict[str, Mark]:
        return {}

    @cached_property
    def _by_feature(self) -> dict[str, list[Scenario]]:
        """Those that count. The empty name has them all."""
        groups: dict[str, list[Scenario]] = {"": [] if self.unusable else counted(self.measured)}
        for scenario in groups[""]:
            for feature in filter(None, scenario.features):
                groups.setdefault(feature, []).append(scenario)
        return groups


@dataclass(frozen=True)
class Square:
    stack: Mapping[str, str]  # torch first
    declared: Mapping[str, str]  # library -> the torch range that it declares, where that is known
    runs: tuple[SquareRun, ...] = ()  # for each kind of hardware, the run that speaks for the square leads
    issues: tuple[KnownIssue, ...] = ()
    lock: str = ""  # digest of the matrix's lock, as it is today

    @cached_property
    def name(self) -> str:
        """Safe in a link and as a file name."""
        plain = "_".join(f"{name}-{version}" for name, version in self.stack.items())
        safe = re.sub(r"[^a-z0-9._-]", "-", plain)[:150]
        return safe if safe == plain else f"{safe}-{hashlib.sha256(ascii(plain).encode()).hexdigest()[:8]}"

    @cached_property
    def is_well_formed(self) -> bool:
        """A result file may hold any text for a version."""
        return all(version_order(version)[0] != Version("0") for version in self.stack.values())

    @cached_property
    def within_declared(self) -> bool | None:
        """None for torch alone, and where a range is not known."""
        if len(self.stack) == 1 or self.declared.keys() != self.stack.keys() - {"torch"}:
            return None
        try:
            torch = Version(self.stack["torch"]).base_version
            return all(SpecifierSet(wanted).contains(torch) for wanted in self.declared.values())
        except (InvalidSpecifier, InvalidVersion):
            return None

    @property
    def declares(self) -> str:
        return "; ".join(f"{name} declares {torch_range(wanted)}" for name, wanted in self.declared.items())

    @cached_property
    def overall(self) -> list[Mark]:
        return self.marks()

    def marks(self, feature: str = "") -> list[Mark]:
        """One for each kind of hardware that has a result. They are never folded into one."""
        return [self._mark(runs[0], runs[1:], feature) for runs in self._by_hardware]

    @cached_property
    def _by_hardware(self) -> list[list[SquareRun]]:
        return list(filter(None, ([run for run in self.runs if run.hardware is hardware] for hardware in Hardware)))

    def leading(self, hardware: Hardware) -> SquareRun:
        return next(run for run in self.runs if run.hardware is hardware)

    def _mark(self, leading: SquareRun, others: Sequence[SquareRun], feature: str) -> Mark:
        mark = leading.mark(feature)
        if leading.plain and mark.grade is Grade.BROKEN:  # the cell's own pins may well cure that
            return Mark(mark.hardware, Grade.UNTESTED, note="with pins", flags=(Flag.PLAIN_INSTALL_WORSE,))
        grades = {other.mark(feature).grade for other in others if not other.plain}
        if not others and self.within_declared is not (mark.grade is Grade.BROKEN):  # as for most, no flag is added
            return mark
        holds = {
            Flag.DECLARED_BUT_BROKEN: self.within_declared is True and mark.grade is Grade.BROKEN,
            Flag.UNDECLARED_BUT_WORKS: self.within_declared is False and mark.grade.usable,
            Flag.PLAIN_INSTALL_WORSE: any(other.plain and other.worse_than(leading, feature) for other in others),
            Flag.OTHER_RUNS_DIFFER: any(
                grade.measured and grade not in (mark.grade, Grade.UNKNOWN) for grade in grades
            ),
        }
        return replace(mark, flags=tuple(flag for flag in Flag if holds.get(flag) or flag in mark.flags))

    def __str__(self) -> str:
        return stack_label(self.stack)


def stack_label(stack: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in stack.items())


def torch_range(wanted: str) -> str:
    """Lower bound first, as people write it."""
    return f"torch {','.join(sorted(wanted.split(','), reverse=True))}" if wanted else "any torch"


@cache
def version_order(version: str) -> tuple[Version, str]:
    try:
        return Version(version), version
    except InvalidVersion:
        return Version("0"), version
