"""What `uv sync` takes from a uv.lock, which also holds the packages of other systems, extras and groups."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from torchmatrix.base.errors import BadInput
from torchmatrix.readers.documents import list_at, table_at, text_at
from torchmatrix.readers.listing import LONGEST_MARKER
from torchmatrix.readers.stack import marker_environment, pythons_within

_EXTRAS = "optional-dependencies"
_GROUPS = ("dev-dependencies", "dependency-groups")  # some releases of uv wrote the latter
_KINDS = {_EXTRAS: "extra", **dict.fromkeys(_GROUPS, "group")}
_MOST_OPTIONS = 200


class LockGraph:
    """An option is one of the project's extras or groups. A package is known by its place in the lock's list."""

    def __init__(self, lock: Any, source: str) -> None:
        self._lock, self._source, self._packages = lock, source, list_at(lock, "package")
        self._pythons = pythons_within(text_at(lock, "requires-python"))
        self._named: dict[str, list[int]] = {}
        for number, package in enumerate(self._packages):
            self._named.setdefault(text_at(package, "name"), []).append(number)
        members = [number for name in list_at(lock, "manifest", "members") for number in self._named.get(str(name), ())]
        self._projects = [number for number, each in enumerate(self._packages) if is_the_project(each)] or members
        required = {text_at(edge, "name") for package in self._packages for edge in _edges_of(package)}
        # One that nothing requires is another member of the workspace, or the lock was shortened for a report.
        self._unrequired = [number for name in self._named.keys() - required for number in self._named[name]]
        self.options = self._options_in(_KINDS)
        if len(self.options) > _MOST_OPTIONS:
            raise BadInput(f"{source} has over {_MOST_OPTIONS} extras and groups. Give the output of `uv export`.")

    @property
    def has_a_project(self) -> bool:
        """Other installers' locks have none, nor has a part that was pasted."""
        return any(list_at(self._packages[number], "dependencies") for number in self._projects) or bool(self.options)

    def default_groups(self, project: Any) -> list[str]:
        """`project` is the pyproject.toml."""
        named = table_at(project, "tool", "uv").get("default-groups", ["dev"])
        wanted = {canonicalize_name(str(each)) for each in list_at(named)}
        return [name for name in self._options_in(_GROUPS) if named == "all" or name in wanted]

    def without_conflicts(self, options: Iterable[str]) -> list[str]:
        """Of those that the lock keeps apart, the first."""
        sets = (list_at(each) for each in list_at(self._lock, "conflicts"))
        apart = [{text_at(each, "extra") or text_at(each, "group") for each in own} for own in sets]
        kept: list[str] = []
        for name in dict.fromkeys(options):
            kept += [] if any(name in each and not each.isdisjoint(kept) for each in apart) else [name]
        return kept

    def taken(self, options: Collection[str]) -> dict[int, str]:
        """Each package, with a marker where only some Pythons take it."""
        pythons: dict[int, list[str]] = {}
        for python in self._pythons:
            for number in self._reached(options, python):
                pythons.setdefault(number, []).append(python)
        return {
            number: " or ".join(f"python_version == '{each}'" for each in own if own != self._pythons)
            for number, own in pythons.items()
        }

    def _options_in(self, tables: Collection[str]) -> list[str]:
        found = (table_at(self._packages[number], table) for number in self._projects for table in tables)
        return list(dict.fromkeys(name for table in found for name in table))

    def _reached(self, options: Collection[str], python: str) -> set[int]:
        chosen = frozenset(
            f"{kind}-{len(project)}-{project}-{name}"  # as uv's markers name them
            for number in self._projects
            for table, kind in _KINDS.items()
            for name in table_at(self._packages[number], table).keys() & {*options}
            if (project := text_at(self._packages[number], "name"))
        )
        waiting = [(number, "", "") for number in {*self._projects, *self._unrequired}]
        waiting += [(n, table, name) for n in self._projects for table in _KINDS for name in options]
        seen = set(waiting)
        for number, table, name in waiting:  # grows
            for edge in list_at(self._packages[number], *((table, name) if table else ("dependencies",))):
                if self._holds(edge, python, chosen):
                    waiting += (new := [each for each in self._ends_of(edge) if each not in seen])
                    seen.update(new)
        return {number for number, _, _ in seen}

    def _ends_of(self, edge: Any) -> Iterator[tuple[int, str, str]]:
        """It gives a version and a source only where the lock has several packages of that name."""
        for number in self._named.get(text_at(edge, "name"), ()):
            if all(edge[key] == self._packages[number].get(key) for key in ("version", "source") if key in edge):
                yield number, "", ""
                yield from ((number, _EXTRAS, str(extra)) for extra in list_at(edge, "extra"))

    def _holds(self, edge: Any, python: str, chosen: frozenset[str]) -> bool:
        try:
            return not text_at(edge, "marker") or _evaluated(text_at(edge, "marker"), python, chosen)
        except (ValueError, KeyError, RecursionError):
            name = text_at(edge, "name")[:40]
            raise BadInput(f"{self._source}: a marker for {name} is not valid. Run `uv lock` again.") from None


def is_the_project(package: Any) -> bool:
    return "." in (text_at(package, "source", "editable"), text_at(package, "source", "virtual"))


def _edges_of(package: Any) -> Iterator[Any]:
    yield from list_at(package, "dependencies")
    yield from (edge for table in _KINDS for own in table_at(package, table).values() for edge in list_at(own))


@functools.cache
def _evaluated(marker: str, python: str, chosen: frozenset[str]) -> bool:
    return _parsed(marker).evaluate({**marker_environment(python), "extras": chosen}, "lock_file")


@functools.cache
def _parsed(marker: str) -> Marker:
    """To uv, `extra == 'x'` means that x is among those chosen."""
    if len(marker) > LONGEST_MARKER:
        raise ValueError(marker)
    marker = re.sub(r"extra == ('[^']*')", r"\1 in extras", marker.lower())
    return Marker(re.sub(r"extra != ('[^']*')", r"\1 not in extras", marker))
