"""What a stack's ranges admit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from packaging.version import Version

from torchmatrix.advice.adviser import Adviser, Part
from torchmatrix.matrix.ranges import admits, is_exact


def admitted_versions(adviser: Adviser, wanted: Mapping[str, str]) -> dict[str, list[str]]:
    """For each package its exact version, or else the matrix's versions in its range, ascending."""
    matrix, admitted = adviser.matrix, {}
    for name, each in wanted.items():
        listed = matrix.torch if name == "torch" else matrix.distributions[name].versions
        fitting = [version for version in listed if admits(each, version)]
        fitting = fitting or [version for version in adviser.measured_versions(name) if admits(each, version)]
        admitted[name] = [each] if is_exact(each) else sorted(fitting, key=Version)
    return admitted


def newest_admitted(adviser: Adviser, admitted: Mapping[str, Sequence[str]]) -> dict[str, str] | None:
    """What a fresh install tends to: the newest torch for which each library has a release that declares it."""
    if not all(admitted.values()):
        return None
    for torch in reversed(admitted["torch"]):
        fitting = {name: _declaring(adviser, torch, name, admitted[name]) for name in admitted if name != "torch"}
        if all(fitting.values()):
            return {"torch": torch, **{name: versions[-1] for name, versions in fitting.items()}}
    return {name: versions[-1] for name, versions in admitted.items()}


def admitted_parts(adviser: Adviser, admitted: Mapping[str, Sequence[str]]) -> list[Part]:
    """Each pair that an installer could choose."""
    libraries = [name for name in admitted if name != "torch"]
    if not libraries:
        return [adviser.part({"torch": torch}) for torch in admitted["torch"]]
    torches = [t for t in admitted["torch"] if all(_declaring(adviser, t, name, admitted[name]) for name in libraries)]
    return [
        adviser.part({"torch": torch, name: version})
        for name in libraries
        for version in admitted[name]
        for torch in torches
        if _declaring(adviser, torch, name, [version])
    ]


def _declaring(adviser: Adviser, torch: str, name: str, versions: Sequence[str]) -> list[str]:
    return [version for version in versions if not adviser.beyond_declared({"torch": torch, name: version})]
