"""Hands what the ranks came to over to pytest, and puts what a result file needs on pytest's reports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytest

from torchmatrix.machine.blame import machine_cause
from torchmatrix.plugin.debugging import HAD_RANKS
from torchmatrix.ranks.diagnosis import Diagnosis, RanksFailed, as_exception
from torchmatrix.ranks.ending import Ending, EndingKind, gap_of
from torchmatrix.ranks.pytest_internals import skip_at_the_test
from torchmatrix.results.files import to_json
from torchmatrix.results.record import Evidence

STAND_IN = "stand_in"  # the property by which a rank says that a stand-in was active
EVIDENCE = pytest.StashKey["Evidence | None"]()


def conclude(
    item: pytest.Item, verdict: Diagnosis | Ending, evidence: Evidence | None, properties: Sequence[Any]
) -> None:
    """Returns if every rank passed, and otherwise raises what pytest expects."""
    __tracebackhide__ = True
    merged = dict(reversed(properties))  # the lowest rank's value wins
    # Of a hypothesis test's examples, the last speaks.
    item.user_properties[:] = [
        *(each for each in item.user_properties if each[0] not in merged),
        *reversed(merged.items()),
    ]
    item.stash[EVIDENCE] = Evidence.CPU_STAND_IN if STAND_IN in merged else evidence
    if isinstance(verdict, Diagnosis):
        raise as_exception(verdict)
    if verdict.kind is EndingKind.SKIPPED:
        raise skip_at_the_test(verdict.message)
    if verdict.kind is EndingKind.XFAILED:
        pytest.xfail(verdict.message)


def annotate(report: pytest.TestReport, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    """Adds plain data, which reaches the xdist controller with the report."""
    facts: dict[str, Any] = {
        "evidence": getattr(item.stash.get(EVIDENCE, Evidence.CPU), "value", None),
        "features": sorted({name for mark in item.iter_markers("feature") for name in mark.args}),
        "timing": item.get_closest_marker("timing") is not None,
    }
    if call.excinfo and isinstance(call.excinfo.value, RanksFailed):
        diagnosis = call.excinfo.value.diagnosis
        facts.update(outcome=diagnosis.outcome.value, reason=diagnosis.summary, failures=to_json(diagnosis.failures))
        facts.update(gap=to_json(diagnosis.gap), exception=diagnosis.exception.partition(" ")[0].partition(":")[2])
        headline = diagnosis.summary.partition("\n")[0]
        notes = "".join(f"\n{note}" for note in getattr(call.excinfo.value, "__notes__", ()))  # hypothesis's example
        # The ranks' own tracebacks take the place of this process's, which only shows the plugin.
        shown = pytest.ExceptionInfo.from_exception(
            _raised(pytest.fail.Exception(f"{headline}\n\n{diagnosis.text}{notes}", False))
        )
        if item.stash.get(HAD_RANKS, False):  # and not of a test that called run_ranks, whose own frames tell more
            report.longrepr = item.repr_failure(shown)
            report.longrepr.reprcrash.message = headline  # type: ignore[union-attr]
    elif call.excinfo and report.failed:
        facts.update(gap=to_json(gap_of(call.excinfo.value)), exception=call.excinfo.typename)
        facts["machine"] = machine_cause(call.excinfo.value)
    report.torchmatrix = facts  # type: ignore[attr-defined]


def _raised(error: BaseException) -> BaseException:
    try:
        raise error
    except BaseException:
        return error
