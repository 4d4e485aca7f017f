"""A whole comparison: read the sides, install them, compare the training, and then the resumed one."""

from __future__ import annotations

import contextlib
import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.base.errors import BadInput, Uninstallable
from torchmatrix.base.wording import first_line
from torchmatrix.environments.scratch import scratch_folder
from torchmatrix.experiments.additions import AdditionsReader
from torchmatrix.experiments.comparing.comparison import TrainingComparison, Wishes
from torchmatrix.experiments.comparing.first_runs import SavedSide
from torchmatrix.experiments.comparing.narrowing import made_ready
from torchmatrix.experiments.comparing.recording import ReadySide, Recordings, Seeds, TrainingCommand
from torchmatrix.experiments.comparing.revisions import Revision, read_revision
from torchmatrix.experiments.comparing.saving import save
from torchmatrix.experiments.comparing.sides import held_equal, read_sides
from torchmatrix.experiments.executing import runnable
from torchmatrix.experiments.installations import libraries_imported_by
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.training.answer import Likeness, SideSeen, TrainingAnswer
from torchmatrix.judge.training.suspects import watched
from torchmatrix.readers.project_folder import read_project_folder
from torchmatrix.readers.record_files import is_a_record, read_record
from torchmatrix.session.isolation.sandbox import Permissions, chosen_sandbox
from torchmatrix.session.runner import Session

DEFAULT_STEPS = 200
_NAMES = ("OLD", "NEW")


@dataclass(frozen=True)
class TrainingQuestion:
    old: str  # empty for the active environment
    new: str
    command: tuple[str, ...]
    new_command: str = ""
    old_ref: str = ""
    new_ref: str = ""
    project: Path | None = None
    also: tuple[str, ...] = ()
    steps: int | None = None
    seed: int | None = None
    resume: str = ""
    timeout: float | None = None
    save: Path | None = None  # for NEW's record
    wishes: Wishes = field(default_factory=Wishes)
    permissions: Permissions = field(default_factory=Permissions)

    @property
    def refs(self) -> dict[str, str]:
        return {name: ref for name, ref in zip(_NAMES, (self.old_ref, self.new_ref)) if ref}


def compare_training(session: Session, question: TrainingQuestion) -> TrainingAnswer:
    asked = dict(zip(_NAMES, (question.old, question.new)))
    paths = {name: Path(text).expanduser() for name, text in asked.items() if 0 < len(text) < 255}
    saved = {name: SavedSide(name, asked[name], read_record(path)) for name, path in paths.items() if is_a_record(path)}
    training, resume = _training_of(question, saved), _words_of(question.resume, "--resume")
    live = {name: text for name, text in asked.items() if name not in saved}
    with contextlib.ExitStack() as stack:
        work = stack.enter_context(scratch_folder(session.cache))
        revisions = {
            name: read_revision(ref, f"--{name.lower()}-ref", work / name) for name, ref in question.refs.items()
        }
        roots = tuple(Path(each.changes.root) for each in revisions.values())
        permissions = dataclasses.replace(
            question.permissions, checkouts=roots, isolated=question.permissions.isolated and bool(live)
        )
        sandbox = stack.enter_context(chosen_sandbox(permissions, work))
        if live:
            session.listener.note(str(sandbox))
        commands = [*training.command, *training.new_command, *resume]
        ready, failures = _installed(session, question, live, revisions, commands, stack)
        if failures:
            seen = [SideSeen(asked[name], failure=failures.get(name, "")) for name in _NAMES]
            which = f"{next(iter(failures))} cannot" if len(failures) == 1 else "neither side can"
            return TrainingAnswer(Likeness.FAILS, seen[0], seen[1], f"{which} be installed")
        issues = list(Judge(session.matrix).by_id.values())
        recordings = Recordings(session, sandbox, work, watched(issues), _seeds_of(question, saved), question.timeout)
        sides, written = [saved.get(name) or ready[name] for name in _NAMES], work / "written" if resume else None
        comparison = TrainingComparison(recordings, sides, training, issues, question.wishes, written)
        if question.save and not comparison.new.failure and not comparison.new.record.trace.is_empty:
            save(comparison.new.record, question.save)
        answer = comparison.answer()
        if not resume or answer.old.failure:
            return answer
        wishes = dataclasses.replace(question.wishes, bisect=question.wishes.bisect and answer.bisect is None)
        resumed = TrainingComparison(
            recordings, sides, TrainingCommand(resume, training.steps, (), written), issues, wishes
        ).answer()
        if comparison.old.record.trace.stopped:
            early = (
                f"What OLD would have written after step {training.steps}, where it was stopped. --steps goes further."
            )
            resumed = dataclasses.replace(resumed, not_seen=(early, *resumed.not_seen))
        return dataclasses.replace(answer, resume=resumed)


