"""Writes each scenario's outcome as it is known, one line of JSON each, for the controller to follow."""

from __future__ import annotations

import json
import re
import time
from pathlib import Path
from typing import Any

import pytest

from torchmatrix.machine.blame import import_blames_machine, with_cause
from torchmatrix.plugin.planning import UNTESTED
from torchmatrix.results.record import Outcome


def append_event(path: str, event: str, **fields: Any) -> None:
    with open(path, "a", encoding="utf-8") as file:
        file.write(json.dumps({"event": event, **fields}, default=repr) + "\n")


class OutcomeRecorder:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._path = config, config.option.tm_record
        self._open: dict[str, dict[str, Any]] = {}
        self._questions = 0

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        only_listed = self._config.option.collectonly or self._config.getoption("setuponly", False)
        append_event(self._path, "collected", count=len(ids), ids=[] if only_listed else ids)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        append_event(self._path, "started", id=nodeid)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            verdict = _skipped(report) if report.skipped else self._uncollected(report.longreprtext[-2000:])
            append_event(self._path, "scenario", scenario={"id": report.nodeid, **verdict})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        scenario = self._open.setdefault(report.nodeid, {"id": report.nodeid, "seconds": 0.0})
        scenario["seconds"] = round(scenario["seconds"] + report.duration, 3)
        if scenario.get("outcome", Outcome.PASSED) is Outcome.PASSED and (report.when == "call" or not report.passed):
            verdict = _verdict(report, self._config.option.tm_project)
            scenario.update(verdict, measurements=dict(report.user_properties))
        if report.when not in ("setup", "call"):  # teardown, or xdist's report of a crashed worker
            del self._open[report.nodeid]
            append_event(self._path, "scenario" if scenario.get("outcome") else "untested", scenario=scenario)
            if self._config.option.tm_answers and Outcome(scenario.get("outcome") or Outcome.PASSED).red:
                self._ask_whether_to_stop()

    def _uncollected(self, text: str) -> dict[str, Any]:
        """The libraries have been imported by now, so a module that cannot be is its suite's fault."""
        if not self._config.option.tm_project or import_blames_machine(text):
            return {"outcome": Outcome.ERROR, "reason": text}
        return {"outcome": Outcome.FAILED, "reason": "\n".join([*re.findall(r"(?m)^E +(.*)", text)[-1:], text])}

    def _ask_whether_to_stop(self) -> None:
        """Only the controller knows the known issues, which do not count towards -x."""
        append_event(self._path, "asking")
        self._questions += 1
        file = Path(self._config.option.tm_answers)
        while len(answers := file.read_text().split("\n") if file.exists() else []) <= self._questions:
            time.sleep(0.02)
        if "stop" in answers:
            running: Any = self._config.pluginmanager.get_plugin("dsession") or self._session
            running.shouldstop = "stopping at a red outcome"


def _verdict(report: pytest.TestReport, of_a_project: bool) -> dict[str, Any]:
    facts = dict(getattr(report, "torchmatrix", {}))
    if of_a_project and report.skipped and hasattr(report, "wasxfail"):
        reason = f"xfail: {report.wasxfail}"  # the project's own record of a known issue
        if report.when != "call":  # as with run=False
            return {"outcome": Outcome.UNSUPPORTED, "reason": reason}
        return {**facts, "outcome": Outcome.KNOWN_ISSUE, "observed": Outcome.FAILED, "reason": reason}
    if "outcome" in facts:
        return facts
    if report.passed:
        return {**facts, "outcome": Outcome.PASSED}
    if hasattr(report, "wasxfail"):  # only a recorded known issue may excuse a failure
        return {**facts, "outcome": Outcome.FAILED, "reason": f"xfail: {report.wasxfail}"}
    if report.skipped:
        return {**facts, **_skipped(report), "evidence": None}
    crash = getattr(report.longrepr, "reprcrash", None)
    reason = (crash.message if crash else report.longreprtext)[:2000]
    if machine := facts.pop("machine", ""):
        return {**facts, "outcome": Outcome.ERROR, "reason": with_cause(reason, machine)}
    return {
        **facts,
        "outcome": Outcome.FAILED if report.when == "call" or of_a_project else Outcome.ERROR,
        "reason": reason,
    }


def _skipped(report: pytest.TestReport | pytest.CollectReport) -> dict[str, Any]:
    text = str(report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr).removeprefix("Skipped: ")
    word, _, reason = text.partition(": ")
    if word == UNTESTED:
        return {"outcome": None}
    if word in (Outcome.NEEDS_HARDWARE, Outcome.UNSUPPORTED):
        return {"outcome": Outcome(word), "reason": reason}
    return {"outcome": Outcome.UNSUPPORTED, "reason": text}
