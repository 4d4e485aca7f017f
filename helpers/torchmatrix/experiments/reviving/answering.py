"""Turns an attempt at a file into `check`'s answer."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.answer import Answer, Installed, Mend
from torchmatrix.advice.builds import OF_THE_GPU
from torchmatrix.advice.check import check, without_a_mend
from torchmatrix.advice.explain import explain
from torchmatrix.advice.outlook import Forecaster
from torchmatrix.catalogue.hazards import load_hazards
from torchmatrix.experiments.reviving.attempts import TRAINING, Attempt, distinct
from torchmatrix.judge.verdicts import Applies, Basis, Flaw, Verdict
from torchmatrix.readers.errors import last_line, read_error


def answer_for(forecaster: Forecaster, attempt: Attempt, expected: Answer, left_out: Sequence[str] = ()) -> Answer:
    """What ran outranks what was `expected` of an import. The rest is judged on the versions that were installed."""
    adviser, answer, rest = forecaster.adviser, expected, []
    failed = list({each.name: each for each in reversed([*_failures(adviser, attempt)])}.values())[::-1]
    if exact := _as_installed(forecaster, attempt):
        answer = without_a_mend(exact, exact.outlook({}))
        settled = {each.name for each in failed} | {*OF_THE_GPU}
        settled |= {
            each.id for each in adviser.archive.issues.every if each.scenarios is None and not each.some_uses_only
        }
        # PyPI's build was installed, and the file may name another.
        for_the_gpu = (
            expected if expected.assessed and expected.assessed["torch"] == attempt.versions["torch"] else answer
        )
        rest = [each for each in for_the_gpu.problems if each.known_issue in OF_THE_GPU]
        answer = dataclasses.replace(answer, build=for_the_gpu.build)
        told = {place for each in failed for place in each.where}
        rest += [each for each in answer.problems if each.name not in settled and told.isdisjoint(each.where)]
    doubts = [
        f"`{step.title}` needs what this machine lacks: {last_line(attempt.untried[step])}"
        for step in distinct(attempt.untried)
    ]
    doubts += [*left_out, *(answer.doubts if adviser.question.features or adviser.question.strict else ())]
    problems = (*failed, *rest)
    trained = "torch" in attempt.versions and TRAINING not in {*attempt.failures, *attempt.untried}
    listed = {*expected.judged, *expected.not_judged}
    judged = listed & {*attempt.versions} if attempt.versions else listed
    return dataclasses.replace(
        answer,
        verdict=Verdict.BROKEN if problems else Verdict.UNKNOWN if doubts else Verdict.WORKS,
        basis=Basis.EXPECTED if rest and not failed else Basis.MEASURED,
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


def mends_of_the_rest(forecaster: Forecaster, attempt: Attempt, expected: Answer) -> Iterator[Mend]:
    """The catalogue's, for what pins of the file's day leave, and what no import shows, such as a removed argument."""
    exact = _as_installed(forecaster, attempt)
    if not exact or not (causes := {each.known_issue for each in answer_for(forecaster, attempt, expected).problems}):
        return
    if expected.mend:
        yield expected.mend
    if mend := check(exact).mend:
        yield mend
    # A cause that only its error shows has no range, and still names its pins.
    hazards = load_hazards(forecaster.adviser.archive.judge.by_id.values())
    if pins := tuple(pin for each in hazards if each.id in causes for pin in each.add):
        yield Mend(pins, "", {}, Basis.EXPECTED)


def _as_installed(forecaster: Forecaster, attempt: Attempt) -> Forecaster | None:
    if not attempt.stack or "torch" not in attempt.versions:
        return None
    # The imports have shown which extensions load. One that nothing imports harms nobody.
    stack = dataclasses.replace(attempt.stack, gpu=forecaster.stack.gpu, notes=forecaster.stack.notes, misfits={})
    return Forecaster(forecaster.adviser, stack)


def _failures(adviser: Adviser, attempt: Attempt) -> Iterator[Flaw]:
    """One for each error, with the cause that `explain` gives."""
    mentions = adviser.source.facts.mentions if adviser.source else []
    places = {each.name: (each.place,) for each in reversed(mentions) if each.only_imported}
    for step in distinct(attempt.failures):
        said, where = f"{step.title} fails: {last_line(attempt.failures[step])}", places.get(step.imported, ())
        flaw = Flaw(said, basis=Basis.MEASURED, applies=Applies.YES if where else None, where=where)
        error = dataclasses.replace(
            read_error(adviser.matrix, attempt.failures[step], step.title, ()), versions=attempt.versions
        )
        for cause in explain(adviser, error).causes[:1]:
            flaw = dataclasses.replace(
                flaw, title=cause.title, cause=f"{said.rstrip('.')}. {cause.cause}", workaround=cause.mend
            )
            flaw = dataclasses.replace(flaw, link=cause.link, known_issue=cause.known_issue)
        yield flaw


def _notes(attempt: Attempt, expected: Answer) -> Iterator[str]:
    if attempt.versions and expected.install and not expected.install.versions and expected.problems:
        yield f"uv installs it, but pip is expected not to: {expected.problems[0].title}."
    if attempt.absent:
        yield f"The source also imports {', '.join(attempt.absent[:8])}, which the file does not install."
