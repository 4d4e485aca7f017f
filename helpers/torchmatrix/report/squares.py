"""One square of a grid: all that was measured of one stack, and the marks that show its answers."""

from __future__ import annotations

import enum
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from packaging.specifiers import InvalidSpecifier
from packaging.version import InvalidVersion, Version

from torchmatrix.advice.answer import Answer
from torchmatrix.base import wording
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.verdicts import Basis, Verdict
from torchmatrix.matrix.known_issues import Harm
from torchmatrix.matrix.ranges import admits
from torchmatrix.results.record import Evidence, Hardware, Outcome, Result, Scenario, Status

PLAIN = "no-extra-pins"
_NEARLY_ALL = 0.9  # of the suite. A few scenarios exist only for some releases


class Grade(enum.Enum):
    """How an answer is drawn. The symbol alone tells them apart."""

    WORKS = ("✓", "works", "it ran, and no known issue is recorded for it")
    CAVEATS = ("◕", "works by default", "it ran, and its known issues strike only with particular settings")
    RISKY = ("◑", "works with care", "it trains, but a known issue needs no unusual setting to strike")
    EXPECTED = ("≈", "expected to work", "no whole run of just these versions shows it, but the runs around it do")
    BROKEN = ("✕", "broken", "it cannot be installed or imported, plain training fails, or a failure is unexplained")
    UNKNOWN = ("?", "unknown", "nothing that decides went wrong, but only some scenarios could be run")
    UNSUPPORTED = ("∅", "unsupported", "these versions lack the feature")
    UNTESTED = ("·", "untested", "nothing ran, which says nothing about the versions")

    def __init__(self, symbol: str, label: str, meaning: str) -> None:
        self.symbol, self.label, self.meaning = symbol, label, meaning
        self.usable = symbol in "✓◕◑"  # it was measured to work

    @classmethod
    def of(cls, answer: Answer) -> Grade:
        if answer.verdict is not Verdict.WORKS:
            return cls.BROKEN if answer.verdict is Verdict.BROKEN else cls.UNKNOWN
        if answer.basis is Basis.EXPECTED:
            return cls.EXPECTED
        if any(each.by_default for each in answer.caveats):
            return cls.RISKY
        return cls.CAVEATS if answer.caveats else cls.WORKS


class Flag(enum.Enum):
    DECLARED_BUT_BROKEN = ("!", "declared but broken")
    UNDECLARED_BUT_WORKS = ("+", "works though undeclared")
    PLAIN_INSTALL_WORSE = ("†", "a plain install, without the extra pins, does worse")
    FLAKY = ("~", "flaky: repeats disagree")
    PARTIAL = ("*", "partial: only some scenarios were run")
    SMALLER_SUITE = ("°", "measured with a smaller suite of scenarios")
    CONTRIBUTED = ("§", "contributed: someone ran it on their own machine, and we cannot confirm it")
    OTHER_RUNS_DIFFER = ("‡", "another Python, build or GPU differs")

    def __init__(self, symbol: str, label: str) -> None:
        self.symbol, self.label = symbol, label


@dataclass(frozen=True)
class Mark:
    hardware: Hardware
    grade: Grade
    passed: int = 0
    ran: int = 0
    evidence: frozenset[Evidence] = frozenset()
    stopped: Status | Outcome | None = None  # why nothing ran
    flags: tuple[Flag, ...] = ()
    silent: int = 0  # the caveats that silently give wrong results

    @property
    def measured(self) -> bool:
        return self.ran > 0 or self.stopped in (Status.UNINSTALLABLE, Status.BROKEN_IMPORT)

    @property
    def count(self) -> str:
        return f"{self.passed}/{self.ran}" if self.ran else _NOT_RUN[self.stopped][0]

    @property
    def ran_on(self) -> str:
        """Short enough for a square."""
        if self.hardware is Hardware.GPU_SIMULATED:
            return "simulated"
        if Evidence.CPU_STAND_IN not in self.evidence:
            return self.hardware.label
        return "stand-in" if len(self.evidence) == 1 else f"{self.hardware.label}+SI"

    @cached_property
    def in_words(self) -> str:
        count = f"{self.passed} of {self.ran} passed" if self.ran else _NOT_RUN[self.stopped][1]
        stand_ins = "with stand-ins for CUDA" if Evidence.CPU_STAND_IN in self.evidence else ""
        verdict = ", ".join(filter(None, [f"{self.grade.label} on {self.hardware.label}", count, stand_ins]))
        silent = [wording.count(self.silent, "silently wrong caveat")] if self.silent else []
        return "; ".join([verdict, *silent, *(flag.label for flag in self.flags)])


_NOT_RUN: Mapping[object, tuple[str, str]] = {  # for a square, and for a sentence
    None: ("", ""),
    Status.UNINSTALLABLE: ("install", Status.UNINSTALLABLE.label),
    Status.BROKEN_IMPORT: ("import", Status.BROKEN_IMPORT.label),
    Outcome.ERROR: ("error", Status.ERROR.label),
    Outcome.NEEDS_HARDWARE: ("not run", "the machine lacked the hardware"),
}


