"""A whole comparison: read the sides, install them, compare the training, and then the resumed one."""

from __future__ import annotations

import contextlib
import dataclasses
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.errors import BadInput, Uninstallable
from torchmatrix.experiments.additions import AdditionsReader
from torchmatrix.experiments.comparing.comparison import TrainingComparison
from torchmatrix.experiments.comparing.following import DEFAULT_BUDGET
from torchmatrix.experiments.comparing.narrowing import made_ready
from torchmatrix.experiments.comparing.recording import ReadySide, Recordings, Training
from torchmatrix.experiments.comparing.sides import held_equal, read_sides
from torchmatrix.experiments.executing import runnable
from torchmatrix.experiments.installations import libraries_imported_by
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.training.answer import Likeness, SideSeen, TrainingAnswer
from torchmatrix.judge.training.suspects import watched
from torchmatrix.readers.project_folder import read_project_folder
from torchmatrix.session.isolation.sandbox import Permissions, Sandbox, chosen_sandbox
from torchmatrix.session.runner import Session
from torchmatrix.wording import first_line

DEFAULT_STEPS = 200


@dataclass(frozen=True)
class TrainingQuestion:
    old: str
    new: str
    command: tuple[str, ...]
    project: Path | None = None
    also: tuple[str, ...] = ()
    steps: int = DEFAULT_STEPS
    seed: int | None = None
    resume: str = ""
    bisect: bool = False
    timeout: float | None = None
    store_budget: int = DEFAULT_BUDGET
    permissions: Permissions = dataclasses.field(default_factory=Permissions)


def compare_training(session: Session, question: TrainingQuestion) -> TrainingAnswer:
    command, resume = runnable(question.command), _words_of(question.resume)
    project = read_project_folder(question.project) if question.project else None
    with contextlib.ExitStack() as stack:
        work = stack.enter_context(scratch_folder(session.cache))
        sandbox = stack.enter_context(chosen_sandbox(question.permissions, work))
        session.listener.note(str(sandbox))
        with session.listener.working_on("Resolving the two sides"):
            sides = read_sides(session, question.old, question.new)
            additions = AdditionsReader(session, lambda: sides[0].cell).read(project, question.also)
            imported = libraries_imported_by(session.matrix, [*command, *resume])
            installations = held_equal(session, sides, additions, imported)
        ready, seen = [], [SideSeen(side.asked) for side in sides]
        for index, (side, installation) in enumerate(zip(sides, installations)):
            try:
                with session.listener.working_on(f"{side.name}: {installation.cell}"):
                    ready.append(stack.enter_context(made_ready(session, side.name, side.asked, installation)))
            except Uninstallable as error:
                seen[index] = SideSeen(side.asked, failure=first_line(" ".join(str(error).split()), 600))
        if len(ready) < len(sides):
            which = f"{'NEW' if ready[0].name == 'OLD' else 'OLD'} cannot" if ready else "neither side can"
            return TrainingAnswer(Likeness.FAILS, seen[0], seen[1], f"{which} be installed")
        return _with_ready_sides(session, question, ready, command, resume, sandbox, work)


def _with_ready_sides(
    session: Session,
    question: TrainingQuestion,
    sides: Sequence[ReadySide],
    command: tuple[str, ...],
    resume: tuple[str, ...],
    sandbox: Sandbox,
    work: Path,
) -> TrainingAnswer:
    issues = list(Judge(session.matrix).by_id.values())
    recordings = Recordings(session, sandbox, work, watched(issues), question.seed, question.timeout)
    written = work / "written" if resume else None
    comparison = TrainingComparison(
        recordings, sides, Training(command, question.steps), issues, question.store_budget, question.bisect
    )
    answer = comparison.answer(keep=written)
    if resume and not answer.old.failure:
        bisect = question.bisect and answer.bisect is None
        resumed = TrainingComparison(
            recordings, sides, Training(resume, question.steps, written), issues, question.store_budget, bisect
        ).answer()
        if comparison.was_stopped:
            early = (
                f"What OLD would have written after step {question.steps}, where it was stopped. --steps goes further."
            )
            resumed = dataclasses.replace(resumed, not_seen=(early, *resumed.not_seen))
        answer = dataclasses.replace(answer, resume=resumed)
    return answer


def _words_of(command: str) -> tuple[str, ...]:
    try:
        return runnable(shlex.split(command), may_be_written_later=True) if command else ()
    except ValueError as error:
        raise BadInput(
            f"--resume cannot be read: {error}. Quote it whole, as in --resume 'python train.py --resume'."
        ) from None
