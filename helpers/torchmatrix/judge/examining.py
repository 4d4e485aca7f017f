"""What the scenarios of one cell show: which features ran, what went wrong, and how much of that breaks the cell."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from torchmatrix.base.wording import count, first_line
from torchmatrix.judge.verdicts import Basis, Flaw, Verdict, features_of
from torchmatrix.matrix.known_issues import Harm, KnownIssue
from torchmatrix.results.merging import Measured
from torchmatrix.results.record import Evidence, Hardware, Outcome, Scenario, Status

CORE = ("ddp", "trainer", "zero")  # plain training, in each library's own way


@dataclass
class Tally:
    """Of some scenarios. Timings never count, and nor does a pass on the CPU of a GPU target."""

    passed: int = 0
    wrong: int = 0
    unsupported: int = 0
    not_run: int = 0

    @property
    def ran(self) -> int:
        return self.passed + self.wrong

    @property
    def mostly_wrong(self) -> bool:
        return self.wrong >= max(1, self.passed)

    @property
    def lacking(self) -> bool:
        """The versions do not have what these scenarios need."""
        return self.unsupported > 0 and not self.ran and not self.not_run


@dataclass(frozen=True)
class Finding:
    """What one cell says for the features that were asked about."""

    problems: tuple[Flaw, ...]
    doubt: str  # why it cannot show that the stack works

    @property
    def verdict(self) -> Verdict:
        return Verdict.BROKEN if self.problems else Verdict.UNKNOWN if self.doubt else Verdict.WORKS


class Examination:
    """Of one cell's merged results, to which the known issues have been applied."""

    def __init__(self, measured: Measured, issues: Mapping[str, KnownIssue]) -> None:
        self.measured, self.result, self._issues = measured, measured.latest, issues
        self.unusable = self.result.status.unusable
        self.overall, self.by_feature = Tally(), defaultdict[str, Tally](Tally)
        self.evidence: dict[str, set[Evidence]] = defaultdict(set)  # of what ran, by feature. "" has it all
        for (features, outcome, observed, evidence), number in Counter(map(_KIND, self.counted)).items():
            agreed = (observed or outcome) is Outcome.PASSED
            key = "passed" if agreed else "wrong" if outcome.ran else "not_run"
            key = "unsupported" if outcome is Outcome.UNSUPPORTED else key
            for name, tally in (("", self.overall), *((name, self.by_feature[name]) for name in features)):
                setattr(tally, key, getattr(tally, key) + number)
                self.evidence[name] |= {evidence} if evidence and outcome.ran else set()
        self._findings: dict[tuple[object, ...], Finding] = {}

    @cached_property
    def counted(self) -> list[Scenario]:
        """The scenarios behind a verdict."""
        untimed = [] if self.unusable else [each for each in self.measured.scenarios if not each.timing]
        if self.measured.hardware is Hardware.CPU:
            return untimed
        return [each for each in untimed if not (each.evidence and each.evidence.on_cpu and each.agreed)]

    @cached_property
    def measuring(self) -> list[Scenario]:
        """The scenarios that recorded something, such as a timing."""
        return [] if self.unusable else [each for each in self.measured.scenarios if each.measurements]

    @cached_property
    def flaws(self) -> tuple[Flaw, ...]:
        """All that went wrong: one for each known issue, and one for each test that none explains."""
        if not self.unusable:
            return tuple(self._flaw(group) for group in self._groups)
        if issue := self._issues.get(self.result.known_issue):
            return (Flaw.of(issue, Basis.MEASURED),)
        action = "installed" if self.result.status is Status.UNINSTALLABLE else "imported"
        title = f"These versions cannot be {action} together"
        return (Flaw(title, first_line(self.result.reason), basis=Basis.MEASURED),)

    def tally(self, feature: str = "") -> Tally:
        return self.by_feature.get(feature, Tally()) if feature else self.overall

    def finding(self, features: Sequence[str] = (), strict: bool = False) -> Finding:
        """With `features`, only their scenarios decide. With `strict`, each fault that is not on purpose does."""
        if (key := (strict, *features)) not in self._findings:
            problems = self.flaws if self.unusable else tuple(self._problems(features, strict))
            self._findings[key] = Finding(problems, "" if self.unusable else self._doubt(features))
        return self._findings[key]

    def _problems(self, features: Sequence[str], strict: bool) -> list[Flaw]:
        failing = {name for name in features or CORE if self.tally(name).mostly_wrong}
        failing_overall = not features and self.overall.mostly_wrong
        if not (failing or failing_overall or strict or self._unexplained):
            return []
        problems = []
        for flaw, group in zip(self.flaws, self._groups):
            shown_by = features_of(group)
            asked = not features or not {*features}.isdisjoint(shown_by)
            unexplained = group[0].outcome is not Outcome.KNOWN_ISSUE
            mostly = failing_overall or not failing.isdisjoint(shown_by)
            if asked and (unexplained or mostly or (strict and flaw.harm is not Harm.CHANGED)):
                problems.append(flaw)
        return problems

    @cached_property
    def _groups(self) -> list[list[Scenario]]:
        groups: dict[tuple[str, str], list[Scenario]] = {}
        for each in self.counted:
            if each.outcome is Outcome.KNOWN_ISSUE:
                groups.setdefault((each.known_issue, ""), []).append(each)
            elif each.outcome is not Outcome.PASSED and each.against_the_versions:
                groups.setdefault(("", each.id.partition("[")[0]), []).append(each)
        return list(groups.values())

    @cached_property
    def _unexplained(self) -> bool:
        return any(group[0].outcome is not Outcome.KNOWN_ISSUE for group in self._groups)

    @cached_property
    def _library_left_out(self) -> str:
        """One whose scenarios all need more hardware. The passes of the cell's others say nothing of it."""
        waiting = {each.module for each in self.counted if each.outcome is Outcome.NEEDS_HARDWARE}
        ran = {each.module for each in self.counted if each.outcome.ran} if waiting else ()
        return min({each.partition("/")[0] for each in waiting} - {each.partition("/")[0] for each in ran}, default="")

    def _flaw(self, group: Sequence[Scenario]) -> Flaw:
        first, explained = group[0], group[0].outcome is Outcome.KNOWN_ISSUE
        if explained and (issue := self._issues.get(first.known_issue)):
            return Flaw.of(issue, Basis.MEASURED, group)
        name = first.id if len(group) == 1 else f"{first.id.partition('[')[0]}, in {len(group)} cases,"
        ending = "went wrong" if explained else f"{first.outcome}, and no known issue explains it"
        silent = any(each.gap or each.exception == "AssertionError" for each in group)  # a user would not notice
        return Flaw(
            title=f"{name} {'sometimes ' if first.id in self.measured.flaky else ''}{ending}",
            cause=" ".join(filter(None, [first_line(first.reason), first.remark])),
            known_issue=first.known_issue if explained else "",
            harm=Harm.WRONG_RESULTS if silent else Harm.STOPS,
            basis=Basis.MEASURED,
            features=features_of(group),
            scenarios=tuple(each.id for each in group),
        )

    def _doubt(self, features: Sequence[str]) -> str:
        if self.result.status is Status.ERROR:
            cause = first_line(self.result.reason)
            return f"its run failed for a reason that says nothing about the versions: {cause}"
        if self.measured.partial:
            return "only some scenarios were run" if self.result.selection else "its run was stopped"
        if not self.overall.passed:
            return "no scenario ran"
        if self._library_left_out:
            return f"no scenario of {self._library_left_out} could run on that machine"
        # A module that could not be collected has no features, so it may hold any.
        untimed, asked = (each for each in self.measured.errors if not each.timing), {*(features or CORE)}
        if errors := [each for each in untimed if not each.features or asked & {*each.features}]:
            return f"{count(len(errors), 'scenario')} that would count could not be run, such as {errors[0].id}"
        return ""


_KIND = attrgetter("features", "outcome", "observed", "evidence")
