"""All that is wrong with some versions: what their runs met, and the known issues in their range."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from functools import cached_property

from torchmatrix.catalogue.files import has_catalogue
from torchmatrix.catalogue.hazards import load_hazards
from torchmatrix.judge.examining import Examination
from torchmatrix.judge.issue_ranges import IssueRanges
from torchmatrix.judge.judge import Judge
from torchmatrix.judge.verdicts import Flaw, ranked
from torchmatrix.matrix.known_issues import KnownIssue
from torchmatrix.results.record import RAN

_expected_flaw = functools.cache(Flaw.of)


class Issues:
    def __init__(self, judge: Judge) -> None:
        self._judge, self._ranges = judge, IssueRanges(judge.matrix)
        self._covering = functools.cache(lambda id_: [issue for issue in judge.issues if issue.covers(id_)])
        self._affecting: dict[object, list[KnownIssue]] = {}
        self._flaws: dict[object, tuple[dict[str, Flaw], set[str]]] = {}
        self._tested: dict[Examination, set[KnownIssue]] = {}

    @cached_property
    def every(self) -> Sequence[KnownIssue]:
        """Those of the scenario folder in use, with every hazard where the matrix has a catalogue."""
        hazards = load_hazards(self._judge.by_id.values()) if has_catalogue() else []
        named = {hazard.id for hazard in hazards}
        return [*hazards, *(issue for issue in self._judge.issues if issue.id not in named)]

    @cached_property
    def of_one_import(self) -> set[str]:
        """The ids of those that stop only the code which imports one part of a package."""
        return {each.id for each in self.every if each.stops_one_import}

    def affecting(self, versions: Mapping[str, str]) -> Sequence[KnownIssue]:
        """Those whose range takes in these versions."""
        if (key := tuple(versions.items())) not in self._affecting:
            self._affecting[key] = self._ranges.affecting(self.every, versions, {})
        return self._affecting[key]

    def hazards_in(self, versions: Mapping[str, str]) -> list[KnownIssue]:
        return [issue for issue in self.affecting(versions) if issue.is_hazard]

    def flaws_of(
        self, versions: Mapping[str, str], runs: tuple[Examination, ...], on_cpu: bool
    ) -> tuple[dict[str, Flaw], set[str]]:
        """What the runs of these versions met, and each other known issue in their range: ranked, by name. With the
        names of the hazards among them.

        Only a run that would have met an issue shows that it is absent. A scenario that was skipped shows nothing.
        """
        if (key := (*versions.items(), runs, on_cpu)) not in self._flaws:
            issues = [each for each in self.affecting(versions) if on_cpu or each.device != "cpu"]
            untried = (each for each in issues if not any(self._would_have_met(run, each) for run in runs))
            flaws = {each.id: _expected_flaw(each) for each in untried if not each.in_the_build}
            flaws |= {flaw.name: flaw for run in runs for flaw in run.flaws}
            self._flaws[key] = {f.name: f for f in ranked(flaws.values())}, {e.id for e in issues if e.is_hazard}
        return self._flaws[key]

    def _would_have_met(self, run: Examination, issue: KnownIssue) -> bool:
        """Whether the run had the affected versions, and went through what shows the issue."""
        if run not in self._tested:
            ran = [each.id for each in run.counted if each.outcome in RAN]
            tried = set().union(*map(self._covering, ran))
            expected = self._judge.expected_in(run.result)
            self._tested[run] = {own for own in expected if own in tried or (own.status and ran)}
        return issue in self._tested[run]
