"""How far one step of a follower is from its leader's, and how far rounding alone could take it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from torchmatrix.judge.training import pairing, samples
from torchmatrix.judge.training.kinds import Ranks
from torchmatrix.results import traces
from torchmatrix.results.traces import Distance, Step

FP32 = 2.0**-23
LARGE = 0.1  # faults that were traced gave gaps of 0.3 to 0.9, and no change of kernels gave more than 0.01 in fp32
LEAST = 5e-5  # a few hundred units in fp32's last place: the tolerance where the noise shows next to nothing
CONVERGED = 1e-3  # of the largest gradient so far. A smaller one may be all rounding, so that is the least scale
MOST_ROUNDING = 0.5  # a gap above it is never called rounding, however much noise the model makes
NOT_FINITE = "NaN or infinity on one side only"
BIASED = "each gap is small, but they all lean one way, which rounding does not"
CHANGED_AFTER_THE_STEP = "the weights change after the optimizer's step"
_LEAST_FOR_AN_UPDATE = 1e-4  # Adam's 1 - 0.999 is only this exact in fp32
_LEAST_FOR_A_TABLE = 1e-3  # a buffer of sines, of positions in the thousands
_FEWEST_FOR_A_BIAS = 8  # steps


@dataclass(frozen=True)
class GradientGap:
    """Of one step. All three sizes are relative."""

    size: float
    norm_change: float
    forward: float  # of the loss, or of the model's output
    epsilon: float
    same_forward: bool  # the model's outputs are bitwise the same, so no ReLU or maximum was tipped

    def is_plain(self, drift: float = 0.0) -> bool:
        """Whether no rounding gives this. A tipped tie moves the gradients, but neither the loss nor their norm."""
        is_coarse, allowed = self.epsilon > FP32, max(LEAST, 4 * self.epsilon, drift)
        if self.size > max(drift, MOST_ROUNDING if is_coarse else LARGE):
            return True
        if abs(self.norm_change) > max(0.6 * self.size, 2 * self.epsilon, 20 * LEAST, drift):  # they were scaled
            return True
        return self.size > allowed and (self.forward > 2 * allowed or (self.same_forward and self.size > 20 * LEAST))


@dataclass(frozen=True)
class Size:
    value: float = 0.0  # relative; infinite where NaN, infinity or the shape is one side's alone
    tensor: str = ""  # the one that adds the most
    unlike: str = ""  # its shapes or its dtypes, where they differ


Measure = Callable[[Step], Size]


def completed(leader: Sequence[Step], follower: Sequence[Step]) -> list[Step]:
    """A gradient that only the leader has is all gap. The entry without a name gives a vanishing one a scale."""
    steps, largest = [], 0.0
    for own, step in zip(leader, follower):
        largest = max(largest, finite(pairing.norm_of(own)))
        lacking = {name: Distance(norm, norm or 0.0, 0.0, 0.0) for name, norm in zip(own.names, own.norms)}
        least = Distance(0.0, CONVERGED * largest, CONVERGED * largest, 0.0)
        whole = {**lacking, **step.distances.get(traces.GRADIENTS, {}), "": least}
        steps.append(replace(step, distances={**step.distances, traces.GRADIENTS: whole}) if step.distances else step)
    return [*steps, *follower[len(steps) :]][: len(leader)]


def gradients(step: Step) -> Size:
    """Pooled, since a gradient that is next to nothing may differ wholly."""
    return _pooled(step.distances.get(traces.GRADIENTS, {}), _norm)


def norm_change(step: Step) -> float:
    """Of all the gradients together."""
    distances = step.distances.get(traces.GRADIENTS, {}).values()
    ours, theirs = math.hypot(*(each.scale for each in distances)), math.hypot(*(each.own_scale for each in distances))
    return (theirs - ours) / (ours or 1.0)


def loss_gap(old: Ranks, new: Ranks, index: int) -> float:
    """A loss that has crossed zero, or nearly reached it, is measured against the first."""
    ours, theirs = pairing.mean_loss(old, index), pairing.mean_loss(new, index)
    scale = max(abs(ours or 0.0), 0.01 * abs(pairing.mean_loss(old, 0) or 0.0), 1e-3)
    return abs(ours - theirs) / scale if ours is not None and theirs is not None else 0.0


def output_gap(old: Ranks, new: Ranks, index: int) -> float:
    """Like the loss, an output is hardly moved by a tie. 0 where the sides have none of one shape."""
    ours, theirs = (pairing.at_step(each, index)[0].output for each in (old, new))
    return finite(samples.gap(ours, theirs)) if ours and theirs and pairing.split_alike(old, new, index) else 0.0


def same_forward(old: Ranks, new: Ranks, index: int) -> bool:
    ours, theirs = ([step.digests.get(traces.FORWARD) for step in pairing.at_step(each, index)] for each in (old, new))
    return ours == theirs and all(ours)


def start_of_a_bias(changes: Sequence[tuple[float, float]], epsilon: float, fewest: int = _FEWEST_FOR_A_BIAS) -> int:
    """The place from which the gradients' norm changes the same way in nearly every step, or -1.

    Each change comes with its gap, since noise alone adds to a norm. A constant that is rounded otherwise, as 1/3 is
    in bf16, gives a bias too, but of less than a unit in the last place.
    """
    least, last = max(LEAST, 0.75 * epsilon), changes[-fewest:]
    sign = math.copysign(1, sum(change for change, _ in last))
    leans = [sign * change > least + gap * gap / 2 and sign * change > 0.1 * gap for change, gap in changes]
    starts = range(len(changes) - fewest + 1) if sum(leans) >= fewest else ()
    return next((n for n in starts if all(leans[n : n + 3]) and sum(leans[n:]) >= 0.9 * len(leans[n:])), -1)


def update(step: Step) -> Size:
    """Against the update and not the weight, less what storing a weight can round away."""

    def beyond_rounding(each: Distance) -> float:
        gap, larger = _norm(each), max(each.scale, each.own_scale)
        if not math.isfinite(gap) or not larger:
            return gap
        a_few_places = 8 * each.epsilon * each.weight / math.sqrt(each.size or 1)
        # In bf16 a weight's last place is often more than the update, which is never all forgiven.
        noise = min(2 * each.epsilon * (each.weight + larger), larger / 2 + a_few_places)
        other_length = abs(each.own_scale - each.scale) - gap * gap / (2 * larger) - 8 * each.epsilon * larger
        along_the_weight = abs(each.along) / (each.weight or 1.0) - 5 * gap / math.sqrt(each.size or 1)
        return max(gap - noise, other_length - a_few_places, along_the_weight - 0.75 * each.epsilon * each.weight)

    return _pooled(step.distances.get(traces.AFTER, {}), beyond_rounding)


def weights_before(step: Step) -> Size:
    """Shows what has changed them outside any step."""
    return _largest(step.distances.get(traces.BEFORE, {}))


def initial_weights(step: Step) -> Size:
    tables = _largest(_of_one_shape(step.distances.get(traces.INITIAL_BUFFERS, {})))
    weights = _largest(step.distances.get(traces.INITIAL_WEIGHTS, {}))
    return tables if tables.value > max(_LEAST_FOR_A_TABLE, weights.value) else weights


def buffers(step: Step) -> Size:
    return _largest(_of_one_shape(step.distances.get(traces.BUFFERS, {})), least_scale=0.01)  # a mean may be zero


def lone_gradient(step: Step, noise: Sequence[Step]) -> Size:
    """One that is far off, yet too small to move the pool, and that rounding leaves alone."""
    own = step.distances.get(traces.GRADIENTS, {})
    least = LEAST / 50 * math.hypot(*(each.scale for each in own.values()))

    def shaken_by(name: str) -> float:
        found = (each.distances.get(traces.GRADIENTS, {}).get(name) for each in noise)
        return max((each.norm or 0.0 for each in found if each), default=0.0)

    far = {name: each for name, each in own.items() if (each.norm or 0) > max(least, 3 * LARGE * each.scale)}
    return _largest({name: each for name, each in far.items() if (each.norm or 0) > 100 * shaken_by(name)})


def tolerance(measure: Measure, noise: Iterable[float], at_the_step: float, epsilon: float, nudged_by: float) -> float:
    """`noise` is the measure of each like step with nudged weights. `epsilon` is that of the finer arithmetic."""
    usual = max(median(noise), finite(at_the_step)) if nudged_by <= epsilon else 0.0
    least = _LEAST_FOR_AN_UPDATE if measure is update else LEAST
    arithmetic = 4 * epsilon if measure in (gradients, buffers) else 0.0
    times = times_the_noise(FP32 if measure is update else nudged_by)
    return max(least, arithmetic, min(times * usual, max(LARGE, 3 * usual)))


def nudge_for(epsilon: float) -> float:
    """By which the weights are moved to measure the noise. One unit of fp32 would vanish in TF32 or under autocast."""
    return min(epsilon or FP32, 2.0**-10)


def times_the_noise(epsilon: float) -> float:
    """In fp32 it predicts a new torch's gap within a factor of 3. A coarser nudge is more than rounding does."""
    return 30 if epsilon <= FP32 else 4


