"""The rule that turns one cell's scenarios into a verdict. docs/verdicts.md states it for users."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.errors import Exit
from torchmatrix.matrix.known_issues import Harm, KnownIssue
from torchmatrix.results.merging import Measured
from torchmatrix.results.record import Hardware, Outcome, Result, Scenario, Status, Word
from torchmatrix.wording import count, first_line

FEATURES = (
    "activation-checkpointing",
    "checkpoints",
    "collectives",
    "data",
    "ddp",
    "fsdp",
    "launch",
    "pipeline",
    "precision",
    "tensor-parallel",
    "trainer",
    "zero",
)
CORE = ("ddp", "trainer", "zero")  # plain training, in each library's own way


class Verdict(Word):
    WORKS = "works"
    BROKEN = "broken"
    UNKNOWN = "unknown"

    @property
    def exit_status(self) -> Exit:
        return {Verdict.WORKS: Exit.OK, Verdict.BROKEN: Exit.RED}.get(self, Exit.NOTHING_RAN)


class State(Word):
    """Of one feature."""

    WORKS = "works"
    PARTLY = "partly"
    BROKEN = "broken"
    UNSUPPORTED = "unsupported"
    UNTESTED = "untested"


class Applies(Word):
    """To a user's source, the most certain first."""

    YES = "yes"
    MAYBE = "maybe"
    NO = "no"


@dataclass(frozen=True)
class Problem:
    title: str
    decides: bool  # it makes the stack broken; otherwise it is a caveat
    cause: str = ""
    workaround: str = ""
    link: str = ""
    known_issue: str = ""
    intended: bool = False
    features: tuple[str, ...] = ()
    scenarios: tuple[str, ...] = ()
    harm: Harm = Harm.STOPS
    applies: Applies | None = None  # where the user's source was read
    where: tuple[str, ...] = ()  # its files and lines


@dataclass(frozen=True)
class Finding:
    """What the results of one cell say."""

    measured: Measured
    problems: tuple[Problem, ...]  # the most harmful first
    features: Mapping[str, State]
    doubt: str  # why it cannot show that the stack works
    passed: int = 0  # of the scenarios that count
    ran: int = 0

    @property
    def verdict(self) -> Verdict:
        if any(problem.decides for problem in self.problems):
            return Verdict.BROKEN
        return Verdict.UNKNOWN if self.doubt else Verdict.WORKS


def examine(
    measured: Measured,
    issues: Mapping[str, KnownIssue],
    features: Sequence[str] = (),
    strict: bool = False,
    among: Sequence[Scenario] | None = None,
) -> Finding:
    """The results must have had their known issues applied. With `features`, only their scenarios decide.

    A caller that wants no word of the other features may give just the scenarios of these, as `among`.
    """
    latest = measured.latest
    if latest.status.unusable:
        return Finding(measured, (_whole_cell(latest, issues.get(latest.known_issue)),), {}, "")
    scenarios = counted(measured) if among is None else among
    marks = [State.WORKS if scenario.outcome is Outcome.PASSED else _mark(scenario) for scenario in scenarios]
    tallies: dict[str, Counter[State]] = defaultdict(Counter)
    for (names, mark), number in Counter(zip((scenario.features for scenario in scenarios), marks)).items():
        for name in names:
            tallies[name][mark] += number
    states = {name: _state(tallies[name]) for name in sorted(tallies)}
    failing = {name for name in features or CORE if _mostly_wrong(tallies[name])}
    failing_overall = not features and _mostly_wrong(Counter(marks))

    def decides(scenario: Scenario) -> bool:
        if features and not {*features} & {*scenario.features}:
            return False
        if scenario.outcome is not Outcome.KNOWN_ISSUE or failing_overall or failing & {*scenario.features}:
            return True
        return strict and not (scenario.known_issue in issues and issues[scenario.known_issue].intended)

    groups: dict[tuple[str, str], list[Scenario]] = {}
    for scenario in (scenario for scenario, mark in zip(scenarios, marks) if mark is State.BROKEN):
        explained = scenario.outcome is Outcome.KNOWN_ISSUE
        key = (scenario.known_issue, "") if explained else ("", scenario.id.partition("[")[0])
        groups.setdefault(key, []).append(scenario)
    problems = by_harm(
        _problem(group, issues.get(issue), any(map(decides, group)), measured.flaky)
        for (issue, _), group in groups.items()
    )
    chosen = {*features}
    tally = Counter(mark for each, mark in zip(scenarios, marks) if not chosen or not chosen.isdisjoint(each.features))
    doubt = _doubt(measured, features)
    return Finding(measured, problems, states, doubt, tally[State.WORKS], tally[State.WORKS] + tally[State.BROKEN])


