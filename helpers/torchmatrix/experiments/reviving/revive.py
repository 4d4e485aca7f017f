"""Gives `check`'s answer for a file that was really installed."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchmatrix.advice.adviser import Adviser
from torchmatrix.advice.answer import Answer, Installed, Mend
from torchmatrix.advice.check import check
from torchmatrix.advice.explain import explain
from torchmatrix.advice.outlook import Forecaster, subjects_of
from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.experiments.additions import Additions, AdditionsReader
from torchmatrix.experiments.reviving.attempts import INSTALL, STEP, Attempt, Attempter, last_line
from torchmatrix.experiments.reviving.dating import days_of, python_of
from torchmatrix.experiments.reviving.narrowing import narrow
from torchmatrix.judge.verdicts import Applies, Basis, Flaw, Verdict
from torchmatrix.matrix.cell import Cell
from torchmatrix.readers.errors import read_error
from torchmatrix.readers.listing import DOCKERFILE
from torchmatrix.readers.project_folder import absolute
from torchmatrix.readers.whole_lists import WholeList, read_whole_list
from torchmatrix.session.isolation.sandbox import Permissions, chosen_sandbox
from torchmatrix.session.runner import Session


def check_by_installing(session: Session, forecaster: Forecaster) -> Answer:
    stack, source = forecaster.stack, forecaster.adviser.source
    if stack.listing.kind == DOCKERFILE or not (file := Path(stack.listing.source)).is_file():
        raise BadInput(f"--install takes a requirements, lock or project file, and not {stack.source}. Give one.")
    if any(session.matrix.is_compromised(*pin) for pin in stack.exact.items()):
        return dataclasses.replace(check(forecaster), notes=("Nothing was installed: it has a compromised release.",))
    whole, expected = read_whole_list(file, stack.listing.extras), check(forecaster)
    likeliest = expected.install.python if expected.install else forecaster.installer.pythons[0]
    days = days_of(file, whole.requirements(likeliest))
    python = python_of(days[0], [likeliest, *forecaster.installer.pythons]) if days else likeliest
    wanted, left_out = _requirements(session, whole, python, expected)
    with scratch_folder(session.cache) as work, chosen_sandbox(Permissions(), work) as sandbox:
        attempter = Attempter(session, sandbox, python, wanted, source.facts if source else None)
        today = attempter.attempt()
        if INSTALL in today.failures and any("pytorch.org" not in each for each in whole.indexes):
            raise MachineFault(f"{file} names an index that --install does not use. Configure it for pip or uv.")
        mended, day = _mended(attempter, today, days, expected) if today.failures else (None, "")
    answer = _answer_for(forecaster, today, expected, left_out)
    absent = f"The source also imports {', '.join(today.absent[:8])}, which the file does not install."
    build = [f"PyPI's build of torch was tried, in place of {name}."] if (name := whole.torch_build(python)) else []
    notes = [*(left_out if answer.problems else ()), *build, *([absent] if today.absent else []), *answer.notes]
    if mended:
        notes[:0] = [f"The mend's versions are those that the file gave on {day}."] if day else []
        notes[:0] = [f"{title} failed then too, and still does." for title in _distinct(mended)]
    return dataclasses.replace(
        answer,
        mend=_as_a_mend(forecaster, mended, expected, file, python)
        if mended
        else None
        if today.failures
        else answer.mend,
        installed=Installed(
            python,
            len(today.versions),
            today.imports,
            STEP not in {*today.failures, *today.untried} and "torch" in today.versions,
        ),
        notes=tuple(notes),
    )


def _requirements(session: Session, whole: WholeList, python: str, expected: Answer) -> tuple[Additions, list[str]]:
    """With a sentence for each that is left out."""
    listed, folder = whole.requirements(python), whole.listing.folder
    wanted = Additions((*listed, *([] if any(each.name == "torch" for each in whole.listing.entries) else ["torch"])))
    notes = [f"Left out, as on no index: {', '.join(whole.left_out)}."] if whole.left_out else []
    reader = AdditionsReader(
        session, lambda: Cell(python, (expected.assessed or {}).get("torch", session.matrix.torch[-1]))
    )
    for link in (
        each for each in whole.links if each.partition("[")[0].rstrip("/") != "."
    ):  # that is the source itself
        try:
            wanted += reader.of_requirements([absolute(link, folder)], folder, whole.listing.source)
        except (MachineFault, BadInput):
            notes.append(f"Left out, since it could not be fetched or built here: {link}.")
    return wanted, notes


def _mended(attempter: Attempter, today: Attempt, days: Sequence[str], expected: Answer) -> tuple[Attempt | None, str]:
    """With the day from which its pins are. The catalogue's own mend is tried first, if it adds only one."""
    changes = expected.mend.changes if expected.mend else ()
    if len(changes) == 1 and "==" not in changes[0] and not (tried := attempter.attempt(changes)).failures:
        return tried, ""
    found: list[tuple[Attempt, str]] = []
    for day in days:
        if (then := attempter.versions_on(day)) and (narrowed := narrow(attempter, today, then)):
            found.append((narrowed, day))
            if not narrowed.failures:
                return narrowed, day
    if changes and not (tried := attempter.attempt(changes)).failures:
        return tried, ""
    return min(found, key=lambda each: len(each[0].failures)) if found else (None, "")


