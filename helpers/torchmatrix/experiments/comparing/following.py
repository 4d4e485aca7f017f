"""Stores OLD's weights and gradients, so that other runs can be kept on them."""

from __future__ import annotations

import dataclasses
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchmatrix.environments.cache import GB, gigabytes
from torchmatrix.environments.scratch import remove
from torchmatrix.errors import NotMeasured
from torchmatrix.experiments.comparing.recording import ReadySide, Recorded, Recordings, Training
from torchmatrix.judge.training.differences import Examination, Ranks, examine

DEFAULT_BUDGET = 10 * GB
_SHAKE = 256  # units in the last place: enough to tip a tie, and far from a fault


def steps_that_fit(ranks: Ranks, first_unequal: int, budget: int) -> tuple[range, int]:
    """The indices of the steps to store, and the bytes that all steps would take. Empty if not even one fits."""
    length = max(map(len, ranks.values()))

    def totals(start: int) -> list[int]:
        sizes: dict[str, int] = {}
        found = []
        for index in range(start, length):
            sizes.update(
                {g.digest: g.size for own in ranks.values() for step in own[index : index + 1] for g in step.groups}
            )
            found.append(sum(sizes.values()))
        return found

    if (whole := totals(0)[-1]) <= budget:
        return range(length), whole
    start = min(max(0, first_unequal - 2), length - 1)  # one step early, after which the noise begins
    end = start + sum(total <= budget for total in totals(start))
    return range(start, end if end >= min(first_unequal, length) else start), whole


def room_for_a_store(recordings: Recordings, budget: int) -> int:
    return min(budget, shutil.disk_usage(recordings.work).free * 4 // 5)


class Track:
    """A stored run of OLD, with the runs that tell how far rounding alone leads away from it."""

    def __init__(
        self, recordings: Recordings, old: ReadySide, training: Training, start: int, same_draws: bool
    ) -> None:
        self._recordings, self._old, self._training = recordings, old, training
        self._store = Path(tempfile.mkdtemp(dir=recordings.work))
        self._orders: dict[str, Any] = {"store": str(self._store), "first_stored": start, "same_draws": same_draws}
        self._how = " with the same random numbers" if same_draws else ""
        self.leader = self._run(old, "once more", training.steps)
        self._noise: Recorded | None = None
        self._shaken: list[Ranks] = []
        self._shaken_steps = 0

    @property
    def noise(self) -> Ranks:
        if self._noise is None:
            self._noise = self._follow(self._old, "with its weights nudged", self._training.steps, nudge=1)
        return self._noise.trace.ranks

    def examine(self, side: ReadySide, steps: int | None = None) -> Examination:
        steps = min(steps or self._training.steps, self._training.steps)
        old = {rank: own[:steps] for rank, own in self.leader.trace.ranks.items()}
        new = {
            rank: own[:steps] for rank, own in self._follow(side, "kept on OLD's weights", steps).trace.ranks.items()
        }
        found = examine(old, new, self.noise)
        return examine(old, new, self.noise, self._shake(found.doubtful_until)) if found.doubtful_until else found

    def discard(self) -> None:
        remove(self._store)

    def _shake(self, steps: int) -> Sequence[Ranks]:
        if steps > self._shaken_steps:
            runs = [self._follow(self._old, "with its weights shaken", steps, nudge=n) for n in (_SHAKE, -_SHAKE)]
            self._shaken, self._shaken_steps = [run.trace.ranks for run in runs], steps
        return self._shaken

    def _follow(self, side: ReadySide, why: str, steps: int, nudge: int = 0) -> Recorded:
        return self._run(side, why, steps, leader=str(self.leader.folder), nudge=nudge)

    def _run(self, side: ReadySide, why: str, steps: int, **orders: Any) -> Recorded:
        training = dataclasses.replace(self._training, steps=steps)
        return require_success(self._recordings.run(side, training, why + self._how, **self._orders, **orders), side)


def require_success(run: Recorded, side: ReadySide) -> Recorded:
    if run.failure or not run.trace.ranks:
        raise NotMeasured(
            f"{side.name} did not train under the recorder: {run.failure or 'it took no step'}. "
            "The command fails only sometimes, or the fault is torchmatrix's. This says nothing about the versions."
        )
    return run


def over_budget(whole: int, budget: int, stored: range) -> str:
    fitting = f"Only steps {stored.start + 1} to {stored.stop} will be examined" if stored else "Not even one step fits"
    return (
        f"OLD's weights and gradients would take {_amount(whole)}, and there is room for {_amount(budget)}. "
        f"{fitting}. --store-budget gives more."
    )


def _amount(size: int) -> str:
    return gigabytes(size) if size >= GB else f"{size / 1e6:.3g} MB"
