"""Recovers what was observed from a record that holds only its outcome, as the first release wrote them.

This is the only place that reads facts out of a reason's wording.
"""

from __future__ import annotations

import dataclasses
import math
import re

from torchmatrix.machine.blame import is_machine_fault
from torchmatrix.results.record import Gap, Outcome, Scenario

_STALE = "It passed, but the known issue"
_UNLIKE = re.compile(r"\nThis is not how the known issue \S+ goes wrong\.$")
_KILLED = re.compile(r"ranks? [\d, ]+( in teardown)?: was killed by SIGKILL")
_CRASHED = re.compile(r"ranks? [\d, ]+( in teardown)?: (was killed by|exited with status|called sys\.exit)")
_NUMBER = r"(nan|inf|\d[\d.]*(?:e[-+]?\d+)?)"
# Our own comparisons' wording, and that of torch.testing.
_GAP = re.compile(rf"(?:(?<![^:\n])([^:\n]+?) differs from .*?: max|Greatest absolute difference:) {_NUMBER}")


def with_observation(scenario: Scenario) -> Scenario:
    if scenario.observed:
        return scenario
    observed, reason = scenario.outcome, _UNLIKE.sub("", scenario.reason)
    if reason.startswith(_STALE):
        return dataclasses.replace(scenario, observed=Outcome.PASSED, remark=reason)
    if observed in (Outcome.KNOWN_ISSUE, Outcome.FAILED):
        observed = (
            Outcome.HUNG if reason.startswith("hung") else Outcome.CRASHED if _CRASHED.match(reason) else Outcome.FAILED
        )
    if observed.went_wrong and (_KILLED.match(reason) or ("Assertion" not in reason and is_machine_fault(reason))):
        return dataclasses.replace(
            scenario, outcome=Outcome.ERROR, observed=Outcome.ERROR, reason=reason, known_issue=""
        )
    return dataclasses.replace(scenario, observed=observed, reason=reason)


def gap_in_words(scenario: Scenario) -> Gap | None:
    """The largest that the reason or a rank's message gives, for a record that has no gap of its own."""
    texts = [scenario.reason, *(failure.message for failure in scenario.failures)]
    found = [(what.strip() or "a value", float(size)) for text in texts for what, size in _GAP.findall(text[:2000])]
    gaps = [Gap(what, size if math.isfinite(size) else None) for what, size in found]
    return max(gaps, key=lambda gap: gap.severity, default=None)
