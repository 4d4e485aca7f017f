"""What a project's folder says of itself: its dependencies, those of its tests, and [tool.torchmatrix]."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.toml_file import Table, parse_toml, typed
from torchmatrix.readers.pasted_text import read_text
from torchmatrix.readers.projects import dependency_groups
from torchmatrix.readers.whole_lists import read_whole_list

_OF_AN_EXTRA = re.compile(r'extra == "([^"]*)"')
_FILES = ("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt", "requirements/{}.txt")


@dataclass(frozen=True)
class Declared:
    """Of any package."""

    name: str
    python: str = ""
    requirements: tuple[str, ...] = ()
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # extras and dependency groups

    def with_groups(self, chosen: Sequence[str]) -> list[str]:
        """A group may name others, as `this-package[other]`."""
        found, waiting = list(self.requirements), list(map(canonicalize_name, chosen))
        for group in waiting:  # grows
            for text in self.groups.get(group, ()):
                own = re.fullmatch(r"\s*([\w.-]+)\s*\[([^\]]*)\]\s*", text)
                if own and canonicalize_name(own[1]) == self.name:
                    waiting += [
                        name for each in own[2].split(",") if (name := canonicalize_name(each.strip())) not in waiting
                    ]
                else:
                    found.append(text)
        return list(dict.fromkeys(found))


class ProjectSettings(Table, frozen=True):
    """[tool.torchmatrix]."""

    cells: tuple[str, ...] = ()  # each holds selectors
    also: tuple[str, ...] = msgspec.field(default=(), name="with")
    extras: Optional[tuple[str, ...]] = None  # None for those that are named for tests  # noqa: UP045
    pytest_args: tuple[str, ...] = ()
    target: str = ""


@dataclass(frozen=True)
class ProjectFolder:
    path: Path
    declared: Declared  # as far as that can be read without a build
    is_package: bool
    has_a_build_system: bool  # or else it may be a package only in name
    needs_a_build: bool  # to tell its dependencies
    settings: ProjectSettings

    def requirements_file(self, group: str) -> Path | None:
        names = [pattern.format(group) for pattern in _FILES] + [f"{group}/requirements.txt"]
        return next((self.path / name for name in names if (self.path / name).is_file()), None)


def read_project_folder(path: Path) -> ProjectFolder:
    if not path.is_dir():
        raise BadInput(f"There is no folder {path}. Give --project the folder with pyproject.toml or setup.py.")
    path = path.resolve()
    file, has_setup = path / "pyproject.toml", (path / "setup.py").is_file()
    try:
        data = parse_toml(read_text(file)) if file.is_file() else {}
        project = _table(data, "project")
        dynamic = {"dependencies", "optional-dependencies"} & typed(project.get("dynamic", []), set[str], "dynamic")
        name = str(canonicalize_name(str(project.get("name") or path.name)))
        requirements = typed(project.get("dependencies", []), tuple[str, ...], "dependencies")
        declared = Declared(name, str(project.get("requires-python", "")), requirements, _groups(data))
        settings = typed(_table(_table(data, "tool"), "torchmatrix"), ProjectSettings, "[tool.torchmatrix]")
    except ValueError as error:
        raise BadInput(f"{file}: {error}") from None
    builds = has_setup or "build-system" in data
    is_package = builds or bool(project) or "[metadata]" in _text_of(path / "setup.cfg")
    return ProjectFolder(path, declared, is_package, builds, is_package and (bool(dynamic) or not project), settings)


def builds_with_torch(folder: Path) -> bool:
    return bool(re.search(r"^[ \t]*(import|from) torch\b", _text_of(folder / "setup.py"), re.MULTILINE))


def from_metadata(fields: Mapping[str, Sequence[str]]) -> Declared:
    always: list[str] = []
    groups: dict[str, list[str]] = {canonicalize_name(name): [] for name in fields["Provides-Extra"]}
    for text in (str(requirement_in(text, fields["Name"][0])) for text in fields["Requires-Dist"]):
        for extra in _OF_AN_EXTRA.findall(text):
            plain = _OF_AN_EXTRA.sub('python_version > "0"', text).removesuffix('; python_version > "0"')
            groups.setdefault(canonicalize_name(extra), []).append(plain)
        always += [] if _OF_AN_EXTRA.search(text) else [text]
    return Declared(canonicalize_name(fields["Name"][0]), "".join(fields["Requires-Python"][:1]), tuple(always), groups)


def requirements_in(file: Path, python: str) -> list[str]:
    """With its paths made absolute."""
    whole = read_whole_list(file)
    return [*whole.requirements(python), *(absolute(link, file.parent) for link in whole.links)]


def absolute(link: str, folder: Path) -> str:
    return link if "://" in link else str((folder / link.rpartition("@")[2].strip()).resolve())


def requirement_in(text: str, where: str) -> Requirement:
    try:
        return Requirement(re.sub(r"([<>]=?\s*[\d.]+)\.\*", r"\1", text))  # as in >=1.9.*, which installers accept
    except InvalidRequirement:
        raise BadInput(f"{text!r} in {where} is not a requirement. Write it as name or 'name>=1.2'.") from None


def _groups(data: Mapping[str, Any]) -> dict[str, list[str]]:
    extras = typed(_table(_table(data, "project"), "optional-dependencies"), dict[str, list[str]], "the extras")
    poetry = _table(_table(_table(data, "tool"), "poetry"), "group")
    by_name_alone = {name: _table(group, "dependencies") for name, group in poetry.items()}
    merged: dict[str, list[str]] = {}
    for groups in (extras, dict(dependency_groups(data)), by_name_alone):
        for name, requirements in groups.items():
            merged.setdefault(canonicalize_name(name), []).extend(requirements)
    return merged


def _table(data: Any, key: str) -> Mapping[str, Any]:
    if not isinstance(found := data.get(key, {}) if isinstance(data, dict) else None, dict):
        raise ValueError(f"{key!r} must be a table.")
    return found


def _text_of(file: Path) -> str:
    return read_text(file) if file.is_file() else ""
