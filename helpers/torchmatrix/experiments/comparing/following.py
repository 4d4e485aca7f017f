"""Stores OLD's weights and gradients, so that other runs can be kept on them."""

from __future__ import annotations

import dataclasses
import itertools
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchmatrix.base.errors import NotMeasured
from torchmatrix.environments.cache import GB, gigabytes
from torchmatrix.environments.scratch import remove
from torchmatrix.experiments.comparing.recording import (
    ReadySide,
    Recorded,
    Recordings,
    TrainingCommand,
    require_success,
)
from torchmatrix.experiments.comparing.watching import Enough
from torchmatrix.judge.training import pairing, sizes
from torchmatrix.judge.training.differences import Divergence, examine
from torchmatrix.results.traces import AFTER, Trace

DEFAULT_BUDGET = 10 * GB
_SHAKE = 256 * sizes.FP32  # enough to tip a tie, and far from a fault


@dataclass(frozen=True)
class Course:
    """What the two free runs tell of how NEW is to follow OLD."""

    stored: range  # the indices of the steps
    stores_initial: bool
    olds_names: dict[str, str]
    gathers: bool
    over_budget: str = ""  # says so, where steps are left out for it


def course_for(old: Trace, new: Trace, first_unequal: int, steps: int, room: int) -> Course:
    """It starts one step early, after which the noise begins."""
    initial = [
        sorted(each for own in trace.ranks.values() for step in own for each in step.initial.values())
        for trace in (old, new)
    ]
    gathers = not pairing.shards_alike(old.ranks, new.ranks)
    stores_initial = {*initial[0]} != {*initial[1]} and not gathers
    start = min(max(0, first_unequal - 2), steps) if first_unequal else steps

    def size_of(index: int) -> int:
        """The weights and the gradients. Ranks that agree are stored once, and so are the weights between steps."""
        distinct = {step.digests.get(AFTER): step for step in pairing.at_step(old.ranks, index)}.values()
        return sum(
            step.weight_bytes * (2 + (index == start)) + step.initial_bytes * stores_initial for step in distinct
        )

    totals = list(itertools.accumulate(map(size_of, range(start, steps))))
    end = start + sum(total <= room for total in totals)
    needed = _amount(max(totals, default=0))
    said = f"OLD's weights and gradients would take {needed}, and there is room for {_amount(room)}."
    if end < min(first_unequal, steps):
        raise NotMeasured(
            f"The sides part at step {first_unequal}. {said} Not even one step fits. --store-budget gives more."
        )
    over = f"{said} Only steps {start + 1} to {end} will be examined. --store-budget gives more." if end < steps else ""
    return Course(range(start, end), stores_initial, pairing.olds_names(old.ranks, new.ranks), gathers, over)


def room_for_a_store(recordings: Recordings, budget: int) -> int:
    return min(budget, shutil.disk_usage(recordings.work).free * 4 // 5)


class Track:
    """A stored run of OLD, with the runs that tell how far rounding alone leads away from it."""

    def __init__(
        self,
        recordings: Recordings,
        old: ReadySide,
        training: TrainingCommand,
        course: Course,
        hash_seed: str = "",
        **orders: Any,
    ) -> None:
        self._recordings, self._old, self.course = recordings, old, course
        self._training = dataclasses.replace(training, steps=course.stored.stop)
        self._store = Path(tempfile.mkdtemp(dir=recordings.work))
        self._orders = {"store": str(self._store), "first_stored": course.stored.start, "detailed": True, **orders}
        self._orders.update(stores_initial=course.stores_initial, gathers=course.gathers)
        self._how = " with the same random numbers" if orders.get("same_draws") else ""
        self.leader = self._run(old, "once more", self._training.steps, hash_seed=hash_seed)
        self.noise: Trace | None = None
        self._shaken: list[Trace] = []

    def follow(self, side: ReadySide, steps: int | None = None, enough: Enough | None = None) -> Trace:
        steps = min(steps or self._training.steps, self._training.steps)
        names = self.course.olds_names if side.name == "NEW" else {}
        return self._follow(side, "kept on OLD's weights", steps, enough=enough, leaders_names=names)

    def is_plain(self, follower: Trace) -> bool:
        """Whether it differs in a way that needs no measure of the noise."""
        found = examine(self._as_far_as(follower), follower)
        return bool(
            found.first
            and not found.doubtful_until
            and (found.first.order[0] <= follower.length or not follower.stopped)
        )

    def examine(self, follower: Trace) -> Divergence:
        """OLD runs again only as often as the doubts need."""
        old = self._as_far_as(follower)
        found = examine(old, follower, self.noise)
        if self.noise is None and found.doubtful_until:
            self.noise = self._follow(self._old, "with its weights nudged", self._training.steps, nudge=self._nudge)
            found = examine(old, follower, self.noise)
        if found.doubtful_until:
            found = examine(old, follower, self.noise, self._shake(min(found.doubtful_until, self._training.steps)))
        return found

    def discard(self) -> None:
        remove(self._store)

    @property
    def _nudge(self) -> float:
        trace = self.leader.trace
        of_steps = [step.epsilon for own in trace.ranks.values() for step in own]
        return sizes.nudge_for(max(of_steps or [each.epsilon for own in trace.outputs.values() for each in own]))

    def _as_far_as(self, follower: Trace) -> Trace:
        return self.leader.trace.up_to(follower.length) if follower.stopped else self.leader.trace

    def _shake(self, steps: int) -> Sequence[Trace]:
        if not self._shaken or self._shaken[0].length < min(steps, self.leader.trace.length):
            amount = max(_SHAKE, 2 * self._nudge)
            self._shaken = [
                self._follow(self._old, "with its weights shaken", steps, nudge=n) for n in (amount, -amount)
            ]
        return self._shaken

    def _follow(self, side: ReadySide, why: str, steps: int, **orders: Any) -> Trace:
        return self._run(side, why, steps, leader=str(self.leader.folder), **orders).trace

    def _run(self, side: ReadySide, why: str, steps: int, **orders: Any) -> Recorded:
        training = dataclasses.replace(self._training, steps=steps)
        return require_success(self._recordings.run(side, training, why + self._how, **self._orders, **orders), side)


def _amount(size: int) -> str:
    return gigabytes(size) if size >= GB else f"{size / 1e6:.3g} MB"
