"""Applies known issues to what runs observed. Every command reads results through it."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from torchmatrix.base import paths
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.issue_ranges import IssueRanges
from torchmatrix.judge.old_records import gap_in_words, with_observation
from torchmatrix.matrix.definition import Matrix, load_matrix
from torchmatrix.matrix.known_issues import KnownIssue, load_known_issues, packages_of
from torchmatrix.results.merging import Measured
from torchmatrix.results.record import Outcome, Result, Scenario, Status

_WHOLE_CELL = "known_issues.toml::"  # how the id starts of a record that says a whole-cell issue is out of date
_NEEDS_NO_JUDGE = (Outcome.PASSED, Outcome.UNSUPPORTED, Outcome.NEEDS_HARDWARE)
_NOT_A_NUMBER = re.compile(r"(?<![\w.-])(nan|NaN)(?![\w-])")


class Judge:
    """A folder's known issues speak for that folder's scenarios.

    So the published results stay explained while the user's own folder is in use. A scenario of neither keeps the
    known issue that its run gave it, since nothing here can say better.
    """

    def __init__(self, matrix: Matrix, folder: Path | None = None) -> None:
        self.matrix = matrix
        self._own = _Records(matrix, folder or paths.scenarios())
        self._judged: dict[object, tuple[Scenario, Scenario]] = {}  # the first is kept so that its id stays its own
        self._about = functools.cache(self._about_scenario)
        self._holder = functools.cache(self._holder_of)

    @property
    def issues(self) -> Sequence[KnownIssue]:
        """Those of the scenario folder in use."""
        return self._own.issues

    @cached_property
    def by_id(self) -> Mapping[str, KnownIssue]:
        """Every known issue that a judged result may name."""
        return {issue.id: issue for records in (self._shipped, self._own) for issue in records.issues}

    def examine(self, measured: Measured) -> Examination:
        return Examination(measured, self.by_id)

    def expected_in(self, result: Result) -> list[KnownIssue]:
        """Those of the scenario folder in use whose range takes in the result's versions and device."""
        return self._own.expected_in(result)

    def apply(self, result: Result) -> Result:
        """Gives each scenario its outcome afresh, from what was observed. Applying it twice changes nothing."""
        if result.subject:  # no known issue speaks for a project's own tests
            return result
        if result.status.unusable:
            return dataclasses.replace(result, known_issue=self._explaining_status(result))
        expected: dict[_Records, set[KnownIssue]] = {}
        scenarios = []
        for scenario in (each for each in result.scenarios if not each.id.startswith(_WHOLE_CELL)):
            holder, records, reaching = self._about(scenario.id)
            if records not in expected:
                expected[records] = {*records.expected_in(result)}
            issues = () if expected[records].isdisjoint(reaching) else [i for i in reaching if i in expected[records]]
            if not issues and scenario.outcome in _NEEDS_NO_JUDGE:  # by far the most, so they are not copied
                scenarios.append(scenario)
                continue
            if (key := (id(scenario), *issues)) not in self._judged:  # cells share most of their records
                self._judged[key] = scenario, (_judged if holder else self._judged_as_stored)(scenario, issues)
            scenarios.append(self._judged[key][1])
        if result.status is Status.RAN and (not result.scenarios or any(map(self._is_own, result.scenarios))):
            whole_cell = (issue for issue in self._own.expected_in(result) if issue.status)
            scenarios += [_outdated(Scenario(f"{_WHOLE_CELL}{each.id}", Outcome.PASSED), each) for each in whole_cell]
        return dataclasses.replace(result, scenarios=tuple(scenarios))

    @cached_property
    def _shipped(self) -> _Records:
        if self._own.folder == paths.SHIPPED_SCENARIOS:
            return self._own
        return _Records(load_matrix(paths.SHIPPED_REQUIREMENTS), paths.SHIPPED_SCENARIOS)

    def _holder_of(self, module: str) -> _Records | None:
        return self._own if self._own.holds(module) else self._shipped if self._shipped.holds(module) else None

    def _about_scenario(self, id_: str) -> tuple[_Records | None, _Records, list[KnownIssue]]:
        """The folder that holds it, the folder whose known issues speak for it, and those that may explain it."""
        holder = self._holder(id_.partition("::")[0])
        return holder, holder or self._own, [each for each in (holder or self._own).issues if each.may_explain(id_)]

    def _is_own(self, scenario: Scenario) -> bool:
        return self._holder(scenario.module) is self._own

    def _explaining_status(self, result: Result) -> str:
        def explaining(records: _Records) -> str:
            fitting = (issue for issue in records.expected_in(result) if issue.status is result.status)
            return next((issue.id for issue in fitting if issue.error.search(result.reason)), "")

        can_tell = result.reason and result.known_issue in {issue.id for issue in self._own.issues}
        return explaining(self._own) or ("" if can_tell else result.known_issue)

    def _judged_as_stored(self, scenario: Scenario, issues: Sequence[KnownIssue]) -> Scenario:
        """For a scenario whose folder is not here."""
        judged = _judged(scenario, issues if scenario.outcome.went_wrong else ())
        if scenario.outcome is not Outcome.KNOWN_ISSUE or judged.outcome is Outcome.ERROR:
            return judged
        if remark := _beyond(self.by_id.get(scenario.known_issue), judged):
            return _remarked(judged, remark)
        return dataclasses.replace(judged, outcome=Outcome.KNOWN_ISSUE, known_issue=scenario.known_issue)


