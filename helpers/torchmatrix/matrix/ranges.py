"""Questions about a version or a range, written as `check` shows them: "2.1.2", ">=2.4", or "" for any."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet
from packaging.version import Version


def is_exact(wanted: str) -> bool:
    return wanted[:1].isdigit()


def as_specifier(wanted: str) -> str:
    return f"=={wanted}" if is_exact(wanted) else wanted


@functools.cache
def admits(wanted: str, version: str) -> bool:
    return SpecifierSet(as_specifier(wanted)).contains(Version(version).public, prereleases=True)


def probes(ranges: Iterable[str]) -> list[str]:
    """A version at each edge of these ranges, and one in each gap between edges, in ascending order."""
    edges = [Version(clause.version.removesuffix(".*")) for r in ranges for clause in SpecifierSet(as_specifier(r))]
    beyond = [Version(f"{edge.base_version}.0.0.1") for edge in edges]
    next_series = [Version(".".join(map(str, [*edge.release[:-1], edge.release[-1] + 1]))) for edge in edges]
    return [str(version) for version in sorted({Version("0.0.1"), *edges, *beyond, *next_series, Version("9999")})]


def overlaps(one: str, other: str) -> bool:
    return any(admits(one, version) and admits(other, version) for version in probes([one, other]))


def lies_within(inner: str, outer: str) -> bool:
    return all(admits(outer, version) for version in probes([inner, outer]) if admits(inner, version))


@functools.cache
def series(version: str) -> tuple[int, ...]:
    return (*Version(version).release, 0)[:2]
