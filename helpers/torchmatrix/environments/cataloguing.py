"""Refreshes the catalogue's releases from the index. Only new releases are opened."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from torchmatrix.catalogue import files
from torchmatrix.catalogue.releases import FILE, PYTHONS, Catalogue, Metadata, lenient, marker_variables
from torchmatrix.catalogue.settings import CatalogueSettings
from torchmatrix.environments.archives import opened
from torchmatrix.environments.releases import TIMEOUT, File, Release, connection, releases_of
from torchmatrix.matrix.definition import Matrix

THREADS = 8
_SINCE = "2018"  # nothing older has a wheel for a Python that is in use


def refresh_releases(matrix: Matrix, settings: CatalogueSettings, old: Catalogue, say: Callable[[str], None]) -> None:
    names = list(dict.fromkeys(["torch", *matrix.distributions, *settings.companions, *settings.others]))
    known = old if set(names) <= set(old.names) else Catalogue("", {})  # its requirements leave out the new packages

    def describe(name: str, release: Release) -> Metadata:
        before = known.release(name, release.version)
        requires, refused = (
            (before.requires, "refused" in before.marks) if before else _requires(release, names, settings)
        )
        build = (before and before.build) or _build_of(release) if name == "torch" else ""
        return described(release, requires, refused, build)

    packages = {}
    with ThreadPoolExecutor(THREADS) as pool:
        for name in names:
            wanted = usable_releases(matrix, name, name in ("torch", *matrix.distributions))
            packages[name] = list(pool.map(describe, [name] * len(wanted), wanted))
            if new := [each.version for each in packages[name] if not old.release(name, each.version)]:
                say(f"{name}: {', '.join(new) if len(new) < 6 else f'{len(new)} releases'}")
    files.write(FILE, packages)


def usable_releases(matrix: Matrix, name: str, prereleases: bool = False) -> list[Release]:
    library = matrix.distributions.get(name)
    return [
        release
        for release in releases_of(name)
        if (prereleases or not Version(release.version).is_prerelease)
        and not (library and release.version in library.compromised)
        and (release.uploaded is None or release.uploaded.isoformat() >= _SINCE)
        and best_file(release)
    ]


def best_file(release: Release) -> File | None:
    """The wheel for Linux and the oldest Python, or else the source archive."""
    wheels = (file for python in PYTHONS for file in release.files if python in _pythons_of(file))
    return next(wheels, None) or next((file for file in release.files if not file.name.endswith(".whl")), None)


def _pythons_with_a_wheel(release: Release) -> set[str]:
    return {python for file in release.files for python in _pythons_of(file)}


def _pythons_of(file: File) -> set[str]:
    found = set()
    for tag in _tags_of(file.name):
        minor = re.fullmatch(r"(?:cp|py)3(\d*)", tag.interpreter)
        if minor and re.fullmatch(r"any|(many)?linux.*_x86_64", tag.platform) and not tag.abi.endswith("t"):
            onwards = tag.abi == "abi3" or tag.interpreter.startswith("py")
            least = int(minor[1] or 0)
            found |= {each for each in PYTHONS if int(each[2:]) == least or (onwards and int(each[2:]) > least)}
    return found


def _tags_of(name: str) -> Collection[Tag]:
    try:
        return parse_wheel_filename(name)[3]
    except ValueError:  # a source archive, or a wheel that pip passes over
        return ()


def described(release: Release, requires: Sequence[str] = (), refused: bool = False, build: str = "") -> Metadata:
    served = _pythons_with_a_wheel(release)
    wheels = [file.name for file in release.files if file.name.endswith(".whl")]
    marks = {
        "yanked": release.yanked,
        "source": len(wheels) < len(release.files),
        "compiled": any("linux" in name for name in wheels),
        "refused": refused,
    }
    file = best_file(release)
    return Metadata(
        version=release.version,
        date=release.uploaded.date().isoformat() if release.uploaded else "",
        python=file.python.replace(" ", "") if file else "",
        wheels="*" if served == set(PYTHONS) else " ".join(each[2:] for each in PYTHONS if each in served),
        requires=tuple(requires),
        marks=" ".join(word for word, holds in marks.items() if holds),
        build=build,
    )


def _build_of(torch: Release) -> str:
    """Two small files of the wheel tell its CUDA and its architectures."""
    file, parts = best_file(torch), ("torch/version.py", "torch/include/ATen/cuda/CUDAConfig.h")
    assert file is not None
    with opened(file) as wheel:
        version, flags = (wheel.read(name).decode() if name in wheel.names else "" for name in parts)
    cuda, codes = re.search(r"^cuda\b.*'(\d+)\.(\d)", version, re.MULTILINE), re.findall(r"code=\W?([a-z]+_\d+)", flags)
    return " ".join([f"cu{cuda[1]}{cuda[2]}", *dict.fromkeys(codes)]) if cuda and codes else ""


def _requires(release: Release, names: Collection[str], settings: CatalogueSettings) -> tuple[Sequence[str], bool]:
    """Those on the catalogue's packages that can apply on Linux, and whether pip refuses any at all."""
    file = best_file(release)
    assert file is not None
    kept, refused = [], False
    for text in _declared_in(file):
        try:
            Requirement(text)
        except InvalidRequirement:
            refused = True
        with contextlib.suppress(InvalidRequirement):
            found = lenient(re.sub(r"(\d)\+[a-z][\w.]*", r"\1", text))  # without a local part, such as +cu117
            if canonicalize_name(found.name) in names and not found.url:
                kept += _shortened(found, settings.extras)
    return list(dict.fromkeys(kept)), refused


def _shortened(found: Requirement, extras: Sequence[str]) -> list[str]:
    """Without a marker that always holds, and nothing for one that never does."""
    cases = ({**marker_variables(python), "extra": extra} for python in PYTHONS for extra in ("", *extras))
    holds = {found.marker.evaluate(case) for case in cases} if found.marker else {True}
    found.name = canonicalize_name(found.name)
    found.marker = found.marker if False in holds else None
    return [str(found).replace('"', "'")] if True in holds else []


def _declared_in(file: File) -> list[str]:
    if file.name.endswith(".whl"):
        with connection(file.url) as session:
            beside = session.get(f"{file.url.partition('#')[0]}.metadata", timeout=TIMEOUT)  # PEP 658
        if beside.ok and beside.content.startswith(b"Metadata-Version"):
            return parse_email(beside.content)[0].get("requires_dist", [])
    with opened(file) as archive:
        for name in sorted(archive.names, key=len):
            if re.fullmatch(r"[^/]+\.dist-info/METADATA|PKG-INFO", name):
                if declared := parse_email(archive.read(name))[0].get("requires_dist", []):
                    return declared
            elif name.endswith(".egg-info/requires.txt") and not file.name.endswith(".whl"):
                return list(_from_sections(archive.read(name).decode(errors="replace")))
    return []


def _from_sections(text: str) -> Iterator[str]:
    """setuptools' requires.txt, in which a line such as [extra:marker] heads the requirements that it applies to."""
    marker = ""
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, condition = line[1:-1].partition(":")
            marker = " and ".join(filter(None, [extra and f"extra == '{extra}'", condition and f"({condition})"]))
        else:
            yield f"{line}; {marker}" if marker else line
