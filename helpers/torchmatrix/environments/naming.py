"""Refreshes the catalogue's names: reads the newest release of each series with griffe, which imports nothing."""

from __future__ import annotations

import contextlib
import fnmatch
import logging
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import griffe
from packaging.version import Version

from torchmatrix.catalogue import files
from torchmatrix.catalogue.names import FILE, MADE_UP, MISSING, PRESENT, UNSEEN, NameGroup, NameIndex
from torchmatrix.catalogue.settings import CatalogueSettings, NamedFiles
from torchmatrix.environments.archives import SourceArchive, opened
from torchmatrix.environments.cataloguing import THREADS, best_file, usable_releases
from torchmatrix.environments.releases import Release
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.ranges import series

_UNREADABLE = (griffe.AliasResolutionError, griffe.CyclicAliasError, ValueError)
_MAKES_UP_NAMES = re.compile(
    r"\bimport \*|\bglobals\(\)(\[|\.update)|\bsys\.modules\[(?!\w+\.__module__)|\bsetattr\((sys\.|this|mod\b)"
    r"|^\s*def __getattr__\(\w+[:)]",
    re.MULTILINE,
)
_EXPORTS = re.compile(rb"^__all__ = \[[^\]]*", re.MULTILINE)
_DEEPEST_CLASS = 4  # a class is listed under import paths up to this long, and where it is defined


@dataclass
class _Surface:
    """What one release holds."""

    names: set[str] = field(default_factory=set)
    borrowed: set[str] = field(default_factory=set)  # those of them that a module imports from another package
    closed: set[str] = field(default_factory=set)  # modules, and "callable(", of which every name has been seen
    modules: set[str] = field(default_factory=set)
    words: dict[str, set[str]] = field(default_factory=dict)  # in the source of each module that was read
    stars: dict[str, set[str]] = field(default_factory=dict)  # from where each of those imports everything
    lazy: set[str] = field(default_factory=set)  # modules that load their names late, from a list in their source

    def mark(self, name: str, is_a_module: bool) -> str:
        if name in self.names:
            return PRESENT
        holder, _, last = name.rpartition(".")
        listed = is_a_module or (holder in self.lazy and "(" not in name and not MADE_UP.fullmatch(name))
        if listed and holder in self.words and last not in self.words[holder]:  # so it is no alias either
            return MISSING
        return MISSING if (name.partition("(")[0] + "(" if "(" in name else holder) in self.closed else UNSEEN


class _WithoutImportsInClasses(griffe.Extension):
    """griffe stops at a dataclass whose body imports from a module that was not unpacked."""

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        for name in [name for name, member in cls.members.items() if member.is_alias]:
            del cls.members[name]


def refresh_names(matrix: Matrix, settings: CatalogueSettings, old: NameIndex, say: Callable[[str], None]) -> None:
    """A package is read again, whole, when it has a new series."""
    packages = {}
    for package, wanted in settings.names.items():
        every = (each for each in usable_releases(matrix, package) if Version(each.version) >= Version(wanted.since))
        releases = list({series(each.version): each for each in every if not each.yanked}.values())
        known = old.packages.get(package)
        if known and list(map(series, known[0].names)) == [series(each.version) for each in releases]:
            packages[package] = list(known)
            continue
        say(f"{package}: reading the names of {len(releases)} series")
        with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(THREADS) as pool:
            folders = [Path(work, each.version) for each in releases]
            modules = pool.map(_unpack, releases, [wanted] * len(releases), folders)
            surfaces = list(map(_read, folders, modules))
        packages[package] = [NameGroup("", tuple(each.version for each in releases)), *_changes(surfaces)]
    files.write(FILE, packages)


