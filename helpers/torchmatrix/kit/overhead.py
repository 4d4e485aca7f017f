"""The overhead of one side over another, from paired timings, with a confidence interval. Needs no torch."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

CONFIDENCE = 0.99


@dataclass(frozen=True)
class Budget:
    limit: float
    relative: bool  # a fraction of the reference's time; otherwise seconds
    enforced: bool = True  # otherwise the overhead is only recorded beside it

    def show(self, value: float) -> str:
        return f"{value:+.1%}" if self.relative else f"{value:+.3g} s"


def median_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The low end, the median and the high end.

    The ends are order statistics (the sign test), so they assume nothing of the noise, and an outlier cannot move them.
    """
    ordered, count = sorted(values), len(values)
    tails = itertools.accumulate(math.comb(count, k) / 2**count for k in range(count))
    outside = sum(2 * tail <= 1 - CONFIDENCE for tail in tails)
    if outside == 0:
        raise ValueError(f"{count} timings are too few for a {CONFIDENCE:.0%} interval")
    return ordered[outside - 1], statistics.median(ordered), ordered[-outside]


def assert_within_budget(
    pairs: Sequence[Sequence[float]], budget: Budget, record: Callable[[str, object], None]
) -> None:
    """Records the overhead, and fails only if its whole interval lies above the budget.

    Each pair is (actual, reference) in seconds, taken one right after the other.
    """
    __tracebackhide__ = True
    relative = median_interval([actual / reference - 1 for actual, reference in pairs])
    absolute = median_interval([actual - reference for actual, reference in pairs])
    low, middle, high = relative if budget.relative else absolute
    record("overhead", round(relative[1], 4))
    record("overhead_interval", [round(relative[0], 4), round(relative[2], 4)])
    record("overhead_seconds", round(absolute[1], 6))
    record("overhead_seconds_interval", [round(absolute[0], 6), round(absolute[2], 6)])
    record("reference_seconds", round(statistics.median(reference for _, reference in pairs), 6))
    record("budget" if budget.relative else "budget_seconds", budget.limit)
    if not budget.enforced:
        record("budget_enforced", False)
    elif low > budget.limit:
        interval = f"{CONFIDENCE:.0%} interval {budget.show(low)} to {budget.show(high)}"
        raise AssertionError(
            f"the overhead is {budget.show(middle)} ({interval}), above the budget of {budget.show(budget.limit)}"
        )
