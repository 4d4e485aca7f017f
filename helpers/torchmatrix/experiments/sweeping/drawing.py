"""Chooses the programs: each choice alone, then many together, so that every two of them meet."""

from __future__ import annotations

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from torchmatrix.base.errors import NotMeasured
from torchmatrix.base.wording import first_line
from torchmatrix.experiments.sweeping.programs import PLAIN, Choice, Program, Space
from torchmatrix.experiments.sweeping.refusals import LearntRefusals, named_in
from torchmatrix.judge.observations import Noted

Run = Callable[[Sequence[Program]], Sequence[Sequence[Noted]]]  # each program, on each side
Pair = tuple[str, str]
_REPAIRS, _ROUNDS = 6, 10
_LONGEST_ROW = 30  # choices. A longer one is seldom accepted, and is slow to shrink
# How likely a choice is in a random row.
_OFTEN, _KIND, _OPTION_OF_ALL, _OPTION_OF_ITS_OWN, _IF_IT_CUTS_SHORT = 0.6, 0.3, 0.15, 0.3, 0.15


@dataclass(frozen=True)
class Drawn:
    alone: dict[Choice, Program]  # each choice that some side accepts, with the least that it needs
    rows: list[Program]  # some side accepts each
    unanswered: int  # programs that every side refused
    pairs: int  # of options and kinds that one program can hold
    pairs_met: int


def draw(space: Space, run: Run, seed: int, rows: int) -> Drawn:
    """A third of the rows pairs the values of the kinds, a third is random, and the rest pairs all the options."""
    return _Drawer(space, run, seed).draw(rows)


