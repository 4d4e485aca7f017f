"""The lines of a file that pip cannot install from PyPI, whatever else the file holds. The register tells."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from packaging.utils import canonicalize_version

from torchmatrix.base.wording import count, first_few
from torchmatrix.catalogue.register import AlikeReleases, BuildError, load_register
from torchmatrix.catalogue.releases import version_of
from torchmatrix.catalogue.settings import load_settings
from torchmatrix.judge.verdicts import Flaw
from torchmatrix.readers.listing import CONDA_ENVIRONMENT, OF_PYTORCHS_INDEX, PROJECT, REQUIREMENTS, Entry
from torchmatrix.readers.stack import Stack, surely_applies

_WITH_AN_OLD_SETUPTOOLS = ("3.6", "3.7", "3.8")  # no release that has dropped pkg_resources runs on them
_MOST_PLACES = 200
# What happens, why, and the way round it.
_BUILD_ERRORS = {
    BuildError.NEEDS_TORCH: (
        "pip cannot build {}",
        "There is no wheel. Its setup.py imports torch, and pip builds in an environment of its own, which has none.",
        "Take it out of the file, and install it last, with --no-build-isolation or from its makers' wheels.",
    ),
    BuildError.NEEDS_PIP: (
        "pip cannot build {}",
        "There is no wheel. Its setup.py imports pip, which the environment of a build does not have.",
        "Take it out of the file, and install it last, with --no-build-isolation.",
    ),
    BuildError.NEEDS_PKG_RESOURCES: (
        "pip cannot build {}",
        "There is no wheel. Its setup.py imports pkg_resources, and pip builds with a setuptools that has dropped it.",
        "Put setuptools<81 in a file, and give that to pip's --build-constraint.",
    ),
    BuildError.OUTDATED_SETUP: (
        "pip cannot build {}",
        "There is no wheel, and today's setuptools refuses its setup.py.",
        "Take a later release.",
    ),
    BuildError.PLACEHOLDER: (
        "PyPI's {} is a placeholder that refuses to install",
        "It only holds the name.",
        "Remove it.",
    ),
}


class Availability:
    """Only of a file that is meant for pip. A `pip freeze` under another name tells of what is installed already."""

    def __init__(self, stack: Stack, subjects: Collection[str], catalogued: Collection[str]) -> None:
        listing, register = stack.listing, load_register()
        for_pip = listing.kind in (REQUIREMENTS, PROJECT, CONDA_ENVIRONMENT) or listing.is_kept_for_pip
        lines = [each for each in listing.entries if for_pip and not each.by_conda and not each.constraint]
        elsewhere: tuple[str, ...] = ("",) if listing.names_another_index else ()
        elsewhere += OF_PYTORCHS_INDEX if "pytorch" in "".join((*listing.indexes, *listing.tools_indexes)) else ()
        self._garbled, self._built_in_place = listing.unreadable_to_pip, listing.built_in_place
        self._of_the_index = [*listing.index_doubts()]
        amid_prose = listing.garbled and not listing.is_kept_for_pip  # it may quote the line that pip refused
        self._faulty = [each for each in lines if each.fault and not amid_prose]
        self._catalogued, self._by_pip_alone = catalogued, listing.kind != CONDA_ENVIRONMENT
        others = (each for each in lines if each.name not in subjects and not each.name.startswith(elsewhere))
        of_pypi = [each for each in others if not (each.from_source or each.fault)]
        by_name = (each for each in of_pypi if each.where not in listing.archive_lines)
        self._of_a_build = [each for each in by_name if each.build and each.name not in catalogued]
        self._lines = [
            (each, _taken_for(each, register.releases(each.name)))
            for each in of_pypi
            if each.name in register.packages and not each.build
        ]

    def best_pythons(self, pythons: Sequence[str]) -> list[str]:
        """Those on which the fewest lines have no release, and then need a compiler."""
        lacks = {python: (len(self._unserved(python)), len(self._to_compile(python))) for python in pythons}
        return [python for python in pythons if lacks[python] == min(lacks.values())]

    def problems(self, python: str, old_pip: bool) -> Iterator[Flaw]:
        if self._garbled:
            title = f"pip refuses {count(len(self._garbled), 'line')} that it cannot read as a requirement"
            yield Flaw(
                title, "", "Give each package a line of its own, and start others with #.", where=_places(self._garbled)
            )
        if twice := self._given_twice(python):
            yield _flaw(f"The file asks for {_named(twice)}, so pip refuses it", "", "Keep one line for each.", twice)
        if faulty := [each for each in self._faulty if each.is_refused(old_pip) and surely_applies(each, python)]:
            title = f"pip refuses the line for {_named(faulty)}"
            yield _flaw(title, faulty[0].fault, "Give a version that PyPI has, or remove the line.", faulty)
        if absent := [each for each, releases in self._on(python) if releases == []]:
            cause = "`pip freeze` also lists what conda, the system or a checkout installed, and PyPI never had."
            workaround = "Remove those lines, or name the index or the repository that has them."
            yield _flaw(f"PyPI has no {_named(absent)}, so pip refuses this file", cause, workaround, absent)
        if unserved := self._unserved(python):
            title = f"{_named(unserved)} has no release for Python {python} on Linux, so pip refuses this file"
            yield _flaw(title, "", "Loosen those lines, or mark them for the system that needs them.", unserved)
        for error, (title, cause, workaround) in _BUILD_ERRORS.items():
            if (unbuilt := self._unbuilt(python, error)) and (self._by_pip_alone or error is BuildError.PLACEHOLDER):
                yield _flaw(title.format(_named(unbuilt)), cause, workaround, unbuilt)

    def doubts(self, python: str) -> Iterator[str]:
        yield from self._of_the_index
        if of_a_build := [each for each in self._of_a_build if surely_applies(each, python)]:
            yield f"{_named(of_a_build)} names a build, which PyPI never has, and the file names no other index."
        if compiled := self._to_compile(python):
            yield f"{_named(compiled)} has no wheel for Python {python}. pip would compile it, which often fails."
        if unbuilt := [each for error in BuildError for each in self._unbuilt(python, error)]:
            yield f"{_named(unbuilt)} has no wheel, and only a pip before 25.3 builds it among conda's packages."
        compiled_for_torch = load_settings().built_for_torch
        of_torch = ((each, own[0]) for each, own in self._on(python) if own and each.name in compiled_for_torch)
        if yanked := [each for each, release in of_torch if _pin_of(each) and "yanked" in release.marks]:
            yield f"{_named(yanked)} was withdrawn from PyPI. Some such releases ask for a torch that PyPI never had."

    def _on(self, python: str) -> Iterator[tuple[Entry, Sequence[AlikeReleases] | None]]:
        return (each for each in self._lines if surely_applies(each[0], python))

    def _outside_the_catalogue(self, python: str) -> Iterator[tuple[Entry, Sequence[AlikeReleases]]]:
        return ((each, own) for each, own in self._on(python) if own and each.name not in self._catalogued)

    def _given_twice(self, python: str) -> list[Entry]:
        """The resolver finds this for the catalogue's packages."""
        pins: dict[str, dict[str, Entry]] = {}
        for each, _ in self._outside_the_catalogue(python):
            pins.setdefault(each.name, {}).update({pin: each} if (pin := _pin_of(each)) else {})
        return [each for own in pins.values() if len(own) > 1 for each in own.values()]

    def _unserved(self, python: str) -> list[Entry]:
        lines = self._outside_the_catalogue(python)
        return [each for each, own in lines if not any(group.like.serves(python) for group in own)]

    def _to_compile(self, python: str) -> list[Entry]:
        lines = ((each, own[0].like) for each, own in self._outside_the_catalogue(python) if _pin_of(each))
        return [each for each, release in lines if release.serves(python) and release.must_be_compiled(python)]

    def _unbuilt(self, python: str, error: BuildError) -> list[Entry]:
        if error is BuildError.NEEDS_PKG_RESOURCES and python in _WITH_AN_OLD_SETUPTOOLS:
            return []
        failing = (each for each, own in self._on(python) if own and own[0].build_error is error)
        return [each for each in failing if each.name not in self._built_in_place]


