"""Tries a file as it installs today, and where that fails, looks for the pins that mend it."""

from __future__ import annotations

import dataclasses
import re
import shlex
from pathlib import Path

from torchmatrix.advice.answer import Answer, Mend
from torchmatrix.advice.check import check
from torchmatrix.advice.outlook import Forecaster, subjects_of
from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.catalogue.builds import index_of
from torchmatrix.environments.building import BUILD_CONSTRAINTS
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.experiments.additions import name_of
from torchmatrix.experiments.reviving.answering import AttemptJudge
from torchmatrix.experiments.reviving.asking import ask_the_index
from torchmatrix.experiments.reviving.attempts import Attempt, Attempter
from torchmatrix.experiments.reviving.dating import days_of, older_python, python_of
from torchmatrix.experiments.reviving.loosening import built_otherwise, is_a_conflict, loosened
from torchmatrix.experiments.reviving.plans import InstallPlan, plan_for
from torchmatrix.experiments.reviving.searching import Search
from torchmatrix.experiments.reviving.steps import INSTALL, distinct
from torchmatrix.judge.verdicts import Basis
from torchmatrix.readers.errors import last_line
from torchmatrix.readers.listing import DOCKERFILE, LOCK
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
    whole = read_whole_list(file, stack.listing.extras, of_conda={"python", *forecaster.catalogue.names}, on_trial=True)
    expected = check(forecaster)
    allowed = forecaster.installer.pythons
    likeliest = expected.install.python if expected.install else allowed[0]
    index = ask_the_index(whole.requirements(likeliest))
    days = days_of(file, index.releases)
    python = python_of(days[0], [likeliest, *allowed], index.releases) if days else likeliest
    torch = (expected.assessed or {}).get("torch", session.matrix.torch[-1])
    notes = [f"PyPI's build of torch was tried, in place of {build}."] if (build := whole.torch_build(python)) else []
    judge, mended, day = AttemptJudge(forecaster, expected), None, ""
    with scratch_folder(session.cache) as work, chosen_sandbox(Permissions(), work) as sandbox:
        attempter = Attempter(session, sandbox, source.facts if source else None)
        today = _as_written(attempter, plan_for(session, whole, python, torch), whole)
        if forecaster.installer.old_pip:
            today = _as_an_old_pip_would(attempter, today)
        if INSTALL in today.failures and whole.listing.names_another_index:
            raise MachineFault(f"{file} names an index that --install does not use. Configure it for pip or uv.")
        if is_a_conflict(today) and whole.listing.kind == LOCK:
            raise MachineFault(
                f"{file} holds alternatives or overrides, which only its own installer follows. Install it, and give "
                f"`check` that environment. {last_line(today.failures[INSTALL])}"
            )
        try:
            for mended in (search := Search(attempter, judge, days)).improvements(today):
                day = search.day_of(mended.plan)
            best = mended or today
            if any(judge.faults_left(best)) and (older := older_python(best.failures.values(), python, allowed)):
                there = _as_written(attempter, plan_for(session, whole, older, torch), whole)
                found, search = there, Search(attempter, judge, days)
                if there.versions or not today.versions:  # no line is given up only to suit this Python
                    *_, found = there, *search.improvements(there)
                if judge.faults_left(found) < judge.faults_left(best):
                    mended, day = found, search.day_of(found.plan)
                    notes.append(f"The mend needs Python {older}.")
        except MachineFault as fault:
            notes.append(f"The search for a mend was cut short: {' '.join(str(fault).split())}")
    answer, mend = judge.answer(today), None
    if mended:
        notes += [f"{step.title} still fails with the mend." for step in distinct(mended.failures)]
        notes += [
            f"`{step.title}` could not be tried with the mend here: {last_line(mended.untried[step])}"
            for step in distinct(mended.untried)
        ]
        notes += [f"The mend goes back to versions that the file gave on {day}."] if day else []
        mend = _as_a_mend(forecaster, mended, judge.answer(mended), whole)
    if not whole.is_pips_alone:
        names = ", ".join(dict.fromkeys(map(name_of, whole.not_by_pip(python))))
        stood_in = f" PyPI's packages stood in for {names}." if names else ""
        notes.insert(0, f"Only pip's installs were tried: nothing of conda's, of an image or of the system.{stood_in}")
        answer = dataclasses.replace(answer, basis=Basis.EXPECTED)
        mend = mend and dataclasses.replace(mend, basis=Basis.EXPECTED)
    return dataclasses.replace(answer, mend=mend, notes=(*notes, *answer.notes))


def _as_written(attempter: Attempter, plan: InstallPlan, whole: WholeList) -> Attempt:
    """With the builds that the file itself lets see its other packages."""
    attempt = attempter.attempt(plan)
    while other := built_otherwise(attempt):
        if not attempt.plan.built_last < other.built_last <= whole.listing.built_in_place:
            break
        attempt = attempter.attempt(other)
    return attempt


def _as_an_old_pip_would(attempter: Attempter, attempt: Attempt) -> Attempt:
    """It takes metadata that uv refuses. That is no fault of the file, so a neighbouring release is tried."""
    refused = re.search(r"(\S+) has invalid metadata", attempt.failures.get(INSTALL, ""))
    if not refused or not (plan := loosened(attempt)):
        return attempt
    doubt = f"Another release stood in for {refused[1]}, whose metadata the file's pip takes and uv refuses."
    return attempter.attempt(dataclasses.replace(plan, left_out=[*plan.left_out, doubt]))


def _as_a_mend(forecaster: Forecaster, mended: Attempt, after: Answer, whole: WholeList) -> Mend:
    plan, file = mended.plan, whole.listing.source
    last = [text for text in plan.last_lines if name_of(text) not in whole.listing.built_in_place]
    changes = (*(text for text in plan.changed.values() if text in plan.lines and text not in last), *plan.pins)
    of_the_file = ["-r", file] if file.endswith((".txt", ".in")) and whole.is_pips_alone else []
    pip = [f"python{plan.python}", "-m", "pip", "install"]
    index = ["--extra-index-url", index_of(plan.torch_build)] if plan.torch_build else []
    command = shlex.join([*pip, *of_the_file, *index, *changes, *(plan.build_tools if last else ())])
    if plan.old_build_tools:
        limits = "old-setuptools.txt"
        command = f"echo '{BUILD_CONSTRAINTS.strip()}' > {limits} && {command} --build-constraint {limits}"
    command += f" && {shlex.join([*pip, '--no-build-isolation', *last])}" if last else ""
    removes = tuple(dict.fromkeys([*plan.replaced, *map(name_of, last)]))
    leaves = [each.name for each in after.problems]
    for name in (name for name in removes if name.replace("-", "_") in mended.absent):
        leaves.append(f"The source imports {name}{', which was not built' if name in plan.built_last else ''}")
    proved = not (mended.untried or plan.torch_build or forecaster.adviser.question.gpu or forecaster.stack.gpu)
    stack = subjects_of(forecaster.adviser.matrix, mended.versions)
    basis = Basis.MEASURED if proved else Basis.EXPECTED
    return Mend(changes, command, stack, basis, tuple(leaves), removes=(*removes, *whole.listing.unreadable_to_pip))
