"""Compares two runs that each went their own way, by their sketches. That is all that a saved record allows.

Their gaps add up, so a fault shows only as a jump: it is far larger than every gap before it.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

from torchmatrix.judge.training import causes, pairing, samples, sizes
from torchmatrix.judge.training.kinds import Difference, Ranks, StepGap, What, first_of_each_kind
from torchmatrix.judge.training.products import Products, compare_products
from torchmatrix.results import traces
from torchmatrix.results.traces import Step, Trace

_JUMP = 30  # times the largest gap so far: a GAN's gaps grow a few times in a step
_FOR_A_BIAS = 5  # steps, from the first that is not the same. After more, a drift leans one way too
_TOO_FAR = 1 / _JUMP  # beyond it, not even another gradient altogether would be a jump


@dataclass(frozen=True)
class FreeRuns:
    first: Difference | None
    first_unequal: int  # step; 0 where all are bitwise the same
    steps: int  # after these, the sides had drifted too far apart for their gradients to tell anything
    gaps: tuple[StepGap, ...]
    products: Products

    @property
    def bitwise(self) -> bool:
        return not (self.first or self.first_unequal) and self.products.bitwise


def compare_free_runs(old: Trace, new: Trace) -> FreeRuns:
    unequal, drift = first_unequal(old.ranks, new.ranks), _Drift(old.ranks, new.ranks)
    found = list(pairing.uneven_ends(old.ranks, new.ranks))
    for index in range(min(map(len, [*old.ranks.values(), *new.ranks.values()])) if old.ranks and new.ranks else 0):
        if at_this_step := list(drift.step(index, is_equal=not unequal or index + 1 < unequal)):
            found += at_this_step
            break
    products = compare_products(old, new, drift.after)
    first = next(iter(first_of_each_kind([*found, *products.differences])), None)
    return FreeRuns(first, unequal, len(drift.gaps), tuple(drift.gaps), products)


def first_unequal(old: Ranks, new: Ranks) -> int:
    """The first step at which the two are not bitwise the same. 0 if there is none."""

    def equal(one: Step, other: Step) -> bool:
        ours, theirs = ([step.digests.get(kind) for kind in (traces.AFTER, traces.BUFFERS)] for step in (one, other))
        gradients = _apart(one, other, traces.GRADIENTS)
        # The sketches of several optimizers are added up, and the order of that sum is not ours.
        return ours == theirs and gradients < 2e-8 and not causes.of_the_update(one, other, 0, 0)

    pairs = [(old[other], new[rank]) for other, rank in pairing.paired_ranks(old, new)]
    for index in range(max(map(len, [*old.values(), *new.values()]), default=0)):
        if not pairs or not all(index < min(len(a), len(b)) and equal(a[index], b[index]) for a, b in pairs):
            return index + 1
    return 0


def _apart(one: Step, other: Step, kind: str) -> float:
    return samples.apart(one.sketches.get(kind, []), other.sketches.get(kind, []))


class _Drift:
    def __init__(self, old: Ranks, new: Ranks) -> None:
        self._old, self._new, self._alike = old, new, pairing.shards_alike(old, new)
        self.gaps: list[StepGap] = []
        self._so_far = [0.0]  # the largest gap before each step
        self._largest_norm = self._largest_update_gap = self._weights_apart = 0.0
        self._first_changes: list[tuple[float, float]] = []  # of the gradients' norm, each with its gap

    def after(self, steps: int) -> float:
        """How far rounding may have moved what the weights give. Adam also moves those that have no effect yet."""
        return max(_JUMP * self._so_far[min(steps, len(self._so_far) - 1)], 3 * self._weights_apart)

    def step(self, index: int, is_equal: bool) -> Iterator[Difference]:
        old, new, so_far = self._old, self._new, self._so_far[-1]
        self._largest_norm = max(self._largest_norm, sizes.finite(pairing.gradient_norm(old, index)))
        if is_equal:
            self.gaps.append(StepGap(0.0, sizes.LEAST))
            self._so_far.append(0.0)
            return
        pairs = [(rank, old[other][index], new[rank][index]) for other, rank in pairing.paired_ranks(old, new)]
        if so_far > _TOO_FAR:  # a loader and an optimizer's settings seldom depend on the weights
            for rank, one, other in pairs:
                detail = causes.batches([one], [other]) if pairing.split_alike(old, new, index) else ""
                yield from [Difference(index + 1, rank, What.DATA, detail=detail)] if detail else []
                if detail := causes.other_settings(one, other):
                    yield Difference(index + 1, rank, What.UPDATE, detail=detail)
            return
        rank, gap = max(
            ((rank, self._gradients(index, one, other)) for rank, one, other in pairs), key=lambda each: each[1].size
        )
        allowed = max(sizes.LEAST, 4 * gap.epsilon, _JUMP * so_far)
        self.gaps.append(StepGap(gap.size if math.isfinite(gap.size) else None, allowed))
        self._so_far.append(max(so_far, gap.size, min(gap.forward, gap.size * _JUMP), sizes.FP32))
        fresh = causes.of_the_gradients(old, new, index, only_fresh=True)
        if gap.is_plain(_JUMP * so_far) or (fresh and gap.size > allowed):
            yield self._with_its_cause(index, rank, gap.size)
        self._first_changes.append((gap.norm_change, gap.size))
        if len(self._first_changes) == _FOR_A_BIAS and not sizes.start_of_a_bias(
            self._first_changes, max(gap.epsilon, 1e-3), _FOR_A_BIAS
        ):
            found = self._with_its_cause(index + 1 - _FOR_A_BIAS, rank, self._first_changes[0][1])
            yield dataclasses.replace(found, detail=found.detail or sizes.BIASED)
        for rank, one, other in pairs:
            state_tolerance = max(allowed, _JUMP * gap.size) if self._alike else math.inf
            yield from filter(None, [causes.of_the_update(one, other, rank, state_tolerance)])
            yield from self._after_the_gradients(rank, one, other, gap.size, allowed) if self._alike else ()

    def _gradients(self, index: int, one: Step, other: Step) -> sizes.GradientGap:
        ours, theirs = (
            (pairing.norm_of(one), pairing.norm_of(other))
            if self._alike
            else (pairing.gradient_norm(self._old, index), pairing.gradient_norm(self._new, index))
        )
        loss, exact = sizes.loss_gap(self._old, self._new, index), sizes.same_forward(self._old, self._new, index)
        epsilon = min(one.epsilon, other.epsilon)
        if math.isinf(ours) or math.isinf(theirs):
            return sizes.GradientGap(0.0 if ours == theirs else math.inf, 0.0, 0.0, epsilon, False)
        scale = max(ours, sizes.CONVERGED * self._largest_norm) or 1.0
        change = (theirs - ours) / scale
        if not self._alike:  # only the norms can be compared, and a tie moves them too
            return sizes.GradientGap(abs(change), change if abs(change) > 0.02 else 0.0, loss, epsilon, False)
        sketches = one.sketches.get(traces.GRADIENTS, []), other.sketches.get(traces.GRADIENTS, [])
        size = samples.apart(*sketches, max(math.hypot(*sketches[0]), scale))
        if not self._so_far[-1]:  # the weights are still the same
            loss = max(loss, sizes.output_gap(self._old, self._new, index))
        return sizes.GradientGap(max(size, abs(change)), change, loss, epsilon, exact and not self._so_far[-1])

    def _with_its_cause(self, index: int, rank: int, size: float) -> Difference:
        one, other = self._old.get(rank, self._old[min(self._old)])[index], self._new[rank][index]
        norms = {name: norm or 0.0 for name, norm in zip(one.names, one.norms)}
        moved = {
            name: abs((norm or 0.0) - norms[name]) for name, norm in zip(other.names, other.norms) if name in norms
        }
        tensor = max(moved, key=moved.__getitem__, default="") if self._alike else ""
        detail = "" if math.isfinite(size) else sizes.NOT_FINITE
        found = Difference(index + 1, rank, What.GRADIENTS, tensor, None if detail else size, detail)
        if not index and self._alike and _apart(one, other, traces.BEFORE) > sizes.LEAST:
            return dataclasses.replace(found, what=What.INITIAL_WEIGHTS, tensor="", size=None)
        why = next(iter(causes.of_the_gradients(self._old, self._new, index)), found)
        return dataclasses.replace(found, rank=why.rank, what=why.what, detail=why.detail)

    def _after_the_gradients(
        self, rank: int, one: Step, other: Step, gradients: float, allowed: float
    ) -> Iterator[Difference]:
        ours, theirs = one.sketches.get(traces.UPDATE, []), other.sketches.get(traces.UPDATE, [])
        norms, size = (math.hypot(*ours), math.hypot(*theirs)), samples.apart(ours, theirs)
        last_place = max(one.weight_epsilon, other.weight_epsilon) * one.weight_norm / (max(norms) or 1.0)
        if last_place < 10:  # or the update is a few values that happened to round up
            # Adam makes a whole step of a gradient that is only noise, unless that is bitwise the same.
            noise = 0.0 if not gradients and self._so_far[-2] <= sizes.FP32 and not self._largest_update_gap else 0.4
            limit = min(2 * last_place, 0.4) + max(2e-4, noise, _JUMP * self._largest_update_gap)
            change = abs(norms[0] - norms[1]) / (max(norms) or 1.0)
            if size > limit or change > max(0.02, 0.6 * size, allowed, _JUMP * gradients, last_place / 4):
                yield Difference(other.number, rank, What.UPDATE, size=size)
        between = [step.sketches.get(traces.BETWEEN) or [0.0] * len(ours) for step in (one, other)]
        if samples.apart(between[0], between[1]) > max(0.5, allowed) and math.dist(*between) > 1e-3 * max(norms):
            yield Difference(max(1, other.number - 1), rank, What.UPDATE, detail=sizes.CHANGED_AFTER_THE_STEP)
        self._largest_update_gap = max(self._largest_update_gap, size)
        self._weights_apart += size * max(norms) / (one.weight_norm or 1.0)
        buffers = _apart(one, other, traces.BUFFERS)
        if buffers > max(1e-3, allowed, _JUMP * gradients, self._largest_update_gap):
            yield Difference(other.number, rank, What.BUFFERS, size=buffers)
