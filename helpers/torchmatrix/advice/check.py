"""The whole answer for a stack that was read from a file or an environment, with its mend and its notes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from torchmatrix.advice.answer import Answer, FreshInstall, Ground
from torchmatrix.advice.builds import build_named
from torchmatrix.advice.mending import smallest_mend
from torchmatrix.advice.outlook import Forecaster, Outlook
from torchmatrix.base.wording import label
from torchmatrix.catalogue.builds import Build, UsersGpu
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.verdicts import Basis, Verdict
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.ranges import admits, as_specifier, overlaps
from torchmatrix.readers.stack import Stack


def check(forecaster: Forecaster, measured_only: bool = False, run: Examination | None = None) -> Answer:
    """`run` is a run of this very stack, which takes the place of its other results."""
    outlook = forecaster.outlook({}, run=run)
    answer = without_a_mend(forecaster, outlook, measured_only, run is not None)
    if mend := smallest_mend(forecaster, outlook):
        refused = (each.name for each in answer.problems if each not in outlook.answer.problems)
        mend = dataclasses.replace(mend, leaves=(*mend.leaves, *refused))
    return dataclasses.replace(answer, mend=mend)


def without_a_mend(forecaster: Forecaster, outlook: Outlook, measured_only: bool = False, ran: bool = False) -> Answer:
    adviser, stack, installer = forecaster.adviser, forecaster.stack, forecaster.installer
    answer, resolution = outlook.answer, outlook.install.resolution
    if not ran:
        answer = _with_unavailable_lines(answer, forecaster, resolution.python)
    if measured_only and answer.basis is Basis.EXPECTED and answer.verdict is not Verdict.UNKNOWN:
        doubt = f"It is expected to {'break' if answer.problems else 'work'}, and no run of just this stack shows that."
        answer = dataclasses.replace(answer, verdict=Verdict.UNKNOWN, doubts=(doubt,))
    install = None
    if installer.fresh and forecaster.catalogue.date and not ran:
        versions, assumptions = dict(sorted(resolution.versions.items())), installer.assumptions(resolution.python)
        install = FreshInstall(resolution.python, forecaster.catalogue.date, versions, tuple(assumptions))
    named_first = {*load_settings().not_judged}
    left_out = named_first | {each.name for each in stack.listing.entries if each.from_source}
    covered = (installer.packages & {*forecaster.catalogue.names, *stack.found}) - left_out
    torch, gpu = outlook.install.versions.get("torch", ""), forecaster.gpu_for(outlook.install)
    build = build_named(forecaster.catalogue, torch, outlook.install.builds.get("torch")) if torch else None
    unjudged = _why_the_gpu_is_not_judged(gpu, build)
    judged_gpu = None if unjudged else gpu
    if unjudged and adviser.question.gpu and answer.verdict is Verdict.WORKS:  # that was the question
        answer, unjudged = dataclasses.replace(answer, verdict=Verdict.UNKNOWN, doubts=unjudged), ()
    notes = [*outlook.install.replacements, *unjudged, *_about_the_file(adviser.matrix, stack)]
    if stack.bitsandbytes_misfit and not gpu:
        notes.append(f"bitsandbytes could not use a GPU: {stack.bitsandbytes_misfit}.")
    notes += [*(adviser.source.notes if adviser.source else ()), *stack.notes]
    return dataclasses.replace(
        answer,
        source=stack.source,
        found=stack.found,
        install=install,
        build=build.name if build else outlook.install.builds.get("torch", ""),
        gpu=judged_gpu,
        judged=tuple(sorted(covered)),
        not_judged=tuple(sorted(installer.packages - covered, key=lambda name: (name not in named_first, name))),
        platforms=stack.platforms,
        notes=tuple(
            dict.fromkeys([*notes, *_about_the_runs(forecaster, answer), *adviser.archive.notes, *answer.notes])
        ),
    )


def _with_unavailable_lines(answer: Answer, forecaster: Forecaster, python: str) -> Answer:
    availability = forecaster.availability
    if refused := tuple(availability.problems(python, forecaster.installer.has_an_old_pip(python))):
        # Where it was unknown, its problems were only possible ones.
        problems = (*refused, *(answer.problems if answer.verdict is Verdict.BROKEN else ()))
        notes = (*answer.doubts, *answer.notes)
        return dataclasses.replace(
            answer, verdict=Verdict.BROKEN, basis=Basis.EXPECTED, problems=problems, doubts=(), notes=notes
        )
    if answer.verdict is not Verdict.BROKEN and (doubts := tuple(availability.doubts(python))):
        doubts = (*doubts, *answer.doubts)
        return dataclasses.replace(answer, verdict=Verdict.UNKNOWN, basis=Basis.EXPECTED, doubts=doubts)
    return answer


def _why_the_gpu_is_not_judged(gpu: UsersGpu | None, build: Build | None) -> tuple[str, ...]:
    if gpu and not build:
        return (f"It is not known which GPUs this build of torch runs on, so {gpu} is not judged.",)
    if gpu and gpu.name and not gpu.capability:
        return (f"The architecture of {gpu.name} is not known. Give it, as in --gpu sm_86.",)
    return ()


def _about_the_file(matrix: Matrix, stack: Stack) -> Iterator[str]:
    for library in matrix.libraries.values():
        names = [name for name in library.imports if name in stack.found]
        for name in (name for name in names if name not in stack.exact):
            if bad := ",".join(f"!={each}" for each in library.compromised if admits(stack.found[name], each)):
                yield f"The range of {name} admits compromised releases. Add {bad}."
        for other in (other for other in names[1:] if not overlaps(stack.found[names[0]], stack.found[other])):
            yield (
                f"{label({name: stack.found[name] for name in (names[0], other)})} are two different versions of one "
                f"library, whose classes do not mix. This answer is for {names[0]}. Import only one of them, or "
                f"install {other}{as_specifier(stack.found[names[0]])}."
            )


def _about_the_runs(forecaster: Forecaster, answer: Answer) -> Iterator[str]:
    archive, question = forecaster.adviser.archive, forecaster.adviser.question
    for name, wanted in archive.beyond_declared(answer.assessed).items() if answer.assessed and answer.evidence else ():
        yield f"{name} declares torch{wanted}, so a plain `pip install {name}` would replace this torch."
    for measured in (each for part in answer.evidence if part.ground is Ground.MEASURED for each in part.measured[:1]):
        if question.python and measured.python not in ("", question.python):
            yield f"The measurement used Python {measured.python}, and this stack has {question.python}."
        for other in archive.cells(measured.stack) if answer.verdict is Verdict.WORKS else ():
            if other.measured.hardware is not measured.hardware and other.finding(question.features).problems:
                yield f"{label(measured.stack)} was measured to be broken on a {other.measured.hardware.label}."
