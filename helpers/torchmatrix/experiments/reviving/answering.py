"""Judges an attempt at a file, and turns it into `check`'s answer."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from torchmatrix.advice.answer import Answer, Installed
from torchmatrix.advice.builds import OF_THE_GPU
from torchmatrix.advice.causes import Cause
from torchmatrix.advice.check import check, without_a_mend
from torchmatrix.advice.explain import explain
from torchmatrix.advice.outlook import Forecaster
from torchmatrix.catalogue.hazards import load_hazards
from torchmatrix.experiments.reviving.attempts import Attempt
from torchmatrix.experiments.reviving.steps import INSTALL, TRAINING, distinct
from torchmatrix.judge.verdicts import Applies, Basis, Flaw, Verdict
from torchmatrix.readers.errors import last_line, read_error


class AttemptJudge:
    """What ran outranks what was `expected` of an import. The rest is judged on the versions that were installed."""

    def __init__(self, forecaster: Forecaster, expected: Answer) -> None:
        self._forecaster, self._adviser, self._expected = forecaster, forecaster.adviser, expected
        self._answers: dict[str, tuple[Answer, list[Flaw], list[Flaw]]] = {}
        self._offline = {expected.install.python: expected} if expected.install else {}

    def answer(self, attempt: Attempt) -> Answer:
        expected, question = self._expected, self._adviser.question
        answer, failed, unseen = self._judged(attempt)
        doubts = [
            f"`{step.title}` needs what this machine lacks: {last_line(attempt.untried[step])}"
            for step in distinct(attempt.untried)
        ]
        doubts += [*attempt.plan.left_out, *(answer.doubts if question.features or question.strict else ())]
        problems = (*failed, *unseen)
        trained = "torch" in attempt.versions and TRAINING not in {*attempt.failures, *attempt.untried}
        listed = {*expected.judged, *expected.not_judged}
        judged = listed & {*attempt.versions} if attempt.versions else listed
        return dataclasses.replace(
            answer,
            verdict=Verdict.BROKEN if problems else Verdict.UNKNOWN if doubts else Verdict.WORKS,
            basis=Basis.EXPECTED if unseen and not failed else Basis.MEASURED,
            problems=problems,
            doubts=() if problems else tuple(doubts),
            notes=(*(doubts if problems else ()), *_notes(attempt, expected), *answer.notes),
            mend=None,
            source=expected.source,
            found=expected.found,
            install=None,
            installed=Installed(attempt.plan.python, len(attempt.versions), attempt.imports, trained),
            judged=tuple(sorted(judged)),
            not_judged=tuple(sorted(listed - judged)),
        )

    def unseen_problems(self, attempt: Attempt) -> Sequence[Flaw]:
        """Those that no import shows, such as a removed argument."""
        return self._judged(attempt)[2]

    def faults_left(self, attempt: Attempt) -> tuple[bool, int, int]:
        """Less is better."""
        return INSTALL in attempt.failures, len(attempt.failures), len(self.unseen_problems(attempt))

    def offline(self, python: str) -> Answer:
        if python not in self._offline:
            stack = self._forecaster.stack
            there = dataclasses.replace(stack, found={**stack.found, "python": f"=={python}.*"})
            self._offline[python] = check(Forecaster(self._adviser, there))
        return self._offline[python]

    def catalogues_mends(self, attempt: Attempt) -> list[Sequence[str]]:
        """The offline answer's, and that for the installed versions."""
        exact = self._as_installed(attempt)
        mends = filter(None, [self.offline(attempt.plan.python).mend, check(exact).mend if exact else None])
        return [mend.changes for mend in mends if mend.changes]

    def pins_for(self, error: str, attempt: Attempt) -> list[Sequence[str]]:
        """A cause that only its error shows has no range, and still names its pins."""
        if not (cause := self._likeliest_cause(error, attempt)):
            return []
        hazards = load_hazards(self._adviser.archive.judge.by_id.values())
        return [each.add for each in hazards if each.id == cause.known_issue and each.add]

    def _judged(self, attempt: Attempt) -> tuple[Answer, list[Flaw], list[Flaw]]:
        """The answer for its versions, the problems that ran, and the others."""
        key = repr((attempt.plan.python, attempt.plan.torch_build, attempt.versions, attempt.failures))
        if key not in self._answers:
            answer, unseen = self._expected, list[Flaw]()
            failed = list({each.name: each for each in reversed([*self._failures(attempt)])}.values())[::-1]
            if exact := self._as_installed(attempt):
                answer, unseen = self._beyond_the_imports(exact, attempt, failed)
            self._answers[key] = answer, failed, unseen
        return self._answers[key]

    def _beyond_the_imports(self, exact: Forecaster, attempt: Attempt, failed: list[Flaw]) -> tuple[Answer, list[Flaw]]:
        answer, expected = without_a_mend(exact, exact.outlook({})), self._expected
        of_imports = (e for e in self._adviser.archive.issues.every if e.scenarios is None and not e.some_uses_only)
        settled = {*(each.name for each in failed), *OF_THE_GPU, *(each.id for each in of_imports)}
        told = {place for each in failed for place in each.where}
        # PyPI's build was installed, and the file may name another.
        same_torch = expected.assessed and expected.assessed["torch"] == attempt.versions["torch"]
        for_the_gpu = expected if same_torch else answer
        chosen = attempt.plan.torch_build  # by the catalogue's mend, to suit the GPU
        unseen = [each for each in for_the_gpu.problems if each.known_issue in OF_THE_GPU and not chosen]
        unseen += [each for each in answer.problems if each.name not in settled and told.isdisjoint(each.where)]
        return dataclasses.replace(answer, build=for_the_gpu.build), unseen

    def _as_installed(self, attempt: Attempt) -> Forecaster | None:
        if not attempt.stack or "torch" not in attempt.versions:
            return None
        # The imports have shown which extensions load. One that nothing imports harms nobody.
        asked = self._forecaster.stack
        return Forecaster(
            self._adviser, dataclasses.replace(attempt.stack, gpu=asked.gpu, notes=asked.notes, misfits={})
        )

    def _failures(self, attempt: Attempt) -> Iterator[Flaw]:
        """One for each error, with the cause that `explain` gives."""
        mentions = self._adviser.source.facts.mentions if self._adviser.source else []
        places = {each.name: (each.place,) for each in reversed(mentions) if each.only_imported}
        for step in distinct(attempt.failures):
            said, where = f"{step.title} fails: {last_line(attempt.failures[step])}", places.get(step.imported, ())
            flaw = Flaw(said, basis=Basis.MEASURED, applies=Applies.YES if where else None, where=where)
            if cause := self._likeliest_cause(attempt.failures[step], attempt):
                flaw = dataclasses.replace(
                    flaw, title=cause.title, cause=f"{said.rstrip('.')}. {cause.cause}", workaround=cause.mend
                )
                flaw = dataclasses.replace(flaw, link=cause.link, known_issue=cause.known_issue)
            yield flaw

    def _likeliest_cause(self, error: str, attempt: Attempt) -> Cause | None:
        read = read_error(self._adviser.matrix, error, "the trial", ())
        causes = explain(self._adviser, dataclasses.replace(read, versions=attempt.versions)).causes
        return causes[0] if causes else None


def _notes(attempt: Attempt, expected: Answer) -> Iterator[str]:
    if attempt.versions and expected.install and not expected.install.versions and expected.problems:
        yield f"uv installs it, but pip is expected not to: {expected.problems[0].title}."
    if attempt.absent:
        yield f"The source also imports {', '.join(attempt.absent[:8])}, which the file does not install."