class _Records:
    """The known issues of one scenario folder."""

    def __init__(self, matrix: Matrix, folder: Path) -> None:
        self.folder, self._ranges = folder, IssueRanges(matrix)
        self.issues = load_known_issues(matrix, folder)
        self._expected: dict[object, list[KnownIssue]] = {}

    def holds(self, module: str) -> bool:
        try:
            return (self.folder / module).is_file()
        except (OSError, ValueError):  # no name of a file
            return False

    def expected_in(self, result: Result) -> list[KnownIssue]:
        versions = {**packages_of(result), **result.versions}
        if (key := (*versions.items(), *result.probes.items())) not in self._expected:
            self._expected[key] = self._ranges.affecting(self.issues, versions, result.probes)
        return [issue for issue in self._expected[key] if result.target.startswith(issue.device)]


def _judged(scenario: Scenario, issues: Sequence[KnownIssue]) -> Scenario:
    """`issues` hold for the cell, and may explain this scenario."""
    scenario = with_observation(scenario)
    observed = scenario.observed or scenario.outcome
    reason = scenario.reason.removesuffix(scenario.remark).removesuffix("\n") if scenario.remark else scenario.reason
    plain = dataclasses.replace(scenario, outcome=observed, reason=reason, known_issue="", remark="")
    covering = next((issue for issue in issues if issue.covers(scenario.id)), None)
    if not observed.went_wrong:
        return _outdated(plain, covering) if covering and observed is Outcome.PASSED else plain
    plain = dataclasses.replace(plain, gap=plain.gap or gap_in_words(plain))
    remark = f"This is not how the known issue {covering.id} goes wrong." if covering else ""
    for issue in (issue for issue in issues if issue.error.search(plain.reason)):
        if not (remark := _beyond(issue, plain)):
            return dataclasses.replace(plain, outcome=Outcome.KNOWN_ISSUE, known_issue=issue.id)
    return _remarked(plain, remark) if remark else plain


def _beyond(issue: KnownIssue | None, scenario: Scenario) -> str:
    """Why the difference is more than this issue explains. Empty if it is not."""
    name, gap = f"the known issue {issue.id}" if issue else "its known issue", scenario.gap
    if (gap.size is None) if gap else _NOT_A_NUMBER.search(scenario.reason):
        asked_for = issue is not None and (issue.nan or "nan" in issue.error.pattern.lower())
        return "" if asked_for else f"It gave NaN or infinity, which {name} does not explain."
    if issue and gap and gap.severity > (bound := issue.largest_gap(scenario.id, gap.step)):
        return f"The gap in {gap.what} is {gap.severity:.1e}, and {name} explains at most {bound:g}."
    return ""


def _outdated(scenario: Scenario, issue: KnownIssue) -> Scenario:
    remark = (
        f"It passed, but the known issue {issue.id} expects it to go wrong. Narrow that issue's versions, or remove it."
    )
    return _remarked(dataclasses.replace(scenario, observed=Outcome.PASSED, known_issue=issue.id), remark)


def _remarked(scenario: Scenario, remark: str) -> Scenario:
    reason = "\n".join(filter(None, [scenario.reason, remark]))
    return dataclasses.replace(scenario, outcome=Outcome.FAILED, reason=reason, remark=remark)
