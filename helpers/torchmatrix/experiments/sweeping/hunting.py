"""Turns programs that fail a check into a few findings: each run again, shrunk, and standing for all with its cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchmatrix.experiments.sweeping.checks import Check, Manner
from torchmatrix.experiments.sweeping.programs import Choice, Program
from torchmatrix.experiments.sweeping.scripts import WATCHES
from torchmatrix.judge.observations import Mismatch, differences
from torchmatrix.results.changes import SetAside

_RUNS_FOR_A_RACE = 4  # a race may well end alike two or three times


@dataclass(frozen=True)
class Shrunk:
    program: Program  # no choice can be left out of it
    differences: tuple[Mismatch, ...]  # the first is the one that it was shrunk for
    watched: tuple[str, ...]
    set_aside: SetAside | None

    def lies_in(self, program: Program) -> bool:
        return {each.likeness for each in self.program} <= {each.likeness for each in program}

    def explains(self, program: Program, difference: Mismatch) -> bool:
        names = {each.name for each in self.differences}
        if difference.tells_its_cause and difference.name in names and not self.set_aside:
            return True
        if not self.lies_in(program):
            return False
        first = self.differences[0]
        if first.subject == "logged" and first.key and difference.key == first.key:
            return True
        if first.tells_its_cause and self.program and not first.is_loud:  # one new key brings others like it
            return difference.name in names or (difference.tells_its_cause and difference.topic == first.topic)
        # One that takes several options is rare enough to stand for all that differs in the same notes.
        is_rare = sum(bool(each.value) for each in self.program) > 1
        topics = {"hook", *(each.topic for each in self.differences)} if is_rare else set()
        return difference.name in names or (not difference.is_loud and difference.topic in topics)

    def repeats(self, other: Shrunk) -> bool:
        """With other values of the same options, one side still gives the very same."""
        own, others = self.differences[0], other.differences[0]
        alike = dict(self.program).keys() == dict(other.program).keys() and self.set_aside is other.set_aside
        return alike and own.name == others.name and (own.old == others.old or own.new == others.new)


@dataclass(frozen=True)
class Hunted:
    findings: list[Shrunk]
    left: int  # programs that still showed something when the tries ran out


def hunt(check: Check, programs: Sequence[Program], tries: int, tell: Callable[[str], None]) -> Hunted:
    """`tries` limits the further programs that are run."""
    return _Hunter(check, programs).hunt(tries, tell)


class _Hunter:
    def __init__(self, check: Check, programs: Sequence[Program]) -> None:
        self._check, self._space = check, check.space
        self._seen = {each: check.differences(each) for each in programs}
        self._waiting = [each for each, found in self._seen.items() if found]
        self._findings: list[Shrunk] = []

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
        distinct = [each for n, each in enumerate(self._findings) if not any(map(each.repeats, self._findings[:n]))]
        return Hunted(distinct, sum(bool(self._unexplained(each)) for each in self._waiting))

    def _urgency(self, program: Program) -> tuple[object, ...]:
        """The smallest first, as they need no shrinking. Then what alters the training, and what may hide that."""
        loud = self._differences(program)[0].is_loud
        return min(len(program), 3), not loud, bool(self._hiding(program)), len(program), sorted(program)

    def _differences(self, program: Program) -> list[Mismatch]:
        if program not in self._seen:
            self._seen[program] = self._check.differences(program)
        return self._seen[program]

    def _hiding(self, program: Program) -> Shrunk | None:
        """A finding that alters this program's training, so that nothing else can be seen in it."""
        for first in (each for each in self._differences(program)[:1] if each.is_loud):
            return next((each for each in self._findings if each.program and each.explains(program, first)), None)
        return None

    def _unexplained(self, program: Program) -> list[Mismatch]:
        found = [] if self._hiding(program) else self._differences(program)
        found = [each for each in found if not any(known.explains(program, each) for known in self._findings)]
        return found[:1] if found and found[0].is_loud else found

    def _uncovered(self, program: Program, hiding: Shrunk) -> list[Program]:
        """Without the rarest choice of this loud finding, and of each other one that the program would meet next."""
        uses, smaller = Counter(each for other in self._seen for each in other), program
        for finding in (
            hiding,
            *(each for each in self._findings if each.differences[0].is_loud and each is not hiding),
        ):
            suspects = [each for each in sorted(smaller) if each.key in dict(finding.program)]
            if suspects and (finding is hiding or finding.lies_in(smaller)):
                smaller = self._space.without(smaller, [min(suspects, key=uses.__getitem__)])
        return [smaller] if smaller != program else []

    def _finding(self, program: Program, name: str) -> Shrunk:
        if len(program) > 2 and all(each.name != name for each in self._check.differences(program, Manner(attempt=1))):
            own = (each for each in self._differences(program) if each.name == name)
            return Shrunk(program, tuple(own), WATCHES, SetAside.UNSTEADY)
        program = self._shrunk(program, name)
        together = self._of_one_cause(program, name)
        first = together[0]
        watched = tuple(each for each in WATCHES if _needs(first, each))
        if not (confirmed := self._confirmed(program, first, watched)):
            return Shrunk(program, tuple(each for each in together if each.name == name), watched, SetAside.UNSTEADY)
        check, set_aside = self._check, None
        if check.has_other_draws(program, first):
            set_aside = SetAside.DRAWS
        elif check.has_only_rounding(program, first):
            set_aside = SetAside.ROUNDING
        return Shrunk(program, (confirmed, *together[1:]), watched, set_aside)

    def _of_one_cause(self, program: Program, name: str) -> list[Mismatch]:
        """All follows from a loud one. The plain program may hold many quiet ones, and a new key stands apart."""
        found = self._unexplained(program)
        own = next(each for each in found if each.name == name)
        if own.is_loud:
            return [own, *(each for each in self._differences(program) if each is not own)]
        again = self._check.differences(program, Manner(attempt=1))
        if own not in again:
            return [own]
        alike = (each for each in found if each in again and each.tells_its_cause == own.tells_its_cause)
        return [each for each in alike if each.topic == own.topic or (program and not own.tells_its_cause)]

    def _confirmed(self, program: Program, seen: Mismatch, watched: tuple[str, ...]) -> Mismatch | None:
        """As its own script shows it, in new processes. A race on one side is a change, if the other has none."""
        first = self._check.runs(program)
        steady, now = [True] * len(first), None
        for attempt in range(_RUNS_FOR_A_RACE):
            manner = Manner(watched, fresh=True, attempt=attempt)
            now = next((each for each in self._check.differences(program, manner) if each.name == seen.name), None)
            for side, runs in enumerate(zip(first, self._check.runs(program, manner))):
                steady[side] &= all(each.name != seen.name for each in differences(*runs))
            if now is None or not any(steady):
                return None
            if all(steady):
                break
        return now

    def _shrunk(self, program: Program, name: str) -> Program:
        """Drops ever smaller runs of choices, starting with those that least often go with this difference."""
        showing = [each for each, found in self._seen.items() if any(one.name == name for one in found)]
        showing = [each for each in showing if any(one.name == name for one in self._unexplained(each))]
        with_it = Counter(choice.likeness for each in showing for choice in each)
        in_all = Counter(choice.likeness for each in self._seen for choice in each)

        def suspicion(choice: Choice) -> tuple[float, Choice]:
            return with_it[choice.likeness] ** 2 / (in_all[choice.likeness] + 1), choice

        size = max(1, len(program) // 2)
        while True:
            start, before = 0, program
            while dropped := sorted(program, key=suspicion)[start : start + size]:
                smaller = self._space.without(program, dropped)
                if any(each.name == name for each in self._unexplained(smaller)):
                    program = smaller
                else:
                    start += size
            if size == 1 and program == before:  # a choice may have been kept only for one that went after it
                return program
            size = max(1, min(size, len(program)) // 2)


def _needs(difference: Mismatch, watch: str) -> bool:
    of_files = difference.subject in ("saved", "files", "unreadable file")
    return of_files if watch == "saved" else difference.name.startswith(watch)