def _training_of(question: TrainingQuestion, saved: Mapping[str, SavedSide]) -> TrainingCommand:
    """It also refuses options that contradict each other."""
    wishes = question.wishes
    if saved and (question.resume or wishes.bisect or saved.keys() & question.refs.keys()):
        raise BadInput("A saved side cannot run again, so it takes no --resume, --bisect or ref. Leave that out.")
    if wishes.bisect and (question.refs or question.new_command):
        raise BadInput("--bisect looks for a package. Leave it out, or compare the same code and command.")
    if "NEW" in saved and (question.new_command or ("OLD" in saved and question.command)):
        raise BadInput("A saved side is not run. Leave its command out.")
    # A record that was stopped says nothing about later steps.
    lengths = [side.record.trace.length for side in saved.values()]
    limits = [side.record.trace.length for side in saved.values() if side.record.trace.stopped]
    steps = min([question.steps or max([DEFAULT_STEPS, *(length + 1 for length in lengths)]), *limits])
    new_command = _words_of(question.new_command, "--new-command", bool(question.refs))
    needs_none = len(saved) == 2 or ("OLD" in saved and new_command and not question.command)
    return TrainingCommand(() if needs_none else runnable(question.command, bool(question.refs)), steps, new_command)


def _seeds_of(question: TrainingQuestion, saved: Mapping[str, SavedSide]) -> Seeds:
    """A side that runs now starts as the saved one did."""
    for record in (side.record for side in saved.values()):
        seed, about = record.seed if question.seed is None else question.seed, record.trace.about
        return Seeds(seed, record.hash_seed if record.hash_seed.isdigit() else "", about.threads if about else 0)
    return Seeds(question.seed)


def _installed(
    session: Session,
    question: TrainingQuestion,
    asked: Mapping[str, str],
    revisions: Mapping[str, Revision],
    words: Sequence[str],
    stack: contextlib.ExitStack,
) -> tuple[dict[str, ReadySide], dict[str, str]]:
    """The sides that are ready, and why each other is not."""
    if not asked:
        return {}, {}
    with session.listener.working_on("Resolving the sides"):
        sides = read_sides(session, asked, revisions)
        projects = {
            side.name: revisions[side.name].version_of(question.project) if side.name in revisions else question.project
            for side in sides
            if question.project
        }
        additions = {
            project: AdditionsReader(session, lambda: sides[0].cell).read(
                read_project_folder(project) if project else None, question.also
            )
            for project in dict.fromkeys(projects.get(side.name) for side in sides)
        }
        imported = libraries_imported_by(session.matrix, words)
        installations = held_equal(session, sides, {s.name: additions[projects.get(s.name)] for s in sides}, imported)
    ready, failures = {}, {}
    for side, installation in zip(sides, installations):
        try:
            with session.listener.working_on(f"{side.name}: {installation.cell}"):
                own = stack.enter_context(made_ready(session, side.name, side.asked, installation))
            ready[side.name] = dataclasses.replace(own, revision=revisions.get(side.name))
        except Uninstallable as error:
            failures[side.name] = first_line(" ".join(str(error).split()), 600)
    return ready, failures


def _words_of(command: str, option: str, may_be_written_later: bool = True) -> tuple[str, ...]:
    """One that needs a shell gets it."""
    try:
        needs_a_shell = {"&&", "||", ";", "|", ">", "<"} & {*shlex.shlex(command, posix=True, punctuation_chars=True)}
        return (
            runnable(["sh", "-c", command] if needs_a_shell else shlex.split(command), may_be_written_later)
            if command
            else ()
        )
    except ValueError as error:
        raise BadInput(f"{option} cannot be read: {error}. Quote it whole, as in {option} 'python train.py'.") from None
