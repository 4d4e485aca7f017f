"""The results as JUnit XML: a suite for each run of a cell. Only what ran and agreed is a pass."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter
from xml.sax import saxutils

from torchmatrix.report.grids import Report
from torchmatrix.results.merging import Measured
from torchmatrix.results.record import Evidence, Outcome, Scenario, Status

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_TAGS = {each: "failure" if each.went_wrong else "error" if each.red else "skipped" for each in Outcome}
_TAGS[Outcome.PASSED] = ""


def junit_in_parts(report: Report) -> Iterator[str]:
    """A suite at a time, since the whole can be larger than the results are."""
    cases = _in_brief if report.is_large else _scenarios
    suites = [
        (cell, measured, own, _tally(measured, own))
        for cell, measured in report.measurements
        for own in [cases(measured)]
    ]
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield f'<testsuites name="torchmatrix" {_counts(sum((tally for *_, tally in suites), Counter()))}>\n'
    yield from (_suite(*suite) for suite in suites)
    yield "</testsuites>\n"


def _suite(cell: str, measured: Measured, scenarios: Sequence[Scenario], tally: Counter[str]) -> str:
    latest = measured.latest
    python = f"python {latest.versions['python']}" if "python" in latest.versions else ""
    parts = [cell, python, latest.target, latest.variant, "partial" if measured.partial else ""]
    name = _quoted(", ".join(filter(None, parts)))
    lines = [f' <testsuite name={name} time="{latest.seconds}" {_counts(tally)}>']
    if tag := _whole_cell(measured):
        kind = "flaky" if measured.flaky_status else str(latest.status)
        message = f"{kind}, known issue {latest.known_issue}" if latest.known_issue else kind
        note = _note(tag, kind, message, latest.reason)
        lines.append(f'  <testcase classname={name} name="the whole cell">{note}</testcase>')
    lines += (_case(name, scenario, scenario.id in measured.flaky) for scenario in scenarios)
    return "\n".join([*lines, " </testsuite>\n"])


def _case(suite: str, scenario: Scenario, flaky: bool) -> str:
    inner = _properties(scenario.evidence)
    if tag := _TAGS[scenario.outcome]:
        kind = " ".join(filter(None, [scenario.outcome.value, scenario.known_issue, "(flaky)" if flaky else ""]))
        headline = scenario.reason.partition("\n")[0]
        ranks = (f"rank {failure.rank}: {failure.message}\n{failure.detail}" for failure in scenario.failures)
        inner += _note(tag, scenario.outcome.value, f"{kind}: {headline}", "\n".join([scenario.reason, *ranks]))
    return f'  <testcase classname={suite} name={_quoted(scenario.id)} time="{scenario.seconds}">{inner}</testcase>'


def _scenarios(measured: Measured) -> tuple[Scenario, ...]:
    return () if measured.latest.status.unusable else measured.scenarios


def _in_brief(measured: Measured) -> tuple[Scenario, ...]:
    """For a large report: each red scenario, and one case for all the others that have one outcome and evidence."""
    alike = Counter(map(attrgetter("outcome", "evidence"), _scenarios(measured)))
    red = [each for each in _scenarios(measured) if each.outcome.red] if any(own.red for own, _ in alike) else []
    others = ((f"{number} scenarios: {own}", own, evidence) for (own, evidence), number in alike.items() if not own.red)
    return (*red, *(Scenario(*each) for each in others))


def _whole_cell(measured: Measured) -> str:
    """The tag of a case that stands for the whole cell. Empty where it needs none."""
    latest = measured.latest
    if latest.status is Status.RAN and not measured.flaky_status:
        return ""
    return "error" if latest.status is Status.ERROR else "skipped" if latest.known_issue else "failure"


def _tally(measured: Measured, scenarios: Sequence[Scenario]) -> Counter[str]:
    return Counter([*(_TAGS[each.outcome] for each in scenarios), *filter(None, [_whole_cell(measured)])])


def _counts(tally: Counter[str]) -> str:
    return (
        f'tests="{sum(tally.values())}" failures="{tally["failure"]}" errors="{tally["error"]}" '
        f'skipped="{tally["skipped"]}"'
    )


@functools.cache
def _properties(evidence: Evidence | None) -> str:
    return f'<properties><property name="evidence" value="{evidence}"/></properties>' if evidence else ""


@functools.lru_cache(maxsize=4096)
def _note(tag: str, kind: str, message: str, text: str) -> str:
    return f'<{tag} type="{kind}" message={_quoted(message)}>{saxutils.escape(_legal(text))}</{tag}>'


@functools.lru_cache(maxsize=8192)
def _quoted(text: str) -> str:
    return saxutils.quoteattr(_legal(text))


def _legal(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", text)
