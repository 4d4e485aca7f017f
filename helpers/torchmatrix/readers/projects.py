"""TOML and JSON: pyproject.toml, pixi.toml, Pipfile, each installer's lock, and `pip list` as JSON."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.errors import ExceptionGroup
from packaging.utils import canonicalize_name

from torchmatrix.base.errors import BadInput, did_you_mean
from torchmatrix.matrix.ranges import as_specifier
from torchmatrix.matrix.toml_file import parse_toml
from torchmatrix.readers.conda import index_name, read_spec
from torchmatrix.readers.listing import LOCK, PROJECT, Listing
from torchmatrix.readers.pasted_text import read_text
from torchmatrix.readers.requirements import RequirementsReader

_MOST_GROUPS = 200
_LONGEST_CONDITION = 2000


def read_json(listing: Listing, text: str) -> bool:
    try:
        data = _lowered(json.loads(text))
    except (ValueError, RecursionError):
        return False
    listing.kind, listing.resolved = "a list of installed packages", True
    for package in _list(data):
        listing.add_exact(index_name(_text(package, "name").lower()), _text(package, "version"), listing.source)
    for name, package in _table(data, "default").items():
        listing.kind = LOCK
        _read_poetry_entry(listing, name, package, listing.source)
    return True


def read_toml(listing: Listing, text: str) -> None:
    try:
        data = _lowered(parse_toml(text))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{listing.source} is not valid TOML: {str(error)[:200]}. Correct it.") from None
    python = _text(data, "requires-python") or _text(data, "project", "requires-python")
    listing.add("python", python, listing.source)
    if packages := _list(data, "package") or _list(data, "packages"):
        _read_lock(listing, packages)
        _read_poetry_entry(listing, "python", _text(data, "metadata", "python-versions"), listing.source)
    else:
        read_project(listing, data)
        _read_indexes(listing, data)
    _read_builds(listing, _project_beside(listing) if packages and listing.everything else data)


def _read_indexes(listing: Listing, data: Any) -> None:
    """As uv, Poetry, PDM, Pipenv and pixi name them."""
    uv, tool = _table(data, "tool", "uv"), _table(data, "tool")
    tables = (*_list(uv, "index"), *_list(tool, "poetry", "source"), *_list(tool, "pdm", "source"))
    indexes = [_text(each, "url") for each in (*tables, *_list(data, "source"))]
    for options in (uv, _table(data, "pypi-options"), _table(tool, "pixi", "pypi-options")):
        lists = (_list(options, key) for key in ("extra-index-url", "extra-index-urls", "find-links"))
        indexes += [_text(options, "index-url"), *(str(each) for own in lists for each in own)]
    listing.tools_indexes += filter(None, indexes)
    if len(own := [each for each in indexes if "pytorch.org" in each]) == 1:  # of several, an extra chooses
        listing.steps[0].take_index("--index-url", own[0])


def _read_builds(listing: Listing, project: Any) -> None:
    """https://docs.astral.sh/uv/concepts/projects/config/#build-isolation"""
    uv = _table(project, "tool", "uv")
    named = (*_list(uv, "no-build-isolation-package"), *_table(uv, "extra-build-dependencies"))
    listing.built_in_place.update(
        listing.seen if uv.get("no-build-isolation") else map(canonicalize_name, map(str, named))
    )


def _project_beside(listing: Listing) -> Any:
    """A lock does not hold its project's settings."""
    with contextlib.suppress(BadInput, ValueError, RecursionError):
        return _lowered(parse_toml(read_text(listing.folder / "pyproject.toml")))
    return {}


