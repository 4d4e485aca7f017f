"""Turns the sides of a sweep, as the user wrote them, into installed environments."""

from __future__ import annotations

import contextlib
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from torchmatrix.base.errors import BadInput, NotMeasured, Uninstallable
from torchmatrix.environments.layers import Source, inventory_of, metadata_of
from torchmatrix.experiments.additions import AdditionsReader, name_of
from torchmatrix.experiments.comparing.sides import Side, held_equal, read_sides
from torchmatrix.experiments.installations import PYTHONS, Installation, installed
from torchmatrix.experiments.sweeping.running import SweptSide
from torchmatrix.matrix.families import load_families
from torchmatrix.matrix.known_issues import OTHER_PACKAGES
from torchmatrix.readers.project_folder import absolute
from torchmatrix.session.runner import Session

_LINK = re.compile(r".*://.*|.*\.(whl|tar\.gz)")


@dataclass(frozen=True)
class _Asked:
    selectors: tuple[str, ...]
    pins: Mapping[str, str]  # of swept packages outside the matrix
    links: tuple[str, ...]


def installations_for(session: Session, texts: Sequence[str]) -> list[Installation]:
    """For one side or two. Each is selectors and pins, with any git URLs, wheels and folders of source."""
    matrix = session.matrix
    asked = [_asked(text, [name for name in _also_swept() if name not in matrix.distributions]) for text in texts]
    selectors = {name: _selectors(session, own, other) for name, own, other in zip(("OLD", "NEW"), asked, asked[::-1])}
    sides, added = read_sides(session, selectors, {}), {}
    for side, own, other in zip(sides, asked, asked[::-1]):
        pins = {**_companions(session, side, sides), **other.pins, **own.pins}
        wanted = [f"{name}=={version}" for name, version in pins.items() if name not in side.cell.stack]
        reader = AdditionsReader(session, lambda: sides[0].cell)
        added[side.name] = reader.of_requirements([*wanted, *own.links], Path.cwd(), side.name)
    first = None
    for python in _pythons_for(sides):
        on_it = [replace(each, cell=replace(each.cell, python=python or each.cell.python)) for each in sides]
        found = held_equal(session, on_it, added, ())
        if not any(each.lock and each.lock.uninstallable for each in found):
            return found
        first = first or found
    return first or []


def _pythons_for(sides: Sequence[Side]) -> list[str]:
    """One for both sides, or a newer one that a pinned release needs. Empty stands for each side's own."""
    if any(each.own_python or each.listed or "python" in each.asked for each in sides):
        return [""]
    newest = max((each.cell.python for each in sides), key=Version)
    return [newest, *[each for each in PYTHONS if Version(each) > Version(newest)][:2], ""]


def _selectors(session: Session, own: _Asked, other: _Asked) -> str:
    """A library that comes from a link goes in front of a release of it, which gives its dependencies."""
    selectors = list(own.selectors or other.selectors)
    for package in (_package_in(session, link) for link in own.links):
        named = {re.split("[=<>!~]", word)[0]: word for word in selectors}
        if package in session.matrix.distributions and package not in named:
            twin = next((name for name in session.matrix.names_of(package) if name in named), package)
            selectors = [*(word for name, word in named.items() if name != twin), package]
    return " ".join(selectors) or "torch"


def _companions(session: Session, side: Side, sides: Sequence[Side]) -> dict[str, str]:
    """The other packages that its programs need, in versions that suit the other side too."""
    found = {}
    for family in (each for each in load_families() if each.library in side.cell.stack and not side.own_python):
        own = Version(side.cell.stack[family.library])
        versions = sorted(Version(each.cell.stack.get(family.library, str(own))) for each in sides)
        for name, whose in family.also_sweeps.items():
            # Across a major release, no one version may suit both.
            version = versions[-1] if whose == "newer" else versions[0] if versions[0].major == own.major else own
            cell = session.matrix.cell({"torch": side.cell.torch, family.library: str(version)})
            theirs = next((each.cell.stack[name] for each in sides if name in each.cell.stack), None)
            if chosen := theirs or session.resolver.lock_for(cell).versions.get(name):
                found[name] = chosen
    return found


@contextlib.contextmanager
def ready(session: Session, installation: Installation) -> Iterator[SweptSide]:
    if installation.lock and installation.lock.uninstallable:
        raise NotMeasured(f"{installation.cell} cannot be installed: {installation.lock.uninstallable}")
    additions, also = installation.additions, _also_swept()
    with installed(session, installation) as (python, code):
        found = inventory_of(python, code.layers, code.own_environment).versions
        pinned = [name for name in map(name_of, additions.requirements) if name in also and name in found]
        stack = {name: found[name].partition("+")[0] for name in (*installation.cell.stack, *pinned)}
        others = found.keys() - stack.keys()
        beside = {name: found[name] for name in ("python", *OTHER_PACKAGES, *also) if name in others}
        is_a_release = not (additions.sources or installation.own_python or installation.build)
        yield SweptSide(python, code, installation.cell, stack, beside, is_a_release)


def _also_swept() -> list[str]:
    return list(dict.fromkeys(name for family in load_families() for name in family.also_sweeps))


def _asked(text: str, also: Sequence[str]) -> _Asked:
    try:
        words = [text] if len(text) < 255 and Path(text).is_file() else shlex.split(text)
    except ValueError as error:
        raise BadInput(f"{text!r} is not a side: {error}. Write it as in 'torch=2.13 lightning=2.6'.") from None
    if not words:
        raise BadInput("A side is empty. Give it as in 'torch=2.13 lightning=2.6', or as a git URL or a wheel.")
    links = [word for word in words if _is_a_link(word)]
    named = {word: re.split("[=<>!~]", word)[0].lower() for word in words if word not in links}
    pins = {name: word[len(name) :].lstrip("=") for word, name in named.items() if name in also}
    if loose := next((name for name, version in pins.items() if not re.fullmatch(r"\d+(\.\d+){2}\S*", version)), None):
        raise BadInput(f"{loose} is not in the matrix, so give it an exact version, with all three numbers.")
    rest = [word for word, name in named.items() if name not in also]
    return _Asked(tuple(rest), pins, tuple(absolute(each, Path.cwd()) for each in links))


def _is_a_link(word: str) -> bool:
    is_source = "/" in word and any(Path(word, name).is_file() for name in ("pyproject.toml", "setup.py"))
    return bool(_LINK.fullmatch(word)) or (len(word) < 255 and is_source)


def _package_in(session: Session, link: str) -> str:
    if "://" not in link and not Path(link).exists():
        raise BadInput(f"There is no {link}. Correct the path.")
    try:
        return canonicalize_name(metadata_of(Source(link), Path(sys.executable), session.cache)["Name"][0])
    except Uninstallable as error:
        raise BadInput(f"{link} cannot be fetched or built. {error}") from None
