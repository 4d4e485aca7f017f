"""The locks in TOML: uv's, Poetry's, PDM's and pylock.toml."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from packaging.utils import canonicalize_name

from torchmatrix.base.errors import BadInput
from torchmatrix.base.wording import first_few
from torchmatrix.readers.documents import list_at, table_at, text_at
from torchmatrix.readers.listing import LOCK, Listing
from torchmatrix.readers.uv_locks import LockGraph, is_the_project


def read_lock(listing: Listing, lock: Any, project: Any) -> None:
    """`project` is the pyproject.toml beside it, since a lock does not hold its project's settings."""
    listing.kind, listing.resolved = LOCK, True
    packages, graph = list_at(lock, "package") or list_at(lock, "packages"), LockGraph(lock, listing.source)
    listing.takes_extras = graph.has_a_project
    taken = _as_uv_syncs(listing, graph, packages, project) if graph.has_a_project else None
    listing.steps[0].overridden = frozenset(text_at(each, "name") for each in list_at(lock, "manifest", "overrides"))
    names = Counter(canonicalize_name(text_at(package, "name")) for package in packages)
    usual_index = Counter(map(_index_of, packages)).most_common(1)[0][0]  # PyPI, or a mirror of it
    for number, package in sorted(enumerate(packages), key=lambda each: _build_rank(each[1])):
        name, version = canonicalize_name(text_at(package, "name")), text_at(package, "version")
        if (taken is not None and number not in taken) or (listing.everything and is_the_project(package)):
            continue
        if _is_for_other_systems(package) and (listing.everything or names[name] > 1):
            continue
        if _build_rank(package) and any(entry.name == name for entry in listing.entries):
            listing.notes += [f"The lock also has {name} {version[:40]}, for other hardware."] * listing.matters(name)
            continue
        origins = {*table_at(package, "source"), text_at(package, "source", "type").lower(), *table_at(package)}
        # In a trial of the file, PyPI's builds stand in for PyTorch's own, and for no other maker's.
        elsewhere = _index_of(package) != usual_index and "pytorch" not in _index_of(package) and name != "torch"
        listing.add(
            text_at(package, "name"),
            f"=={version}" if version else "",
            f"{listing.source}, package {number + 1}",
            _own_marker(package) if taken is None else taken[number],
            from_source=bool(origins & {"git", "vcs", "directory", "editable", "virtual"})
            or (listing.on_trial and elsewhere),
        )


def _as_uv_syncs(listing: Listing, graph: LockGraph, packages: list[Any], project: Any) -> dict[int, str]:
    """With the extras and groups that are asked for, and those that add a package which matters.

    A trial asks for all that the offline answer took, and adds none.
    """

    def brought(options: Sequence[str]) -> dict[str, Any]:
        named = ((text_at(packages[each], "name"), packages[each]) for each in graph.taken(options))
        return {name: each for name, each in named if listing.matters(name) and not listing.on_trial}

    asked = listing.asked_extras(graph.options)
    if clashing := [name for name in asked if name not in graph.without_conflicts(asked)]:
        raise BadInput(f"In {listing.source}, {clashing[0]} conflicts with another --extra. Choose one.")
    chosen = graph.without_conflicts([*asked, *graph.default_groups(project)])
    there, offers = {*brought(chosen)}, {name: brought([name]) for name in graph.options if name not in chosen}
    for name in sorted(offers, key=lambda name: (_build_rank(offers[name].get("torch")), len(offers[name]))):
        if (added := offers[name].keys() - there) and name in graph.without_conflicts([*chosen, name]):
            chosen, there = [*chosen, name], there | added
            listing.notes.append(f"The extra or group {name} was read too, for {first_few(sorted(added))}.")
    if left_out := [name for name in graph.options if name not in chosen]:
        listing.notes.append(f"These extras or groups were left out: {first_few(left_out)}. --extra takes one in.")
    listing.extras = chosen
    return graph.taken(chosen)


def _own_marker(package: Any) -> str:
    markers = list_at(package, "resolution-markers") or list(table_at(package, "markers").values())
    markers = markers or [text_at(package, "markers") or text_at(package, "marker")]
    return " or ".join(f"({marker})" for marker in markers if marker)


def _index_of(package: Any) -> str:
    return text_at(package, "source", "registry") or text_at(package, "source", "url") or text_at(package, "index")


def _build_rank(package: Any) -> int:
    """A lock may hold a torch for each kind of hardware. The builds that the results are for come first."""
    return 0 if re.fullmatch(r"(cu\d+|cpu)?", text_at(package, "version").partition("+")[2]) else 1


def _is_for_other_systems(package: Any) -> bool:
    files = list_at(package, "wheels") or list_at(package, "files")
    wheels = [name for each in files if (name := text_at(each, "url") or text_at(each, "file")).endswith(".whl")]
    return bool(wheels) and all(re.search(r"-(win|macosx)[^-]*$", name) for name in wheels)
