"""Searches for the least change with which a file works today. Each step is proved by a fresh install."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from torchmatrix.experiments.additions import name_of
from torchmatrix.experiments.reviving.answering import AttemptJudge
from torchmatrix.experiments.reviving.attempts import Attempt, Attempter
from torchmatrix.experiments.reviving.loosening import built_otherwise, is_a_conflict, loosened, without_a_pin
from torchmatrix.experiments.reviving.plans import InstallPlan
from torchmatrix.experiments.reviving.steps import INSTALL
from torchmatrix.experiments.reviving.suspects import (
    days_of_failing_pins,
    pins_as_then,
    pins_of_other_years,
    pins_within_the_lines,
    unlisted_packages,
)
from torchmatrix.readers.errors import last_line

_MOST_INSTALLS = 30  # after which the best so far is the answer
_MOST_LOOSENINGS = 60  # most end in the resolver, within seconds
_FEW = 4  # pins, which are left out one by one rather than by halves
_MANY = 8  # pins, which is more than the catalogue's mend has
_LOOKAHEAD = 2  # how often a pin may only trade one error for another
_OF_TORCH = re.compile(r"nvidia-.*|cuda-.*")  # they follow torch's own pin


class Search:
    """`days` are those on which the file may have worked, the likelier first."""

    def __init__(self, attempter: Attempter, judge: AttemptJudge, days: Sequence[str]) -> None:
        self._attempter, self._judge, self._days = attempter, judge, days
        self._last_install = attempter.installs + _MOST_INSTALLS
        self._then: dict[str, Mapping[str, str]] = {}  # the versions of each day
        self._futile: set[tuple[str, ...]] = set()  # an error, with pins that left it

    def improvements(self, start: Attempt) -> Iterator[Attempt]:
        """Each is better than `start`, and the last is the answer."""
        if not (best := self._installing(start)):
            return
        if best is not start:
            yield best
        while better := self._better_than(best, best, _LOOKAHEAD):
            yield better  # narrowing it takes long, and may be cut short
            yield (best := self._by_halves(best.plan.pins, self._with_the_likely(best, better)))
        for pin in best.plan.pins:  # another may have made it needless
            if best.plan.built_last and name_of(pin) == "torch":  # another torch would need another build
                continue
            if (fewer := self._pinning(best, [p for p in best.plan.pins if p != pin])) and self._matches(fewer, best):
                yield (best := fewer)

    def day_of(self, plan: InstallPlan) -> str:
        """From which some of its pins are. Empty where none is."""
        days = (day for day, then in self._then.items() if any(f"{n}=={v}" in plan.pins for n, v in then.items()))
        return next(days, "")

    def _installing(self, current: Attempt) -> Attempt | None:
        """Another way to build comes before an added pin, and that before a looser line."""
        for _ in range(_MOST_LOOSENINGS):
            if INSTALL not in current.failures:
                return current
            plan = current.plan.repaired() if current.plan.refusal else built_otherwise(current)
            if not plan and (pinned := self._better_than(current, current, 0)):
                return self._by_halves(current.plan.pins, pinned)
            if not (plan := plan or loosened(current)):
                break
            if plan.built_last and not plan.pins:  # a build takes minutes, and another torch needs another
                offered = (pin for pins in self._judge.catalogues_mends(current) for pin in pins)
                plan = plan.with_pins([pin for pin in offered if name_of(pin) == "torch"][:1])
            current = self._attempter.attempt(plan)
        return None

    def _better_than(self, base: Attempt, current: Attempt, lookahead: int) -> Attempt | None:
        """`current` is `base`, or has traded some of its errors for others."""
        known = () if current is base else self._errors(base)
        errors = {line: error for line, error in self._errors(current).items() if line not in known}
        second_best = None
        for line, pins in self._remedies(current, errors) if errors else ():
            plan = current.plan.with_pins(pins)
            if (line, *pins) in self._futile or not (tried := self._pinning(current, plan.pins)):
                continue
            tried = self._making_room(tried, {*current.plan.pins} - {*pins}) if current.versions else tried
            found = tried if self._beats(tried, base) else None
            traded = INSTALL not in tried.failures and ({line} if line else {*errors}) - {*self._errors(tried)}
            if not found and traded and lookahead:
                found = self._better_than(base, tried, lookahead - 1)
            if not found:
                self._futile.add((line, *pins))
            elif self._is_worth_taking(found, base):
                return found
            second_best = second_best or found
        return second_best

    def _is_worth_taking(self, found: Attempt, base: Attempt) -> bool:
        """Without a look at the other remedies. A failure that has become the machine's may only have been cut short.
        Narrowing a day's pins takes many installs, which another remedy may save where they mend only a part."""
        is_small = len(found.plan.pins) - len(base.plan.pins) <= _MANY
        return found.untried.keys().isdisjoint(base.failures) and (is_small or not self._errors(found))

    def _making_room(self, tried: Attempt, earlier: Collection[str]) -> Attempt:
        """Drops the `earlier` pins that a new one conflicts with, and loosens such lines. Where every package is
        pinned, none can move alone."""
        for _ in range(_MOST_LOOSENINGS // 4):
            plan = (without_a_pin(tried, earlier) or loosened(tried)) if is_a_conflict(tried) else None
            if not plan or len(plan.lines) < len(tried.plan.lines):
                break
            tried = self._attempter.attempt(plan)
        return tried

    def _remedies(self, current: Attempt, errors: Mapping[str, str]) -> Iterator[tuple[str, Sequence[str]]]:
        """Pins, with the error that they aim at, if only one. What changes a line of the file comes late."""
        plan, mends = current.plan, self._judge.catalogues_mends(current)
        adding = [pins for pins in mends if plan.with_pins(pins).replaced == plan.replaced]
        yield from (("", pins) for pins in adding)
        of_a_pin = [] if self.day_of(plan) else days_of_failing_pins(current)
        for day in (*of_a_pin, *self._days) if self._may_have_worked(current) else ():
            changed = self._changed_since(day, current)
            yield from ((line, [pin]) for line, e in errors.items() for pin in pins_as_then(e, current, changed))
            # Building another release of dlib or the like takes minutes, so only an error's suspects get that.
            if current.failures and (every := self._attempter.with_a_wheel([*changed.values()], plan.python)):
                yield "", every
        raised = {line: error for line, error in errors.items() if line in map(last_line, current.failures.values())}
        yield from ((line, pins) for line, error in raised.items() for pins in self._judge.pins_for(error, current))
        yield from (("", pins) for pins in mends if pins not in adding)
        if raised and (unlisted := unlisted_packages(current)):
            yield "", unlisted
        for find in (pins_within_the_lines, pins_of_other_years) if current.versions else ():
            yield from ((line, [pin]) for line, error in raised.items() for pin in find(error, current))

    def _errors(self, attempt: Attempt) -> dict[str, str]:
        """Each once, by its last line. With the problems that no import shows, such as a removed argument."""
        ran = {last_line(error): f"{step.title}\n{error}" for step, error in reversed([*attempt.failures.items()])}
        unseen = self._judge.unseen_problems(attempt)
        return ran | {each.name: "" if each.known_issue else each.title for each in unseen}

    def _may_have_worked(self, current: Attempt) -> bool:
        """On an earlier day. A conflict was one then too, and so was a pinned release that cannot be built."""
        unbuilt = re.search(r"build `([\w.-]+==[\w.]+)`", current.failures.get(INSTALL, ""))
        may_move = unbuilt and unbuilt[1] not in current.plan.lines and name_of(unbuilt[1]) not in current.plan.changed
        return INSTALL not in current.failures or bool(may_move)

    def _changed_since(self, day: str, current: Attempt) -> dict[str, str]:
        """The pin of each package that was another then, and that has none yet."""
        if not self._then.get(day):
            self._then[day] = self._attempter.resolved(dataclasses.replace(current.plan, pins=()), day)
        pinned = {*map(name_of, current.plan.pins), *current.plan.built_last}
        moved = (pin for pin in self._then[day].items() if current.versions.get(pin[0]) != pin[1])
        return {name: f"{name}=={each}" for name, each in moved if name not in pinned and not _OF_TORCH.fullmatch(name)}

    def _with_the_likely(self, base: Attempt, good: Attempt) -> Attempt:
        """Of a whole day's pins, those that the catalogue would move are often enough. That saves halving them all."""
        likely = {name_of(pin) for pins in self._judge.catalogues_mends(base) for pin in pins}
        pins = [pin for pin in good.plan.pins if pin in base.plan.pins or name_of(pin) in likely]
        tried = self._pinning(good, pins) if len(good.plan.pins) - len(pins) > _FEW else None
        return tried if tried and self._beats(tried, base) else good

    def _by_halves(self, kept: Sequence[str], good: Attempt) -> Attempt:
        """Finds one needed pin at a time: the last of the shortest list that is enough."""
        needed, rest = [p for p in good.plan.pins if p in kept], [p for p in good.plan.pins if p not in kept]
        while len(rest) > _FEW:
            low, high = 0, len(rest)
            while high - low > 1:
                middle = (low + high) // 2
                if not (tried := self._pinning(good, [*needed, *rest[:middle]])):
                    return good
                low, high, good = (low, middle, tried) if self._matches(tried, good) else (middle, high, good)
            needed, rest = [*needed, rest[high - 1]], rest[: high - 1]
            if (tried := self._pinning(good, needed)) and self._matches(tried, good):
                return tried
        return good

    def _pinning(self, attempt: Attempt, pins: Sequence[str]) -> Attempt | None:
        """The same with these pins in place of its own. None once the installs are used up."""
        if self._attempter.installs >= self._last_install:
            return None
        return self._attempter.attempt(dataclasses.replace(attempt.plan, pins=tuple(pins)))

    def _beats(self, one: Attempt, other: Attempt) -> bool:
        return self._matches(one, other) and not self._matches(other, one)

    def _matches(self, one: Attempt, other: Attempt) -> bool:
        """Whether it is at least as good. What ran weighs more than what is only expected."""
        if INSTALL in one.failures or INSTALL in other.failures:
            return INSTALL in other.failures
        if one.failures.keys() != other.failures.keys():
            return one.failures.keys() < other.failures.keys()
        mine, theirs = ({each.name for each in self._judge.unseen_problems(it)} for it in (one, other))
        return mine <= theirs and one.untried.keys() <= other.untried.keys()
