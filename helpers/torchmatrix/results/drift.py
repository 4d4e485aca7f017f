"""Compares the fingerprints of fixed training runs between two cells.

A scenario records one as the measurement "fingerprint": {"sha256": of all the weights, "values": a few of them}.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torchmatrix.results.record import Result, Scenario

# fp32 keeps about 7 digits of weights that are at most about 1, and a fingerprint's run is a few dozen steps.
DRIFT_LIMIT = 1e-5
_LARGEST_FP32 = 3.5e38


class Agreement(str, enum.Enum):
    BITWISE = "bitwise"
    ROUNDING = "rounding"
    DIFFERENT = "different"


@dataclass(frozen=True)
class Drift:
    scenario: str
    agreement: Agreement
    difference: float  # the largest, among the recorded values


def like_hardware(one: Result, other: Result) -> bool:
    """Other hardware runs other kernels, so a difference there says nothing about the versions."""
    return kind_of_machine(one) == kind_of_machine(other)


def kind_of_machine(result: Result) -> tuple[object, ...]:
    processor = map(result.hardware.get, ("system", "cpu", "vector"))
    return result.ran_on.value, *processor, sorted({*result.hardware.get("gpus", ())})


def drift_between(one: Iterable[Scenario], other: Iterable[Scenario]) -> list[Drift]:
    """For each fingerprint that both have. Check `like_hardware` first."""
    old, new = fingerprints_of(one), fingerprints_of(other)
    drifts = []
    for id_ in sorted(old.keys() & new.keys()):
        before, after = old[id_]["values"], new[id_]["values"]
        gaps = [abs(a - b) for a, b in zip(before, after)]
        close = len(before) == len(after) and all(gap <= DRIFT_LIMIT for gap in gaps)
        same = old[id_]["sha256"] == new[id_]["sha256"]
        agreement = Agreement.BITWISE if same else Agreement.ROUNDING if close else Agreement.DIFFERENT
        drifts.append(Drift(id_, agreement, max(gaps, default=0.0)))
    return drifts


def fingerprints_of(scenarios: Iterable[Scenario]) -> dict[str, Mapping[str, Any]]:
    found = {scenario.id: scenario.measurements.get("fingerprint") for scenario in scenarios if scenario.measurements}
    return {id_: value for id_, value in found.items() if isinstance(value, dict) and _well_formed(value)}


def _well_formed(fingerprint: Mapping[str, Any]) -> bool:
    """Without finite values there is nothing to measure a difference by."""
    values = fingerprint.get("values")
    if not isinstance(fingerprint.get("sha256"), str) or not isinstance(values, list) or not values:
        return False
    return all(isinstance(number, (int, float)) and abs(number) <= _LARGEST_FP32 for number in values)
