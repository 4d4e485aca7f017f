"""The metadata of each release, as an installer on Linux for x86-64 sees it."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence

import msgspec
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchmatrix.catalogue import files

FILE = "releases.json"
PYTHONS = tuple(f"3.{minor}" for minor in range(6, 16))  # those whose wheels are noted
# The platform that the results are for.
PLATFORM = {
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
}


class Metadata(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    version: str
    date: str
    python: str  # the range that it declares
    wheels: str  # "*" for every Python, or the minor numbers of those that have one, such as "9 10 11"
    requires: tuple[str, ...]  # only of packages in the catalogue
    marks: str = ""  # any of the words yanked, source (it has an sdist), compiled and refused (by pip from 24.1)
    build: str = ""  # of torch: its name and what it is compiled for, such as "cu121 sm_50 sm_60"

    @property
    def number(self) -> Version:
        return version_of(self.version)

    def has_wheel(self, python: str) -> bool:
        return self.wheels == "*" or python.split(".")[1] in self.wheels.split()

    def serves(self, python: str) -> bool:
        return ("source" in self.marks or self.has_wheel(python)) and _allows(self.python, python)

    def must_be_compiled(self, python: str) -> bool:
        return "compiled" in self.marks and not self.has_wheel(python)

    def needs(self, python: str, extra: str = "") -> list[tuple[str, SpecifierSet, frozenset[str]]]:
        """Each requirement's package, range and extras. With an extra, its own are among them."""
        return [_parsed(text) for text in self.requires if marker_holds(text.partition(";")[2], python, extra)]

    def range_of(self, name: str, python: str = "3.11") -> str:
        return ",".join(str(wanted) for each, wanted, _ in self.needs(python) if each == name and wanted)


class _ReleasesFile(msgspec.Struct):
    date: str
    packages: dict[str, msgspec.Raw]


class Catalogue:
    """A package's releases are decoded when they are first asked for."""

    def __init__(self, date: str, packages: Mapping[str, msgspec.Raw]) -> None:
        self.date, self._raw = date, packages
        self.names = list(packages)
        self._decoded: dict[str, Sequence[Metadata]] = {}

    def add(self, name: str, releases: Sequence[Metadata]) -> None:
        self.names.append(name)
        self._decoded[name] = releases

    def releases(self, name: str) -> Sequence[Metadata]:
        """In ascending order."""
        if name not in self._decoded:
            self._decoded[name] = msgspec.json.decode(self._raw.get(name, b"[]"), type=list[Metadata])
        return self._decoded[name]

    def needs_an_old_pip(self, versions: Mapping[str, str]) -> bool:
        """From 24.1, pip refuses metadata that is not valid."""
        return any("refused" in each.marks for pin in versions.items() if (each := self.release(*pin)))

    def release(self, name: str, version: str) -> Metadata | None:
        wanted = version_of(version_of(version).public)
        return next((each for each in self.releases(name) if each.number == wanted), None)


def load_catalogue() -> Catalogue:
    if not (path := files.path_of(FILE)).is_file():
        return Catalogue("", {})
    contents = files.read(path, _ReleasesFile)
    return Catalogue(contents.date, contents.packages)


def marker_variables(python: str) -> dict[str, str]:
    full = python if python.count(".") > 1 else f"{python}.99"
    versions = {"python_version": full.rpartition(".")[0], "python_full_version": full, "implementation_version": full}
    return {**PLATFORM, **versions}


def lenient(text: str) -> Requirement:
    """Old releases have ranges such as >=1.9.*, which only pip from 24.1 refuses."""
    return Requirement(re.sub(r"([<>~]=?\s*[\d.]+?)\.?\*", r"\1", text))


version_of = functools.cache(Version)


@functools.cache
def _allows(declared: str, python: str) -> bool:
    try:
        return SpecifierSet(declared).contains(marker_variables(python)["python_full_version"])
    except InvalidSpecifier:  # pip passes over such a range
        return True


@functools.cache
def _parsed(text: str) -> tuple[str, SpecifierSet, frozenset[str]]:
    found = Requirement(text.partition(";")[0])
    return canonicalize_name(found.name), found.specifier, frozenset(map(canonicalize_name, found.extras))


@functools.cache
def marker_holds(marker: str, python: str, extra: str = "") -> bool:
    condition = Requirement(f"any;{marker}").marker if marker else None
    return condition is None or condition.evaluate({**marker_variables(python), "extra": extra})
