"""Turns OLD and NEW, as the user wrote them, into what is to be installed."""

from __future__ import annotations

import dataclasses
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from torchmatrix.base.errors import BadInput, MachineFault, Uninstallable
from torchmatrix.environments.layers import inventory_of
from torchmatrix.experiments.additions import Additions, AdditionsReader, name_of
from torchmatrix.experiments.comparing.revisions import Revision
from torchmatrix.experiments.installations import (
    PYTHONS,
    Installation,
    in_own_environment,
    in_the_active_environment,
    is_an_environment,
    lock_with,
    with_python,
)
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.locks import Lock
from torchmatrix.matrix.ranges import overlaps
from torchmatrix.matrix.selectors import newest_version
from torchmatrix.readers.project_folder import absolute
from torchmatrix.readers.whole_lists import WholeList, read_whole_list
from torchmatrix.session.runner import Session


@dataclass(frozen=True)
class Side:
    name: str  # OLD or NEW
    asked: str
    cell: Cell
    listed: Additions  # what its file holds
    own_python: Path | None = None
    build: str = ""  # as in Installation
    index: str = ""


def read_sides(session: Session, asked: Mapping[str, str], revisions: Mapping[str, Revision]) -> list[Side]:
    """Selectors that name no torch take the other side's, or else the matrix's newest."""
    selected = {name: _selected(session.matrix, text) for name, text in asked.items() if text and not _is_a_path(text)}
    sides = {
        name: _at(session, name, text, revisions.get(name)) for name, text in asked.items() if name not in selected
    }
    torches = [
        *(each["torch"] for each in selected.values() if "torch" in each),
        *(s.cell.torch for s in sides.values()),
    ]
    for name, versions in selected.items():
        torch = torches[0] if torches else newest_version(session.matrix, "torch")[1]
        cell, build = (
            session.matrix.cell({**versions, "torch": versions.get("torch", torch).partition("+")[0]}),
            _build_in(asked[name]),
        )
        sides[name] = Side(name, asked[name], cell, Additions(), None, build, _index_for(session, cell, build))
    return [sides[name] for name in asked]


def held_equal(
    session: Session, sides: Sequence[Side], added: Mapping[str, Additions], imported: Collection[str]
) -> list[Installation]:
    """Each side keeps the other's pins wherever they fit. Either may be the one with the tighter limits."""

    def install(side: Side, prefer: Lock | None) -> Installation:
        additions = added[side.name]
        pinned = {name_of(text) for text in side.listed.requirements if "==" in text}
        kept = tuple(text for text in additions.requirements if name_of(text) not in pinned or "[" in text)
        whole = side.listed + Additions(kept, additions.sources, additions.folders, additions.project)
        if side.own_python:
            return Installation(side.cell, None, whole, side.own_python)
        allowed = (
            additions.project.python if additions.project and not side.listed and "python" not in side.asked else ""
        )
        found = lock_with(session.with_build(side.index), with_python(side.cell, allowed), whole, imported, prefer)
        return dataclasses.replace(found, build=side.build, index=side.index)

    def pins_of(installation: Installation) -> Lock | None:
        if installation.own_python is None:
            return installation.lock if installation.lock and installation.lock.hashes else None
        versions = inventory_of(installation.own_python, own=True).versions
        return Lock("", {f"{name}=={version}": () for name, version in versions.items() if name != "python"})

    def unequal(pair: Sequence[Installation]) -> int:
        one, other = (lock.versions if (lock := pins_of(each)) else {} for each in pair)
        return sum(other.get(name, version) != version for name, version in one.items())

    if len(sides) == 1 or all(side.own_python for side in sides):
        return [install(side, None) for side in sides]
    if not any(added.values()) and not any(side.own_python or side.listed for side in sides):
        pair = [install(side, None) for side in sides]
        if not unequal(pair) or pair[0].cell.torch != pair[1].cell.torch:  # the matrix's own cells, as published
            return pair
    leader, follower = sides[::-1] if sides[1].own_python else sides
    first = install(leader, None)
    second = install(follower, pins_of(first))
    if not leader.own_python and unequal([first, second]) > 1:
        again = install(leader, pins_of(second))
        first = again if pins_of(again) and unequal([again, second]) < unequal([first, second]) else first
    return [first, second] if leader is sides[0] else [second, first]


def _is_a_path(text: str) -> bool:
    """A folder may be named like a library, as in that library's own repository."""
    path = Path(text).expanduser()
    if len(text) < 255 and (path.is_file() or (path / "bin" / "python").exists()):
        return True
    return not re.search("[=<>]", text) and bool(re.search(r"[/.]", text))


