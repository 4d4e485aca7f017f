"""How often `check`'s expectation is wrong: each published pair is left out in turn, and expected from the rest.

python benchmarks/expectations.py
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.answer import Question
from torchmatrix.advice.archive import Archive, key_of
from torchmatrix.base.wording import label
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.verdicts import Verdict
from torchmatrix.matrix.definition import load_matrix


class Without(Archive):
    left_out: Mapping[str, str] = {}

    def cells(self, stack: Mapping[str, str]) -> Sequence[Examination]:
        return [] if key_of(stack) == key_of(self.left_out) else super().cells(stack)


def main() -> None:
    archive = Without(Judge(load_matrix()), ())
    measured = Adviser(archive, Question()).expecter
    parts = [measured.measured(stack, measured.best(stack)) for stack in archive.stacks if len(stack) <= 2]
    parts = [part for part in parts if part.verdict is not Verdict.UNKNOWN]  # a partial run can prove nothing wrong
    tally: Counter[str] = Counter()
    for part in parts:
        archive.left_out = part.asked
        # The cells around it alone speak here. `check` also applies the hazards, which were written from these results.
        (expected,) = Adviser(archive, Question()).expecter.parts(part.asked, part.cells[0].result.python, [])
        outcome = "right" if expected.verdict is part.verdict else "wrong"
        outcome = "unknown" if expected.verdict is Verdict.UNKNOWN else outcome
        tally[outcome] += 1
        if outcome != "right":
            print(f"{outcome}: {label(part.asked)} is {part.verdict}; expected {expected.verdict} ({expected.ground})")
    print(f"{len(parts)} pairs: {dict(tally)}")


if __name__ == "__main__":
    main()
