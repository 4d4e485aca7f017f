"""Turns programs that fail a check into a few findings: each run again, shrunk, and standing for all with its cause."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchmatrix.experiments.sweeping.checks import Check, Manner
from torchmatrix.experiments.sweeping.programs import Choice, Program
from torchmatrix.experiments.sweeping.scripts import WATCHES
from torchmatrix.judge.observations import Difference
from torchmatrix.results.changes import SetAside


@dataclass(frozen=True)
class Finding:
    program: Program  # no choice can be left out of it
    differences: tuple[Difference, ...]  # the first is the one that it was shrunk for
    watched: tuple[str, ...]
    set_aside: SetAside | None

    def explains(self, program: Program, difference: Difference) -> bool:
        if not any(each.name == difference.name for each in self.differences):
            return False
        has_its_choices = {each.likeness for each in self.program} <= {each.likeness for each in program}
        return has_its_choices or (difference.tells_its_cause and not self.set_aside)


@dataclass(frozen=True)
class Hunted:
    findings: list[Finding]
    left: int  # programs that still showed something when the tries ran out


def hunt(check: Check, programs: Sequence[Program], tries: int, tell: Callable[[str], None]) -> Hunted:
    """`tries` limits the further programs that are run."""
    return _Hunter(check, programs).hunt(tries, tell)


class _Hunter:
    def __init__(self, check: Check, programs: Sequence[Program]) -> None:
        self._check, self._space = check, check.space
        self._seen = {each: check.differences(each) for each in programs}
        self._waiting = [each for each, found in self._seen.items() if found]
        self._findings: list[Finding] = []

    def hunt(self, tries: int, tell: Callable[[str], None]) -> Hunted:
        limit = len(self._seen) + tries
        while self._waiting:
            self._waiting = [each for each in self._waiting if self._unexplained(each) or self._hiding(each)]
            if not self._waiting or (len(self._seen) >= limit and min(map(len, self._waiting)) > 1):
                break
            self._waiting.remove(program := min(self._waiting, key=self._urgency))
            tell(f"shrinking: {len(self._findings)} found, and {len(self._waiting)} programs to look at")
            if hiding := self._hiding(program):
                self._waiting += self._uncovered(program, hiding)
                continue
            self._findings.append(self._finding(program, self._unexplained(program)[0].name))
            self._waiting.append(program)
        return Hunted(self._findings, sum(bool(self._unexplained(each)) for each in self._waiting))

    def _urgency(self, program: Program) -> tuple[object, ...]:
        """The smallest first, as they need no shrinking. Then what alters the training, and what may hide that."""
        loud = self._differences(program)[0].is_loud
        return min(len(program), 3), not loud, bool(self._hiding(program)), len(program), sorted(program)

    def _differences(self, program: Program) -> list[Difference]:
        if program not in self._seen:
            self._seen[program] = self._check.differences(program)
        return self._seen[program]

    def _hiding(self, program: Program) -> Finding | None:
        """A finding that alters this program's training, so that nothing else can be seen in it."""
        for first in (each for each in self._differences(program)[:1] if each.is_loud):
            return next((each for each in self._findings if each.program and each.explains(program, first)), None)
        return None

    def _unexplained(self, program: Program) -> list[Difference]:
        found = [] if self._hiding(program) else self._differences(program)
        found = [each for each in found if not any(known.explains(program, each) for known in self._findings)]
        return found[:1] if found and found[0].is_loud else found

    def _uncovered(self, program: Program, hiding: Finding) -> list[Program]:
        """Without the rarest of the choices that the loud finding needs."""
        suspects = [each for each in sorted(program) if each.key in dict(hiding.program)]
        uses = Counter(each for other in self._seen for each in other)
        return [self._space.without(program, [min(suspects, key=uses.__getitem__)])] if suspects else []

    def _finding(self, program: Program, name: str) -> Finding:
        program = self._shrunk(program, name)
        found = self._unexplained(program)
        first = next(each for each in found if each.name == name)
        rest = (
            self._differences(program) if first.is_loud else [each for each in found if each.subject == first.subject]
        )
        manner = Manner(tuple(each for each in WATCHES if _needs(first, each)), fresh=True)
        again = [each for each in self._check.differences(program, manner) if each.name == name]
        if [(each.old, each.new) for each in again] != [(first.old, first.new)] and not self._repeats(program, again):
            return Finding(program, (first,), manner.watched, SetAside.UNSTEADY)
        set_aside = (
            SetAside.DRAWS
            if self._check.has_other_draws(program, first)
            else SetAside.ROUNDING
            if self._check.has_only_rounding(program, first)
            else None
        )
        rest = [each for each in rest if each.name != name and (first.is_loud or self._is_steady(program, each))]
        return Finding(program, (again[0], *rest), manner.watched, set_aside)

    def _is_steady(self, program: Program, difference: Difference) -> bool:
        return difference in self._check.differences(program, Manner(attempt=1))

    def _repeats(self, program: Program, fresh: Sequence[Difference]) -> bool:
        """Whether two runs in new processes agree, where the first differed from those in a used one."""
        manner = Manner(tuple(each for each in WATCHES if fresh and _needs(fresh[0], each)), fresh=True)
        return bool(fresh) and fresh[0] in self._check.differences(program, dataclasses.replace(manner, attempt=1))

    def _shrunk(self, program: Program, name: str) -> Program:
        """Drops ever smaller runs of choices, starting with those that least often go with this difference."""
        showing = [each for each, found in self._seen.items() if any(one.name == name for one in found)]
        showing = [each for each in showing if any(one.name == name for one in self._unexplained(each))]
        with_it = Counter(choice.likeness for each in showing for choice in each)
        in_all = Counter(choice.likeness for each in self._seen for choice in each)

        def suspicion(choice: Choice) -> tuple[float, Choice]:
            return with_it[choice.likeness] ** 2 / (in_all[choice.likeness] + 1), choice

        size = len(program)
        while size > 0:
            size, start, last = max(1, size // 2), 0, size <= 3
            while dropped := sorted(program, key=suspicion)[start : start + size]:
                smaller = self._space.without(program, dropped)
                if any(each.name == name for each in self._unexplained(smaller)):
                    program = smaller
                else:
                    start += size
            size = 0 if last else min(size, len(program))
        return program


def _needs(difference: Difference, watch: str) -> bool:
    of_files = difference.subject in ("saved", "files", "unreadable file")
    return of_files if watch == "saved" else difference.name.startswith(watch)