def _selected(matrix: Matrix, text: str) -> dict[str, str]:
    try:
        words = shlex.split(re.sub(r"\s*([=<>!~]+)\s*", r"\1", re.sub(r",\s*(?=[A-Za-z]{2})(?!latest)", " ", text)))
    except ValueError:
        words = []
    pairs = [newest_version(matrix, word) for word in words]
    libraries = [matrix.library_of(name) for name, _ in pairs]
    if not pairs or len(set(libraries)) < len(libraries):
        raise BadInput(f"{text!r} is not a side. Name each package once, as in 'torch=2.1 lightning=2.2'.")
    return dict(pairs)


def _at(session: Session, name: str, text: str, revision: Revision | None) -> Side:
    path = Path(text).expanduser().absolute()
    if not text or is_an_environment(text):
        own = in_own_environment(session.matrix, path) if text else in_the_active_environment(session.matrix)
        return Side(name, text, own.cell, Additions(), own.own_python)
    if not (path := revision.version_of(path) if revision else path).is_file():
        raise BadInput(
            f"There is no {path / 'bin' / 'python' if path.is_dir() else path}. Give {name} as selectors, a "
            "requirements or lock file, an environment, or a saved record."
        )
    return _of_a_file(session, name, text, read_whole_list(path))


def _build_in(selectors: str) -> str:
    return found[1] if (found := re.search(r"\btorch\s*=+\s*[\d.]+\+([\w.]+)", selectors)) else ""


def _index_for(session: Session, cell: Cell, build: str, named: Sequence[str] = ()) -> str:
    """Empty where the usual index has that build. `named` are the places that the side's file gives."""
    lock = session.resolver.published.read(Cell(cell.python, cell.torch).name)
    runtimes = [
        version for name, version in (lock.versions if lock else {}).items() if name.startswith("nvidia-cuda-runtime")
    ]
    if not build or any(build == "cu" + "".join(version.split(".")[:2]) for version in runtimes):
        return ""
    return next((place for place in named if "download.pytorch.org" not in place), build)


def _of_a_file(session: Session, name: str, text: str, whole: WholeList) -> Side:
    """Its ranges get what a fresh install would, on the first Python on which there is such an install."""
    matrix, failures = session.matrix, []
    if whole.left_out:
        session.listener.note(
            f"Left out of {text}, as on no index: {', '.join(whole.left_out)}. --project or --with adds it."
        )
    torch = _exact(whole.requirements(PYTHONS[0])).get("torch")
    usual = matrix.cell({"torch": torch}).python if torch else PYTHONS[1]
    for python in (each for each in dict.fromkeys([usual, *PYTHONS]) if overlaps(whole.python, f"=={each}.*")):
        try:
            build = whole.torch_build(python)
            index = _index_for(session, Cell(python, torch or "0"), build, whole.indexes)
            cell, requirements = _settled(session.with_build(index), text, python, whole.requirements(python))
        except Uninstallable as error:
            failures.append(error)
            if "python" in str(error).lower():
                continue
            break
        except MachineFault:
            if failures:  # this machine lacks that Python
                continue
            raise
        return Side(
            name, text, cell, Additions(tuple(requirements)) + _linked(session, cell, whole), None, build, index
        )
    raise BadInput(f"{text} cannot be installed. {failures[0] if failures else 'It allows no Python from 3.9.'}")


def _linked(session: Session, cell: Cell, whole: WholeList) -> Additions:
    folder, reader = whole.listing.folder, AdditionsReader(session, lambda: cell)
    return reader.of_requirements((absolute(link, folder) for link in whole.links), folder, whole.listing.source)


def _settled(session: Session, file: str, python: str, wanted: list[str]) -> tuple[Cell, list[str]]:
    matrix, resolver = session.matrix, session.resolver
    exact, named = _exact(wanted), set(map(name_of, wanted))
    libraries = named & {*matrix.subjects}  # a sparse one stays a requirement, and so brings no pins of its scenarios
    found = exact if {"torch", *libraries} <= exact.keys() else resolver.whole(python, wanted).versions
    if "torch" not in found:
        raise BadInput(f"{file} names no torch, and nothing in it needs one. Add the torch that you use.")
    cell = matrix.cell({"python": python, **{name: found[name] for name in {"torch", *libraries} if name in found}})
    others = [text for text in wanted if name_of(text) not in cell.stack]
    lock = resolver.resolve(cell, others, for_this_machine=True)
    if lock.uninstallable:
        raise Uninstallable(lock.uninstallable)
    return cell, [*wanted, *(f"{name}=={lock.versions[name]}" for name in sorted(named) if name in lock.versions)]


def _exact(requirements: Sequence[str]) -> dict[str, str]:
    clauses = ((each.name, clause) for each in map(Requirement, requirements) for clause in each.specifier)
    return {name: _in_full(c.version) for name, c in clauses if c.operator == "==" and "*" not in c.version}


def _in_full(version: str) -> str:
    """torch==2.1 is the release 2.1.0."""
    return (
        f"{version}.0" if len(Version(version).release) == 2 and version == Version(version).base_version else version
    )
