"""Decides which runs a comparison needs, and gives the answer."""

from __future__ import annotations

import dataclasses
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from torchmatrix.errors import BadInput, NotMeasured
from torchmatrix.experiments.comparing import following, observing
from torchmatrix.experiments.comparing.following import Track, require_success
from torchmatrix.experiments.comparing.narrowing import Narrowing
from torchmatrix.experiments.comparing.recording import ReadySide, Recorded, Recordings, Training
from torchmatrix.experiments.proof import damage_in
from torchmatrix.judge.training import repeatability, suspects
from torchmatrix.judge.training.answer import Likeness, SideSeen, TrainingAnswer
from torchmatrix.judge.training.differences import Difference, Examination, Ranks, What, first_unequal
from torchmatrix.judge.training.sentences import described
from torchmatrix.keeper import NOT_STARTED
from torchmatrix.matrix.known_issues import KnownIssue
from torchmatrix.wording import count

_FROM_THE_DRAWS = (What.INITIAL_WEIGHTS, What.DATA, What.RANDOM_STATE)  # what other random numbers can show as


class TrainingComparison:
    def __init__(
        self,
        recordings: Recordings,
        sides: Sequence[ReadySide],
        training: Training,
        issues: Sequence[KnownIssue],
        store_budget: int,
        bisect: bool,
    ) -> None:
        self._recordings, self._sides, self._training, self._issues = recordings, sides, training, issues
        self._session, self._matrix = recordings.session, recordings.session.matrix
        self._old, self._new = sides
        self._store_budget, self._bisect = store_budget, bisect
        self._plain: list[Recorded] = []

    def answer(self, keep: Path | None = None) -> TrainingAnswer:
        """`keep` is where the files go that OLD wrote."""
        run = self._recordings.run
        self._plain = [
            run(side, self._training, "as it is", keep if side is self._old else None, only_time=True)
            for side in self._sides
        ]
        answer = self._as_far_as_known()
        if any(each.failure or not each.trace.ranks for each in self._plain):
            return self._without_training(answer)
        free = [require_success(run(side, self._training, "recorded"), side).trace for side in self._sides]
        losses = [tuple(step.loss for step in trace.ranks[min(trace.ranks)]) for trace in free]
        answer = dataclasses.replace(
            answer,
            old=dataclasses.replace(answer.old, losses=losses[0]),
            new=dataclasses.replace(answer.new, losses=losses[1]),
            steps=min(trace.length for trace in free),
            not_seen=tuple(observing.not_seen(self._matrix, self._sides, free, answer.old.device)),
        )
        unequal = first_unequal(free[0].ranks, free[1].ranks)
        return self._examined(answer, free[0].ranks, unequal) if unequal else answer

    @property
    def was_stopped(self) -> bool:
        return self._plain[0].trace.stopped

    def _as_far_as_known(self) -> TrainingAnswer:
        pairs = [(side, run.trace) for side, run in zip(self._sides, self._plain)]
        old, new = (observing.seen_of(self._matrix, *pair, self._session.setup.simulate_gpus) for pair in pairs)
        others = {
            n: both
            for n, both in observing.differing(self._sides).items()
            if n not in old.imported or n not in new.imported
        }
        used = {name for pair in pairs for name in observing.imported_by(*pair)}
        unused = tuple(name for name in others if name not in used) if old.steps else ()
        return TrainingAnswer(Likeness.SAME, old, new, also_differs=others, not_imported=unused)

    def _without_training(self, answer: TrainingAnswer) -> TrainingAnswer:
        old, new = self._plain
        if all(run.failure.startswith(f"exit {NOT_STARTED}:") for run in self._plain):
            raise BadInput(
                f"The command is not there ({old.failure.partition(': ')[2]}). "
                "Correct it, or add its package with --with."
            )
        if not (old.failure or new.failure or old.trace.ranks or new.trace.ranks):
            why = (
                "took no step of a torch optimizer"
                if old.trace.saw_torch
                else "never imported torch in the side's Python"
            )
            last = old.output.rpartition("\n")[2][-200:]
            reason = f"the command ended well, and {why}.{f' Its last line: {last}' if last else ''}"
            return dataclasses.replace(answer, verdict=Likeness.NO_STEPS, reason=reason, also_differs={})
        failing = [(side, run) for side, run in zip(self._sides, self._plain) if run.failure]
        failing = failing or [(side, run) for side, run in zip(self._sides, self._plain) if not run.trace.ranks]
        seen = {"OLD": answer.old, "NEW": answer.new}
        seen.update({side.name: self._failed(side, run, seen[side.name]) for side, run in failing})
        answer = dataclasses.replace(answer, verdict=Likeness.FAILS, old=seen["OLD"], new=seen["NEW"])
        if len(failing) == 2:
            lacking = re.search(r"No module named '(\w+)", old.failure)
            hint = f" --with or --project adds the package that has {lacking[1]}." if lacking else ""
            return dataclasses.replace(
                answer, reason=f"neither side runs, so look at the command first.{hint}", also_differs={}
            )
        side, run = failing[0]
        found = suspects.for_a_failure(self._matrix, self._issues, self._versions(), side.name, run.output)
        culprit = self._narrowing().of_a_failure(side is self._new) if self._bisect else None
        reason = f"{side.name} does not run, and {'NEW' if side is self._old else 'OLD'} does"
        return dataclasses.replace(answer, reason=reason, suspects=tuple(found), bisect=culprit)

    def _failed(self, side: ReadySide, run: Recorded, seen: SideSeen) -> SideSeen:
        if not side.installation.own_python and (damage := damage_in(self._session, side.python)):
            raise NotMeasured(damage)
        log = (
            self._session.cache.folder("logs") / f"compare_{self._recordings.work.name}_{run.log.stem}_{side.name}.log"
        )
        shutil.copyfile(run.log, log)
        when = f"after {count(run.trace.length, 'step')}" if run.trace.length else "before any step"
        failure = (
            f"{when}, {run.failure[:1].lower()}{run.failure[1:].rstrip('.')}."
            if run.failure
            else "It ends well without taking a step."
        )
        return dataclasses.replace(seen, failure=failure, log=str(log))

    def _examined(self, answer: TrainingAnswer, free: Ranks, unequal: int) -> TrainingAnswer:
        """The sides are not bitwise the same from that step on."""
        room = following.room_for_a_store(self._recordings, self._store_budget)
        stored, whole = following.steps_that_fit(free, unequal, room)
        training = self._training
        if whole > room:
            if not stored:
                raise NotMeasured(f"The sides part at step {unequal}. {following.over_budget(whole, room, stored)}")
            self._session.listener.note(following.over_budget(whole, room, stored))
        if stored.stop < max(map(len, free.values())):
            training = dataclasses.replace(training, steps=stored.stop)
            free = {rank: steps[: stored.stop] for rank, steps in free.items()}
            beyond = (
                f"The steps after {stored.stop}, which did not fit the store's budget. They are not bitwise the same."
            )
            answer = dataclasses.replace(answer, steps=stored.stop, not_seen=(beyond, *answer.not_seen))
        track = Track(self._recordings, self._old, training, stored.start, same_draws=False)
        again = track.leader.trace.ranks
        on_gpu = answer.old.device not in ("CPU", "simulated GPU")
        if why := repeatability.other_start(free, again) or repeatability.more_than_rounding(
            free, again, track.noise, on_gpu
        ):
            hint = "" if self._recordings.seeded else " --seed 0 seeds Python, NumPy and torch in every process."
            return dataclasses.replace(answer, verdict=Likeness.NOT_REPEATABLE, reason=why + hint, not_seen=())
        found = track.examine(self._new)
        answer = dataclasses.replace(answer, verdict=Likeness.ROUNDING, gaps=found.gaps)
        if found.first is None:
            track.discard()
            return answer
        culprit = self._narrowing().of_a_difference(track, found.first) if self._bisect else None
        track.discard()
        answer = dataclasses.replace(
            answer, verdict=Likeness.DIFFERENT, first=found.first, later=found.differences[1:], bisect=culprit
        )
        drew = any(step.draws for steps in again.values() for step in steps[found.first.step - 1 : found.first.step])
        if any(each.what in _FROM_THE_DRAWS for each in found.differences[:1]) or (
            drew and found.first.what is What.GRADIENTS
        ):
            answer = self._past_the_draws(answer, found.first, training, stored.start)
        return dataclasses.replace(answer, suspects=self._suspects(answer))

    def _past_the_draws(
        self, answer: TrainingAnswer, first: Difference, training: Training, start: int
    ) -> TrainingAnswer:
        """Other random numbers hide all else, so both sides are made to draw the same."""
        try:
            track = Track(self._recordings, self._old, training, start, same_draws=True)
            found: Examination = track.examine(self._new)
            track.discard()
        except NotMeasured:
            hidden = "What other random numbers may hide: the command does not run with its draws replaced."
            return dataclasses.replace(answer, not_seen=(hidden, *answer.not_seen))
        if any(each.what is first.what and each.step == first.step for each in found.differences):
            return answer  # it is not the draws
        if first.what is What.GRADIENTS:
            first = dataclasses.replace(
                first, what=What.RANDOM_STATE, detail="the same state gives other random numbers"
            )
        lead = "Only the random numbers differ there, as with another seed. With both sides made to draw the same, "
        rest = f"the first difference is at step {found.first.step}: {described(found.first)}." if found.first else ""
        return dataclasses.replace(
            answer,
            first=first,
            later=found.differences,
            past_the_draws=lead + ("more differs." if rest else "nothing else differs by more than rounding."),
        )

    def _suspects(self, answer: TrainingAnswer) -> tuple[suspects.Suspect, ...]:
        settings = {
            name: value for run in self._plain if run.trace.about for name, value in run.trace.about.settings.items()
        }
        settings["ranks"] = str(answer.old.ranks)
        what = [each.what for each in (answer.first, *answer.later) if each]
        device = "cpu" if answer.old.device == "CPU" else "gpu"
        return tuple(suspects.for_a_difference(self._matrix, self._issues, self._versions(), what, settings, device))

    def _versions(self) -> dict[str, suspects.Versions]:
        pairs = zip(self._sides, self._plain)
        return {side.name: observing.versions_in_use(self._matrix, side, run.trace) for side, run in pairs}

    def _narrowing(self) -> Narrowing:
        used = {name for side, run in zip(self._sides, self._plain) for name in observing.imported_by(side, run.trace)}
        return Narrowing(self._recordings, self._sides, self._training, used)