class SquareRun:
    """The merged results of one stack, on one Python, one kind of hardware and one variant."""

    def __init__(self, cell: Examination, ask: Callable[[Examination, str], Answer], whole_suite: int) -> None:
        """`ask` gives the answer under a feature's filter. `whole_suite` is the most scenarios that such a cell has."""
        self.cell, self.measured, self.hardware, self._ask = cell, cell.measured, cell.measured.hardware, ask
        self.scenarios: Sequence[Scenario] = () if cell.unusable else cell.measured.scenarios
        self.whole_suite = whole_suite
        partial = self.measured.partial or all(each.met_errors for each in self.measured.results)
        smaller = len(self.scenarios) < _NEARLY_ALL * whole_suite
        self._extent: tuple[Flag, ...] = (Flag.PARTIAL,) if partial else (Flag.SMALLER_SUITE,) if smaller else ()
        self._extent += (Flag.CONTRIBUTED,) if cell.result.is_contributed else ()
        self._answers: dict[str, Answer] = {}
        self._marks: dict[str, Mark] = {}

    @cached_property
    def result(self) -> Result:
        """The one whose command repeats most of the run."""
        if self.cell.unusable:
            return self.measured.latest
        return max(reversed(self.measured.results), key=lambda result: (result.ran, not result.selection))

    @cached_property
    def plain(self) -> bool:
        return PLAIN in self.result.variant

    def answer(self, feature: str = "") -> Answer:
        if feature not in self._answers:
            self._answers[feature] = self._ask(self.cell, feature)
        return self._answers[feature]

    def mark(self, feature: str = "") -> Mark:
        if feature not in self._marks:
            self._marks[feature] = self._mark(feature)
        return self._marks[feature]

    def counted(self, feature: str = "") -> Sequence[Scenario]:
        return [each for each in self.cell.counted if feature in each.features] if feature else self.cell.counted

    def worse_than(self, other: SquareRun, feature: str) -> bool:
        """Something that passes in the other run does not in this one."""
        if self.cell.unusable:
            return other.cell.tally(feature).passed > 0
        wrong = {id_ for flaw in self.cell.flaws for id_ in flaw.scenarios}
        return any(each.id in wrong and each.agreed for each in other.counted(feature))

    def _mark(self, feature: str) -> Mark:
        measured, answer, tally = self.measured, self.answer(feature), self.cell.tally(feature)
        flaky = measured.flaky_status or (measured.flaky and measured.flaky & {s.id for s in self.counted(feature)})
        grade, flags = Grade.of(answer), (Flag.FLAKY,) if flaky else ()
        silent = 0 if answer.problems else sum(each.harm is Harm.WRONG_RESULTS for each in answer.caveats)
        if self.cell.unusable:
            return Mark(self.hardware, grade, stopped=measured.latest.status, flags=flags)
        if tally.ran:
            evidence = frozenset(self.cell.evidence[feature])
            return Mark(self.hardware, grade, tally.passed, tally.ran, evidence, None, flags + self._extent, silent)
        errors = measured.latest.status is Status.ERROR or (tally.not_run and measured.errors)
        stopped = Outcome.ERROR if errors else Outcome.NEEDS_HARDWARE if tally.not_run else None
        grade = Grade.UNSUPPORTED if tally.lacking else Grade.UNTESTED if grade is Grade.UNKNOWN else grade
        return Mark(self.hardware, grade, stopped=stopped, silent=silent if grade is Grade.EXPECTED else 0)


@dataclass(frozen=True, eq=False)
class Square:
    stack: Mapping[str, str]  # torch first
    declared: Mapping[str, str]  # library -> the torch range that it declares, where that is known
    runs: tuple[SquareRun, ...] = ()  # for each kind of hardware, the run that speaks for the square leads
    lock: str = ""  # digest of the matrix's lock, as it is today

    @cached_property
    def name(self) -> str:
        return square_name(self.stack)

    @cached_property
    def label(self) -> str:
        return wording.label(self.stack)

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
            return all(admits(wanted, Version(self.stack["torch"]).base_version) for wanted in self.declared.values())
        except (InvalidSpecifier, InvalidVersion):
            return None

    @cached_property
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
            return Mark(mark.hardware, Grade.UNTESTED, flags=(Flag.PLAIN_INSTALL_WORSE,))
        if not others and self.within_declared is not (mark.grade is Grade.BROKEN):  # as for most, no flag is added
            return mark
        decided = (each for other in others if not other.plain and (each := other.mark(feature)).measured)
        holds = {
            Flag.DECLARED_BUT_BROKEN: self.within_declared is True and mark.grade is Grade.BROKEN,
            Flag.UNDECLARED_BUT_WORKS: self.within_declared is False and mark.grade.usable,
            Flag.PLAIN_INSTALL_WORSE: any(other.plain and other.worse_than(leading, feature) for other in others),
            Flag.OTHER_RUNS_DIFFER: any(e.grade not in (mark.grade, Grade.UNKNOWN, Grade.EXPECTED) for e in decided),
        }
        return replace(mark, flags=tuple(flag for flag in Flag if holds.get(flag) or flag in mark.flags))

    def __str__(self) -> str:
        return self.label


def square_name(stack: Mapping[str, str]) -> str:
    """Safe in a link and as a file name."""
    plain = "_".join(f"{name}-{version}" for name, version in stack.items())
    safe = re.sub(r"[^a-z0-9._-]", "-", plain)[:150]
    return safe if safe == plain else f"{safe}-{hashlib.sha256(ascii(plain).encode()).hexdigest()[:8]}"


def torch_range(wanted: str) -> str:
    """Lower bound first, as people write it."""
    return f"torch {','.join(sorted(wanted.split(','), reverse=True))}" if wanted else "any torch"


@cache
def version_order(version: str) -> tuple[Version, str]:
    try:
        return Version(version), version
    except InvalidVersion:
        return Version("0"), version
