"""One square of a grid: all that was measured of one stack, and the marks that sum it up."""

from __future__ import annotations

import enum
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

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
        return "; ".join([verdict, *(flag.label for flag in self.flags)])


@dataclass(frozen=True)
class Run:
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

    def worse_than(self, other: Run, feature: str) -> bool:
        """Something that passes in the other run does not in this one."""
        passed = {each.id for each in other._counted(feature) if each.agreed}
        if self.unusable:
            return bool(passed)
        return any(each.against_the_versions and each.id in passed for each in self._counted(feature))

    def finding(self, feature: str = "") -> Finding:
        return self.judge.examine(self.measured, [feature]) if feature else self._overall

    def mark(self, feature: str = "") -> Mark:
        measured, finding = self.measured, self.finding(feature)
        flaky = (Flag.FLAKY,) * measured.flaky_status
        if self.unusable:
            return Mark(self.hardware, Grade.BROKEN, note=measured.latest.status.value, flags=flaky)
        chosen = self._counted(feature)
        if not finding.ran:
            causes = {*(each.outcome for each in chosen), measured.latest.status}
            note = next((cause.value for cause in (Outcome.ERROR, Outcome.NEEDS_HARDWARE) if cause in causes), "")
            return Mark(self.hardware, Grade.of(finding, feature), note=note)
        flaky = flaky or (Flag.FLAKY,) * any(scenario.id in measured.flaky for scenario in chosen)
        harms = (each.harm for each in finding.problems if not feature or feature in each.features)
        return Mark(
            self.hardware,
            Grade.of(finding, feature),
            finding.passed,
            finding.ran,
            tuple(sorted({each.evidence.value for each in chosen if each.evidence and each.outcome.ran})),
            flags=flaky + (Flag.PARTIAL,) * (measured.partial or all(each.met_errors for each in measured.results)),
            harm=next(harms, None),
        )

    @cached_property
    def _overall(self) -> Finding:
        return self.judge.examine(self.measured)

    def _counted(self, feature: str) -> list[Scenario]:
        return [
            each for each in counted(self.measured) if not self.unusable and (not feature or feature in each.features)
        ]


@dataclass(frozen=True)
class Square:
    stack: Mapping[str, str]  # torch first
    declared: Mapping[str, str]  # library -> the torch range that it declares, where that is known
    runs: tuple[Run, ...] = ()  # for each kind of hardware, the run that speaks for the square leads
    issues: tuple[KnownIssue, ...] = ()
    lock: str = ""  # digest of the matrix's lock, as it is today

    @cached_property
    def name(self) -> str:
        """Safe in a link and as a file name."""
        plain = "_".join(f"{name}-{version}" for name, version in self.stack.items())
        safe = re.sub(r"[^a-z0-9._-]", "-", plain)[:150]
        return safe if safe == plain else f"{safe}-{hashlib.sha256(ascii(plain).encode()).hexdigest()[:8]}"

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
        kinds = ([run for run in self.runs if run.hardware is hardware] for hardware in Hardware)
        return [self._mark(runs[0], runs[1:], feature) for runs in kinds if runs]

    def _mark(self, leading: Run, others: Sequence[Run], feature: str) -> Mark:
        mark = leading.mark(feature)
        if leading.plain and mark.grade is Grade.BROKEN:  # the cell's own pins may well cure that
            return Mark(mark.hardware, Grade.UNTESTED, note="with pins", flags=(Flag.PLAIN_INSTALL_WORSE,))
        grades = {other.mark(feature).grade for other in others if not other.plain}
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


def version_order(version: str) -> tuple[Version, str]:
    try:
        return Version(version), version
    except InvalidVersion:
        return Version("0"), version
