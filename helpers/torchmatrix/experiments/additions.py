"""What --project and --with add to a cell."""

from __future__ import annotations

import dataclasses
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from torchmatrix.base.errors import BadInput, Uninstallable, did_you_mean
from torchmatrix.environments.layers import Source, metadata_of
from torchmatrix.matrix.cell import Cell
from torchmatrix.readers import project_folder
from torchmatrix.readers.project_folder import Declared, ProjectFolder
from torchmatrix.session.runner import Session

FOR_BUILDING = ("setuptools<81", "wheel")
_FOR_TESTS = (("test", "tests", "testing"), ("dev",))  # names of extras, groups and files; the first kind that is there


@dataclass(frozen=True)
class Additions:
    requirements: tuple[str, ...] = ()  # of packages on the index, with those that the sources need
    sources: tuple[Source, ...] = ()
    folders: tuple[Path, ...] = ()  # of a project that is no package: they go on the path
    project: Declared | None = None

    def __bool__(self) -> bool:
        return bool(self.requirements or self.sources or self.folders)

    def __add__(self, other: Additions) -> Additions:
        return Additions(
            tuple(dict.fromkeys([*self.requirements, *other.requirements])),
            tuple(dict.fromkeys([*self.sources, *other.sources])),
            (*self.folders, *other.folders),
            self.project or other.project,
        )


class AdditionsReader:
    def __init__(self, session: Session, any_cell: Callable[[], Cell]) -> None:
        """`any_cell` is where a package is built that needs torch even to say what it depends on."""
        self._session, self._any_cell = session, any_cell
        self._seen: set[str] = set()

    def read(self, project: ProjectFolder | None, also: Sequence[str], for_tests: bool = False) -> Additions:
        own = self._of_project(project, for_tests) if project else Additions()
        return own + self.of_requirements(also, Path.cwd(), "--with")

    def of_requirements(self, texts: Iterable[str], folder: Path, where: str) -> Additions:
        """Each is a requirement, a link, or a path to a package or to a requirements file."""
        found = Additions()
        for text in texts:
            path, extras = re.fullmatch(r"(.*?)(?:\[([\w, -]*)\])?", text.strip(), re.DOTALL).groups("")  # type: ignore[union-attr]
            if "://" not in text and path.endswith(".txt"):
                found += self.of_requirements(self._listed_in(folder / path), folder, path)
            elif "://" in text or path.startswith((".", "/")) or path.endswith((".whl", ".tar.gz")) or " @ " in path:
                found += self._of_link(project_folder.absolute(path, folder), extras.replace(",", " ").split(), where)
            else:
                found += Additions((str(project_folder.requirement_in(text, where)),))
        return found

    def _of_link(self, place: str, extras: Sequence[str], where: str) -> Additions:
        if "://" not in place and not Path(place).exists():
            raise BadInput(f"{where} names {place}, which is not there. Correct the path.")
        if place in self._seen:
            return Additions()
        source = self._source(place)
        return self._built(source) + self.of_requirements(self._declared(source).with_groups(extras), Path.cwd(), place)

    def _of_project(self, project: ProjectFolder, for_tests: bool) -> Additions:
        declared, path, source = project.declared, project.path, self._source(str(project.path))
        own = self._built(source)
        if project.needs_a_build:
            built = self._declared(source)
            declared = dataclasses.replace(built, groups={**declared.groups, **built.groups})
        elif not project.is_package or (not project.has_a_build_system and not self._can_be_built(source)):
            own = Additions(folders=(path, path / "src") if (path / "src").is_dir() else (path,))
        if not declared.requirements and (path / "requirements.txt").is_file():
            declared = dataclasses.replace(declared, requirements=tuple(self._listed_in(path / "requirements.txt")))
        groups = _test_groups(project, declared) if for_tests else ()
        files = filter(None, (project.requirements_file(group) for group in groups if group not in declared.groups))
        texts = [*declared.with_groups(groups), *(text for file in files for text in self._listed_in(file))]
        found = own + self.of_requirements([*texts, *project.settings.also], path, f"the project {declared.name}")
        if for_tests and "hypothesis" in map(name_of, found.requirements):
            found += Additions(("cloudpickle",))  # which carries its examples to ranks
        others = (text for text in found.requirements if name_of(text) != declared.name)
        return dataclasses.replace(found, requirements=tuple(others), project=declared)

    def _source(self, place: str) -> Source:
        self._seen.add(place)
        return Source(place, "://" not in place and project_folder.builds_with_torch(Path(place)))

    def _built(self, source: Source) -> Additions:
        return Additions(FOR_BUILDING if source.builds_with_torch else (), (source,))

    def _can_be_built(self, source: Source) -> bool:
        try:
            metadata_of(source, Path(sys.executable), self._session.cache)
        except Uninstallable:
            return False
        return True

    def _declared(self, source: Source) -> Declared:
        session = self._session
        session.listener.progress(f"reading {source.place}")
        try:
            if not source.builds_with_torch:
                return project_folder.from_metadata(metadata_of(source, Path(sys.executable), session.cache))
            cell = self._any_cell()
            with session.ready(cell, session.resolver.lock_for(cell, FOR_BUILDING)) as python:
                return project_folder.from_metadata(metadata_of(source, python, session.cache))
        except Uninstallable as error:
            raise BadInput(f"{source.place} cannot be built, so mend that first. {error}") from None

    def _listed_in(self, file: Path) -> list[str]:
        return project_folder.requirements_in(file, self._any_cell().python)


def name_of(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])


def _test_groups(project: ProjectFolder, declared: Declared) -> Sequence[str]:
    def is_there(group: str) -> bool:
        return canonicalize_name(group) in declared.groups or project.requirements_file(group) is not None

    if project.settings.extras is None:
        return next(filter(None, (list(filter(is_there, names)) for names in _FOR_TESTS)), [])
    for group in (group for group in project.settings.extras if not is_there(group)):
        raise BadInput(f"{declared.name} has no extra or group {group}. {did_you_mean(group, declared.groups)}")
    return project.settings.extras
