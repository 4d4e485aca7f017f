"""Recorded upstream faults, and how they change a result."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchmatrix import paths
from torchmatrix.matrix.definition import Condition, Matrix, parse_condition
from torchmatrix.matrix.toml_file import checked, reading, texts
from torchmatrix.results.record import STALE, Outcome, Result, Scenario, Status

FORMAT = 1
# Packages that results record beside the stack, and that a known issue may therefore depend on.
OTHER_PACKAGES = (
    "numpy",
    "setuptools",
    "torchmetrics",
    "torchvision",
    "transformers",
    "lightning-cloud",
    "pydantic",
    "fastapi",
)


@dataclass(frozen=True)
class KnownIssue:
    id: str
    title: str
    when: tuple[Condition, ...]  # any one may hold
    error: re.Pattern[str]
    cause: str
    link: str
    workaround: str
    scenarios: tuple[str, ...] = ()  # ids, in which * stands for any text
    status: Status | None = None  # for a fault of the whole cell
    device: str = ""  # "cpu" or "gpu", where it shows on only one
    intended: bool = False  # a deliberate change of behaviour
    may_hit: tuple[str, ...] = ()  # further ids, which may as well pass

    def affects(self, matrix: Matrix, versions: Mapping[str, str]) -> bool:
        return any(matrix.holds(condition, versions) for condition in self.when)

    def covers(self, scenario_id: str) -> bool:
        return _fits(scenario_id, self.scenarios)

    def explains(self, scenario: Scenario) -> bool:
        return _fits(scenario.id, (*self.scenarios, *self.may_hit)) and bool(self.error.search(scenario.reason))


def load_known_issues(matrix: Matrix, folder: Path | None = None) -> list[KnownIssue]:
    """From known_issues.toml in the scenarios' folder, and in each library's."""
    issues: dict[str, KnownIssue] = {}
    names = ["python", "torch", *matrix.distributions, *OTHER_PACKAGES]
    for path in sorted((folder or paths.scenarios()).rglob("known_issues.toml")):
        with reading(path, FORMAT) as data:
            for table in checked(data, "the file", {}, {"issue": list}).get("issue", []):
                issue = _issue(table, names)
                if issues.setdefault(issue.id, issue) is not issue:
                    raise ValueError(f"the id {issue.id!r} is used twice.")
    return list(issues.values())


def apply_known_issues(result: Result, issues: Sequence[KnownIssue], matrix: Matrix) -> Result:
    """What went wrong in just the recorded way becomes a known issue. What was recorded, and now passes, fails."""
    absent = dict.fromkeys(OTHER_PACKAGES, "0") if result.packages else {}  # so that "==0" means "not installed"
    versions = {**absent, **result.packages, **result.versions}
    expected = [issue for issue in issues if result.target.startswith(issue.device) and issue.affects(matrix, versions)]
    if result.status in (Status.UNINSTALLABLE, Status.BROKEN_IMPORT):
        fitting = (
            issue.id for issue in expected if issue.status is result.status and issue.error.search(result.reason)
        )
        return dataclasses.replace(result, known_issue=next(fitting, ""))
    scenarios = [_judge(scenario, expected) for scenario in result.scenarios]
    if result.status is Status.RAN:
        whole_cell = (issue for issue in expected if issue.status)
        scenarios += [_stale(Scenario(f"known_issues.toml::{issue.id}", Outcome.PASSED), issue) for issue in whole_cell]
    return dataclasses.replace(result, scenarios=tuple(scenarios))


def _fits(scenario_id: str, patterns: Sequence[str]) -> bool:
    return any(re.fullmatch(".*".join(map(re.escape, each.split("*"))), scenario_id) for each in patterns)


def _judge(scenario: Scenario, issues: Sequence[KnownIssue]) -> Scenario:
    for issue in issues if scenario.outcome.went_wrong else ():
        if issue.explains(scenario):
            return dataclasses.replace(scenario, outcome=Outcome.KNOWN_ISSUE, known_issue=issue.id)
    expected = next((issue for issue in issues if issue.covers(scenario.id)), None)
    if expected and scenario.outcome is Outcome.PASSED:
        return _stale(scenario, expected)
    if not (expected and scenario.outcome.went_wrong):
        return scenario
    reason = f"{scenario.reason}\nThis is not how the known issue {expected.id} goes wrong."
    return dataclasses.replace(scenario, outcome=Outcome.FAILED, reason=reason)


def _stale(scenario: Scenario, issue: KnownIssue) -> Scenario:
    reason = f"{STALE} {issue.id} expects it to go wrong. Narrow that issue's versions, or remove it."
    return dataclasses.replace(scenario, outcome=Outcome.FAILED, reason=reason, known_issue=issue.id)


def _issue(table: Any, names: list[str]) -> KnownIssue:
    where = f"the issue {table.get('id', 'with no id')}" if isinstance(table, dict) else "[[issue]]"
    required = {**dict.fromkeys(("id", "title", "error", "cause", "workaround"), str), "when": object}
    optional = {"scenarios": list, "may-hit": list, "status": str, "link": str, "device": str, "intended": bool}
    checked(table, where, required, optional)
    conditions = table["when"] if isinstance(table["when"], list) else [table["when"]]
    if not all(isinstance(condition, dict) for condition in conditions):
        raise ValueError(f"'when' in {where} must be a table of version ranges, or a list of them.")
    if ("status" in table) == ("scenarios" in table) or table.get("status", "") not in (
        "",
        "uninstallable",
        "broken-import",
    ):
        raise ValueError(f"{where} needs either scenarios, or a status of uninstallable or broken-import.")
    if table.get("device", "cpu") not in ("cpu", "gpu"):
        raise ValueError(f"'device' in {where} must be cpu or gpu.")
    try:
        error = re.compile(table["error"])
    except re.error as problem:
        raise ValueError(f"'error' in {where} is not a regular expression: {problem}.") from None
    if error.search(""):
        raise ValueError(f"'error' in {where} would excuse any failure. Give a part of the expected message.")
    return KnownIssue(
        id=table["id"],
        title=table["title"],
        when=tuple(parse_condition(condition, names) for condition in conditions),
        error=error,
        cause=table["cause"].strip(),
        link=table.get("link", ""),
        workaround=table["workaround"].strip(),
        scenarios=texts(table.get("scenarios", []), where),
        status=Status(table["status"]) if table.get("status") else None,
        device=table.get("device", ""),
        intended=table.get("intended", False),
        may_hit=texts(table.get("may-hit", []), where),
    )
