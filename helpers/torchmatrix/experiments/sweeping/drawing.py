"""Chooses the programs: each choice alone, then many together, until every two options have met."""

from __future__ import annotations

import itertools
import random
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from torchmatrix.base.errors import NotMeasured
from torchmatrix.base.wording import first_line
from torchmatrix.experiments.sweeping.programs import PLAIN, Choice, Program, Space
from torchmatrix.judge.observations import Observed

Run = Callable[[Sequence[Program]], Sequence[Sequence[Observed]]]  # each program, on each side
_REPAIRS, _ROUNDS = 6, 5
_LONGEST_ROW = 30  # choices. A longer one is seldom accepted, and is slow to shrink
# How likely a choice is in a row.
_OFTEN, _KIND, _OPTION_OF_ALL, _OPTION_OF_ITS_OWN, _IF_IT_CUTS_SHORT = 0.6, 0.3, 0.15, 0.3, 0.15


@dataclass(frozen=True)
class Drawn:
    alone: dict[Choice, Program]  # each choice that some side accepts, with the least that it needs
    rows: list[Program]  # some side accepts each
    unanswered: int  # programs that every side refused
    pairs: int  # of options and kinds that can meet
    pairs_met: int


def draw(space: Space, run: Run, seed: int, rows: int) -> Drawn:
    return _Drawer(space, run, seed).draw(rows)


