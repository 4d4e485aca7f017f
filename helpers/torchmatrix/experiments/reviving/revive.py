"""Tries a file as it installs today, and where that fails, looks for the pins that mend it."""

from __future__ import annotations

import dataclasses
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from torchmatrix.advice.answer import Answer, Mend
from torchmatrix.advice.check import check
from torchmatrix.advice.outlook import Forecaster, subjects_of
from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.catalogue.register import BuildError, load_register
from torchmatrix.environments.building import BUILD_CONSTRAINTS
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.experiments.additions import name_of
from torchmatrix.experiments.reviving.answering import answer_for, mends_of_the_rest
from torchmatrix.experiments.reviving.asking import ask_the_index
from torchmatrix.experiments.reviving.attempts import INSTALL, Attempt, Attempter, distinct
from torchmatrix.experiments.reviving.dating import days_of, python_before, python_of
from torchmatrix.experiments.reviving.loosening import loosened
from torchmatrix.experiments.reviving.narrowing import is_better, narrow
from torchmatrix.experiments.reviving.plans import plan_for
from torchmatrix.judge.verdicts import Basis
from torchmatrix.readers.listing import DOCKERFILE
from torchmatrix.readers.whole_lists import WholeList, read_whole_list
from torchmatrix.session.isolation.sandbox import Permissions, chosen_sandbox
from torchmatrix.session.runner import Session


def check_by_installing(session: Session, forecaster: Forecaster) -> Answer:
    stack, source = forecaster.stack, forecaster.adviser.source
    if not (file := Path(stack.listing.source)).is_file():
        raise BadInput(f"--install takes a file that lists packages, and not {stack.source}. Give one.")
    if stack.listing.kind == DOCKERFILE and (doubt := next(iter([*stack.doubts, stack.listing.without_glibc]))):
        raise BadInput(f"--install cannot imitate this image. Give the output of `pip freeze` in it. Look at {doubt}")
    if any(session.matrix.is_compromised(*pin) for pin in stack.exact.items()):
        return dataclasses.replace(check(forecaster), notes=("Nothing was installed: it has a compromised release.",))
    whole = read_whole_list(
        file, stack.listing.extras, of_conda={"python", *forecaster.catalogue.names}, forgiving=True
    )
    expected = check(forecaster)
    likeliest = expected.install.python if expected.install else forecaster.installer.pythons[0]
    index = ask_the_index(whole.requirements(likeliest))
    days = days_of(file, index.releases)
    python = python_of(days[0], [likeliest, *forecaster.installer.pythons], index.releases) if days else likeliest
    torch = (expected.assessed or {}).get("torch", session.matrix.torch[-1])
    plan = plan_for(session, whole, python, torch, ask_the_index(whole.requirements(python)))
    notes = [f"PyPI's build of torch was tried, in place of {build}."] if (build := whole.torch_build(python)) else []
    with scratch_folder(session.cache) as work, chosen_sandbox(Permissions(), work) as sandbox:
        attempter = Attempter(session, sandbox, plan, source.facts if source else None)
        today = attempter.attempt()
        if INSTALL in today.failures and whole.listing.names_another_index:
            raise MachineFault(f"{file} names an index that --install does not use. Configure it for pip or uv.")
        try:
            mended, day = _search(forecaster, attempter, today, days, expected)
            if (older := python_before((mended or today).failures.values())) in forecaster.installer.pythons:
                other = attempter.following(plan_for(session, whole, older, torch, index))
                found, its_day = _search(forecaster, other, there := other.attempt(), days, expected)
                if not (found or there).failures:
                    mended, day = found or there, its_day
                    notes.append(f"The mend needs Python {older}.")
        except MachineFault as fault:
            mended, day = None, ""
            notes.append(f"The search for a mend was cut short: {' '.join(str(fault).split())}")
    answer, mend = answer_for(forecaster, today, expected, plan.left_out), None
    if mended:
        notes += [f"{step.title} still fails with the mend." for step in distinct(mended.failures)]
        notes += [f"The mend goes back to versions that the file gave on {day}."] if day else []
        if last := [
            name for name in mended.plan.changed if name not in mended.versions and _builds_only_in_place(name)
        ]:
            notes.append(f"Install {', '.join(last)} afterwards, with --no-build-isolation. That was not tried.")
        mend = _as_a_mend(forecaster, mended, expected, whole)
    if not whole.is_pips_alone:
        names = ", ".join(dict.fromkeys(map(name_of, whole.not_by_pip(python))))
        stood_in = f" PyPI's packages stood in for {names}." if names else ""
        notes.insert(0, f"Only pip's installs were tried: nothing of conda's, of an image or of the system.{stood_in}")
        answer = dataclasses.replace(answer, basis=Basis.EXPECTED)
        mend = mend and dataclasses.replace(mend, basis=Basis.EXPECTED)
    return dataclasses.replace(answer, mend=mend, notes=(*notes, *answer.notes))


