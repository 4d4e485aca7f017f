"""Applies known issues to what runs observed. Every command reads results through it."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from packaging.version import InvalidVersion

from torchmatrix.base import paths
from torchmatrix.catalogue.files import has_catalogue
from torchmatrix.catalogue.hazards import load_hazards
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.old_records import gap_in_words, with_observation
from torchmatrix.matrix.definition import Matrix, load_matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES, KnownIssue, load_known_issues
from torchmatrix.matrix.ranges import ABSENT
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
        self._own, self._ranges = _Records(matrix, folder or paths.scenarios()), _Ranges(matrix)
        self._affecting: dict[object, list[KnownIssue]] = {}
        self._tested: dict[Examination, set[KnownIssue]] = {}
        self._holders: dict[str, _Records | None] = {}

    @property
    def issues(self) -> Sequence[KnownIssue]:
        """Those of the scenario folder in use."""
        return self._own.issues

    @cached_property
    def by_id(self) -> Mapping[str, KnownIssue]:
        """Every known issue that a judged result may name."""
        return {issue.id: issue for records in (self._shipped, self._own) for issue in records.issues}

    @cached_property
    def for_advice(self) -> Sequence[KnownIssue]:
        """Those of the scenario folder in use, with every hazard where the matrix has a catalogue."""
        hazards = load_hazards(self.by_id.values()) if has_catalogue() else []
        named = {hazard.id for hazard in hazards}
        return [*hazards, *(issue for issue in self.issues if issue.id not in named)]

    def examine(self, measured: Measured) -> Examination:
        return Examination(measured, self.by_id)

    def affecting(self, versions: Mapping[str, str]) -> Sequence[KnownIssue]:
        """Those whose range takes in these versions."""
        if (key := tuple(versions.items())) not in self._affecting:
            self._affecting[key] = self._ranges.affecting(self.for_advice, versions, {})
        return self._affecting[key]

    def hazards_in(self, versions: Mapping[str, str]) -> list[KnownIssue]:
        return [issue for issue in self.affecting(versions) if issue.is_hazard]

    def would_have_met(self, run: Examination, issue: KnownIssue) -> bool:
        """Whether the run had the affected versions, and went through what shows the issue."""
        if run not in self._tested:
            ran = [each.id for each in run.counted if each.outcome.ran]
            tried = {own for id_ in ran for own in self._own.covering(id_)}
            expected = self._own.expected_in(run.result)
            self._tested[run] = {own for own in expected if own in tried or (own.status and ran)}
        return issue in self._tested[run]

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
        self.folder, self._ranges = folder, _Ranges(matrix)
        self.issues = load_known_issues(matrix, folder)
        self._reaching: dict[str, list[KnownIssue]] = {}
        self.covering = functools.cache(lambda id_: [issue for issue in self.reaching(id_) if issue.covers(id_)])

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
        versions = {**dict.fromkeys(OTHER_PACKAGES if result.packages else (), ABSENT), **result.packages}
        issues = self._ranges.affecting(self.issues, {**versions, **result.versions}, result.probes)
        return [issue for issue in issues if result.target.startswith(issue.device)]


class _Ranges:
    """Remembers which versions an issue affects, since most cells agree in the one or two that it depends on."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._affected: dict[tuple[object, ...], bool] = {}

    def affecting(
        self, issues: Sequence[KnownIssue], versions: Mapping[str, str], quirks: Mapping[str, bool]
    ) -> list[KnownIssue]:
        known = {**versions, **{name: self._matrix.version_in(versions, name) for name in self._matrix.libraries}}
        found = []
        for issue in issues:
            key = (
                issue,
                quirks.get(issue.python_quirk),
                versions.get(issue.distribution),
                *map(known.get, issue.packages),
            )
            if key not in self._affected:
                try:
                    self._affected[key] = issue.affects(self._matrix, versions, quirks)
                except InvalidVersion:  # a vendor's build, which no range can name
                    self._affected[key] = False
            found += [issue] if self._affected[key] else []
        return found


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
