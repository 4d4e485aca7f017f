"""How often `check`'s expectation is wrong: each published pair is left out in turn, and expected from the rest.

python benchmarks/expectations.py
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from torchmatrix.advice.adviser import Adviser, Question
from torchmatrix.advice.archive import Archive, key_of
from torchmatrix.advice.expecting import Expecter
from torchmatrix.base.wording import label
from torchmatrix.catalogue.probes import load_probes
from torchmatrix.catalogue.releases import load_catalogue
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.verdicts import Verdict
from torchmatrix.matrix.definition import load_matrix
from torchmatrix.results.record import Result


class Without(Archive):
    left_out: Mapping[str, str] = {}

    def results(self, stack: Mapping[str, str]) -> list[Result]:
        return [] if key_of(stack) == key_of(self.left_out) else super().results(stack)


def main() -> None:
    archive, catalogue, probes = Without(Judge(load_matrix()), ()), load_catalogue(), load_probes()
    measured = Adviser(archive, Question())
    parts = [part for stack in archive.stacks if len(stack) <= 2 and (part := measured.part(stack)).finding]
    parts = [part for part in parts if part.indicated is not Verdict.UNKNOWN]  # a partial run can prove nothing wrong
    tally: Counter[str] = Counter()
    for part in parts:
        archive.left_out = part.asked
        python = part.findings[0].measured.latest.versions["python"]
        adviser = Adviser(archive, Question())
        expected = Expecter(adviser, catalogue, probes).of_pair(part.asked, python)
        outcome = "right" if expected.expected is part.indicated else "wrong"
        outcome = "unknown" if expected.expected is Verdict.UNKNOWN else outcome
        tally[outcome] += 1
        if outcome != "right":
            print(
                f"{outcome}: {label(part.asked)} is {part.indicated}; expected {expected.expected} ({expected.ground})"
            )
        met = {problem.known_issue for problem in part.findings[0].problems}
        if part.findings[0].ran:
            told = {problem.known_issue for problem in adviser.assess(part.asked).problems}
            tally.update({"caveats met": len(met), "caveats met and not expected": len(met - told)})
    print(f"{len(parts)} pairs: {dict(tally)}")


if __name__ == "__main__":
    main()