def _changes(surfaces: Sequence[_Surface]) -> Iterator[NameGroup]:
    """Without the names that only come and go with what holds them."""
    every = {name for surface in surfaces for name in surface.names - surface.borrowed}
    modules = {name for surface in surfaces for name in surface.modules}
    marks = {name: _marks_of(name, name in modules, surfaces) for name in every}
    marks |= _gone_from_the_top(marks)
    grouped: dict[str, list[str]] = {}
    for name, own in sorted(marks.items()):
        holder = marks.get(name.partition("(")[0] if "(" in name else name.rpartition(".")[0], PRESENT * len(own))
        # An error can show that an unseen name is missing: a method that has gone, or a package's own new name.
        telling = MISSING in own or ("(" not in name and (own[-1] != PRESENT or name.count(".") == 1))
        if telling and any(mine != PRESENT and theirs == PRESENT for mine, theirs in zip(own, holder)):
            grouped.setdefault(own, []).append(name)
    told = {name for names in grouped.values() for name in names}
    for top in sorted(name for name in modules if "." not in name):
        if MISSING in (own := "".join(each.mark(f"{top}.*", False) for each in surfaces)):
            grouped.setdefault(own, []).append(f"{top}.*")
            words = (word for each in surfaces if top in each.lazy for word in each.words[top])
            seen = (name for each in surfaces for name in each.names if re.fullmatch(rf"{top}\.\w+", name))
            grouped.setdefault("", []).extend(sorted({*seen, *(f"{top}.{word}" for word in words)} - told))
    return (NameGroup(own, tuple(names)) for own, names in sorted(grouped.items()))


def _gone_from_the_top(marks: Mapping[str, str]) -> dict[str, str]:
    """A package's own name that goes out of sight just as its module drops it. torch's may have moved to C++."""
    seen = {(name.rpartition(".")[2], own) for name, own in marks.items()}
    tops = (name for name in marks if re.fullmatch(r"(?!torch\.)\w+\.\w+", name) and PRESENT + UNSEEN in marks[name])
    gone = {name: marks[name].replace(UNSEEN, MISSING) for name in tops}
    return {name: own for name, own in gone.items() if (name.rpartition(".")[2], own) in seen}


def _marks_of(name: str, is_a_module: bool, surfaces: Sequence[_Surface]) -> str:
    """A name that goes out of sight just as its module gains an `import *` has moved behind that."""
    marks, holder = "".join(each.mark(name, is_a_module) for each in surfaces), name.rpartition(".")[0]
    end = marks.rfind(PRESENT) + 1
    if "(" not in name and {*marks[end:]} == {UNSEEN}:
        before, after = (each.stars.get(holder, set()) for each in surfaces[end - 1 : end + 1])
        if after - before:
            return marks[:end].ljust(len(marks), PRESENT)
    return marks


def _unpack(release: Release, wanted: NamedFiles, folder: Path) -> dict[str, bool]:
    """Returns every module that the release has, and whether it was written to the folder."""
    file, tops, modules = best_file(release), {pattern.partition("/")[0] for pattern in wanted.files}, {}
    assert file is not None
    whole = "transformers" in tops or any(re.fullmatch(r"\w+/\*.py", pattern) for pattern in wanted.files)
    with opened(file, whole=whole) as archive:
        for name in archive.names:
            shape = re.fullmatch(r"((\w+)(/\w+)*?)(/__init__)?(\.py|(\.[\w-]+)?\.so)", name)
            if not shape or shape[2] not in tops:
                continue
            parts = shape[1].split("/")
            modules.update(
                {".".join(parts[:n]): False for n in range(1, len(parts) + 1) if ".".join(parts[:n]) not in modules}
            )
            if name.endswith(".py") and any(fnmatch.fnmatchcase(name, pattern) for pattern in wanted.files):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(_plainly(archive, name))
                modules[".".join(parts)] = True
            elif name.endswith(".so") and len(parts) == 2:  # or griffe would take its name for an alias of itself
                (folder / parts[0]).mkdir(parents=True, exist_ok=True)
                (folder / f"{shape[1]}.py").touch()
    for inner in filter(Path.is_dir, list(folder.rglob("*"))):
        (inner / "__init__.py").touch()
    return modules


