"""What changes from one measured cell to another. The fields are the keys of `diff --json`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.advice.archive import Archive
from torchmatrix.advice.evidence import Measurement
from torchmatrix.judge.verdicts import Applies, counted, harm_of
from torchmatrix.matrix.known_issues import Harm, KnownIssue
from torchmatrix.results.drift import Agreement, Drift, drift_between, like_hardware
from torchmatrix.results.measurements import loadings, overhead_interval
from torchmatrix.results.merging import Measured
from torchmatrix.results.record import Outcome, Result, Scenario
from torchmatrix.wording import first_line


@dataclass(frozen=True)
class Group:
    """Scenarios with one known issue, or else one reason."""

    title: str
    known_issue: str
    scenarios: tuple[str, ...]
    harm: Harm
    applies: Applies | None = None  # where the user's source was read
    where: tuple[str, ...] = ()


@dataclass(frozen=True)
class Resumed:
    scenario: str
    verdict: str
    difference: float | None
    reason: str
    date: str

    @property
    def failed(self) -> bool:
        return self.verdict not in (Agreement.BITWISE, Agreement.ROUNDING)


@dataclass(frozen=True)
class Checkpoints:
    old_to_new: tuple[Resumed, ...]
    new_to_old: tuple[Resumed, ...]


@dataclass(frozen=True)
class OverheadChange:
    scenario: str
    old: float
    new: float
    old_interval: tuple[float, float]
    new_interval: tuple[float, float]
    change: str  # "higher", "lower" or "within noise"


@dataclass(frozen=True)
class Comparison:
    old: Measurement
    new: Measurement
    compared: int  # the scenarios that ran on both sides
    breaks: tuple[Group, ...]  # each list of groups has the most harmful first
    mended: tuple[Group, ...]
    removed: tuple[Group, ...]
    added: tuple[str, ...]
    added_but_wrong: tuple[Group, ...]
    still_wrong: tuple[Group, ...]
    not_compared: tuple[str, ...]
    like_hardware: bool
    drift: tuple[Drift, ...]
    checkpoints: Checkpoints
    overhead: tuple[OverheadChange, ...]

    @property
    def is_worse(self) -> bool:
        return bool(self.breaks or self.removed) or any(each.failed for each in self.checkpoints.old_to_new)

    @property
    def shows_a_change(self) -> bool:
        outcomes = self.is_worse or any((self.mended, self.added, self.added_but_wrong, self.not_compared))
        numbers = any(drift.agreement is not Agreement.BITWISE for drift in self.drift)
        return outcomes or numbers or any(each.change != "within noise" for each in self.overhead)


def compare(archive: Archive, old: Measured, new: Measured, readers: Sequence[Result]) -> Comparison:
    """`readers` are results that may hold the two cells' readings of each other's checkpoints."""
    issues = archive.judge.by_id
    before, after = ({scenario.id: scenario for scenario in counted(side)} for side in (old, new))
    both = [(before[id_], after[id_]) for id_ in sorted(before.keys() & after.keys())]
    unusable = [side.latest.status.unusable for side in (old, new)]
    ran = [{id_ for id_, scenario in side.items() if scenario.outcome.ran} for side in (before, after)]
    removed = [b for a, b in both if a.agreed and b.outcome is Outcome.UNSUPPORTED]
    added = [b for a, b in both if a.outcome is Outcome.UNSUPPORTED and b.agreed]
    newly_faulty = [b for a, b in both if a.outcome is Outcome.UNSUPPORTED and b.against_the_versions]
    breaks = _grouped((b for a, b in both if a.agreed and b.against_the_versions), issues)
    mended = _grouped((a for a, b in both if a.against_the_versions and b.agreed), issues)
    still_wrong = _grouped((b for a, b in both if a.against_the_versions and b.against_the_versions), issues)
    comparable = like_hardware(old.latest, new.latest)
    return Comparison(
        old=Measurement.of(old, archive.is_published(old.latest)),
        new=Measurement.of(new, archive.is_published(new.latest)),
        compared=len(ran[0] & ran[1]),
        breaks=_whole_cell(new.latest, issues) if unusable == [False, True] else breaks,
        mended=_whole_cell(old.latest, issues) if unusable == [True, False] and ran[1] else mended,
        removed=_grouped(removed, issues),
        added=tuple(scenario.id for scenario in added),
        added_but_wrong=_grouped(newly_faulty, issues),
        still_wrong=_whole_cell(new.latest, issues) if all(unusable) else still_wrong,
        not_compared=tuple(sorted((ran[0] ^ ran[1]) - {each.id for each in (*removed, *added, *newly_faulty)})),
        like_hardware=comparable,
        drift=tuple(drift_between(old.scenarios, new.scenarios) if comparable else ()),
        checkpoints=Checkpoints(_resumes(readers, writer=old, reader=new), _resumes(readers, writer=new, reader=old)),
        overhead=tuple(_overheads(old, new) if comparable else ()),
    )


def _whole_cell(result: Result, issues: Mapping[str, KnownIssue]) -> tuple[Group]:
    title = issues[result.known_issue].title if result.known_issue in issues else first_line(result.reason)
    return (Group(f"The whole cell is {result.status}: {title}", result.known_issue, (), Harm.STOPS),)


def _grouped(scenarios: Iterable[Scenario], issues: Mapping[str, KnownIssue]) -> tuple[Group, ...]:
    groups: dict[tuple[str, str], list[Scenario]] = {}
    for scenario in scenarios:
        issue = issues.get(scenario.known_issue) if scenario.outcome is Outcome.KNOWN_ISSUE else None
        title = f"{issue.title}{' (intended)' if issue.intended else ''}" if issue else first_line(scenario.reason)
        groups.setdefault((title or scenario.outcome.value, issue.id if issue else ""), []).append(scenario)
    made = (
        Group(title, issue, tuple(each.id for each in own), issues[issue].harm if issue else harm_of(own))
        for (title, issue), own in groups.items()
    )
    return tuple(sorted(made, key=lambda group: group.harm.rank))


def _resumes(results: Iterable[Result], writer: Measured, reader: Measured) -> tuple[Resumed, ...]:
    found = {
        scenario.id: Resumed(scenario.id, each.verdict, each.difference, first_line(each.reason), result.date)
        for result in sorted(results, key=lambda result: result.date)
        if result.stack == reader.latest.stack and result.ran_on is reader.hardware
        for scenario in result.scenarios
        for each in loadings(scenario)
        if each.writer == writer.latest.stack
    }
    return tuple(found[id_] for id_ in sorted(found))


def _overheads(old: Measured, new: Measured) -> Iterator[OverheadChange]:
    """Each is a cell's cost over plain torch in that same cell. Only intervals that lie apart show a change."""
    before = {scenario.id: scenario.measurements for scenario in old.scenarios}
    for scenario in new.scenarios:
        sides = [overhead_interval(before.get(scenario.id, {})), overhead_interval(scenario.measurements)]
        if sides[0] and sides[1]:
            (old_low, old_middle, old_high), (low, middle, high) = sides[0], sides[1]
            change = "higher" if low > old_high else "lower" if high < old_low else "within noise"
            yield OverheadChange(scenario.id, old_middle, middle, (old_low, old_high), (low, high), change)
