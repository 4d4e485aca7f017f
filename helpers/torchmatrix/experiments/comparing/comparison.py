"""Decides which runs a comparison needs, and gives the answer. docs/compare.md lists them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.base.errors import NotMeasured
from torchmatrix.experiments.comparing import following, observing
from torchmatrix.experiments.comparing.first_runs import FirstRun, SavedSide, failing_among, first_run, without_training
from torchmatrix.experiments.comparing.following import Track
from torchmatrix.experiments.comparing.narrowing import STEPS_BEYOND, Narrowing
from torchmatrix.experiments.comparing.recording import ReadySide, Recordings, TrainingCommand, require_success
from torchmatrix.judge.training import causes, clues, pairing, repeatability, sizes, suspects
from torchmatrix.judge.training.answer import Likeness, TrainingAnswer
from torchmatrix.judge.training.differences import Divergence
from torchmatrix.judge.training.free_runs import FreeRuns, compare_free_runs
from torchmatrix.judge.training.kinds import Difference, What
from torchmatrix.judge.training.products import Products
from torchmatrix.matrix.known_issues import KnownIssue
from torchmatrix.matrix.ranges import series
from torchmatrix.results.traces import Trace
from torchmatrix.session.process import end_of

_FROM_THE_DRAWS = (What.INITIAL_WEIGHTS, What.DATA, What.RANDOM_STATE)  # what other random numbers can show as
_OTHER_STRING_HASH = (3, 11)  # the Python that changed it, so that one seed orders a set otherwise on each side of it


@dataclass(frozen=True)
class Wishes:
    store_budget: int = following.DEFAULT_BUDGET
    bisect: bool = False
    whole_runs: bool = False  # NEW is not ended at its first difference, since its curve or its record is wanted


class TrainingComparison:
    def __init__(
        self,
        recordings: Recordings,
        sides: Sequence[ReadySide | SavedSide],
        training: TrainingCommand,
        issues: Sequence[KnownIssue],
        wishes: Wishes,
        keep: Path | None = None,
    ) -> None:
        """Runs each side once. `keep` is where the files go that OLD wrote."""
        self._recordings, self._training, self._issues, self._wishes = recordings, training, issues, wishes
        self._matrix = recordings.session.matrix
        self.old = first_run(recordings, sides[0], sides[1], training, keep)
        may_end_early = not (wishes.whole_runs or self.old.failure)
        self.new = first_run(recordings, sides[1], sides[0], training, enough=self._differs if may_end_early else None)

    def answer(self) -> TrainingAnswer:
        runs, answer = (self.old, self.new), self._as_far_as_known()
        if failing := failing_among(runs):
            answer = without_training(self._recordings, self._training, runs, answer)
            return self._with_causes_of_a_failure(answer, failing[0]) if len(failing) == 1 else answer
        old, new = self._as_far_as(self.new.record.trace), self.new.record.trace
        libraries = [
            name for run in runs if run.side and run.side.asked for name, _ in run.side.installation.cell.libraries
        ]
        answer = dataclasses.replace(
            answer,
            steps=min(old.length, new.length),
            cut_short="the limit of --steps" if self.old.record.trace.stopped else "",
            not_seen=tuple(observing.not_seen(self._matrix, self.old.record, self.new.record, libraries)),
        )
        free = compare_free_runs(old, new)
        if free.bitwise:
            return _noting(answer, *free.products.not_seen)
        if not (free.first or free.first_unequal):  # only the last bits of what they gave or saved
            return _noting(dataclasses.replace(answer, verdict=Likeness.ROUNDING), *free.products.not_seen)
        if self.old.side and self.new.side and pairing.can_be_followed(old.ranks, new.ranks):
            answer = self._by_following(answer, self.old.side, self.new.side, free)
        else:
            answer = self._by_the_free_runs(answer, free)
        return dataclasses.replace(answer, suspects=self._suspects(answer))

    def _as_far_as(self, new: Trace) -> Trace:
        old = self.old.record.trace
        return old.up_to(new.length) if new.stopped and new.length <= old.length else old

    def _differs(self, new: Trace) -> bool:
        first = compare_free_runs(self._as_far_as(new), new).first
        return first is not None and first.order[0] <= new.length

    def _as_far_as_known(self) -> TrainingAnswer:
        old, new = (observing.seen_of(self._matrix, run.label, run.record) for run in (self.old, self.new))
        versions = observing.differing(self.old.record.versions, self.new.record.versions)
        others = {name: both for name, both in versions.items() if name not in old.imported or name not in new.imported}
        unused = tuple(name for name in others if name not in self._used) if old.imported else ()
        return TrainingAnswer(Likeness.SAME, old, new, also_differs=others, not_imported=unused)

    def _by_the_free_runs(self, answer: TrainingAnswer, free: FreeRuns) -> TrainingAnswer:
        answer = _noting(dataclasses.replace(answer, gaps=free.gaps, followed=False), *free.products.not_seen)
        if free.first is None:
            if free.steps < answer.steps:
                answer = dataclasses.replace(
                    answer, steps=free.steps, cut_short="after which rounding had taken the sides too far apart to tell"
                )
            small = "A fault that is small beside the gaps before it: the sides could not be kept on the same weights."
            return _noting(dataclasses.replace(answer, verdict=Likeness.ROUNDING), small)
        for run in (self.old, self.new):
            if why := self._why_it_is_not_repeatable(run, free.first):
                return self._not_repeatable(answer, why)
            if run.side:
                break
        return self._different(answer, (free.first,), self.old.record.trace, self.new.record.trace, free.products)

    def _why_it_is_not_repeatable(self, run: FirstRun, first: Difference) -> str:
        trace = run.record.trace
        if run.side is None:
            is_unseeded = trace.about and not trace.about.seeded and first.what in (*_FROM_THE_DRAWS, What.OUTPUTS)
            return f"{run.name} was saved from a run that never seeded torch's generator." if is_unseeded else ""
        training = dataclasses.replace(self._training, steps=min(first.order[0], self._training.steps))
        again = require_success(self._recordings.run(run.side, training, "once more"), run.side).trace
        return repeatability.why_it_parts(run.name, trace, again)

    def _by_following(self, answer: TrainingAnswer, old: ReadySide, new: ReadySide, free: FreeRuns) -> TrainingAnswer:
        """First only as far as the free runs plainly differ. Where that proves to be drift, through all the steps."""
        ours, theirs = self.old.record.trace, self.new.record.trace
        whole = min(self._training.steps, ours.length + 1)
        beyond = STEPS_BEYOND if self._wishes.bisect else 0
        for steps in dict.fromkeys([min(whole, free.first.order[0] + beyond) if free.first else whole, whole]):
            room = following.room_for_a_store(self._recordings, self._wishes.store_budget)
            course = following.course_for(ours, theirs, free.first_unequal, steps, room)
            if course.over_budget:
                self._recordings.session.listener.note(course.over_budget)
            track = Track(self._recordings, old, self._training, course, self._other_hash_seed)
            if why := repeatability.why_it_parts("OLD", ours, track.leader.trace):
                return self._not_repeatable(answer, why)
            follower = track.follow(new, enough=track.is_plain if steps == whole else None)
            if steps == whole or track.is_plain(follower) or course.over_budget:
                break
            track.discard()
        found, on_gpu = track.examine(follower), self.old.record.device not in ("CPU", "simulated GPU")
        if track.noise and (
            why := repeatability.more_than_rounding(ours, track.leader.trace, track.noise.ranks, on_gpu)
        ):
            return self._not_repeatable(answer, why)
        answer = _noting(dataclasses.replace(answer, gaps=found.gaps), *found.products.not_seen)
        if found.first is None:
            if course.over_budget and free.first:  # it is beyond the store, so only the free runs can tell
                return self._by_the_free_runs(answer, free)
            return self._rounding(answer, found, track)
        culprit = self._narrowing().of_a_difference(track, found.first) if self._wishes.bisect else None
        track.discard()
        answer = dataclasses.replace(answer, bisect=culprit, steps=len(found.gaps))
        answer = self._different(answer, found.differences, track.leader.trace, follower, found.products)
        if self._may_be_the_draws(found.first):
            answer = self._past_the_draws(answer, old, new, free)
        return answer

    def _rounding(self, answer: TrainingAnswer, found: Divergence, track: Track) -> TrainingAnswer:
        track.discard()
        if (largest := max((gap.size or 0.0 for gap in found.gaps), default=0.0)) > sizes.MOST_ROUNDING:
            why = f"The gradients differ by {largest:.0%}, and OLD's own do too when its last bits change."
            return dataclasses.replace(answer, verdict=Likeness.NOT_REPEATABLE, reason=why, not_seen=())
        cut_short = "all that fit --store-budget" if track.course.over_budget else answer.cut_short
        return dataclasses.replace(answer, verdict=Likeness.ROUNDING, steps=len(found.gaps), cut_short=cut_short)

    def _different(
        self, answer: TrainingAnswer, differences: Sequence[Difference], old: Trace, new: Trace, products: Products
    ) -> TrainingAnswer:
        layer = clues.first_other_layer(old, new, differences[0], products.passes)
        first = dataclasses.replace(differences[0], module=clues.module_name(layer[0]) if layer else None)
        found = tuple(clues.clues_to(first, old, new, layer))
        return dataclasses.replace(
            answer, verdict=Likeness.DIFFERENT, first=first, later=tuple(differences[1:]), clues=found
        )

    def _not_repeatable(self, answer: TrainingAnswer, why: str) -> TrainingAnswer:
        seeded = self._recordings.seeds.seed is not None
        hint = "" if seeded else " --seed 0 seeds Python, NumPy and torch in every process."
        return dataclasses.replace(answer, verdict=Likeness.NOT_REPEATABLE, reason=why + hint, not_seen=(), gaps=())

    def _may_be_the_draws(self, first: Difference) -> bool:
        """One torch gives the same numbers from the same state."""
        old, new = (pairing.at_step(run.record.trace.ranks, first.step - 1)[:1] for run in (self.old, self.new))
        if not (old and new) or first.what not in (*_FROM_THE_DRAWS, What.GRADIENTS):
            return False
        one_torch = self.old.record.versions.get("torch") == self.new.record.versions.get("torch")
        if first.what is What.GRADIENTS:
            return bool(old[0].draws) and not one_torch
        return first.what is What.RANDOM_STATE or not one_torch or bool(causes.unseeded(old[0], new[0]))

    def _past_the_draws(self, answer: TrainingAnswer, old: ReadySide, new: ReadySide, free: FreeRuns) -> TrainingAnswer:
        """Other random numbers hide all else, so both sides are made to draw the same."""
        assert answer.first
        first, ours, theirs = answer.first, self.old.record.trace, self.new.record.trace
        alike = pairing.split_alike(ours.ranks, theirs.ranks, first.step - 1)
        try:
            room = following.room_for_a_store(self._recordings, self._wishes.store_budget)
            course = following.course_for(ours, theirs, free.first_unequal, self._training.steps, room)
            track = Track(self._recordings, old, self._training, course, same_draws=True, without_dropout=not alike)
            found = track.examine(track.follow(new, enough=track.is_plain))
            track.discard()
        except NotMeasured:
            return _noting(
                answer, "What other random numbers may hide: the command does not run with its draws replaced."
            )
        if any(each.what is first.what and each.step == first.step for each in found.differences):
            return answer  # it is not the draws
        if first.what is What.GRADIENTS:
            first = dataclasses.replace(
                first, what=What.RANDOM_STATE, detail="the same state gives other random numbers"
            )
        how = "both sides made to draw the same" if alike else "dropout switched off on both sides"
        rest = "more differs" if found.first else "nothing else differs by more than rounding"
        said = f"Only the random numbers differ there, as with another seed. With {how}, {rest}."
        return dataclasses.replace(answer, first=first, later=found.differences, past_the_draws=said)

    def _with_causes_of_a_failure(self, answer: TrainingAnswer, failed: FirstRun) -> TrainingAnswer:
        output = end_of(failed.run.log) if failed.run else ""
        found = suspects.for_a_failure(self._matrix, self._issues, self._versions(), failed.name, output)
        culprit = self._narrowing().of_a_failure(failed is self.new) if self._wishes.bisect else None
        return dataclasses.replace(answer, suspects=tuple(found), bisect=culprit)

    def _suspects(self, answer: TrainingAnswer) -> tuple[suspects.Suspect, ...]:
        if answer.first is None:
            return ()
        abouts = filter(None, (run.record.trace.about for run in (self.old, self.new)))
        settings = {name: value for about in abouts for name, value in about.settings.items()}
        settings[f"{suspects.JOB}.ranks"] = str(answer.old.ranks)
        what = [each.what for each in (answer.first, *answer.later)]
        device = "cpu" if answer.old.device == "CPU" else "gpu"
        return tuple(suspects.for_a_difference(self._matrix, self._issues, self._versions(), what, settings, device))

    def _versions(self) -> dict[str, suspects.Versions]:
        return {run.name: observing.versions_in_use(self._matrix, run.record) for run in (self.old, self.new)}

    @property
    def _used(self) -> set[str]:
        return {*self.old.record.imported, *self.new.record.imported}

    @property
    def _other_hash_seed(self) -> str:
        """Where the sides order a set otherwise whatever the seed, OLD must show that the order does not matter."""
        is_newer = {series(run.record.versions["python"]) >= _OTHER_STRING_HASH for run in (self.old, self.new)}
        return str((int(self._recordings.seeds.hash_seed) + 1) % 2**32) if len(is_newer) > 1 else ""

    def _narrowing(self) -> Narrowing:
        sides = [run.side for run in (self.old, self.new) if run.side]
        return Narrowing(self._recordings, sides, self._training, self._used)


def _noting(answer: TrainingAnswer, *not_seen: str) -> TrainingAnswer:
    return dataclasses.replace(answer, not_seen=tuple(dict.fromkeys([*not_seen, *answer.not_seen])))
