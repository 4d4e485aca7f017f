"""Which known issues could explain a difference between two sides, or the failure of one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import InvalidVersion

from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES, KnownIssue
from torchmatrix.matrix.signs import Use

Versions = Mapping[str, str]


@dataclass(frozen=True)
class Suspect:
    issue: KnownIssue
    side: str  # OLD or NEW: the one that has it
    settings: Mapping[str, str]  # those of the user's that point to it


def watched(issues: Iterable[KnownIssue]) -> list[str]:
    return sorted({use.name for issue in issues for use in issue.uses})


def for_a_difference(
    matrix: Matrix,
    issues: Sequence[KnownIssue],
    sides: Mapping[str, Versions],
    what: Sequence[str],
    settings: Mapping[str, str],
    device: str,
) -> list[Suspect]:
    """The likeliest first: one that shows as the first of `what` does, and then the one with the most signs."""
    suspects = [
        Suspect(issue, side, {use.name: settings[use.name] for use in issue.uses if use.value and "." in use.name})
        for issue, side in _on_one_side(matrix, issues, sides)
        if issue.device in ("", device) and {*issue.shows_as} & {*what} and _all_hold(issue.uses, settings)
    ]
    return sorted(suspects, key=lambda each: (what[0] not in each.issue.shows_as, -len(each.issue.uses)))


def for_a_failure(
    matrix: Matrix, issues: Sequence[KnownIssue], sides: Mapping[str, Versions], side: str, output: str
) -> list[Suspect]:
    found = (issue for issue, its_side in _on_one_side(matrix, issues, sides) if its_side == side)
    return [Suspect(issue, side, {}) for issue in found if issue.error.search(output)]


def _on_one_side(
    matrix: Matrix, issues: Sequence[KnownIssue], sides: Mapping[str, Versions]
) -> Iterator[tuple[KnownIssue, str]]:
    absent = dict.fromkeys(OTHER_PACKAGES, "0")
    for issue in issues:
        try:
            affected = [side for side, versions in sides.items() if issue.affects(matrix, {**absent, **versions})]
        except InvalidVersion:  # a vendor's build, which no range can name
            continue
        if len(affected) == 1:
            yield issue, affected[0]


def _all_hold(uses: Iterable[Use], settings: Mapping[str, str]) -> bool:
    return all(
        use.name in settings and (not use.value or (settings[use.name] == use.value) is use.equal) for use in uses
    )