def _read_lock(listing: Listing, packages: list[Any]) -> None:
    listing.kind, listing.resolved = LOCK, True
    names = Counter(canonicalize_name(_text(package, "name")) for package in packages)
    needed_where = _conditions_of_dependencies(packages) if listing.everything else {}
    usual_index = Counter(map(_index_of, packages)).most_common(1)[0][0]  # PyPI, or a mirror of it
    for number, package in sorted(enumerate(packages, 1), key=lambda each: _build_rank(each[1])):
        markers = _list(package, "resolution-markers") or list(_table(package, "markers").values())
        markers = markers or [_text(package, "markers") or _text(package, "marker")]
        source = _table(package, "source")
        origins = {*source, _text(source, "type").lower(), *_table(package)}
        version = _text(package, "version")
        name = canonicalize_name(_text(package, "name"))
        if _is_for_other_systems(package) and (listing.everything or names[name] > 1):
            continue
        if listing.everything and "." in (_text(source, "editable"), _text(source, "virtual")):  # the project itself
            continue
        conditions = (_any_of(markers), _any_of(needed_where.get(name, ())))
        if _build_rank(package) and any(entry.name == name for entry in listing.entries):
            listing.notes += [f"The lock also has {name} {version[:40]}, for other hardware."] * listing.matters(name)
            continue
        # In a trial of the file, PyPI's builds stand in for PyTorch's own, and for no other maker's.
        elsewhere = _index_of(package) != usual_index and "pytorch" not in _index_of(package) and name != "torch"
        listing.add(
            _text(package, "name"),
            f"=={version}" if version else "",
            f"{listing.source}, package {number}",
            " and ".join(f"({each})" for each in conditions if each),
            from_source=bool(origins & {"git", "vcs", "directory", "editable", "virtual"})
            or (listing.everything and listing.forgiving and elsewhere),
        )


def _index_of(package: Any) -> str:
    return _text(package, "source", "registry") or _text(package, "source", "url") or _text(package, "index")


def _conditions_of_dependencies(packages: list[Any]) -> dict[str, set[str]]:
    """uv's lock marks the dependencies on a package, and not the package. Without those that any needs always."""
    found: dict[str, set[str]] = {}
    for package in packages:
        groups = (*_table(package, "optional-dependencies").values(), *_table(package, "dev-dependencies").values())
        for each in (each for group in (_list(package, "dependencies"), *groups) for each in _list(group)):
            found.setdefault(canonicalize_name(_text(each, "name")), set()).add(_text(each, "marker"))
    return {name: own for name, own in found.items() if "" not in own and sum(map(len, own)) < _LONGEST_CONDITION}


def _any_of(markers: Iterable[str]) -> str:
    return " or ".join(f"({marker})" for marker in sorted(markers) if marker)


def _build_rank(package: Any) -> int:
    """A lock may hold a torch for each kind of hardware. The builds that the results are for come first."""
    return 0 if re.fullmatch(r"(cu\d+|cpu)?", _text(package, "version").partition("+")[2]) else 1


def _is_for_other_systems(package: Any) -> bool:
    files = [_text(each, "url") or _text(each, "file") for each in _list(package, "wheels") or _list(package, "files")]
    wheels = [name for name in files if name.endswith(".whl")]
    return bool(wheels) and all(re.search(r"-(win|macosx)[^-]*$", name) for name in wheels)


def read_project(listing: Listing, data: Any) -> None:
    """The project's own dependencies. Its groups count where they are asked for, or where only they name a torch."""
    listing.kind = PROJECT
    setuptools, poetry = _table(data, "tool", "setuptools", "dynamic"), _table(data, "tool", "poetry")
    for main in (_list(data, "project", "dependencies"), _table(poetry, "dependencies"), _table(data, "packages")):
        _read_group(listing, data, main, f"{listing.source}, dependencies")
    files = _table(setuptools, "dependencies").get("file", [])
    for file in files if isinstance(files, list) else [files]:
        RequirementsReader(listing).include(str(file), listing.folder, listing.source)
    for text in _list(data, "tool", "uv", "constraint-dependencies"):
        RequirementsReader(listing).read_line(str(text), f"{listing.source}, constraints", constraint=True)

    groups: dict[str, Listing] = {}
    for name, group in _groups(data):
        found = groups.setdefault(canonicalize_name(name), dataclasses.replace(listing, entries=[], seen=set()))
        _read_group(found, data, group, f"{listing.source}, the extra or group {name}")
    pixi = _table(data, "tool", "pixi") or (data if {"dependencies", "pypi-dependencies"} & {*_table(data)} else {})
    _read_pixi(listing, pixi, f"{listing.source}, dependencies")
    for name, feature in _table(pixi, "feature").items():
        found = groups.setdefault(canonicalize_name(name), dataclasses.replace(listing, entries=[], seen=set()))
        _read_pixi(found, feature, f"{listing.source}, the feature {name}")
    chosen = [str(canonicalize_name(name)) for name in listing.extras]
    if unknown := [name for name in chosen if name not in groups]:
        raise BadInput(f"{listing.source} has no extra or group {unknown[0]}. {did_you_mean(unknown[0], groups)}")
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
    for table in (tables, *(_table(tables, "target", each) for each in ("unix", "linux", "linux-64"))):
        for name, wanted in _table(table, "dependencies").items():
            listing.entries[:] = [each for each in listing.entries if table is tables or each.name != index_name(name)]
            read_spec(listing, f"{name} {wanted if isinstance(wanted, str) else _text(wanted, 'version')}", where)
        for name, wanted in _table(table, "pypi-dependencies").items():
            _read_poetry_entry(listing, name, wanted, where)


