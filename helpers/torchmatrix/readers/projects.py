"""TOML and JSON: pyproject.toml, pixi.toml, Pipfile, Pipfile.lock, and `pip list` as JSON."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.errors import ExceptionGroup
from packaging.utils import canonicalize_name

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.ranges import as_specifier
from torchmatrix.matrix.toml_file import parse_toml
from torchmatrix.readers.conda import index_name, read_spec
from torchmatrix.readers.documents import list_at, table_at, text_at, with_plain_keys
from torchmatrix.readers.listing import LOCK, PROJECT, Listing
from torchmatrix.readers.locks import read_lock
from torchmatrix.readers.pasted_text import read_text
from torchmatrix.readers.requirements import RequirementsReader

_MOST_GROUPS = 200


def read_json(listing: Listing, text: str) -> bool:
    try:
        data = with_plain_keys(json.loads(text))
    except (ValueError, RecursionError):
        return False
    listing.kind, listing.resolved = "a list of installed packages", True
    for package in list_at(data):
        listing.add_exact(index_name(text_at(package, "name").lower()), text_at(package, "version"), listing.source)
    for name, package in table_at(data, "default").items():
        listing.kind = LOCK
        _read_poetry_entry(listing, name, package, listing.source)
    return True


def read_toml(listing: Listing, text: str) -> None:
    try:
        data = with_plain_keys(parse_toml(text))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{listing.source} is not valid TOML: {str(error)[:200]}. Correct it.") from None
    python = text_at(data, "requires-python") or text_at(data, "project", "requires-python")
    listing.add("python", python, listing.source)
    if list_at(data, "package") or list_at(data, "packages"):
        read_lock(listing, data, project := _project_beside(listing))
        _read_poetry_entry(listing, "python", text_at(data, "metadata", "python-versions"), listing.source)
    else:
        read_project(listing, project := data)
        _read_indexes(listing, data)
    _read_builds(listing, project)


def _read_indexes(listing: Listing, data: Any) -> None:
    """As uv, Poetry, PDM, Pipenv and pixi name them."""
    uv, tool = table_at(data, "tool", "uv"), table_at(data, "tool")
    tables = (*list_at(uv, "index"), *list_at(tool, "poetry", "source"), *list_at(tool, "pdm", "source"))
    indexes = [text_at(each, "url") for each in (*tables, *list_at(data, "source"))]
    for options in (uv, table_at(data, "pypi-options"), table_at(tool, "pixi", "pypi-options")):
        lists = (list_at(options, key) for key in ("extra-index-url", "extra-index-urls", "find-links"))
        indexes += [text_at(options, "index-url"), *(str(each) for own in lists for each in own)]
    listing.tools_indexes += filter(None, indexes)
    if len(own := [each for each in indexes if "pytorch.org" in each]) == 1:  # of several, an extra chooses
        listing.steps[0].take_index("--index-url", own[0])


def _read_builds(listing: Listing, project: Any) -> None:
    """https://docs.astral.sh/uv/concepts/projects/config/#build-isolation"""
    uv = table_at(project, "tool", "uv")
    named = (*list_at(uv, "no-build-isolation-package"), *table_at(uv, "extra-build-dependencies"))
    listing.built_in_place.update(
        listing.seen if uv.get("no-build-isolation") else map(canonicalize_name, map(str, named))
    )


def _project_beside(listing: Listing) -> Any:
    with contextlib.suppress(BadInput, ValueError, RecursionError):
        return with_plain_keys(parse_toml(read_text(listing.folder / "pyproject.toml")))
    return {}


def read_project(listing: Listing, data: Any) -> None:
    """The project's own dependencies. Its groups count where they are asked for, or where only they name a torch."""
    listing.kind = PROJECT
    setuptools, poetry = table_at(data, "tool", "setuptools", "dynamic"), table_at(data, "tool", "poetry")
    for main in (
        list_at(data, "project", "dependencies"),
        table_at(poetry, "dependencies"),
        table_at(data, "packages"),
    ):
        _read_group(listing, data, main, f"{listing.source}, dependencies")
    files = table_at(setuptools, "dependencies").get("file", [])
    for file in files if isinstance(files, list) else [files]:
        RequirementsReader(listing).include(str(file), listing.folder, listing.source)
    for text in list_at(data, "tool", "uv", "constraint-dependencies"):
        RequirementsReader(listing).read_line(str(text), f"{listing.source}, constraints", constraint=True)

    groups: dict[str, Listing] = {}
    for name, group in _groups(data):
        found = groups.setdefault(canonicalize_name(name), dataclasses.replace(listing, entries=[], seen=set()))
        _read_group(found, data, group, f"{listing.source}, the extra or group {name}")
    pixi = table_at(data, "tool", "pixi") or (data if {"dependencies", "pypi-dependencies"} & {*table_at(data)} else {})
    _read_pixi(listing, pixi, f"{listing.source}, dependencies")
    for name, feature in table_at(pixi, "feature").items():
        found = groups.setdefault(canonicalize_name(name), dataclasses.replace(listing, entries=[], seen=set()))
        _read_pixi(found, feature, f"{listing.source}, the feature {name}")
    chosen = listing.asked_extras(groups)
    if not chosen and all(entry.name != "torch" or entry.constraint for entry in listing.entries):
        chosen = [name for name, group in groups.items() if any(entry.name == "torch" for entry in group.entries)]
        if len(chosen) > 1 and len({e.wanted for n in chosen for e in groups[n].entries if e.name == "torch"}) > 1:
            raise BadInput(f"{listing.source} has another torch in each of {', '.join(chosen)}. Choose with --extra.")
        listing.notes += [f"torch is only in the extra or group {name}, so that was read too." for name in chosen]
    for name, found in groups.items():
        if name in chosen:
            listing.entries += found.entries
            listing.seen |= found.seen
        elif found.main_entries:
            packages = ", ".join(dict.fromkeys(entry.name for entry in found.main_entries))
            listing.notes.append(f"The extra or group {name} ({packages}) was left out. --extra {name} takes it in.")


