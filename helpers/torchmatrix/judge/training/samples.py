"""How far apart two tensors are, by their sketches."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torchmatrix.results.traces import Sample

_LEAST = 1e-5  # about a hundred units in fp32's last place


def gap(one: Sample, other: Sample) -> float:
    """Relative to the larger. Infinite for other shapes."""
    if one.digest == other.digest:
        return 0.0
    if one.shape != other.shape:
        return math.inf
    return apart(one.sketch, other.sketch, max(one.norm, other.norm))


def differ(one: Sample, other: Sample, tolerance: float = 0.0) -> bool:
    """By more than rounding. Whole numbers do not round."""
    if not (one.epsilon or other.epsilon):
        return one.digest != other.digest and (one.dtype == other.dtype or gap(one, other) > 0)
    return gap(one, other) > max(tolerance, _LEAST, 4 * one.epsilon, 4 * other.epsilon)


def gap_in_total(ours: Sequence[Sample], theirs: Sequence[Sample]) -> float | None:
    """Between all their rows, in any order and any batches. None where the rows have other shapes."""
    both = [*ours, *theirs]
    if not (ours and theirs and all(each.total for each in both)) or len({(*each.shape[1:],) for each in both}) > 1:
        return None
    if rows_of(ours) != rows_of(theirs):
        return math.inf
    one, other = (list(map(math.fsum, zip(*(each.total for each in side)))) for side in (ours, theirs))
    return apart(one, other, max(math.hypot(*one), math.hypot(*(each.norm for each in ours))))


def rows_of(samples: Sequence[Sample]) -> int:
    return sum(each.shape[0] if each.shape else 1 for each in samples)


def apart(one: Sequence[float], other: Sequence[float], scale: float = 0.0) -> float:
    distance = math.hypot(*(a - b for a, b in zip(one, other)))
    return distance and distance / (scale or max(math.hypot(*one), math.hypot(*other)))
