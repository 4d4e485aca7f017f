"""How far one step of a follower is from its leader's, and how far rounding alone could take it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from torchmatrix.results import traces
from torchmatrix.results.traces import Distance, Step

LARGE = 0.1  # faults that were traced gave gaps of 0.3 to 0.9, and no change of kernels gave more than 0.01 in fp32
_TIMES_THE_NOISE = 30  # the noise predicts a new torch's gap within a factor of 3
_LEAST = 5e-5  # a few hundred units in fp32's last place: the tolerance where the noise shows next to nothing
_LEAST_FOR_AN_UPDATE = 1e-4  # Adam's 1 - 0.999 is only this exact in fp32
_LEAST_FOR_A_TABLE = 1e-3  # a buffer of sines, of positions in the thousands


@dataclass(frozen=True)
class Size:
    value: float = 0.0  # relative; infinite where NaN, infinity or the shape is one side's alone
    tensor: str = ""  # the one that adds the most
    shapes: str = ""


Measure = Callable[[Step], Size]


def gradients(step: Step) -> Size:
    """Pooled, since a gradient that is next to nothing may differ wholly."""
    return _pooled(step.distances.get(traces.GRADIENTS, {}), lambda name, distance: 0.0)


def update(step: Step) -> Size:
    """Against the update and not the weight, less what storing a weight rounds away."""
    weights = step.distances.get(traces.BEFORE, {})

    def rounded_away(name: str, distance: Distance) -> float:
        return 2 * distance.epsilon * (distance.scale + (weights[name].scale if name in weights else 0.0))

    return _pooled(step.distances.get(traces.AFTER, {}), rounded_away)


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
    least = _LEAST / 50 * math.hypot(*(each.scale for each in own.values()))

    def shaken_by(name: str) -> float:
        found = (each.distances.get(traces.GRADIENTS, {}).get(name) for each in noise)
        return max((each.norm or 0.0 for each in found if each), default=0.0)

    far = {name: each for name, each in own.items() if (each.norm or 0) > max(least, 3 * LARGE * each.scale)}
    return _largest({name: each for name, each in far.items() if (each.norm or 0) > 100 * shaken_by(name)})


def tolerance(measure: Measure, noise: Iterable[float], at_the_step: float, epsilon: float) -> float:
    """`noise` is the measure of each like step with nudged weights. `epsilon` is that of the finer arithmetic."""
    usual = max(median(noise), at_the_step if math.isfinite(at_the_step) else 0.0)
    least = _LEAST_FOR_AN_UPDATE if measure is update else _LEAST
    arithmetic = 4 * epsilon if measure in (gradients, buffers) else 0.0  # a nudge may not reach a half's last place
    return max(least, arithmetic, min(_TIMES_THE_NOISE * usual, max(LARGE, 3 * usual)))


def median(values: Iterable[float]) -> float:
    return statistics.median([value for value in values if math.isfinite(value)] or [0.0])


def _pooled(distances: Mapping[str, Distance], forgiven: Callable[[str, Distance], float]) -> Size:
    excess = {name: max(0.0, _norm(each) - forgiven(name, each)) for name, each in distances.items()}
    if not any(excess.values()):
        return Size()
    total, worst = math.hypot(*excess.values()), max(excess, key=excess.__getitem__)
    scale = math.hypot(*(each.scale for each in distances.values()))
    return Size(total / scale if scale else total if math.isinf(total) else 1.0, worst, distances[worst].shapes)


def _largest(distances: Mapping[str, Distance], least_scale: float = 0.0) -> Size:
    def size(name: str, each: Distance) -> Size:
        excess, scale = max(0.0, _norm(each) - 4 * each.epsilon * each.scale), max(each.scale, least_scale)
        value = excess / scale if scale else excess if excess in (0, math.inf) else 1.0
        return Size(value if each.epsilon or not value else max(value, 1.0), name, each.shapes)  # counts do not round

    return max((size(*pair) for pair in distances.items()), key=lambda each: each.value, default=Size())


def _of_one_shape(distances: Mapping[str, Distance]) -> dict[str, Distance]:
    """A buffer of another shape is a cache that a library keeps otherwise. If it matters, the gradients show it."""
    return {name: each for name, each in distances.items() if not each.shapes}


def _norm(distance: Distance) -> float:
    return math.inf if distance.norm is None else distance.norm
