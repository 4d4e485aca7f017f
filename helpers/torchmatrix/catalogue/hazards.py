"""Versions that pip installs together, and that then cannot be imported or used. They are data: hazards.toml."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import msgspec
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from torchmatrix.catalogue import files
from torchmatrix.matrix.ranges import admits
from torchmatrix.matrix.toml_file import reading

ABSENT = "0"  # the version that stands for a package that is not installed


class Hazard(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    id: str
    title: str
    error: str  # a regular expression
    cause: str
    workaround: str
    when: tuple[dict[str, str], ...] = ()  # any one may hold. Without any, only an error shows it
    add: tuple[str, ...] = ()  # requirements that mend it
    link: str = ""
    in_the_build: bool = False  # it stops pip's build of a source archive, and not what is installed
    common_error: bool = (
        False  # other faults give it too, so it counts only where the first package of `when` raised it
    )
    companion: str = ""  # the package that is built for another torch
    some_uses_only: bool = False  # the package imports, so a probe that does not use the faulty part works
    known_issue: str = ""  # the one that says the same of measured cells

    def holding(self, versions: Mapping[str, str]) -> Mapping[str, str] | None:
        """The condition that these versions meet. One that names a package which they lack does not hold."""
        return next((each for each in self.when if all(meets(versions.get(n), w) for n, w in each.items())), None)

    def explains(self, text: str) -> bool:
        return bool(re.search(self.error, text))


class _File(msgspec.Struct, forbid_unknown_fields=True):
    hazard: tuple[Hazard, ...] = ()


def load_hazards() -> Sequence[Hazard]:
    with reading(files.path_of("hazards.toml"), files.FORMAT) as data:
        hazards = msgspec.convert(data, _File).hazard
        for hazard in hazards:
            try:
                re.compile(hazard.error)
                list(map(Requirement, hazard.add))
                [SpecifierSet(each) for when in hazard.when for wanted in when.values() for each in wanted.split("|")]
            except (re.error, ValueError) as error:
                raise ValueError(f"the hazard {hazard.id} is not valid: {error}.") from None
        return hazards


def meets(version: str | None, wanted: str) -> bool:
    """Only ==0 is met by a package that is absent. A | parts ranges of which any one will do."""
    if version is None or version == ABSENT:
        return version == ABSENT and f"=={ABSENT}" in wanted.split("|")
    return any(admits(each, version) for each in wanted.split("|"))