def _taken_for(entry: Entry, releases: Sequence[AlikeReleases]) -> Sequence[AlikeReleases] | None:
    """Those that the line may get, with pip's choice first. None for a pin that may be newer than the register."""
    if pin := _pin_of(entry):
        found = [each for each in releases if f" {pin} " in f" {each.versions} "]
        later = (version_of(each.versions.rpartition(" ")[2]) > version_of(pin) for each in releases)
        return found if found or not releases or any(later) else None
    if not any(each.build_error for each in releases):
        return releases
    usable = {version_of(v): each for each in releases if "yanked" not in each.marks for v in each.versions.split()}
    return [usable[version] for version in sorted(entry.wanted.filter(usable), reverse=True)] or None


def _pin_of(entry: Entry) -> str:
    pins = (each.version for each in entry.wanted if each.operator == "==" and "*" not in each.version)
    return next(map(canonicalize_version, pins), "")


def _named(entries: Sequence[Entry]) -> str:
    return first_few(list(dict.fromkeys(f"{each.name}{each.wanted}" for each in entries)))


def _flaw(title: str, cause: str, workaround: str, entries: Sequence[Entry]) -> Flaw:
    misnamed = load_settings().misnamed
    meant = (f" List {misnamed[each.name]} in place of {each.name}." for each in entries if each.name in misnamed)
    return Flaw(title, cause, workaround + "".join(meant), where=_places([each.where for each in entries]))


def _places(lines: Sequence[str]) -> tuple[str, ...]:
    return tuple(each.replace(", line ", ":") for each in lines[:_MOST_PLACES])