class _Drawer:
    def __init__(self, space: Space, run: Run, seed: int) -> None:
        self._space, self._run, self._seed = space, run, seed
        self._alone: dict[Choice, Program] = {}
        self._weights: dict[Choice, float] = {}
        self._unanswered, self._chance = 0, random.Random(seed)

    def draw(self, rows: int) -> Drawn:
        self._try_each_alone()
        chosen = self._accepted([self._random_row(number) for number in range(rows - rows // 4)])
        usable = {each.key: each for each in sorted(self._weights, key=self._weights.__getitem__)}
        pairs = [two for two in itertools.combinations(sorted(usable), 2) if self._joined(PLAIN, map(usable.get, two))]
        for _ in range(_ROUNDS):  # a row may lose some of its pairs before it is accepted
            chosen += self._accepted(self._rows_for(_unmet(pairs, chosen), -(-rows // 4 // _ROUNDS)))
        return Drawn(self._alone, chosen, self._unanswered, len(pairs), len(pairs) - len(_unmet(pairs, chosen)))

    def _try_each_alone(self) -> None:
        """One that is refused is tried beside what its error names, and then beside what many options need."""
        space, (plain, *others) = self._space, self._run([PLAIN])[0]
        if all(each.error for each in (plain, *others)):
            raise NotMeasured(f"Even the plain program of {space.family.name} fails: {first_line(plain.error)}")
        trying = {each: [space.needed_by(each)] for each in space.choices}
        first = True
        while trying:
            programs = {choice: own.pop(0) for choice, own in trying.items()}
            for (choice, program), sides in zip(programs.items(), self._run(list(programs.values()))):
                if working := [each for each in sides if not each.error]:
                    self._alone[choice] = program
                    cuts_short = 3 * len(working[0].values("weights")) <= len(plain.values("weights"))
                    if not choice.fits(space.family.slow):
                        self._weights[choice] = _IF_IT_CUTS_SHORT if cuts_short or len(working) < len(sides) else 1
                    continue
                self._unanswered += 1
                trying[choice] += self._with_companions(program, sides[-1].error) if first else []
            trying, first = {c: own for c, own in trying.items() if own and c not in self._alone}, False

    def _with_companions(self, program: Program, error: str) -> list[Program]:
        space = self._space
        first = {each.key: each for each in space.choices[::-1] if not each.fits(space.family.slow)}
        last = {each.key: each for each in space.choices if not each.fits(space.family.slow)}
        named = [each for each in last.values() if _is_named(each, error) and each.key not in dict(program)]
        usual = frozenset(each for each in first.values() if not each.call and each.fits(space.family.often))
        joined = [space.joined(program, space.needed_by(each)) for each in named]
        return [each for each in [*joined[:2], space.joined(program, usual)] if each and each != program]

    def _random_row(self, number: int) -> Program:
        """Each key draws by itself, so that a release with one more option gets nearly the same rows."""
        space, row = self._space, PLAIN
        chance = {key: random.Random(f"{self._seed} {number} {key}") for key in space.values}
        order = {key: each.random() for key, each in chance.items()}
        needy = {choice.key for choice in self._alone if self._companions(choice)}
        for key in sorted(space.values, key=lambda key: (key in needy, "." in key, order[key])):
            choices = [Choice(key, value) for value in space.values[key] if Choice(key, value) in self._weights]
            choice = chance[key].choice(choices) if choices else None
            if choice and chance[key].random() < self._likelihood(choice, row) * self._weights[choice]:
                row = self._joined(row, [choice]) or row
        return row

    def _likelihood(self, choice: Choice, row: Program) -> float:
        space = self._space
        if companions := self._companions(choice):  # or else the few that many need would be in most rows
            return _OPTION_OF_ITS_OWN * all(each.key in dict(row) for each in companions)
        if choice.fits(space.family.often) and "." not in choice.key:
            return _OFTEN
        if not choice.call:
            return _KIND
        if not space.is_optional(choice.call):
            return _OPTION_OF_ALL
        if choice.value:
            return _OPTION_OF_ITS_OWN * (Choice(choice.call) in row)
        slot = space.calls[choice.call].slot
        rivals = sum(each.slot == slot for each in space.calls.values())
        return _OPTION_OF_ALL if rivals == 1 else 1.5 / rivals

    def _companions(self, choice: Choice) -> Program:
        return self._alone[choice] - self._space.needed_by(choice)

    def _rows_for(self, unmet: Sequence[tuple[str, str]], most: int) -> list[Program]:
        chance, rows = self._chance, list[Program]()
        while unmet and len(rows) < most:
            by_key = {c.key: c for c in sorted(self._weights, key=lambda c: (self._weights[c], chance.random()))}
            row, longest = PLAIN, min(_LONGEST_ROW, 2 + len(unmet) // most)
            for two in chance.sample(unmet, len(unmet)):
                if len(row) < longest and (len(row) < longest / 3 or not dict(row).keys().isdisjoint(two)):
                    row = self._joined(row, map(by_key.get, two)) or row
            rows.append(row)
            unmet = _unmet(unmet, [row])
        return rows

    def _joined(self, row: Program | None, choices: Iterable[Choice | None]) -> Program | None:
        for choice in filter(None, choices):
            if row is not None and choice.key not in dict(row):
                row = self._space.joined(row, self._alone[choice])
        return row

    def _accepted(self, rows: Sequence[Program]) -> list[Program]:
        """A row that every side refuses loses a choice that its error names, or else a third of them."""
        accepted: list[Program] = []
        for _ in range(_REPAIRS + 1):
            errors = {row: all(e.error for e in sides) and sides[-1].error for row, sides in zip(rows, self._run(rows))}
            accepted += [row for row, error in errors.items() if not error]
            rows = [self._repaired(row, error) for row, error in errors.items() if error]
            self._unanswered += len(rows)
        return accepted

    def _repaired(self, row: Program, error: str) -> Program:
        chance, choices = random.Random(f"{self._seed} {sorted(row)}"), sorted(row)
        named = [each for each in choices if _is_named(each, error)]
        options = [each for each in named if each.value] or named
        dropped = chance.sample(options, 1) if options else chance.sample(choices, -(-len(choices) // 3))
        return self._space.without(row, dropped)


def _is_named(choice: Choice, error: str) -> bool:
    return bool(re.search(rf"\b{choice.key.rpartition('.')[2]}\b", error))


def _unmet(pairs: Iterable[tuple[str, str]], rows: Iterable[Program]) -> list[tuple[str, str]]:
    met = {two for row in rows for two in itertools.combinations(sorted(dict(row)), 2)}
    return [two for two in pairs if two not in met]
