"""Learns from a library's errors which choices it refuses together, so that no one has to list them."""

from __future__ import annotations

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from torchmatrix.base.wording import first_line
from torchmatrix.experiments.sweeping.programs import Choice, Program

_ENOUGH_ROWS = 3  # with one error, for what they share to be its cause
_LARGEST_CAUSE = 4


class LearntRefusals:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._rows: dict[str, list[Program]] = defaultdict(list)  # by their error. The accepted ones have none
        self._uses = Counter[Choice]()
        self._causes: set[Program] = set()

    def record(self, row: Program, error: str) -> None:
        self._rows[kind := _kind_of(error)].append(row)
        self._uses.update(row)
        if error:
            # By keys, since one option may be refused with several values of another.
            keys, named = set(dict(row)).intersection(*map(dict, self._rows[kind])), named_in(error, row)
            if len(self._rows[kind]) >= _ENOUGH_ROWS and 0 < len(keys) <= _LARGEST_CAUSE:
                self._causes |= {frozenset(c for c in each if c.key in keys) for each in self._rows[kind]}
            elif len(named) > 1:
                self._causes.add(frozenset(named[:2]))
        self._causes = {cause for cause in self._causes if not any(cause <= each for each in self._rows[""])}

    def foresee(self, row: Program) -> bool:
        return any(cause <= row for cause in self._causes)

    def to_drop(self, row: Program, error: str) -> list[Choice]:
        """One that the error names, or else the one that most often goes with it, or else a quarter of them."""
        chance, alike = random.Random(f"{self._seed} {sorted(row)}"), self._rows[_kind_of(error)]
        if named := named_in(error, row):
            return chance.sample(named, 1)
        if len(alike) < _ENOUGH_ROWS or not row:
            return chance.sample(sorted(row), -(-len(row) // 4))
        return [max(sorted(row), key=lambda each: sum(each in other for other in alike) ** 2 / self._uses[each])]


def named_in(error: str, choices: Iterable[Choice]) -> list[Choice]:
    """The longest names first, and none that is only a part of another. "Batch size finder" names BatchSizeFinder."""
    named = []
    for choice in sorted(choices, key=lambda each: (-len(each.key.rpartition(".")[2]), bool(each.call), each)):
        words = re.findall("[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", choice.key.rpartition(".")[2])
        error, times = re.subn(rf"(?i)\b{'[ _]?'.join(words)}\b", " ", error)
        named += [choice] * bool(times)
    return named


def _kind_of(error: str) -> str:
    return re.sub(r"\d+|/\S+", "", first_line(error, 120))
