"""What changes from one measured cell to another. The fields are the keys of `diff --json`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.answer import Measurement
from torchmatrix.base.wording import first_line
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.verdicts import Basis, Flaw, ranked
from torchmatrix.results.drift import Agreement, Drift, drift_between, like_hardware
from torchmatrix.results.measurements import loadings, overhead_interval
from torchmatrix.results.merging import Measured
from torchmatrix.results.record import Outcome, Result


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
    breaks: tuple[Flaw, ...]  # each list of flaws has the most harmful first
    mended: tuple[Flaw, ...]
    removed: tuple[Flaw, ...]
    added: tuple[str, ...]
    added_but_wrong: tuple[Flaw, ...]
    still_wrong: tuple[Flaw, ...]
    not_compared: tuple[str, ...]
    like_hardware: bool
    drift: tuple[Drift, ...]
    checkpoints: Checkpoints
    overhead: tuple[OverheadChange, ...]

    @property
    def is_worse(self) -> bool:
        tried = self.compared or self.new.status.unusable  # two cells of different libraries share nothing
        return bool(tried and (self.breaks or self.removed)) or any(each.failed for each in self.checkpoints.old_to_new)

    @property
    def shows_a_change(self) -> bool:
        outcomes = self.is_worse or any((self.mended, self.added, self.added_but_wrong, self.not_compared))
        numbers = any(drift.agreement is not Agreement.BITWISE for drift in self.drift)
        return outcomes or numbers or any(each.change != "within noise" for each in self.overhead)


def compare(adviser: Adviser, old: Examination, new: Examination, readers: Sequence[Result]) -> Comparison:
    """`readers` are results that may hold the two cells' readings of each other's checkpoints."""
    before, after = ({scenario.id: scenario for scenario in side.counted} for side in (old, new))
    had, has = (_flaws_of(adviser, side) for side in (old, new))
    passed, passes = ({id_ for id_, each in side.items() if each.agreed} for side in (before, after))
    ran = [{id_ for id_, each in side.items() if each.outcome.ran} for side in (before, after)]
    lacked, lacks = ({id_ for id_, s in side.items() if s.outcome is Outcome.UNSUPPORTED} for side in (before, after))
    newly_faulty = [flaw for flaw in has.values() if flaw.scenarios and {*flaw.scenarios} <= before.keys() - ran[0]]
    newly_faulty = [flaw for flaw in newly_faulty if flaw.name not in had]
    breaks = [
        flaw
        for flaw in has.values()
        if not passed.isdisjoint(flaw.scenarios) or (flaw.name not in had and _is_new(flaw, old, ran[0]))
        if flaw not in newly_faulty
    ]
    mended = [flaw for flaw in had.values() if flaw.name not in has and _is_new(flaw, new, passes)]
    removed: dict[str, list[str]] = {}
    for id_ in sorted(passed & lacks):
        removed.setdefault(first_line(after[id_].reason) or "unsupported", []).append(id_)
    comparable, sides = like_hardware(old.result, new.result), (old.measured, new.measured)
    return Comparison(
        old=adviser.archive.measurement(old),
        new=adviser.archive.measurement(new),
        compared=len(ran[0] & ran[1]),
        breaks=ranked(breaks),
        mended=ranked(mended),
        removed=tuple(Flaw(title, basis=Basis.MEASURED, scenarios=tuple(ids)) for title, ids in removed.items()),
        added=tuple(sorted(lacked & passes)),
        added_but_wrong=ranked(newly_faulty),
        still_wrong=ranked(flaw for flaw in has.values() if flaw.name in had),
        not_compared=tuple(sorted((ran[0] ^ ran[1]) - lacked - (passed & lacks))),
        like_hardware=comparable,
        drift=tuple(drift_between(sides[0].scenarios, sides[1].scenarios) if comparable else ()),
        checkpoints=Checkpoints(_resumes(readers, *sides), _resumes(readers, *sides[::-1])),
        overhead=tuple(_overheads(*sides) if comparable else ()),
    )


def _flaws_of(adviser: Adviser, cell: Examination) -> dict[str, Flaw]:
    """All that `check` says of the cell, with each name of the user's source that it lacks."""
    answer, versions = adviser.answer_for(cell), {**cell.result.packages, **cell.result.stack}
    lost = adviser.source.obstacles(versions, adviser.matrix.names_of) if adviser.source else []
    return {flaw.name: flaw for flaw in (*(each.flaw for each in lost), *answer.problems, *answer.caveats)}


def _is_new(flaw: Flaw, other: Examination, tried_there: set[str]) -> bool:
    """Whether the other cell, which does not list this flaw, is really without it."""
    if flaw.known_issue or not flaw.scenarios:
        return not other.unusable or bool(flaw.where)  # a cell that cannot be used lists no caveats
    return not tried_there.isdisjoint(flaw.scenarios)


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
