"""Finds the steps at which NEW, kept on OLD's weights, differs from OLD by more than rounding."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from torchmatrix.judge.training import causes, sizes
from torchmatrix.judge.training.sizes import LARGE, Measure, Size
from torchmatrix.results import traces
from torchmatrix.results.record import Word
from torchmatrix.results.traces import Step

Ranks = Mapping[int, Sequence[Step]]
_FEWEST_TO_PERSIST = 5


class What(Word):
    """In the order in which one leads to the next."""

    INITIAL_WEIGHTS = "initial-weights"
    DATA = "data"
    MODE = "mode"
    RANDOM_STATE = "random-state"
    GRADIENTS = "gradients"
    LEARNING_RATE = "learning-rate"
    UPDATE = "update"
    BUFFERS = "buffers"


@dataclass(frozen=True)
class Difference:
    step: int  # counted from 1
    rank: int
    what: What
    tensor: str = ""
    size: float | None = None  # relative; for data, mode and random state, that of the gradients
    detail: str = ""

    @property
    def order(self) -> tuple[int, int, int]:
        return self.step, list(What).index(self.what), self.rank


@dataclass(frozen=True)
class StepGap:
    """Of one step's gradients, on the rank where it is largest."""

    size: float | None  # None for NaN or infinity on one side
    tolerance: float


@dataclass(frozen=True)
class Examination:
    differences: tuple[Difference, ...]  # the first of each kind, in order
    gaps: tuple[StepGap, ...]
    bitwise: bool
    doubtful_until: int  # the last step with a small gap, which runs with shaken weights could tell from a tie; or 0

    @property
    def first(self) -> Difference | None:
        return self.differences[0] if self.differences else None


def first_unequal(old: Ranks, new: Ranks) -> int:
    """The first step at which two runs that went their own ways are not bitwise the same. 0 if there is none."""

    def outcome(ranks: Ranks, rank: int, index: int) -> object:
        steps = ranks.get(rank, ())[index : index + 1]
        kinds = (traces.GRADIENTS, traces.AFTER, traces.BUFFERS)
        return [(step.rates, [group.digest for group in step.groups if group.kind in kinds]) for step in steps]

    for index in range(max(map(len, [*old.values(), *new.values()]))):
        if any(outcome(old, rank, index) != outcome(new, rank, index) for rank in {*old, *new}):
            return index + 1
    return 0


def examine(old: Ranks, new: Ranks, noise: Ranks, shaken: Sequence[Ranks] = ()) -> Examination:
    """`new`, `noise` and `shaken` have followed `old`: the second with the least nudge, the last with larger ones."""
    if old.keys() != new.keys():
        detail = f"OLD trains on {len(old)} ranks, and NEW on {len(new)}"
        return Examination((Difference(1, min(old.keys() ^ new.keys()), What.GRADIENTS, detail=detail),), (), False, 0)
    ranks = [_Rank(n, old[n], new[n], noise.get(n, ()), [each.get(n, ()) for each in shaken]) for n in sorted(old)]
    found: list[Difference] = []
    gaps = []
    for index in range(min(min(len(rank.old), len(rank.new)) for rank in ranks)):
        found += _at_step(ranks, index)
        size, allowed = max(
            (rank.size(sizes.gradients, index).value, rank.allowed(sizes.gradients, index)) for rank in ranks
        )
        gaps.append(StepGap(size if math.isfinite(size) else None, allowed))
    for rank in (rank for rank in ranks if len(rank.old) != len(rank.new)):
        taken = min(len(rank.old), len(rank.new))
        ended, other = ("NEW", "OLD") if taken == len(rank.new) else ("OLD", "NEW")
        detail = f"{ended} ends after {taken} steps, and {other} goes on"
        found.append(Difference(taken + 1, rank.number, What.UPDATE, detail=detail))
    firsts: dict[What, Difference] = {}
    for difference in sorted(found, key=lambda each: each.order):
        firsts.setdefault(difference.what, difference)
    distances = (
        each for rank in ranks for step in rank.new for kind in step.distances.values() for each in kind.values()
    )
    doubts = [step for rank in ranks for step in rank.doubtful]
    # A doubt after the first difference is not worth two more runs.
    matters = doubts and min(doubts) <= min((each.step for each in found), default=math.inf)
    bitwise = not found and all(distance.norm == 0 for distance in distances)
    return Examination(tuple(firsts.values()), tuple(gaps), bitwise, max(doubts) if matters else 0)


def _at_step(ranks: Sequence[_Rank], index: int) -> Iterator[Difference]:
    explained = [cause for rank in ranks for cause in rank.causes(index, only_fresh=True)]
    gradients = [found for rank in ranks if (found := rank.gradients(index, bool(explained)))]
    if gradients:  # on any rank: DDP spreads one rank's other data to them all
        why = [cause for rank in ranks for cause in rank.causes(index, only_fresh=False)]
        why = why or [cause for rank in ranks for cause in rank.derived_data(index)]
        first = min(why, key=lambda each: each.order, default=gradients[0])
        yield replace(gradients[0], rank=first.rank, what=first.what, detail=first.detail or gradients[0].detail)
    for rank in ranks:
        yield from rank.outside_the_gradients(index, forward_differs=bool(gradients and explained))