def dependency_groups(data: Any) -> Iterator[tuple[str, list[str]]]:
    """Each with the requirements of the groups that it includes."""
    if len(groups := _table(data, "dependency-groups")) > _MOST_GROUPS:
        raise BadInput(f"The project has over {_MOST_GROUPS} dependency groups. Give a file with fewer.")
    for name in groups:
        try:
            yield name, list(resolve_dependency_groups(groups, name))
        except ExceptionGroup:  # a faulty line, such as PDM's "-e .", is refused only by whoever needs it
            yield name, [line for line in _list(groups, name) if isinstance(line, str)]


def _groups(data: Any) -> Iterator[tuple[str, Any]]:
    yield from _table(data, "project", "optional-dependencies").items()
    yield from dependency_groups(data)
    for name, group in _table(data, "tool", "poetry", "group").items():
        yield name, _table(group, "dependencies")


def _read_group(listing: Listing, data: Any, group: Any, where: str) -> None:
    start = len(listing.entries)
    for text in _list(group):
        if isinstance(text, str):
            RequirementsReader(listing).read([(text.strip(), where)], listing.folder)
    for name, wanted in _table(group).items():
        for choice in wanted if isinstance(wanted, list) else [wanted]:
            _read_poetry_entry(listing, name, choice, where)
    for name, sources in _table(data, "tool", "uv", "sources").items():
        source = _table(_list(sources)[0] if _list(sources) else sources)
        own = canonicalize_name(name)
        if {"git", "path", "url", "workspace"} & {*source} and any(e.name == own for e in listing.entries[start:]):
            listing.entries[start:] = [e for e in listing.entries[start:] if e.name != own]  # it takes the line's place
            if "workspace" in source:
                listing.add(name, "", where, from_source=True)
            else:
                _read_poetry_entry(listing, name, source, where)


def _read_poetry_entry(listing: Listing, name: str, entry: Any, where: str) -> None:
    python = _text(entry, "python") and _poetry_range(_text(entry, "python"), where)
    python = re.sub(r"([<>=!~]+)([^,]+)", r"python_full_version\1'\2'", python)
    platform = _text(entry, "platform") and f"sys_platform == '{_text(entry, 'platform')}'"
    markers = [_text(entry, "markers") or _text(entry, "marker"), python.replace(",", " and "), platform]
    marker = " and ".join(f"({each})" for each in markers if each)
    if link := _text(entry, "url") or _text(entry, "path") or _text(entry, "git"):
        RequirementsReader(listing).read_line(f"{name} @ {link}{f' ; {marker}' if marker else ''}", where)
        return
    wanted = str(entry) if isinstance(entry, (str, int, float)) else _text(entry, "version")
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


def _lowered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.lower().replace("_", "-").strip(): _lowered(item) for key, item in value.items()}
    return [_lowered(item) for item in value] if isinstance(value, list) else value


def _at(value: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _table(value: Any, *keys: str) -> dict[str, Any]:
    return found if isinstance(found := _at(value, keys), dict) else {}


def _list(value: Any, *keys: str) -> list[Any]:
    return found if isinstance(found := _at(value, keys), list) else []


def _text(value: Any, *keys: str) -> str:
    return found.strip() if isinstance(found := _at(value, keys), str) else ""
