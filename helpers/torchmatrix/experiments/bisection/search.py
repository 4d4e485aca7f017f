"""Which releases to try, and what their trials show. It runs nothing itself."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field


class Goodness(str, enum.Enum):
    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Trial:
    mark: Goodness
    reason: str = ""
    packages: Mapping[str, str] = field(default_factory=dict)  # all that the cell held, with its Python
    date: str = ""


@dataclass(frozen=True)
class Boundary:
    before: str
    after: str
    became: Goodness
    flaky: tuple[str, ...]  # the sides that gave another answer when they were repeated


# Gives a release's first trial for attempt 0, and a repeat for each later one. Asking twice must not run it twice.
Attempt = Callable[[str, int], Trial]


def find_boundaries(releases: Sequence[str], attempt: Attempt, every: bool, repeats: int) -> list[Boundary]:
    """One boundary if the ends differ, or with `every` all of them. Both sides of each are repeated."""

    def mark(release: str) -> Goodness:
        return attempt(release, 0).mark

    def steady(release: str) -> bool:
        return all(attempt(release, number).mark is mark(release) for number in range(1, repeats + 1))

    tried = (
        [release for release in releases if mark(release) is not Goodness.SKIPPED] if every else _narrow(releases, mark)
    )
    return [
        Boundary(before, after, mark(after), tuple(side for side in (before, after) if not steady(side)))
        for before, after in zip(tried, tried[1:])
        if mark(before) is not mark(after)
    ]


def _narrow(releases: Sequence[str], mark: Callable[[str], Goodness]) -> list[str]:
    """Two releases that differ, with none between them that can be tried. Empty if the ends agree."""
    left = list(releases)
    for end in (0, -1):
        while left and mark(left[end]) is Goodness.SKIPPED:
            del left[end]
    if not left or mark(left[0]) is mark(left[-1]):
        return []
    while len(left) > 2:
        middle = len(left) // 2
        if mark(left[middle]) is Goodness.SKIPPED:
            del left[middle]
        else:
            left = left[middle:] if mark(left[middle]) is mark(left[0]) else left[: middle + 1]
    return left