class _Rank:
    def __init__(
        self, number: int, old: Sequence[Step], new: Sequence[Step], noise: Sequence[Step], shaken: list[Sequence[Step]]
    ) -> None:
        self.number, self.old, self.new, self._noise, self._shaken = number, old, new, noise, shaken
        self.doubtful: list[int] = []
        self._sizes: dict[Measure, list[Size]] = {}
        self._noises: dict[tuple[Measure, str], dict[int, float]] = {}

    def size(self, measure: Measure, index: int) -> Size:
        if measure not in self._sizes:
            self._sizes[measure] = list(map(measure, self.new))
        return self._sizes[measure][index]

    def allowed(self, measure: Measure, index: int) -> float:
        noise, epsilon = self._noise_like(measure, index), min(self.old[index].epsilon, self.new[index].epsilon)
        return sizes.tolerance(measure, noise.values(), noise.get(index, 0.0), epsilon)

    def causes(self, index: int, only_fresh: bool) -> Iterator[Difference]:
        old, new = self.old[index], self.new[index]
        data = causes.fresh_data(old, new) if only_fresh else causes.data(self.old[: index + 1], self.new[: index + 1])
        said = {What.DATA: data, What.MODE: causes.mode(old, new), What.RANDOM_STATE: causes.random_state(old, new)}
        return (Difference(index + 1, self.number, what, detail=detail) for what, detail in said.items() if detail)

    def derived_data(self, index: int) -> Iterator[Difference]:
        """It counts last, since another mode or random state would have changed it too."""
        if detail := causes.derived_data(self.old[index], self.new[index]):
            yield Difference(index + 1, self.number, What.DATA, detail=detail)

    def gradients(self, index: int, explained: bool) -> Difference | None:
        if self._exceeds(sizes.gradients, index, explained):
            return self._difference(index, What.GRADIENTS, self.size(sizes.gradients, index))
        lone = sizes.lone_gradient(self.new[index], self._noise)
        shaken = [sizes.lone_gradient(run[index], self._noise) for run in self._shaken if index < len(run)]
        if lone.value and not self._shaken:
            self.doubtful.append(index + 1)
        elif lone.value and not any(each.value for each in shaken):
            return self._difference(index, What.GRADIENTS, lone)
        return None

    def outside_the_gradients(self, index: int, forward_differs: bool) -> Iterator[Difference]:
        if (initial := self.size(sizes.initial_weights, index)).value > sizes.tolerance(
            sizes.initial_weights, (), 0, 0
        ):
            yield self._difference(index, What.INITIAL_WEIGHTS, initial)
        if self._exceeds(sizes.weights_before, index):
            yield self._changed_between_steps(index)
        if detail := causes.rates(self.old[index], self.new[index]):
            yield Difference(index + 1, self.number, What.LEARNING_RATE, detail=detail)
        elif self._exceeds(sizes.update, index):
            yield self._difference(index, What.UPDATE, self.size(sizes.update, index))
        if not forward_differs and self._exceeds(sizes.buffers, index):  # or they only tell the same story
            yield self._difference(index, What.BUFFERS, self.size(sizes.buffers, index))

    def _changed_between_steps(self, index: int) -> Difference:
        size = self.size(sizes.weights_before, index)
        earlier = (n for n in reversed(range(index)) if size.tensor in self.new[n].distances.get(traces.AFTER, {}))
        if (last := next(earlier, None)) is None:
            return self._difference(index, What.INITIAL_WEIGHTS, size)
        found = self._difference(last, What.UPDATE, size)
        return replace(found, detail=found.detail or "the weights change after the optimizer's step")

    def _exceeds(self, measure: Measure, index: int, explained: bool = False) -> bool:
        """A value at a tie, as of a ReLU or a maximum, makes a gap out of rounding. Shaken weights tip it as well."""
        size = self.size(measure, index).value
        if size <= self.allowed(measure, index):
            return False
        peak = max(filter(math.isfinite, self._noise_like(measure, index).values()), default=0.0)
        if explained or size > max(LARGE, 10 * peak) or self._persists(measure, index):
            return True
        if not self._shaken:
            self.doubtful.append(index + 1)
            return False
        tipped = max((measure(run[index]).value for run in self._shaken if index < len(run)), default=math.inf)
        return size > (3 if size < LARGE else 1.5) * tipped

    def _persists(self, measure: Measure, index: int) -> bool:
        """In nearly every later step, where the noise seldom has a gap of that size."""
        noise = self._noise_like(measure, index)
        later = [n for n in noise if index <= n < len(self.new)]
        limit = max(self.allowed(measure, index), 250 * sizes.median(noise.values()))
        if len(later) < _FEWEST_TO_PERSIST or sum(value > limit for value in noise.values()) > 0.1 * len(noise):
            return False
        over = [self.size(measure, n).value > limit for n in later]
        return all(over[:3]) and sum(over) >= 0.9 * len(over)

    def _noise_like(self, measure: Measure, index: int) -> dict[int, float]:
        """At each step of the same optimizer."""
        if (key := (measure, self.old[index].optimizer)) not in self._noises:
            pairs = enumerate(zip(self.old, self._noise))
            like = ((n, noise) for n, (old, noise) in pairs if old.optimizer == key[1] and noise.distances)
            self._noises[key] = {n: measure(noise).value for n, noise in like}
        return self._noises[key]

    def _difference(self, index: int, what: What, size: Size) -> Difference:
        if math.isfinite(size.value):
            return Difference(index + 1, self.number, what, size.tensor, size.value)
        detail = f"its shapes are {size.shapes}" if size.shapes else "NaN or infinity on one side only"
        return Difference(index + 1, self.number, what, size.tensor, None, detail)
