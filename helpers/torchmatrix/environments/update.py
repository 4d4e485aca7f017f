"""Finds new releases, and adds their cells to the matrix."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tomlkit
from packaging.version import Version

from torchmatrix.environments.building import Environments
from torchmatrix.environments.cache import Cache
from torchmatrix.environments.releases import Release, releases_of
from torchmatrix.environments.resolver import Resolver
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.locks import Lock
from torchmatrix.matrix.text import decoded
from torchmatrix.results.files import write_atomically


@dataclass(frozen=True)
class News:
    name: str
    added: tuple[str, ...]
    skipped: tuple[tuple[str, str], ...]  # (version, why)


@dataclass(frozen=True)
class Proposal:
    news: tuple[News, ...]
    grown: Matrix  # the matrix with the new releases
    cells: tuple[Cell, ...]  # that it gains


def propose(matrix: Matrix, wait: int) -> Proposal:
    """`wait` is how many whole days a release must have been out."""
    # As exclude-newer, this is the midnight at which the date starts.
    cutoff = datetime.datetime.now(datetime.timezone.utc).date() - datetime.timedelta(days=wait or -1)
    names = ("torch", *matrix.libraries)
    news = tuple(find_news(matrix, name, releases_of(name), cutoff if wait else None) for name in names)
    grown = _grown(matrix, news, cutoff)
    return Proposal(news, grown, tuple(cell for cell in grown.cells if cell not in matrix.cells))


def find_news(matrix: Matrix, name: str, releases: Sequence[Release], cutoff: datetime.date | None) -> News:
    """The newest trusted patch of each minor that has something new. Without a cutoff, age does not matter."""
    listed = [Version(version) for version in _listed(matrix, name)]
    compromised = [] if name == "torch" else [Version(version) for version in matrix.libraries[name].compromised]
    newest: dict[tuple[int, ...], str] = {}
    skipped = []
    for release in releases:
        version = Version(release.version)
        if version.is_prerelease or not _is_new(release, listed, matrix.exclude_newer):
            continue
        if why := "known to be compromised" if version in compromised else _distrust(release, cutoff):
            skipped.append((release.version, why))
        else:
            newest[version.release[:2]] = release.version
    return News(name, tuple(newest.values()), tuple(skipped))


def _listed(matrix: Matrix, name: str) -> tuple[str, ...]:
    return matrix.torch if name == "torch" else matrix.libraries[name].versions


def _is_new(release: Release, listed: Sequence[Version], exclude_newer: str) -> bool:
    """Above all that the matrix has, or a backport. An older patch that was out at the last update was left out."""
    version = Version(release.version)
    if all(version > known for known in listed):
        return True
    same_minor = [known for known in listed if known.release[:2] == version.release[:2]]
    recent = release.uploaded is not None and "" < exclude_newer <= release.uploaded.date().isoformat()
    return recent and version > max(same_minor, default=version)


def _distrust(release: Release, cutoff: datetime.date | None) -> str:
    if release.yanked:
        return "yanked"
    if cutoff is None:
        return ""
    if release.uploaded is None:
        return "the index gives no upload time, so its age is unknown. --wait 0 accepts it"
    return f"too new to trust: it came out on {release.uploaded.date()}" if release.uploaded.date() >= cutoff else ""


def _grown(matrix: Matrix, news: Sequence[News], cutoff: datetime.date) -> Matrix:
    versions = {each.name: (*_listed(matrix, each.name), *each.added) for each in news}
    return dataclasses.replace(
        matrix,
        exclude_newer=matrix.exclude_newer and max(matrix.exclude_newer, cutoff.isoformat()),
        torch=versions["torch"],
        libraries={name: dataclasses.replace(old, versions=versions[name]) for name, old in matrix.libraries.items()},
    )


def accept(matrix: Matrix, proposal: Proposal, locked: Callable[[Cell, Lock], None]) -> None:
    """Resolves every cell before it changes a file, so a failure of the network leaves the matrix as it was."""
    path = matrix.folder / "matrix.toml"
    text = _edited(decoded(path.read_bytes()), proposal)
    resolver = Resolver(proposal.grown, Environments(Cache.from_settings()))
    locks: dict[Cell, Lock] = {}
    for cell in proposal.cells:
        # Following the pins of the same torch alone lets the cells share its files.
        alone = Cell(cell.python, cell.torch)
        locks[cell] = resolver.resolve(cell, prefer=locks.get(alone) or resolver.published.read(alone.name))
        locked(cell, locks[cell])
    for cell, lock in locks.items():
        resolver.published.write(cell.name, lock)
    write_atomically(path, text)


def _edited(text: str, proposal: Proposal) -> str:
    """Adds to the file as it stands, so that its comments and its layout stay."""
    document: Any = tomlkit.parse(text)
    if proposal.grown.exclude_newer:
        document["exclude-newer"] = datetime.date.fromisoformat(proposal.grown.exclude_newer[:10])
    for news in proposal.news:
        versions = document["torch"] if news.name == "torch" else document["libraries"][news.name]["versions"]
        for version in news.added:
            versions.insert(sum(Version(str(each)) < Version(version) for each in versions), version)
    return tomlkit.dumps(document)
