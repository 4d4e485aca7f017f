"""What a cell reports while pytest runs in it, and what its silences mean."""

from __future__ import annotations

import dataclasses
import re
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from torchmatrix.base.errors import BadInput
from torchmatrix.machine.blame import import_blames_machine
from torchmatrix.results.record import Outcome, Scenario, Status

_PASSED, _FAILED, _USAGE_ERROR, _NOTHING_COLLECTED = 0, 1, 4, 5  # pytest's exit statuses
_STOPPED = 2


@dataclass
class Reported:
    """What came from inside the cell."""

    versions: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, str] = field(default_factory=dict)
    declared: Mapping[str, str] = field(default_factory=dict)
    probes: Mapping[str, bool] = field(default_factory=dict)
    scenarios: list[Scenario] = field(default_factory=list)
    status: Status = Status.RAN
    reason: str = ""
    importing: str = ""
    collected: list[str] = field(default_factory=list)
    started: set[str] = field(default_factory=set)
    finished: set[str] = field(default_factory=set)
    stopped: bool = False  # on purpose, before its end

    @property
    def unfinished(self) -> list[str]:
        return [id_ for id_ in self.collected if id_ not in self.finished]

    def absorb(self, event: Mapping[str, Any]) -> Scenario | None:
        """Returns the scenario that the event ends, if it ends one."""
        kind = event["event"]
        if kind == "installed":
            self.versions, self.packages = event["versions"], event["packages"]
            self.declared, self.probes = event["declared"], event["probes"]
        elif kind in ("importing", "imported"):
            self.importing = event.get("module", "")
        elif kind in ("import-failed", "machine-fault"):
            self.status = Status.ERROR if kind == "machine-fault" else Status.BROKEN_IMPORT
            self.reason = event["reason"]
        elif kind == "collected":
            self.collected = event["ids"]
        elif kind == "started":
            self.started.add(event["id"])
        elif kind in ("scenario", "untested"):
            if "::" not in event["scenario"]["id"] and event["scenario"]["id"] in self.finished:
                return None  # each worker reports a module that cannot be collected
            self.finished.add(event["scenario"]["id"])
        if kind != "scenario":
            return None
        scenario = msgspec.convert(event["scenario"], Scenario)
        self.scenarios.append(dataclasses.replace(scenario, observed=scenario.observed or scenario.outcome))
        return self.scenarios[-1]

    def conclude(self, status: int | None, log: str, of_a_project: bool = False) -> None:
        """Accounts for how pytest ended, and for each scenario that it collected and never finished."""
        if self.status is not Status.RAN:
            return
        ending = "stopped answering" if status is None else f"ended with status {status}"
        if self.importing and status in (-signal.SIGSEGV, -signal.SIGABRT):
            self.status, self.reason = Status.BROKEN_IMPORT, f"import {self.importing}: {signal.Signals(-status).name}"
        elif status == _USAGE_ERROR and "conftest" not in log:
            said = (line.strip() for line in log.splitlines() if re.search("error: |ERROR: (?!usage)", line))
            raise BadInput(f"pytest refused its arguments. {'; '.join(said)}")
        elif status == _USAGE_ERROR and of_a_project and not import_blames_machine(log):
            self.status, self.reason = Status.BROKEN_IMPORT, _with_its_error_first(log[-2000:])
        elif self.unfinished and not self.stopped:
            self.scenarios += [self._lost(id_, ending) for id_ in self.unfinished]
        elif self._ended_badly(status):
            self.status, self.reason = Status.ERROR, f"pytest {ending}\n{log[-2000:]}"

    def _ended_badly(self, status: int | None) -> bool:
        usual = (_PASSED, _FAILED, _NOTHING_COLLECTED, *([_STOPPED] if self.stopped else []))
        return (
            status not in usual
            or bool(self.importing)
            or not self.versions
            or (status == _FAILED and not self.scenarios)
        )

    def _lost(self, id_: str, ending: str) -> Scenario:
        when = "while this scenario ran" if id_ in self.started else "before this scenario could run"
        return Scenario(id_, Outcome.ERROR, observed=Outcome.ERROR, reason=f"pytest {ending} {when}")


def _with_its_error_first(log: str) -> str:
    return "\n".join([*re.findall(r"^E +(.*)", log, re.MULTILINE)[:1], log])
