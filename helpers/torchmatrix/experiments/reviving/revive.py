"""Tries a file as it installs today, and where that fails, looks for the pins that mend it."""

from __future__ import annotations

import dataclasses
import itertools
import re
from pathlib import Path

from torchmatrix.advice.answer import Answer
from torchmatrix.advice.check import check
from torchmatrix.advice.outlook import Forecaster
from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.experiments.additions import name_of
from torchmatrix.experiments.reviving.answering import AttemptJudge
from torchmatrix.experiments.reviving.asking import ask_the_index
from torchmatrix.experiments.reviving.attempts import Attempt, Attempter
from torchmatrix.experiments.reviving.dating import days_of, for_old_releases, older_python, python_of
from torchmatrix.experiments.reviving.loosening import built_otherwise, is_a_conflict, loosened
from torchmatrix.experiments.reviving.mends import as_a_mend, notes_on
from torchmatrix.experiments.reviving.plans import InstallPlan, plan_for
from torchmatrix.experiments.reviving.searching import Search
from torchmatrix.experiments.reviving.steps import INSTALL
from torchmatrix.judge.verdicts import Basis
from torchmatrix.readers.errors import last_line
from torchmatrix.readers.listing import DOCKERFILE, LOCK
from torchmatrix.readers.whole_lists import WholeList, read_whole_list
from torchmatrix.session.isolation.sandbox import Permissions, chosen_sandbox
from torchmatrix.session.runner import Session