def finite(value: float) -> float:
    return value if math.isfinite(value) else 0.0


def median(values: Iterable[float]) -> float:
    return statistics.median([value for value in values if math.isfinite(value)] or [0.0])


def _pooled(distances: Mapping[str, Distance], gap_of: Callable[[Distance], float]) -> Size:
    excess = {name: max(0.0, gap_of(each)) for name, each in distances.items()}
    if not any(excess.values()):
        return Size()
    total, worst = math.hypot(*excess.values()), max(excess, key=excess.__getitem__)
    scale = math.hypot(*(each.scale for each in distances.values()))
    return Size(total / scale if scale else total if math.isinf(total) else 1.0, worst, distances[worst].unlike)


def _largest(distances: Mapping[str, Distance], least_scale: float = 0.0) -> Size:
    def size(name: str, each: Distance) -> Size:
        excess, scale = max(0.0, _norm(each) - 4 * each.epsilon * each.scale), max(each.scale, least_scale)
        value = excess / scale if scale else excess if excess in (0, math.inf) else 1.0
        return Size(value if each.epsilon or not value else max(value, 1.0), name, each.unlike)  # counts do not round

    return max((size(*pair) for pair in distances.items()), key=lambda each: each.value, default=Size())


def _of_one_shape(distances: Mapping[str, Distance]) -> dict[str, Distance]:
    """A buffer of another shape is a cache that a library keeps otherwise. If it matters, the gradients show it."""
    return {name: each for name, each in distances.items() if "(" not in each.unlike}


def _norm(distance: Distance) -> float:
    return math.inf if distance.norm is None else distance.norm
