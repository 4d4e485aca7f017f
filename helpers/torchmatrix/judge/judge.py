"""Applies known issues to what runs observed. Every command reads results through it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from packaging.version import InvalidVersion

from torchmatrix import paths
from torchmatrix.judge.old_records import gap_in_words, with_observation
from torchmatrix.judge.verdicts import Finding, examine
from torchmatrix.matrix.definition import Matrix, load_matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES, KnownIssue, load_known_issues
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
        self._holders: dict[str, _Records | None] = {}

    @property
    def issues(self) -> Sequence[KnownIssue]:
        """Those of the scenario folder in use."""
        return self._own.issues

    @cached_property
    def by_id(self) -> Mapping[str, KnownIssue]:
        """Every known issue that a judged result may name."""
        return {issue.id: issue for records in (self._shipped, self._own) for issue in records.issues}

    def examine(
        self,
        measured: Measured,
        features: Sequence[str] = (),
        strict: bool = False,
        among: Sequence[Scenario] | None = None,
    ) -> Finding:
        return examine(measured, self.by_id, features, strict, among)

    def in_range(self, result: Result) -> list[KnownIssue]:
        """The known issues of the result's own libraries whose ranges take it in, whether or not it met them."""
        libraries = [self.matrix.distributions[name].name for name in result.stack if name in self.matrix.distributions]
        folders = tuple(f"{name}/" for name in libraries or ["torch"])
        return [
            each for each in self._own.expected_in(result) if each.scenarios and each.scenarios[0].startswith(folders)
        ]

    def apply(self, result: Result) -> Result:
        """Gives each scenario its outcome afresh, from what was observed. Applying it twice changes nothing."""
        if result.subject:  # no known issue speaks for a project's own tests
            return result
        if result.status.unusable:
            return dataclasses.replace(result, known_issue=self._explaining_status(result))
        expected: dict[_Records, list[KnownIssue]] = {}
        scenarios = []
        for scenario in result.scenarios:
            if scenario.id.startswith(_WHOLE_CELL):
                continue
            holder = self._holder(scenario.module)
            if (records := holder or self._own) not in expected:
                expected[records] = records.expected_in(result)
            reaching = [issue for issue in records.reaching(scenario.id) if issue in expected[records]]
            scenarios.append(_judged(scenario, reaching) if holder else self._judged_as_stored(scenario, reaching))
        if result.status is Status.RAN and (not result.scenarios or any(map(self._is_own, result.scenarios))):
            whole_cell = (issue for issue in self._own.expected_in(result) if issue.status)
            scenarios += [_outdated(Scenario(f"{_WHOLE_CELL}{each.id}", Outcome.PASSED), each) for each in whole_cell]
        return dataclasses.replace(result, scenarios=tuple(scenarios))

    @cached_property
    def _shipped(self) -> _Records:
        if self._own.folder == paths.SHIPPED_SCENARIOS:
            return self._own
        return _Records(load_matrix(paths.SHIPPED_REQUIREMENTS), paths.SHIPPED_SCENARIOS)

    def _holder(self, module: str) -> _Records | None:
        if module not in self._holders:
            own = self._own.holds(module)
            self._holders[module] = self._own if own else self._shipped if self._shipped.holds(module) else None
        return self._holders[module]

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
        self.folder, self._matrix = folder, matrix
        self.issues = load_known_issues(matrix, folder)
        self._reaching: dict[str, list[KnownIssue]] = {}
        self._affected: dict[tuple[object, ...], bool] = {}

    def holds(self, module: str) -> bool:
        try:
            return (self.folder / module).is_file()
        except (OSError, ValueError):  # no name of a file
            return False

    def reaching(self, scenario_id: str) -> list[KnownIssue]:
        if scenario_id not in self._reaching:
            self._reaching[scenario_id] = [issue for issue in self.issues if issue.may_explain(scenario_id)]
        return self._reaching[scenario_id]

    def expected_in(self, result: Result) -> list[KnownIssue]:
        absent = dict.fromkeys(OTHER_PACKAGES, "0") if result.packages else {}  # so that "==0" means "not installed"
        versions = {**absent, **result.packages, **result.versions}
        known = self._matrix.distributions
        versions.update({known[name].name: version for name, version in result.versions.items() if name in known})
        on_device = (issue for issue in self.issues if result.target.startswith(issue.device))
        try:
            return [issue for issue in on_device if self._affects(issue, versions, result.probes)]
        except InvalidVersion:  # a vendor's build, which no range can name
            return []

    def _affects(self, issue: KnownIssue, versions: Mapping[str, str], probes: Mapping[str, bool]) -> bool:
        """Most cells agree in the one or two versions that an issue depends on."""
        key = (issue, probes.get(issue.python_probe), *map(versions.get, issue.packages))
        if key not in self._affected:
            self._affected[key] = issue.affects(self._matrix, versions, probes)
        return self._affected[key]


def _judged(scenario: Scenario, issues: Sequence[KnownIssue]) -> Scenario:
    """`issues` hold for the cell, and may explain this scenario."""
    if scenario.outcome in _NEEDS_NO_JUDGE and not issues:  # by far the most, so they are not copied
        return scenario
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
    if issue and gap and gap.severity > (bound := issue.max_gap(scenario.id, gap.step)):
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
