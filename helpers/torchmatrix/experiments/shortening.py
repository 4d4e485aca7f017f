"""Makes published results small: a known issue has been traced, so its tracebacks tell a reader nothing more."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

from torchmatrix.experiments.publishing import published_in
from torchmatrix.judge.judge import Judge
from torchmatrix.results.files import write_result
from torchmatrix.results.record import Outcome, Result, Scenario


def shorten(folder: Path, judge: Judge) -> int:
    """Writes each result with today's known issues applied, and without their tracebacks. Returns the bytes saved."""
    saved = 0
    for path, stored in published_in(folder).items():
        judged = judge.apply(stored)
        brief = replace(judged, scenarios=tuple(map(_brief, judged.scenarios)))
        if brief != stored and _is_wholly_known(path):
            saved += path.stat().st_size - write_result(brief, path.parent, path.name).stat().st_size
    return saved


def _is_wholly_known(path: Path) -> bool:
    """A later release may have added keys, which writing the file again would lose."""
    data = json.loads(path.read_bytes())
    records = [(data, Result), *((scenario, Scenario) for scenario in data.get("scenarios", ()))]
    return all(record.keys() - {"format"} <= kind.__annotations__.keys() for record, kind in records)


def _brief(scenario: Scenario) -> Scenario:
    """All that the judge reads stays, so a known issue that is corrected later still judges it rightly."""
    if scenario.outcome is Outcome.PASSED:
        return replace(scenario, observed=None)
    if scenario.outcome is not Outcome.KNOWN_ISSUE:
        return scenario
    others = (each for each in scenario.failures if each.message not in scenario.reason)
    return replace(scenario, failures=tuple(replace(each, detail="") for each in others))
