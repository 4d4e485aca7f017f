"""Searches the measured stacks for one that works, and writes the command that installs it."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Iterator, Mapping, Sequence

from packaging.version import Version

from torchmatrix.advice.adviser import Adviser, Assessment, pairs_of
from torchmatrix.judge.verdicts import Verdict
from torchmatrix.matrix.ranges import admits, is_exact, probes, series


def newest_first(adviser: Adviser, versions: Mapping[str, Sequence[str]]) -> list[dict[str, str]]:
    """Each stack of these versions whose pairs have results. The newest torch leads, then the newest libraries."""
    libraries = [name for name in versions if name != "torch"]
    stacks = []
    for torch in sorted(versions["torch"], key=Version, reverse=True):
        partners = [
            [v for v in sorted(versions[name], key=Version, reverse=True) if _has_results(adviser, torch, name, v)]
            for name in libraries
        ]
        if libraries or adviser.archive.has({"torch": torch}):
            stacks += [{"torch": torch, **dict(zip(libraries, chosen))} for chosen in itertools.product(*partners)]
    return stacks


def working(adviser: Adviser, stacks: Sequence[Mapping[str, str]], declared: bool) -> Iterator[Assessment]:
    """Those that work, read only as they are asked for. With `declared`, only those that pip would install."""
    for stack in stacks:
        if declared and adviser.beyond_declared(stack):
            continue
        if all(adviser.part(pair).indicated is not Verdict.BROKEN for pair in pairs_of(stack)):
            assessment = adviser.assess(stack)
            if assessment.verdict(neighbours=True) is Verdict.WORKS:
                yield assessment


def nearest_working(adviser: Adviser, wanted: Mapping[str, str]) -> Assessment | None:
    """Changes the fewest packages, a library sooner than torch, and by the fewest steps."""
    versions = {name: _worth_moving_to(wanted[name], adviser.measured_versions(name)) for name in wanted}
    steps = {name: {v: _steps(wanted[name], v, known) for v in known} for name, known in versions.items()}

    def cost(stack: Mapping[str, str]) -> tuple[int, bool, float]:
        moves = {name: steps[name][version] for name, version in stack.items()}
        return sum(map(bool, moves.values())), bool(moves["torch"]), sum(moves.values())

    return next(working(adviser, sorted(newest_first(adviser, versions), key=cost), declared=True), None)


def pip_command(requirements: Sequence[str]) -> str:
    return shlex.join(["pip", "install", *requirements])


def _has_results(adviser: Adviser, torch: str, name: str, version: str) -> bool:
    return any(adviser.archive.has({"torch": torch, other: version}) for other in adviser.names_of(name))


def _worth_moving_to(wanted: str, known: Sequence[str]) -> list[str]:
    """Of another series only its last release, since the earlier ones have faults that it has mended."""
    own = {series(version) for version in known if admits(wanted, version)} | {*map(series, filter(is_exact, [wanted]))}
    last = {series(version): version for version in known}
    return [version for version in known if series(version) in own or version == last[series(version)]]


def _steps(wanted: str, version: str, known: Sequence[str]) -> float:
    if admits(wanted, version):
        return 0
    if is_exact(wanted) and series(wanted) == series(version):
        return 0.5
    edges = [Version(edge) for edge in probes([wanted]) if admits(wanted, edge)]
    upgrade = Version(version) > edges[-1]
    low, high = (edges[-1], Version(version)) if upgrade else (Version(version), edges[0])
    return sum(low < Version(other) < high for other in known) + (1 if upgrade else 1.25)