def _read_pixi(listing: Listing, tables: Any, where: str) -> None:
    for table in (tables, *(table_at(tables, "target", each) for each in ("unix", "linux", "linux-64"))):
        for name, wanted in table_at(table, "dependencies").items():
            listing.entries[:] = [each for each in listing.entries if table is tables or each.name != index_name(name)]
            read_spec(listing, f"{name} {wanted if isinstance(wanted, str) else text_at(wanted, 'version')}", where)
        for name, wanted in table_at(table, "pypi-dependencies").items():
            _read_poetry_entry(listing, name, wanted, where)


def dependency_groups(data: Any) -> Iterator[tuple[str, list[str]]]:
    """Each with the requirements of the groups that it includes."""
    if len(groups := table_at(data, "dependency-groups")) > _MOST_GROUPS:
        raise BadInput(f"The project has over {_MOST_GROUPS} dependency groups. Give a file with fewer.")
    for name in groups:
        try:
            yield name, list(resolve_dependency_groups(groups, name))
        except ExceptionGroup:  # a faulty line, such as PDM's "-e .", is refused only by whoever needs it
            yield name, [line for line in list_at(groups, name) if isinstance(line, str)]


def _groups(data: Any) -> Iterator[tuple[str, Any]]:
    yield from table_at(data, "project", "optional-dependencies").items()
    yield from dependency_groups(data)
    for name, group in table_at(data, "tool", "poetry", "group").items():
        yield name, table_at(group, "dependencies")


def _read_group(listing: Listing, data: Any, group: Any, where: str) -> None:
    start = len(listing.entries)
    for text in list_at(group):
        if isinstance(text, str):
            RequirementsReader(listing).read([(text.strip(), where)], listing.folder)
    for name, wanted in table_at(group).items():
        for choice in wanted if isinstance(wanted, list) else [wanted]:
            _read_poetry_entry(listing, name, choice, where)
    for name, sources in table_at(data, "tool", "uv", "sources").items():
        source = table_at(list_at(sources)[0] if list_at(sources) else sources)
        own = canonicalize_name(name)
        if {"git", "path", "url", "workspace"} & {*source} and any(e.name == own for e in listing.entries[start:]):
            listing.entries[start:] = [e for e in listing.entries[start:] if e.name != own]  # it takes the line's place
            if "workspace" in source:
                listing.add(name, "", where, from_source=True)
            else:
                _read_poetry_entry(listing, name, source, where)


def _read_poetry_entry(listing: Listing, name: str, entry: Any, where: str) -> None:
    python = text_at(entry, "python") and _poetry_range(text_at(entry, "python"), where)
    python = re.sub(r"([<>=!~]+)([^,]+)", r"python_full_version\1'\2'", python)
    platform = text_at(entry, "platform") and f"sys_platform == '{text_at(entry, 'platform')}'"
    markers = [text_at(entry, "markers") or text_at(entry, "marker"), python.replace(",", " and "), platform]
    marker = " and ".join(f"({each})" for each in markers if each)
    if link := text_at(entry, "url") or text_at(entry, "path") or text_at(entry, "git"):
        RequirementsReader(listing).read_line(f"{name} @ {link}{f' ; {marker}' if marker else ''}", where)
        return
    wanted = str(entry) if isinstance(entry, (str, int, float)) else text_at(entry, "version")
    if "|" not in wanted:
        with contextlib.suppress(*([] if listing.matters(name) else [BadInput])):
            listing.add(name, wanted and _poetry_range(wanted[:200], where), where, marker)
    elif name != "python" and listing.matters(name):
        raise BadInput(f"{where} gives {name} a choice of ranges. Keep one of them, or give poetry.lock.")


def _poetry_range(text: str, where: str) -> str:
    """As a standard specifier."""
    from poetry.core.constraints.version import parse_constraint  # it is slow to import, and few files need it

    try:
        wanted = parse_constraint(text.lower())
    except ValueError:
        raise BadInput(f"{where}: {text[:40]!r} is not a range of versions. Write it as ^1.2 or ==1.2.3.") from None
    if "|" in str(wanted):  # as for >=2,!=2.1.0
        return text
    return "" if wanted.is_any() else as_specifier(str(wanted))
