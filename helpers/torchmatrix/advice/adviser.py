"""Makes the answer for a stack of exact versions. No other place gives a verdict on a stack."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Sequence

from torchmatrix.advice.answer import Answer, Ground, Question, Support
from torchmatrix.advice.applying import SourceJudge
from torchmatrix.advice.archive import Archive
from torchmatrix.advice.expecting import Expecter, Part, Versions
from torchmatrix.base.wording import label
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.verdicts import Applies, Basis, Flaw, Verdict, ranked
from torchmatrix.matrix.known_issues import Harm, packages_of
from torchmatrix.matrix.ranges import is_exact
from torchmatrix.results.record import Hardware


class Adviser:
    def __init__(self, archive: Archive, question: Question, source: SourceJudge | None = None) -> None:
        self.archive, self.matrix, self.question, self.source = archive, archive.matrix, question, source
        self.expecter = Expecter(archive, question)

    def answer(self, stack: Versions, packages: Versions | None = None, run: Examination | None = None) -> Answer:
        """`stack` is torch and the libraries. `packages` are the versions or ranges of others, and of Python.

        `run` is a run of this very stack, which takes the place of its other results.
        """
        packages = packages or {}
        exact = [run] if run else self.expecter.best(stack, packages)
        parts = self.expecter.parts(stack, packages.get("python", ""), exact)
        parts += self._torch_alone(stack, parts)
        versions = {**{name: each for name, each in packages.items() if is_exact(each)}, **stack}
        problems, caveats = self._flaws(parts, versions)
        lacking, untested = self._missing_features(parts)
        problems += lacking
        doubts = [doubt for part in parts if part.verdict is Verdict.UNKNOWN for doubt in self._doubts(part)]
        doubts = doubts or [f"No scenario of {name} has run on these versions." for name in untested]
        ran_as_it_is = len(parts) == 1 and parts[0].ground is Ground.MEASURED
        measured = any(flaw.basis is Basis.MEASURED for flaw in problems) if problems else ran_as_it_is
        return Answer(
            verdict=Verdict.BROKEN if problems else Verdict.UNKNOWN if doubts else Verdict.WORKS,
            basis=Basis.MEASURED if measured and exact else Basis.EXPECTED,
            assessed=stack,
            problems=ranked(problems),
            caveats=() if any(cell.unusable for cell in exact) else tuple(caveats),  # no training gets that far
            doubts=() if problems else tuple(doubts),
            evidence=tuple(map(self._support, parts)),
        )

    def answer_for(self, run: Examination) -> Answer:
        """For just the versions that a run had."""
        python = {"python": run.result.versions["python"]} if "python" in run.result.versions else {}
        return self.answer(run.result.stack, {**packages_of(run.result), **self.archive.came_along(run), **python}, run)

    def _flaws(self, parts: Sequence[Part], versions: Versions) -> tuple[list[Flaw], list[Flaw]]:
        """The problems and the caveats."""
        question, runs = self.question, tuple(cell for part in parts for cell in part.exact)
        flaws, hazards = self.archive.issues.flaws_of(versions, runs, Hardware.CPU in question.hardware)
        deciding = {flaw.name: flaw for part in parts for flaw in part.problems}
        harmless = self._shown_harmless(parts, hazards)
        flaws = {name: flaw for name, flaw in flaws.items() if name not in harmless}
        problems, caveats = [], []
        for name, flaw in (deciding | flaws if deciding else flaws).items():
            flaw = self.source.marked(flaw) if self.source else flaw
            asked = flaw.concerns(question.features)
            is_grave = flaw.harm is Harm.WRONG_RESULTS or name in self.archive.issues.of_one_import
            in_the_code = flaw.applies is Applies.YES and is_grave
            strictly = question.strict and asked and flaw.harm is not Harm.CHANGED
            if name in deciding or name in hazards or strictly or (in_the_code and name not in question.tolerated):
                problems.append(flaw)
            elif asked:
                caveats.append(flaw)
        return problems, caveats

    def _shown_harmless(self, parts: Sequence[Part], hazards: Collection[str]) -> set[str]:
        """A library may bring along a package that cannot be imported, and never import it. A run's lock shows that."""
        archive, runs = self.archive, (run for part in parts for run in part.cells if hazards and run.overall.passed)
        held = (
            each for run in runs for each in archive.issues.hazards_in({**archive.came_along(run), **run.result.stack})
        )
        return {each.id for each in held if each.scenarios is None and not each.some_uses_only} & {*hazards}

    def _torch_alone(self, stack: Versions, parts: Sequence[Part]) -> list[Part]:
        """A feature that is torch's own has its scenarios only in the cell of torch alone."""
        unseen = [name for name in self.question.features if not any(_has(part, name) for part in parts)]
        if not unseen or len(stack) == 1 or any(cell.unusable for part in parts for cell in part.cells):
            return []
        torch = {"torch": stack["torch"]}
        alone = self.expecter.parts(torch, "", self.expecter.best(torch))
        return [part for part in alone if any(_has(part, name) for name in unseen)]

    def _missing_features(self, parts: Sequence[Part]) -> tuple[list[Flaw], list[str]]:
        """Of the features that were asked for: a problem for each that the versions lack, and those that never ran."""
        lacking, untested = [], []
        for name in self.question.features:
            tallies = [[cell.tally(name) for cell in part.cells] for part in parts if _has(part, name)]
            if tallies and all(tally.lacking for own in tallies for tally in own):
                basis = Basis.MEASURED if all(part.ground is Ground.MEASURED for part in parts) else Basis.EXPECTED
                lacking.append(Flaw(f"These versions lack {name}", basis=basis, features=(name,)))
            elif not any(own[0].ran and not any(tally.lacking for tally in own) for own in tallies):
                untested.append(name)
        return lacking, untested

    def _doubts(self, part: Part) -> Iterator[str]:
        if part.ground is Ground.MEASURED:
            yield f"{label(part.asked)}: {part.cells[0].finding(self.question.features).doubt}."
        elif part.cells:
            yield f"{label(part.asked)} has not been measured, and the cells around it disagree."
        else:
            on_a_gpu = "" if Hardware.CPU in self.question.hardware else " on a GPU"
            yield f"Neither {label(part.asked)} nor anything near it has been measured{on_a_gpu}."

    def _support(self, part: Part) -> Support:
        measured = tuple(map(self.archive.measurement, part.cells))
        return Support(part.asked, part.ground, part.verdict, measured, part.probed)

    def tolerating(self, issues: frozenset[str]) -> Adviser:
        return Adviser(self.archive, dataclasses.replace(self.question, tolerated=issues), self.source)


def _has(part: Part, feature: str) -> bool:
    """Whether its cells have a scenario of this feature, run or not."""
    return any(feature in cell.by_feature for cell in part.cells)
