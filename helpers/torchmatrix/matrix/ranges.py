"""Questions about a version or a range, written as `check` shows them: "2.1.2", ">=2.4", or "" for any."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchmatrix.base.errors import did_you_mean

ABSENT = "0"  # the version that stands for a package that is not installed
Condition = Mapping[str, str]  # a `when`: a range for each package, all of which must be met


def is_exact(wanted: str) -> bool:
    return wanted[:1].isdigit()


def as_specifier(wanted: str) -> str:
    return f"=={wanted}" if is_exact(wanted) else wanted


@functools.cache
def admits(wanted: str, version: str) -> bool:
    return _range(wanted).contains(Version(version).public)


def overlaps(one: str, other: str) -> bool:
    return not _range(one).is_disjoint(_range(other))


def lies_within(inner: str, outer: str) -> bool:
    return _range(inner).is_subset(_range(outer))


@functools.cache
def meets(version: str | None, wanted: str) -> bool:
    """In a `when`, a | joins ranges of which any one will do, and only ==0 is met by a package that is absent."""
    if version is None or version == ABSENT:
        return version == ABSENT and f"=={ABSENT}" in wanted.split("|")
    return any(admits(each, version) for each in wanted.split("|"))


def validate_condition(condition: Condition, names: Collection[str] = ()) -> None:
    """Raises ValueError for a range that is none, or for a package outside `names`, where those are given."""
    for name, wanted in condition.items():
        if names and name not in names:
            raise ValueError(f"{name!r} is not a package of the matrix. {did_you_mean(name, names)}")
        for each in wanted.split("|"):
            SpecifierSet(each)


@functools.cache
def series(version: str) -> tuple[int, ...]:
    return (*Version(version).release, 0)[:2]


@functools.cache
def _range(wanted: str) -> SpecifierSet:
    return SpecifierSet(as_specifier(wanted), prereleases=True)
