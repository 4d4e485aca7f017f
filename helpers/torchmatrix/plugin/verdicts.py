"""Hands what the ranks came to over to pytest, and puts what a result file needs on pytest's reports."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Sequence
from typing import Any

import pytest

from torchmatrix.blame import machine_cause
from torchmatrix.ranks.diagnosis import Diagnosis
from torchmatrix.ranks.ending import Ending, Kind, gap_of
from torchmatrix.ranks.pytest_internals import skip_at_the_test
from torchmatrix.results.files import to_json
from torchmatrix.results.record import Evidence

STAND_IN = "stand_in"  # the property by which a rank says that a stand-in was active
EVIDENCE = pytest.StashKey["Evidence | None"]()


class RanksFailed(Exception):
    diagnosis: Diagnosis


def conclude(
    item: pytest.Item, verdict: Diagnosis | Ending, evidence: Evidence | None, properties: Sequence[Any]
) -> None:
    """Returns if every rank passed, and otherwise raises what pytest expects."""
    __tracebackhide__ = True
    merged = dict(reversed(properties))  # the lowest rank's value wins
    item.user_properties += reversed(merged.items())
    item.stash[EVIDENCE] = Evidence.CPU_STAND_IN if STAND_IN in merged else evidence
    if isinstance(verdict, Diagnosis):
        raise _as_exception(verdict)
    if verdict.kind is Kind.SKIPPED:
        raise skip_at_the_test(verdict.message)
    if verdict.kind is Kind.XFAILED:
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
        # The ranks' own tracebacks take the place of this process's, which only shows the plugin.
        shown = pytest.ExceptionInfo.from_exception(
            _raised(pytest.fail.Exception(f"{headline}\n\n{diagnosis.text}", False))
        )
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


def _as_exception(diagnosis: Diagnosis) -> RanksFailed:
    """Also an instance of the rank's exception class, or its nearest usable base, so that xfail(raises=...) holds."""
    error = RanksFailed(diagnosis.summary)
    for name in diagnosis.exception.split():
        module, _, path = name.partition(":")
        with contextlib.suppress(Exception):
            base: Any = functools.reduce(getattr, path.split("."), sys.modules[module])
            if issubclass(base, Exception):
                plain = {"__init__": lambda *_: None, "__str__": lambda _: diagnosis.summary}
                error = type("RanksFailed", (RanksFailed, base), plain)(diagnosis.summary)
                break
    error.diagnosis = diagnosis
    return error