class _Drawer:
    def __init__(self, space: Space, run: Run, seed: int) -> None:
        self._space, self._run, self._seed = space, run, seed
        self._alone: dict[Choice, Program] = {}
        self._weights: dict[Choice, float] = {}  # of those that may be in a row
        self._refusals = LearntRefusals(seed)
        self._unanswered = 0

    def draw(self, rows: int) -> Drawn:
        self._try_each_alone()
        often = self._space.family.often
        main = {str(c): [c] for c, w in self._weights.items() if w == 1 and (not c.call or c.key in often)}
        chosen = self._covering(main, [], rows // 3)
        chosen += self._accepted([self._random_row(number) for number in range(2 * rows // 3 - len(chosen))])
        options: dict[str, list[Choice]] = {}
        for choice in self._weights:
            options.setdefault(choice.key, []).append(choice)
        chosen += self._covering(options, chosen, rows // 3)
        pairs = self._pairs_of(options)
        return Drawn(self._alone, chosen, self._unanswered, len(pairs), len(pairs) - len(_unmet(pairs, chosen)))

    def _covering(self, items: dict[str, list[Choice]], before: Sequence[Program], most: int) -> list[Program]:
        """In rounds, since a row may lose some of its pairs before it is accepted."""
        pairs, rows = self._pairs_of(items), list[Program]()
        for number in range(_ROUNDS):
            share = most * (number + 1) // _ROUNDS - most * number // _ROUNDS
            rows += self._accepted(self._rows_for(items, _unmet(pairs, [*before, *rows]), share, number))
        return rows

    def _try_each_alone(self) -> None:
        """One that is refused is tried beside what its error names, and then beside what many options need."""
        space, (plain, *others) = self._space, self._run([PLAIN])[0]
        if all(each.error for each in (plain, *others)):
            raise NotMeasured(f"Even the plain program of {space.family.name} fails: {first_line(plain.error)}")
        trying = {each: [space.needed_by(each)] for each in space.choices}
        while trying:
            programs = {choice: own.pop(0) for choice, own in trying.items()}
            for (choice, program), sides in zip(programs.items(), self._run(list(programs.values()))):
                if not (working := [each for each in sides if not each.error]):
                    self._unanswered += 1
                    if program == space.needed_by(choice):
                        trying[choice] += self._with_companions(program, sides[-1].error)
                    continue
                self._alone[choice] = program
                if not choice.fits(space.family.slow):
                    cuts_short = 3 * len(working[0].values("weights")) < len(plain.values("weights")) + 1
                    doubtful = len(working) < len(sides) or (cuts_short and plain.values("weights"))
                    self._weights[choice] = _IF_IT_CUTS_SHORT if doubtful else 1
            trying = {choice: own for choice, own in trying.items() if own and choice not in self._alone}

    def _with_companions(self, program: Program, error: str) -> list[Program]:
        space = self._space
        quick = [each for each in space.choices if not each.fits(space.family.slow) and each.key not in dict(program)]
        named = named_in(error, {each.key: each for each in quick}.values())
        usual = {each.key: each for each in quick[::-1] if not each.call and each.key in space.family.often}
        additions = [*map(space.needed_by, named[:2]), frozenset(usual.values())]
        return [each for more in additions if more and (each := space.joined(program, more))]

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
                row = self._with(row, choice) or row
        return row

    def _likelihood(self, choice: Choice, row: Program) -> float:
        space = self._space
        if companions := self._companions(choice):  # or else the few that many need would be in most rows
            return _OPTION_OF_ITS_OWN * all(each.key in dict(row) for each in companions)
        if choice.key in space.family.often:
            return _KIND if "." in choice.key else _OFTEN
        if not choice.call:
            return _KIND
        if not space.is_optional(choice.call):
            return _OPTION_OF_ALL
        if choice.value:
            return _OPTION_OF_ITS_OWN * (Choice(choice.call) in row)
        rivals = sum(each.slot == space.calls[choice.call].slot for each in space.calls.values())
        return min(_KIND, 1.5 / rivals)

    def _companions(self, choice: Choice) -> Program:
        return self._alone[choice] - self._space.needed_by(choice)

    def _pairs_of(self, items: dict[str, list[Choice]]) -> list[Pair]:
        needs = {name: self._space.needed_by(choices[0]) for name, choices in items.items()}
        pairs = itertools.combinations(sorted(items), 2)
        return [(one, other) for one, other in pairs if self._space.joined(needs[one], needs[other])]

    def _rows_for(
        self, items: dict[str, list[Choice]], pairs: Sequence[Pair], most: int, turn: object
    ) -> list[Program]:
        """Each starts from a pair that has not met, and grows by the item that meets the most of what it holds."""
        chance, rows = random.Random(f"{self._seed} {turn}"), list[Program]()
        partners: dict[str, set[str]] = {name: set() for name in sorted(items)}
        for one, other in pairs:
            partners[one].add(other)
            partners[other].add(one)
        while any(partners.values()) and len(rows) < most:
            luck = {name: chance.random() for name in partners}
            row, held = PLAIN, list[str]()
            gains = Counter([max(partners, key=lambda name: len(partners[name]) * luck[name])])
            while gains and len(row) < _LONGEST_ROW:
                del gains[name := max(gains, key=lambda name: gains[name] + luck[name])]
                (choice,) = chance.choices(items[name], [self._weights[each] ** 2 for each in items[name]])
                if chance.random() < self._weights[choice] ** bool(held) and (longer := self._with(row, choice)):
                    row, held = longer, [*held, name]
                    gains.update(sorted(partners[name].difference(held)))
            for name in held:
                partners[name].difference_update(held)
            rows.append(row)
        return rows

    def _with(self, row: Program, choice: Choice) -> Program | None:
        """A companion that the row holds with another value will do."""
        companions = [each for each in self._companions(choice) if each.key not in dict(row)]
        longer = self._space.joined(row, self._space.needed_by(choice).union(companions))
        return None if longer is None or self._refusals.foresee(longer) else longer

    def _accepted(self, rows: Sequence[Program]) -> list[Program]:
        """A row that every side refuses loses a choice, and is tried again."""
        accepted: list[Program] = []
        for _ in range(_REPAIRS + 1):
            errors = {row: all(e.error for e in sides) and sides[-1].error for row, sides in zip(rows, self._run(rows))}
            for row, error in errors.items():
                self._refusals.record(row, error or "")
            accepted += [row for row, error in errors.items() if not error]
            rows = [
                self._space.without(row, self._refusals.to_drop(row, error)) for row, error in errors.items() if error
            ]
            self._unanswered += len(rows)
        return accepted


def _unmet(pairs: Iterable[Pair], rows: Iterable[Program]) -> list[Pair]:
    met = {
        two
        for row in rows
        for two in itertools.combinations(sorted({name for c in row for name in (c.key, str(c))}), 2)
    }
    return [two for two in pairs if two not in met]
