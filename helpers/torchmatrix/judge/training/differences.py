"""Finds the steps at which NEW, kept on OLD's weights, differs from OLD by more than rounding."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torchmatrix.judge.training import causes, pairing, samples, sizes
from torchmatrix.judge.training.free_runs import first_unequal
from torchmatrix.judge.training.kinds import Difference, Ranks, StepGap, What, first_of_each_kind
from torchmatrix.judge.training.products import Products, compare_products
from torchmatrix.judge.training.sizes import LARGE, Measure, Size
from torchmatrix.results.traces import Trace

_FEWEST_TO_PERSIST = 5


@dataclass(frozen=True)
class Divergence:
    differences: tuple[Difference, ...]  # the first of each kind, in order
    gaps: tuple[StepGap, ...]
    products: Products
    doubtful_until: int  # the last step with a small gap, which more runs of OLD could tell from rounding; or 0

    @property
    def first(self) -> Difference | None:
        return self.differences[0] if self.differences else None


def examine(old: Trace, new: Trace, noise: Trace | None = None, shaken: Sequence[Trace] = ()) -> Divergence:
    """`new`, `noise` and `shaken` have followed `old`: the second with the least nudge, the last with larger ones.

    Without `noise` it finds only the differences that are plain, and every other gap is a doubt.
    """
    others = [each.ranks for each in (noise, *shaken) if each]
    ranks = [_Rank(old.ranks, new.ranks, pair, others) for pair in pairing.paired_ranks(old.ranks, new.ranks)]
    found, gaps = list(pairing.uneven_ends(old.ranks, new.ranks)), []
    for index in range(min((min(len(rank.old), len(rank.new)) for rank in ranks), default=0)):
        found += _at_step(old.ranks, new.ranks, ranks, index)
        size, allowed = max(
            (rank.size(sizes.gradients, index).value, rank.allowed(sizes.gradients, index)) for rank in ranks
        )
        gaps.append(StepGap(size if math.isfinite(size) else None, allowed))
    is_bitwise = not first_unequal(old.ranks, new.ranks)
    products = compare_products(old, new, noise=0.0 if is_bitwise and not noise else _noise_of_the_outputs(old, noise))
    is_coarse = any(each.epsilon > sizes.FP32 for own in old.outputs.values() for each in own)
    doubts = [step for rank in ranks for step in rank.doubtful]
    for each in products.differences:
        if noise is None and (each.size or math.inf) < (
            LARGE if is_coarse and each.what is What.OUTPUTS else LARGE / 10
        ):
            doubts.append(each.step + 1)
        else:
            found.append(each)
    # A doubt after the first difference is not worth more runs.
    matters = doubts and min(doubts) < min((each.order[0] + (noise is not None) for each in found), default=math.inf)
    return Divergence(first_of_each_kind(found), tuple(gaps), products, max(doubts) if matters else 0)


def _noise_of_the_outputs(old: Trace, noise: Trace | None) -> float:
    passes = (zip(own, noise.outputs.get(rank, ())) for rank, own in old.outputs.items()) if noise else ()
    both = (pair for own in passes for a, b in own for pair in zip(a.outputs.values(), b.outputs.values()))
    gaps = [samples.gap(one, other) for one, other in both if one.epsilon]
    epsilon = max((each.epsilon for own in old.outputs.values() for each in own), default=0.0)
    return max(sizes.FP32, min(LARGE, sizes.times_the_noise(epsilon) * sizes.median(gaps)))


def _at_step(old: Ranks, new: Ranks, ranks: Sequence[_Rank], index: int) -> Iterator[Difference]:
    if not any(rank.new[index].distances for rank in ranks):  # it was bitwise the same, and so was not stored
        return
    explained = bool(causes.of_the_gradients(old, new, index, only_fresh=True))
    gradients = [found for rank in ranks if (found := rank.gradients(index, explained))]
    if gradients:
        why = next(iter(causes.of_the_gradients(old, new, index)), gradients[0])
        yield replace(gradients[0], rank=why.rank, what=why.what, detail=why.detail or gradients[0].detail)
    for rank in ranks:
        yield from rank.outside_the_gradients(index, forward_differs=bool(gradients and explained))


class _Rank:
    def __init__(self, old: Ranks, new: Ranks, pair: tuple[int, int], others: Sequence[Ranks]) -> None:
        self._sides, self.number, self.old = (old, new), pair[1], old[pair[0]]
        self.new, *followers = (
            sizes.completed(self.old, steps) for steps in (new[pair[1]], *(each.get(pair[0], ()) for each in others))
        )
        self._noise, self._shaken = followers[0] if followers else [], followers[1:]
        self.doubtful: list[int] = []
        self._sizes: dict[Measure, list[Size]] = {}
        self._noises: dict[tuple[Measure, int], dict[int, float]] = {}
        self._kinds = [hash(tuple(step.names)) for step in self.old]  # a GAN has two kinds of step
        self._biased: dict[int, int] = {}

    def size(self, measure: Measure, index: int) -> Size:
        if measure not in self._sizes:
            self._sizes[measure] = list(map(measure, self.new))
        return self._sizes[measure][index]

    def allowed(self, measure: Measure, index: int) -> float:
        noise = self._noise_like(measure, index)
        return sizes.tolerance(
            measure, noise.values(), noise.get(index, 0.0), self._epsilon(index), self.old[index].epsilon
        )

    def gradients(self, index: int, explained: bool) -> Difference | None:
        size = self.size(sizes.gradients, index)
        is_plain = self._gap(index).is_plain() and (
            not self._noise or size.value > 3 * self._noise_like(sizes.gradients, index).get(index, 0)
        )
        if is_plain or self._exceeds(sizes.gradients, index, explained):
            return self._difference(index, What.GRADIENTS, size)
        if index == self._start_of_a_bias(index):
            found = self._difference(index, What.GRADIENTS, size)
            return replace(found, detail=sizes.BIASED)
        lone = sizes.lone_gradient(self.new[index], self._noise)
        shaken = [sizes.lone_gradient(run[index], self._noise) for run in self._shaken if index < len(run)]
        if lone.value and not self._shaken:
            self.doubtful.append(index + 1)
        elif lone.value and not any(each.value for each in shaken):
            return self._difference(index, What.GRADIENTS, lone)
        return None

    def outside_the_gradients(self, index: int, forward_differs: bool) -> Iterator[Difference]:
        if (initial := self.size(sizes.initial_weights, index)).value > sizes.LEAST:
            yield self._difference(index, What.INITIAL_WEIGHTS, initial)
        if self._exceeds(sizes.weights_before, index, explained=True):
            yield self._changed_between_steps(index)
        state_tolerance = 0.0 if pairing.shards_alike(*self._sides) else math.inf
        setting = causes.of_the_update(self.old[index], self.new[index], self.number, state_tolerance)
        if not (setting and setting.what is What.LEARNING_RATE) and self._exceeds(sizes.update, index, bool(setting)):
            found = self._difference(index, What.UPDATE, self.size(sizes.update, index))
            yield replace(found, detail=setting.detail) if setting else found
        elif setting:
            yield setting
        if not forward_differs and self._exceeds(
            sizes.buffers, index, sizes.same_forward(*self._sides, index)
        ):  # or they only tell the same story
            yield self._difference(index, What.BUFFERS, self.size(sizes.buffers, index))

    def _epsilon(self, index: int) -> float:
        """Of the finer arithmetic: a change to a coarser one is a difference."""
        return min(self.old[index].epsilon, self.new[index].epsilon)

    def _gap(self, index: int) -> sizes.GradientGap:
        loss, exact = sizes.loss_gap(*self._sides, index), sizes.same_forward(*self._sides, index)
        size = self.size(sizes.gradients, index).value
        forward = max(loss, sizes.output_gap(*self._sides, index))
        return sizes.GradientGap(size, sizes.norm_change(self.new[index]), forward, self._epsilon(index), exact)

    def _start_of_a_bias(self, index: int) -> int:
        """Among the steps of this one's kind, or -1."""
        if (kind := self._kinds[index]) not in self._biased:
            like = [n for n, step in enumerate(self.new[: len(self.old)]) if self._kinds[n] == kind and step.distances]
            changes = [(sizes.norm_change(self.new[n]), self.size(sizes.gradients, n).value) for n in like]
            start = sizes.start_of_a_bias(changes, self._epsilon(index))
            self._biased[kind] = like[start] if start >= 0 else -1
        return self._biased[kind]

    def _changed_between_steps(self, index: int) -> Difference:
        size = self.size(sizes.weights_before, index)
        earlier = (n for n in reversed(range(index)) if size.tensor in self.old[n].names)
        if (last := next(earlier, None)) is None:
            return self._difference(index, What.INITIAL_WEIGHTS, size)
        found = self._difference(last, What.UPDATE, size)
        return replace(found, detail=found.detail or sizes.CHANGED_AFTER_THE_STEP)

    def _exceeds(self, measure: Measure, index: int, explained: bool = False) -> bool:
        """A value at a tie, as of a ReLU or a maximum, makes a gap out of rounding. Shaken weights tip it as well."""
        size = self.size(measure, index).value
        if size <= self.allowed(measure, index):
            return False
        peak = max(filter(math.isfinite, self._noise_like(measure, index).values()), default=0.0)
        is_large = size > max(LARGE, 10 * peak) and (bool(self._noise) or measure is not sizes.gradients)
        if explained or is_large or self._persists(measure, index):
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
        limit = max(
            self.allowed(measure, index),
            8 * sizes.times_the_noise(self.old[index].epsilon) * sizes.median(noise.values()),
        )
        if len(later) < _FEWEST_TO_PERSIST or sum(value > limit for value in noise.values()) > 0.1 * len(noise):
            return False
        over = [self.size(measure, n).value > limit for n in later]
        return all(over[:3]) and sum(over) >= 0.9 * len(over)

    def _noise_like(self, measure: Measure, index: int) -> dict[int, float]:
        """At each step of the same kind."""
        if (key := (measure, self._kinds[index])) not in self._noises:
            like = ((n, step) for n, step in enumerate(self._noise) if self._kinds[n] == key[1] and step.distances)
            self._noises[key] = {n: measure(step).value for n, step in like}
        return self._noises[key]

    def _difference(self, index: int, what: What, size: Size) -> Difference:
        is_finite = math.isfinite(size.value)
        kind = "its shape is" if "(" in size.unlike else "its dtype is"
        detail = f"{kind} {size.unlike}" if size.unlike else "" if is_finite else sizes.NOT_FINITE
        return Difference(index + 1, self.number, what, size.tensor, size.value if is_finite else None, detail)