def _plainly(archive: SourceArchive, name: str) -> bytes:
    """A module's source, without what hides its names from griffe."""
    # With the first, griffe takes a package for a namespace. The second only repeats names, for a missing backend.
    source = re.sub(rb"\S*declare_namespace\(__name__\)|from \S+\.dumm\w+ import \*", b"pass", archive.read(name))
    if b"from .models import *" not in source or b"define_import_structure(" not in source:
        return source
    # Transformers offers at its top whatever the files of its models export.
    models = (each for each in archive.names if each.startswith(name.replace("__init__.py", "models/")))
    lists = (found for each in models for found in _EXPORTS.findall(archive.read(each)))
    exported = sorted({word for each in lists for word in re.findall(rb"[\"'](\w+)[\"']", each)})
    return source.replace(b"from .models import *", b"from .models import " + b", ".join(exported))


def _read(folder: Path, modules: dict[str, bool]) -> _Surface:
    logging.getLogger("griffe").setLevel(logging.CRITICAL)
    extensions = griffe.load_extensions(_WithoutImportsInClasses())
    loader = griffe.GriffeLoader(extensions=extensions, search_paths=[folder], allow_inspection=False)
    surface = _Surface(set(modules), modules=set(modules))
    tops = [name for name in modules if "." not in name and (folder / name).is_dir()]
    loaded = [loader.load(top, try_relative_path=False) for top in tops]
    loader.resolve_aliases(implicit=True, external=False)
    for module in (each for top in loaded for each in _modules_in(top) if modules.get(each.path)):
        surface.words[module.path] = set(re.findall(r"\w+", module.source))
        surface.stars[module.path] = set(re.findall(r"from (\S+) import \*", module.source))
        if re.search(r"_LazyModule\(|= _attach\(", module.source) and not surface.stars[module.path]:
            surface.lazy.add(module.path)
        if not _MAKES_UP_NAMES.search(module.source):
            surface.closed.add(module.path)
        for name, member in list(module.members.items()):
            if not name.startswith("__") and not name.endswith("*"):
                _add(surface, f"{module.path}.{name}", member)
    return surface


def _modules_in(module: Any) -> Iterator[Any]:
    yield module
    for member in list(module.members.values()):
        if not member.is_alias and member.is_module:
            yield from _modules_in(member)


def _add(surface: _Surface, path: str, member: Any) -> None:
    surface.names.add(path)
    if member.is_alias and member.target_path.partition(".")[0] not in member.modules_collection.members:
        surface.borrowed.add(path)
    # A class that another module merely uses is no part of that module's interface.
    offered = not member.is_alias or (member.parent.is_init_module and path.count(".") < _DEEPEST_CLASS)
    with contextlib.suppress(*_UNREADABLE):
        target = member.final_target if member.is_alias else member
        if offered and target.is_function:
            _add_arguments(surface, path, target)
        elif offered and target.is_class:
            _add_class(surface, path, target)


def _add_class(surface: _Surface, path: str, found: Any) -> None:
    """A class is never closed, since its instances have more attributes than its source shows."""
    for name, member in found.all_members.items():
        with contextlib.suppress(*_UNREADABLE):
            if name == "__init__" and member.is_function:
                _add_arguments(surface, path, member, sees_all=_inherits_in_sight(found))
            elif not name.startswith("_"):
                surface.names.add(f"{path}.{name}")
                if member.is_function:
                    _add_arguments(surface, f"{path}.{name}", member)


def _inherits_in_sight(found: Any) -> bool:
    """A dataclass takes the fields of its bases, and `__new__` may take what `__init__` does not."""
    own = "__init__" in found.members and "dataclass" not in found.labels
    return (own or len(found.resolved_bases) == len(found.bases)) and "__new__" not in found.all_members


def _add_arguments(surface: _Surface, path: str, function: Any, sees_all: bool = True) -> None:
    kinds = {each.name: each.kind for each in function.parameters if each.name not in ("self", "cls")}
    starred = (griffe.ParameterKind.var_keyword, griffe.ParameterKind.var_positional)
    surface.names.update(f"{path}({name})" for name, kind in kinds.items() if kind not in starred)
    renames = any(re.search("deprecat|legacy|rename|overload", str(each.value)) for each in function.decorators)
    if sees_all and starred[0] not in kinds.values() and not renames:
        surface.closed.add(f"{path}(")