def _answer_for(forecaster: Forecaster, today: Attempt, expected: Answer, left_out: Sequence[str] = ()) -> Answer:
    """What ran outranks what the catalogue expects of an import. The rest is judged on the versions that came."""
    adviser, answer = forecaster.adviser, expected
    if today.stack and "torch" in today.versions:
        exact = dataclasses.replace(today.stack, gpu=forecaster.stack.gpu, notes=forecaster.stack.notes)
        answer = check(Forecaster(adviser, exact))
    of_imports = {
        each.id for each in adviser.archive.issues.every if each.scenarios is None and not each.some_uses_only
    }
    failed = list(_problems(adviser, today))
    told = {each.name for each in failed}
    rest = [each for each in answer.problems if each.known_issue not in {*of_imports, *told} and each.name not in told]
    problems = (*failed, *(rest if today.stack else ()))
    lacking = {last_line(error): title for title, error in reversed([*today.untried.items()])}
    doubts = [f"`{title}` needs what this machine lacks: {line}" for line, title in lacking.items()]
    doubts += left_out
    doubts += answer.doubts if adviser.question.features or adviser.question.strict else ()
    return dataclasses.replace(
        answer,
        verdict=Verdict.BROKEN if problems else Verdict.UNKNOWN if doubts else Verdict.WORKS,
        basis=Basis.MEASURED if failed or not problems else answer.basis,
        problems=problems,
        doubts=() if problems else tuple(doubts),
        mend=answer.mend if problems else None,
        source=expected.source,
        found=expected.found,
        install=None,
        judged=tuple(
            sorted({*expected.judged, *expected.not_judged} & {*today.versions} if today.stack else expected.judged)
        ),
        not_judged=tuple(name for name in expected.not_judged if name not in today.versions),
    )


def _problems(adviser: Adviser, attempt: Attempt) -> Iterator[Flaw]:
    """One for each error, with the cause that `explain` gives."""
    listed = "\n".join(f"{name}=={version}" for name, version in attempt.versions.items())
    places = (
        {each.name: each.place for each in adviser.source.facts.mentions[::-1] if each.only_imported}
        if adviser.source
        else {}
    )
    for title in _distinct(attempt):
        error = read_error(adviser.matrix, f"{attempt.failures[title]}\n{listed}", title, ())
        error = dataclasses.replace(error, versions={**error.versions, **attempt.versions})
        said, cause = last_line(attempt.failures[title]), next(iter(explain(adviser, error).causes), None)
        where = places.get(".".join(title.split()[1::2]))
        flaw = Flaw(
            f"{title} fails: {said}",
            basis=Basis.MEASURED,
            applies=Applies.YES if where else None,
            where=(where,) if where else (),
        )
        if cause:
            why = f"{title} fails: {said}. {cause.cause}"
            flaw = dataclasses.replace(
                flaw,
                title=cause.title,
                cause=why,
                workaround=cause.mend,
                link=cause.link,
                known_issue=cause.known_issue,
            )
        yield flaw


def _distinct(attempt: Attempt) -> list[str]:
    """The first step that gave each error."""
    by_error = {last_line(error): title for title, error in reversed([*attempt.failures.items()])}
    return [title for title in attempt.failures if title in by_error.values()]


def _as_a_mend(forecaster: Forecaster, mended: Attempt, expected: Answer, file: Path, python: str) -> Mend:
    of_the_file = ["-r", str(file)] if file.suffix in (".txt", ".in") else []
    command = shlex.join([f"python{python}", "-m", "pip", "install", *of_the_file, *mended.pins])
    leaves = tuple(each.name for each in _answer_for(forecaster, mended, expected).problems)
    return Mend(mended.pins, command, subjects_of(forecaster.adviser.matrix, mended.versions), Basis.MEASURED, leaves)
