"""Reads what scenarios recorded. A file may hold anything there, so whatever has another shape is passed over."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torchmatrix.results.record import PORTABILITY, Scenario


@dataclass(frozen=True)
class Loading:
    """How a cell fared with a checkpoint that another wrote."""

    writer: dict[str, str]  # torch and the libraries
    verdict: str
    difference: float | None
    reason: str


def number(value: object) -> float | None:
    return float(value) if isinstance(value, (int, float)) and abs(value) <= sys.float_info.max else None


def loadings(scenario: Scenario) -> Iterator[Loading]:
    entries = scenario.measurements.get(PORTABILITY)
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and isinstance(entry.get("writer"), dict):
            writer = {name: str(each).partition("+")[0] for name, each in entry["writer"].items() if name != "python"}
            yield Loading(
                writer, str(entry.get("verdict")), number(entry.get("difference")), str(entry.get("reason") or "")
            )


def overhead_interval(measurements: Mapping[str, Any]) -> list[float]:
    """Its low end, the overhead itself, and its high end. Empty unless all three are there."""
    interval = measurements.get("overhead_interval")
    if not isinstance(interval, list) or len(interval) != 2:
        return []
    numbers = [n for n in map(number, (interval[0], measurements.get("overhead"), interval[1])) if n is not None]
    return numbers if len(numbers) == 3 else []
