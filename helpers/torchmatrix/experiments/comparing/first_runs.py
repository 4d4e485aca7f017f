"""Each side's first run, in which it is left to itself, and the answer where one of them fails."""

from __future__ import annotations

import dataclasses
import re
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base.errors import BadInput, NotMeasured
from torchmatrix.base.wording import count
from torchmatrix.environments.layers import inventory_of
from torchmatrix.experiments.comparing import observing, proving
from torchmatrix.experiments.comparing.recording import ReadySide, Recorded, Recordings, TrainingCommand
from torchmatrix.experiments.comparing.watching import Enough
from torchmatrix.experiments.proof import damage_in
from torchmatrix.judge.training.answer import Likeness, SideSeen, TrainingAnswer
from torchmatrix.machine.keeper import NOT_STARTED
from torchmatrix.readers.record_files import TrainingRecord
from torchmatrix.session.process import end_of


@dataclass(frozen=True)
class SavedSide:
    name: str
    asked: str
    record: TrainingRecord


@dataclass(frozen=True)
class FirstRun:
    name: str
    label: str
    record: TrainingRecord
    side: ReadySide | None = None  # None for a saved one, which cannot run again
    run: Recorded | None = None

    @property
    def failure(self) -> str:
        return self.run.failure if self.run else ""


def first_run(
    recordings: Recordings,
    side: ReadySide | SavedSide,
    other: ReadySide | SavedSide,
    training: TrainingCommand,
    keep: Path | None = None,
    enough: Enough | None = None,
) -> FirstRun:
    if isinstance(side, SavedSide):
        trace = side.record.trace
        record = dataclasses.replace(
            side.record, trace=trace.up_to(training.steps) if trace.length > training.steps else trace
        )
        return FirstRun(side.name, f"{side.asked}, saved on {record.date}", record)
    run, inventory = recordings.run(side, training, "recorded", keep, enough), side.inventory
    others = other.record.versions if isinstance(other, SavedSide) else other.inventory.versions
    proving.require_its_environment(side, run.abouts, others)
    if side.revision:
        modules = {name for each in (side, other) if (own := getattr(each, "revision", None)) for name in own.modules()}
        proving.require_its_revision(side, run.abouts, modules, recordings.seen_at(side.revision))
    if run.trace.about and run.trace.about.prefix != inventory.prefix:  # the command has chosen its own
        inventory = inventory_of(Path(run.trace.about.prefix, "bin", Path(run.trace.about.python).name), own=True)
    simulated = recordings.session.setup.simulate_gpus
    record = observing.record_of(run.trace, inventory, training.command_of(side.name), recordings.seeds, simulated)
    label = [side.asked or "the active environment", *([f"at {side.revision}"] if side.revision else [])]
    return FirstRun(side.name, " ".join(label), record, side, run)


def failing_among(runs: Collection[FirstRun]) -> list[FirstRun]:
    """A side that ends well fails too, if the other trains or computes something and it does not."""
    stepping, empty = any(run.record.trace.ranks for run in runs), [run for run in runs if run.record.trace.is_empty]
    return (
        [run for run in runs if run.failure]
        or [run for run in runs if stepping and not run.record.trace.ranks]
        or empty
    )


def without_training(
    recordings: Recordings, training: TrainingCommand, runs: Sequence[FirstRun], answer: TrainingAnswer
) -> TrainingAnswer:
    failing = failing_among(runs)
    missing = next((run for run in failing if run.failure.startswith(f"exit {NOT_STARTED}:")), None)
    if missing and (len(failing) == 2 or training.new_command or not all(run.side for run in runs)):
        raise BadInput(
            f"The command is not there ({missing.failure.partition(': ')[2]}). "
            "Correct it, or add its package with --with."
        )
    if len(failing) == 2 and not any(run.failure for run in runs) and (first := runs[0].run):
        why = (
            "took no step of a torch optimizer and called no module"
            if first.saw_torch
            else "never imported torch in the side's Python"
        )
        last = end_of(first.log).rpartition("\n")[2][-200:]
        reason = f"the command ended well, and {why}.{f' Its last line: {last}' if last else ''}"
        return dataclasses.replace(answer, verdict=Likeness.NO_STEPS, reason=reason, also_differs={})
    _require_a_failure_of_its_own(recordings, training, failing[0])
    seen = {"OLD": answer.old, "NEW": answer.new}
    seen.update({run.name: _failed(recordings, run, seen[run.name]) for run in failing})
    answer = dataclasses.replace(answer, verdict=Likeness.FAILS, old=seen["OLD"], new=seen["NEW"])
    if len(failing) == 1:
        name = failing[0].name
        return dataclasses.replace(answer, reason=f"{name} does not run, and {'NEW' if name == 'OLD' else 'OLD'} does")
    lacking = re.search(r"No module named '(\w+)", runs[0].failure)
    hint = f" --with or --project adds the package that has {lacking[1]}." if lacking else ""
    return dataclasses.replace(
        answer, reason=f"neither side runs, so look at the command first.{hint}", also_differs={}
    )


def _require_a_failure_of_its_own(recordings: Recordings, training: TrainingCommand, failed: FirstRun) -> None:
    if not (failed.side and failed.run and failed.failure and failed.run.saw_torch):
        return
    if not recordings.run(failed.side, training, "without the recorder", only_time=True).failure:
        raise NotMeasured(
            f"{failed.name} failed under the recorder, and not without it: {failed.failure.rstrip('.')}. "
            "The command fails only sometimes, or the fault is torchmatrix's. This says nothing about either side."
        )


def _failed(recordings: Recordings, failed: FirstRun, seen: SideSeen) -> SideSeen:
    side, run, session = failed.side, failed.run, recordings.session
    if side is None or run is None or not run.failure:
        return dataclasses.replace(seen, failure="It ends well without taking a step.")
    if damage := damage_in(session, side.python):
        raise NotMeasured(damage)
    log = session.cache.folder("logs") / f"compare_{recordings.work.name}_{run.log.stem}_{side.name}.log"
    shutil.copyfile(run.log, log)
    when = f"after {count(run.trace.length, 'step')}" if run.trace.length else "before any step"
    refused = f" Its isolation had refused it {run.refused[-1]}." if run.refused else ""
    failure = f"{when}, {run.failure[:1].lower()}{run.failure[1:].rstrip('.')}.{refused}"
    return dataclasses.replace(seen, failure=failure, log=str(log), versions=failed.record.versions)