class SearchStopped(KeyboardInterrupt):
    """By Ctrl-C. `answer` has the best mend that was proved until then."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


def check_by_installing(session: Session, forecaster: Forecaster) -> Answer:
    stack, source = forecaster.stack, forecaster.adviser.source
    if not (file := Path(stack.listing.source)).is_file():
        raise BadInput(f"--install takes a file that lists packages, and not {stack.source}. Give one.")
    if stack.listing.kind == DOCKERFILE and (doubt := next(iter([*stack.doubts, stack.listing.without_glibc]))):
        raise BadInput(f"--install cannot imitate this image. Give the output of `pip freeze` in it. Look at {doubt}")
    if any(session.matrix.is_compromised(*pin) for pin in stack.exact.items()):
        return dataclasses.replace(check(forecaster), notes=("Nothing was installed: it has a compromised release.",))
    whole = read_whole_list(file, stack.listing.extras, of_conda={"python", *forecaster.catalogue.names}, on_trial=True)
    with scratch_folder(session.cache) as work, chosen_sandbox(Permissions(), work) as sandbox:
        revival = _Revival(session, forecaster, whole, Attempter(session, sandbox, source.facts if source else None))
        today = revival.as_written(revival.python)
        if INSTALL in today.failures and whole.listing.names_another_index:
            raise MachineFault(f"{file} names an index that --install does not use. Configure it for pip or uv.")
        if is_a_conflict(today) and whole.listing.kind == LOCK:
            raise MachineFault(
                f"{file} holds alternatives or overrides, which only its own installer follows. Install it, and give "
                f"`check` that environment. {last_line(today.failures[INSTALL])}"
            )
        try:
            revival.search(today)
        except MachineFault as fault:
            return revival.answer(today, f"The search for a mend was cut short: {' '.join(str(fault).split())}")
        except KeyboardInterrupt:
            raise SearchStopped(revival.answer(today, "The search for a mend was interrupted.")) from None
    return revival.answer(today)


class _Revival:
    """One file's attempts, with the best mend so far."""

    def __init__(self, session: Session, forecaster: Forecaster, whole: WholeList, attempter: Attempter) -> None:
        self._session, self._forecaster, self._whole, self._attempter = session, forecaster, whole, attempter
        expected, self._allowed = check(forecaster), forecaster.installer.pythons
        likeliest = expected.install.python if expected.install else self._allowed[0]
        releases = ask_the_index(whole.requirements(likeliest)).releases
        self._days = days_of(Path(whole.listing.source), releases)
        self.python = python_of(self._days[0], [likeliest, *self._allowed], releases) if self._days else likeliest
        self._torch = (expected.assessed or {}).get("torch", session.matrix.torch[-1])
        self._judge = AttemptJudge(forecaster, expected)
        self._mended: Attempt | None = None
        self._plans: dict[str, InstallPlan] = {}  # for each Python
        self._searched: set[str] = set()  # the Pythons
        self._day = ""  # from which some of the mend's pins are

    def as_written(self, python: str) -> Attempt:
        """With the builds that the file itself lets see its other packages."""
        attempt = self._attempter.attempt(self._plan(python))
        while other := built_otherwise(attempt):
            if not attempt.plan.built_last < other.built_last <= self._whole.listing.built_in_place:
                break
            attempt = self._attempter.attempt(other)
        old_pip, complaint = self._forecaster.installer.has_an_old_pip(python), attempt.failures.get(INSTALL, "")
        if old_pip and (refused := re.search(r"(\S+) has invalid metadata", complaint)):
            return self._with_a_neighbour(attempt, f"{refused[1]}, whose metadata the file's pip takes and uv refuses")
        unusable = re.search(r"([\w.-]+)\S* depends on torch==\S+\+", complaint)
        if unusable and self._whole.torch_build(python):
            return self._with_a_neighbour(attempt, f"{unusable[1]}, whose build on PyPI cannot be installed")
        return attempt

    def _with_a_neighbour(self, failed: Attempt, release: str) -> Attempt:
        """Where only the trial's way of installing refuses a release. That is no fault of the file."""
        if not (plan := loosened(failed)):
            return failed
        doubt = f"Another release stood in for {release}."
        return self._attempter.attempt(dataclasses.replace(plan, left_out=[*plan.left_out, doubt]))

    def _plan(self, python: str) -> InstallPlan:
        if python not in self._plans:
            old_pip = self._forecaster.installer.has_an_old_pip(python)
            self._plans[python] = plan_for(self._session, self._whole, python, self._torch, old_pip)
        return self._plans[python]

    def search(self, today: Attempt) -> None:
        """On the file's Python, and on an older one. That comes first where only there the offline mend resolves."""
        if not self._is_broken(today):
            return
        foreseen = today.versions and self._judge.offline(self.python).problems
        candidates = [self.python, *for_old_releases(self.python, self._allowed)[::-1]] if foreseen else []
        for python in (next(filter(self._has_an_offline_mend, candidates), self.python), self.python):
            self._search_on(python, today)
        self._search_on(older_python((self._mended or today).failures.values(), self.python, self._allowed), today)

    def _has_an_offline_mend(self, python: str) -> bool:
        mend = self._judge.offline(python).mend
        return bool(mend and self._attempter.resolved(self._plan(python).with_pins(mend.changes)))

    def _is_broken(self, today: Attempt) -> bool:
        return any(self._judge.faults_left(self._mended or today))

    def _search_on(self, python: str, today: Attempt) -> None:
        if not python or python in self._searched or not self._is_broken(today):
            return
        self._searched.add(python)
        start, search = today, Search(self._attempter, self._judge, self._days)
        if python != self.python:
            start = self.as_written(python)
            if today.versions and not start.versions:  # no line is given up only to suit this Python
                return
        to_beat = self._judge.faults_left(self._mended or today)
        for found in itertools.chain([start], search.improvements(start)):
            if self._judge.faults_left(found) < to_beat:
                self._mended, self._day = found, search.day_of(found.plan)

    def answer(self, today: Attempt, *notes: str) -> Answer:
        whole, answer, mend = self._whole, self._judge.answer(today), None
        if mended := self._mended:
            mend = as_a_mend(self._forecaster, mended, self._judge.answer(mended), whole)
            notes = (*notes, *notes_on(mended, today, self._day))
        if build := whole.torch_build(self.python):
            notes = (f"PyPI's build of torch was tried, in place of {build}.", *notes)
        if not whole.is_pips_alone:
            names = ", ".join(dict.fromkeys(map(name_of, whole.not_by_pip(self.python))))
            stood_in = f" PyPI's packages stood in for {names}." if names else ""
            notes = (
                f"Only pip's installs were tried: nothing of conda's, of an image or of the system.{stood_in}",
                *notes,
            )
            answer = dataclasses.replace(answer, basis=Basis.EXPECTED)
            mend = mend and dataclasses.replace(mend, basis=Basis.EXPECTED)
        return dataclasses.replace(answer, mend=mend, notes=(*notes, *answer.notes))
