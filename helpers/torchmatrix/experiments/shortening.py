"""Makes published results small: a known issue has been traced, so its tracebacks tell a reader nothing more."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchmatrix.experiments.publishing import published_in
from torchmatrix.judge.judge import Judge
from torchmatrix.results import packed
from torchmatrix.results.files import write_atomically
from torchmatrix.results.record import Outcome, Result, Scenario


def shorten(folder: Path, judge: Judge) -> int:
    """Packs each result, with today's known issues applied and without their tracebacks. Returns the bytes saved."""
    saved = 0
    for path, stored in published_in(folder).items():
        judged, before = judge.apply(stored), path.read_bytes()
        if packed.can_be_packed(judged) and _is_wholly_known(json.loads(before)):
            text = packed.packed_text(replace(judged, scenarios=tuple(map(_brief, judged.scenarios))))
            if text.encode() != before:
                write_atomically(path, text)
            saved += len(before) - len(text)
    return saved


def _is_wholly_known(data: Mapping[str, Any]) -> bool:
    """A later release may have added keys, which writing the file again would lose."""
    scenarios = data["details"] if data["format"] == packed.FORMAT else data.get("scenarios", ())
    records = [(data, Result), *((scenario, Scenario) for scenario in scenarios)]
    return all(
        record.keys() - {"format", *packed.PACKED_KEYS} <= kind.__annotations__.keys() for record, kind in records
    )


def _brief(scenario: Scenario) -> Scenario:
    """All that the judge reads stays, so a known issue that is corrected later still judges it rightly."""
    if scenario.outcome is Outcome.PASSED:
        return replace(scenario, observed=None)
    if scenario.outcome is not Outcome.KNOWN_ISSUE:
        return scenario
    others = (each for each in scenario.failures if each.message not in scenario.reason)
    return replace(scenario, failures=tuple(replace(each, detail="") for each in others))
