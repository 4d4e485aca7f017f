"""Which known issues could explain a difference between two sides, or the failure of one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import InvalidVersion

from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.known_issues import OTHER_PACKAGES, KnownIssue
from torchmatrix.matrix.ranges import ABSENT
from torchmatrix.matrix.triggers import Sign, Trigger

Versions = Mapping[str, str]
JOB = "Job"  # in `uses`, it stands for the run itself, as in Job(ranks != 1)


@dataclass(frozen=True)
class Suspect:
    issue: KnownIssue
    side: str  # OLD or NEW: the one that has it
    settings: Mapping[str, str]  # those of the user's that point to it


def watched(issues: Iterable[KnownIssue]) -> list[str]:
    """What the recorder is to look for: "Class" for an instance, and "Class.attribute" for a value in one."""
    signs = (sign for issue in issues for part in issue.uses for sign in part)
    return sorted({name for sign in signs for name in _attributes_in(sign) or [sign.name]})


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
        Suspect(issue, side, _shown_by(issue.uses, settings))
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
    absent = dict.fromkeys(OTHER_PACKAGES, ABSENT)
    for issue in issues:
        try:
            affected = [side for side, versions in sides.items() if issue.affects(matrix, {**absent, **versions})]
        except InvalidVersion:  # a vendor's build, which no range can name
            continue
        if len(affected) == 1:
            yield issue, affected[0]


def _all_hold(uses: Trigger, settings: Mapping[str, str]) -> bool:
    return all(any(_holds(sign, settings) is not sign.negated for sign in part) for part in uses)


def _holds(sign: Sign, settings: Mapping[str, str]) -> bool:
    """The recorder keeps each value as text, so the tests are == and != alone."""
    if not sign.tests:
        return sign.name in settings
    return all(
        name in settings and (test.test == "given" or (settings[name] == str(test.operand)) is (test.test == "=="))
        for name, test in zip(_attributes_in(sign), sign.tests)
    )


def _attributes_in(sign: Sign) -> list[str]:
    return [f"{sign.name}.{test.argument}" for test in sign.tests]


def _shown_by(uses: Trigger, settings: Mapping[str, str]) -> dict[str, str]:
    names = (name for part in uses for sign in part if sign.name != JOB for name in _attributes_in(sign))
    return {name: settings[name] for name in names if name in settings}
