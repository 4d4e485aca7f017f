"""The geometry of the plots. Points stand in labelled groups, so no plot needs colour or a key of lines."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchmatrix.report.squares import Square
from torchmatrix.report.titles import title_of
from torchmatrix.report.trends import DriftSeries, OverheadSeries
from torchmatrix.results.drift import DRIFT_LIMIT, Agreement

LEFT, TOP, BOTTOM = 70, 18, 212
_LEAST_WIDTH, _LEAST_STEP, _LEAST_GROUP = 900, 7, 74
_FLOOR = -10  # the exponent at which a drift of nothing is drawn: far below what fp32 can hold beside 1


@dataclass(frozen=True)
class Point:
    square: Square
    group: str
    label: str  # the version that varies within the group
    value: float
    low: float
    high: float
    text: str
    shape: str = "dot"


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    points: Sequence[Point]
    ticks: Sequence[tuple[float, str]]
    limit: tuple[float, str] | None

    def y(self, value: float) -> float:
        low, high = self.ticks[0][0], self.ticks[-1][0]
        return round(BOTTOM - (BOTTOM - TOP) * (min(max(value, low), high) - low) / (high - low), 1)

    def groups(self) -> list[tuple[str, float, float, list[tuple[float, Point]]]]:
        """Each group's name, its left edge, its width, and its points with their x."""
        grouped = [(name, list(own)) for name, own in itertools.groupby(self.points, lambda point: point.group)]
        step = max(_LEAST_STEP, _LEAST_WIDTH / (len(self.points) + len(grouped)))
        placed, left = [], float(LEFT)
        for name, own in grouped:
            width = round(max(_LEAST_GROUP, step * (len(own) + 1)), 1)
            xs = [round(left + width * (index + 1) / (len(own) + 1), 1) for index in range(len(own))]
            placed.append((name, left, width, list(zip(xs, own))))
            left = round(left + width, 1)
        return placed


def overhead_chart(series: OverheadSeries) -> Chart:
    show = series.show
    points = [
        Point(
            each.square,
            each.square.stack.get(series.library, "torch alone"),
            each.square.stack["torch"],
            each.value,
            each.low,
            each.high,
            f"{show(each.value)} ({show(each.low)} to {show(each.high)})",
            "cross" if series.budget is not None and each.low > series.budget else "dot",
        )
        for each in series.points
    ]
    ends = [0.0, series.budget or 0.0, *(end for point in points for end in (point.low, point.high))]
    return Chart(
        f"{title_of(series.scenario)}, on {series.hardware.label}",
        _caption(series.library, "torch"),
        points,
        _round_ticks(min(ends), max(ends), show),
        None if series.budget is None else (series.budget, f"budget {show(series.budget)}"),
    )


def drift_chart(series: DriftSeries) -> Chart:
    fixed = series.grid.library if series.upgraded == "torch" else "torch"
    shapes = {Agreement.BITWISE: "ring", Agreement.ROUNDING: "dot", Agreement.DIFFERENT: "cross"}
    points = []
    for step in series.steps:
        drift, new = step.worst, step.new.stack
        finite = drift.difference if math.isfinite(drift.difference) else 1.0
        height = math.log10(max(finite, 10.0**_FLOOR))
        size = (
            "" if drift.agreement is Agreement.BITWISE else f", by {drift.difference:.1e} ({title_of(drift.scenario)})"
        )
        text = f"{drift.agreement.value} against {series.upgraded} {step.old.stack[series.upgraded]}{size}"
        group = new.get(fixed, "torch alone")
        points.append(
            Point(step.new, group, new[series.upgraded], height, height, height, text, shapes[drift.agreement])
        )
    return Chart(
        f"{series.grid.title}: upgrading {series.upgraded}, on {series.hardware.label}",
        _caption(fixed, series.upgraded),
        points,
        [(power, f"1e{power}" if power > _FLOOR else "0") for power in range(_FLOOR, 1, 2)],
        (math.log10(DRIFT_LIMIT), "limit of rounding"),
    )


def _caption(fixed: str, rising: str) -> str:
    return f"A group for each {fixed} version; within it, {rising} rises from left to right." if fixed else ""


def _round_ticks(low: float, high: float, show: Callable[[float], str]) -> list[tuple[float, str]]:
    rough = (high - low) / 5 or 0.01
    step = next(size for unit in (1, 2, 5, 10) if (size := unit * 10.0 ** math.floor(math.log10(rough))) >= rough)
    return [(n * step, show(n * step)) for n in range(math.floor(low / step), math.floor(high / step) + 2)]