def counted(measured: Measured) -> list[Scenario]:
    """The scenarios behind a verdict. Time never counts, and nor does a pass on the CPU of a GPU target."""
    if measured.hardware is Hardware.CPU:
        return [each for each in measured.scenarios if not each.timing]
    return [each for each in measured.scenarios if _counts(each, measured.hardware)]


def _counts(scenario: Scenario, hardware: Hardware) -> bool:
    on_other_hardware = hardware is not Hardware.CPU and scenario.evidence and scenario.evidence.on_cpu
    return not scenario.timing and not (on_other_hardware and scenario.agreed)


def by_harm(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    return tuple(sorted(problems, key=lambda problem: problem.harm.rank))


def harm_of(unexplained: Sequence[Scenario]) -> Harm:
    """A failed comparison is something that a user would not have noticed."""
    silent = any(each.gap or each.exception == "AssertionError" for each in unexplained)
    return Harm.WRONG_RESULTS if silent else Harm.STOPS


def exit_status(results: Sequence[Result]) -> Exit:
    """Of a run. It is stricter than a verdict: whatever nobody expected is red, in any corner."""
    wrong = any(each.outcome.went_wrong for result in results for each in result.scenarios)
    unusable = any(result.status.unusable and not result.known_issue for result in results)
    whole = any(result.ran for result in results) and not any(result.met_errors for result in results)
    return Exit.of(bad=wrong or unusable, good=whole)


def from_issue(issue: KnownIssue, decides: bool, scenarios: Sequence[Scenario] = ()) -> Problem:
    return Problem(
        title=issue.title,
        decides=decides,
        cause=issue.cause,
        workaround=issue.workaround,
        link=issue.link,
        known_issue=issue.id,
        intended=issue.intended,
        features=_features(scenarios),
        scenarios=tuple(scenario.id for scenario in scenarios),
        harm=issue.harm,
    )


def _mark(scenario: Scenario) -> State:
    if scenario.outcome.ran:
        return State.BROKEN if scenario.against_the_versions else State.WORKS
    return State.UNSUPPORTED if scenario.outcome is Outcome.UNSUPPORTED else State.UNTESTED


def _state(tally: Counter[State]) -> State:
    if tally[State.WORKS] and tally[State.BROKEN]:
        return State.PARTLY
    return next(state for state in (State.WORKS, State.BROKEN, State.UNTESTED, State.UNSUPPORTED) if tally[state])


def _mostly_wrong(tally: Counter[State]) -> bool:
    return tally[State.BROKEN] >= max(1, tally[State.WORKS])


def _doubt(measured: Measured, features: Sequence[str]) -> str:
    if measured.latest.status is Status.ERROR:
        return f"its run failed for a reason that says nothing about the versions: {first_line(measured.latest.reason)}"
    if measured.partial:
        return f"only some scenarios were run ({' '.join(measured.latest.selection) or 'the run was stopped'})"
    if not any(each.agreed and _counts(each, measured.hardware) for each in measured.scenarios):
        return "no scenario ran"
    # A module that could not be collected has no features, so it may hold any.
    errors = [s for s in measured.errors if not s.timing and (not s.features or {*s.features} & {*(features or CORE)})]
    return (
        f"{count(len(errors), 'scenario')} that would count could not be run, such as {errors[0].id}" if errors else ""
    )


def _whole_cell(result: Result, issue: KnownIssue | None) -> Problem:
    if issue:
        return from_issue(issue, decides=True)
    action = "installed" if result.status is Status.UNINSTALLABLE else "imported"
    return Problem(f"These versions cannot be {action} together", True, first_line(result.reason))


def _problem(group: Sequence[Scenario], issue: KnownIssue | None, decides: bool, flaky: frozenset[str]) -> Problem:
    if issue:
        return from_issue(issue, decides, group)
    first = group[0]
    name = first.id if len(group) == 1 else f"{first.id.partition('[')[0]}, in {len(group)} cases,"
    ending = (
        "went wrong" if first.outcome is Outcome.KNOWN_ISSUE else f"{first.outcome}, and no known issue explains it"
    )
    return Problem(
        title=f"{name} {'sometimes ' if first.id in flaky else ''}{ending}",
        decides=decides,
        cause=" ".join(filter(None, [first_line(first.reason), first.remark])),
        known_issue=first.known_issue,
        features=_features(group),
        scenarios=tuple(scenario.id for scenario in group),
        harm=harm_of(group),
    )


def _features(scenarios: Sequence[Scenario]) -> tuple[str, ...]:
    return tuple(sorted({name for scenario in scenarios for name in scenario.features}))
