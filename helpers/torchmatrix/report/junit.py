"""The results as JUnit XML: a suite for each run of a cell. Only what ran and agreed is a pass."""

from __future__ import annotations

import re
from xml.etree import ElementTree

from torchmatrix.report.grids import Report
from torchmatrix.results.merging import Measured
from torchmatrix.results.record import Outcome, Scenario, Status

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(report: Report) -> str:
    root = ElementTree.Element("testsuites", name="torchmatrix")
    root.extend([_suite(cell, measured) for cell, measured in report.measurements])
    for element in (root, *root):
        element.attrib.update({name: str(sum(1 for _ in element.iter(tag))) for name, tag in _COUNTS.items()})
    ElementTree.indent(root, " ")
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _suite(cell: str, measured: Measured) -> ElementTree.Element:
    latest = measured.latest
    python = f"python {latest.versions['python']}" if "python" in latest.versions else ""
    parts = [cell, python, latest.target, latest.variant, "partial" if measured.partial else ""]
    name = ", ".join(filter(None, parts))
    suite = ElementTree.Element("testsuite", name=name, time=str(latest.seconds))
    if latest.status is not Status.RAN or measured.flaky_status:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name="the whole cell")
        tag = "error" if latest.status is Status.ERROR else "skipped" if latest.known_issue else "failure"
        kind = "flaky" if measured.flaky_status else str(latest.status)
        message = f"{kind}, known issue {latest.known_issue}" if latest.known_issue else kind
        ElementTree.SubElement(case, tag, type=kind, message=message).text = latest.reason
    scenarios = () if latest.status.unusable else measured.scenarios
    suite.extend([_case(name, scenario, scenario.id in measured.flaky) for scenario in scenarios])
    return suite


def _case(suite: str, scenario: Scenario, flaky: bool) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname=suite, name=scenario.id, time=str(scenario.seconds))
    if scenario.evidence:
        properties = ElementTree.SubElement(case, "properties")
        ElementTree.SubElement(properties, "property", name="evidence", value=str(scenario.evidence))
    outcome = scenario.outcome
    if outcome is not Outcome.PASSED:
        tag = "failure" if outcome.went_wrong else "error" if outcome is Outcome.ERROR else "skipped"
        kind = " ".join(filter(None, [str(outcome), scenario.known_issue, "(flaky)" if flaky else ""]))
        headline = scenario.reason.partition("\n")[0]
        ranks = (f"rank {failure.rank}: {failure.message}\n{failure.detail}" for failure in scenario.failures)
        note = ElementTree.SubElement(case, tag, type=str(outcome), message=f"{kind}: {headline}")
        note.text = "\n".join([scenario.reason, *ranks])
    return case