def _builds_only_in_place(name: str) -> bool:
    register = load_register()
    releases = register.releases(name) if name in register.packages else ()
    return any(each.build_error in (BuildError.NEEDS_TORCH, BuildError.NEEDS_PIP) for each in releases)


def _search(
    forecaster: Forecaster, attempter: Attempter, today: Attempt, days: Sequence[str], expected: Answer
) -> tuple[Attempt | None, str]:
    """Adds pins, or changes lines where no pin makes the file install. Then mends what no import shows."""
    mended, day = _mended(attempter, today, days, expected) if today.failures else (None, "")
    if INSTALL in today.failures and not mended and (looser := loosened(attempter)) is not attempter:
        attempter, installed = looser, looser.attempt()
        mended, day = _mended(attempter, installed, days, expected) if installed.failures else (None, "")
        mended = mended or (None if INSTALL in installed.failures else installed)
    for mend in mends_of_the_rest(forecaster, so_far := mended or today, expected):
        if proof := _proof_of(mend, forecaster, attempter, so_far, expected):
            return proof, day if {*proof.pins} & {*so_far.pins} else ""
    return mended, day


def _mended(attempter: Attempter, today: Attempt, days: Sequence[str], expected: Answer) -> tuple[Attempt | None, str]:
    """With the day from which its pins are. The catalogue's own mend is tried first, unless it changes a line."""
    unbuilt = re.search(r"Failed to build `(\S+)`", today.failures.get(INSTALL, ""))
    if attempter.plan.refusal or (unbuilt and unbuilt[1] in attempter.plan.requirements):  # no added pin helps
        return None, ""
    changes = _of_pypi(expected.mend) if expected.mend else []
    found: list[tuple[Attempt, str]] = []
    only_adds = changes and attempter.plan.yielding_to(changes) == attempter.plan
    if only_adds and is_better(tried := attempter.attempt(changes), today):
        found.append((tried, ""))
    for day in days:
        start = found[0][0] if found and not found[0][1] else today
        if found and not found[-1][0].failures:
            break
        if (then := attempter.versions_on(day)) and (narrowed := narrow(attempter, start, then)):
            found.append((narrowed, day))
    if changes and all(each.failures for each, _ in found) and is_better(tried := attempter.attempt(changes), today):
        found.append((tried, ""))
    return min(found, key=lambda each: len(each[0].failures)) if found else (None, "")


def _proof_of(
    mend: Mend, forecaster: Forecaster, attempter: Attempter, so_far: Attempt, expected: Answer
) -> Attempt | None:
    """An attempt that works, and leaves no more than the mend says it does."""
    moved = {*map(name_of, mend.changes)}
    tried = attempter.attempt([*(pin for pin in so_far.pins if name_of(pin) not in moved), *_of_pypi(mend)])
    left = {each.name for each in answer_for(forecaster, tried, expected).problems}
    gains = so_far.failures or left < {each.name for each in answer_for(forecaster, so_far, expected).problems}
    return tried if gains and not tried.failures and left <= {*mend.leaves} else None


def _of_pypi(mend: Mend) -> list[str]:
    """Its changes, with PyPI's build in place of any other."""
    return [each.partition("+")[0] for each in mend.changes]


def _as_a_mend(forecaster: Forecaster, mended: Attempt, expected: Answer, whole: WholeList) -> Mend:
    plan, lines = mended.plan, mended.plan.changed
    changes = (*filter(None, lines.values()), *mended.pins)
    file = whole.listing.source
    of_the_file = ["-r", file] if file.endswith((".txt", ".in")) and whole.is_pips_alone else []
    command = shlex.join([f"python{plan.python}", "-m", "pip", "install", *of_the_file, *changes])
    if plan.old_build_tools:
        limits = "old-setuptools.txt"
        command = f"echo '{BUILD_CONSTRAINTS.strip()}' > {limits} && {command} --build-constraint {limits}"
    leaves = tuple(each.name for each in answer_for(forecaster, mended, expected).problems)
    leaves += tuple(f"The source imports {name}" for name in lines if name.replace("-", "_") in mended.absent)
    basis = Basis.EXPECTED if forecaster.adviser.question.gpu or forecaster.stack.gpu else Basis.MEASURED
    stack = subjects_of(forecaster.adviser.matrix, mended.versions)
    return Mend(changes, command, stack, basis, leaves, removes=(*lines, *whole.listing.unreadable_to_pip))
