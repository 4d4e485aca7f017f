"""The matrix, as requirements/matrix.toml defines it."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Optional

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.ranges import ABSENT, Condition, meets, validate_condition
from torchmatrix.matrix.toml_file import Table, reading, typed

# msgspec reads these annotations as it decodes, also on Python 3.9, and it copies an empty default.
# ruff: noqa: UP045, RUF012

FORMAT = 1
_USUAL_SECONDS = 25


@dataclass(frozen=True)
class Library:
    name: str
    versions: tuple[str, ...]
    imports: Mapping[str, tuple[str, ...]]  # each distribution that it is published as -> the modules that must import
    compromised: tuple[str, ...]
    scenarios_need: tuple[str, ...]
    title: str  # as the report writes its name
    seconds: int  # roughly what its scenarios take on two cores, by which shards are balanced
    sparse: bool = False  # too few of its releases are measured for the lack of a cell to be a doubt


class Pin(Table, frozen=True):
    """Requirements that the cells which meet `when` need, beside their own."""

    when: dict[str, str]
    add: tuple[str, ...]
    why: str
    distribution: str = ""  # limits it to one of a library's distributions
    for_scenarios: bool = False  # the library works without them, so no user is told to add them


class Patches(Table, frozen=True):
    """Releases of a library that are measured on one torch, and not on all."""

    distribution: str
    torch: str
    versions: tuple[str, ...]
    why: str


class _PythonRule(Table, frozen=True):
    version: str
    why: str
    when: dict[str, str] = {}


class _BuildRule(Table, frozen=True):
    when: dict[str, str]
    why: str


class _OnlyRule(Table, frozen=True):
    when: dict[str, str]
    scenarios: tuple[str, ...]
    why: str


class _ExtraCell(Table, frozen=True):
    versions: dict[str, str]
    why: str


class _LibraryTable(Table, frozen=True):
    versions: tuple[str, ...]
    imports: Optional[tuple[str, ...]] = None
    also_published_as: dict[str, tuple[str, ...]] = {}
    compromised: tuple[str, ...] = ()
    scenarios_need: tuple[str, ...] = ()
    title: str = ""
    seconds: int = 0
    sparse: bool = False


class _MatrixFile(Table, frozen=True):
    torch: tuple[str, ...]
    python: tuple[_PythonRule, ...]
    exclude_newer: Optional[datetime.date] = None
    libraries: dict[str, _LibraryTable] = {}
    cells: tuple[_ExtraCell, ...] = ()
    pins: tuple[Pin, ...] = ()
    builds: tuple[_BuildRule, ...] = ()
    default_cells: dict[Literal["faults", "portability", "search"], tuple[str, ...]] = {}
    patches: tuple[Patches, ...] = ()
    only: tuple[_OnlyRule, ...] = ()


@dataclass(frozen=True)
class Matrix:
    folder: Path
    exclude_newer: str
    torch: tuple[str, ...]
    libraries: Mapping[str, Library]
    pythons: tuple[tuple[Condition, str], ...]
    pins: tuple[Pin, ...]
    builds: tuple[Condition, ...]
    extra_cells: tuple[Mapping[str, str], ...]
    default_cells: Mapping[str, tuple[str, ...]]  # for a command that is given no selectors: the selectors of each cell
    patches: tuple[Patches, ...] = ()
    only: tuple[tuple[Condition, tuple[str, ...]], ...] = ()  # the scenarios of cells that the others do not suit

    @cached_property
    def distributions(self) -> dict[str, Library]:
        return {name: library for library in self.libraries.values() for name in library.imports}

    @cached_property
    def subjects(self) -> list[str]:
        """torch and each library that is not sparse: those of which an answer needs a known, measured release."""
        return ["torch", *(name for name, library in self.distributions.items() if not library.sparse)]

    @cached_property
    def cells(self) -> list[Cell]:
        partners = [{}, *({lib.name: version} for lib in self.libraries.values() for version in lib.versions)]
        stacks = [*({"torch": torch, **partner} for torch in self.torch for partner in partners), *self.extra_cells]
        return sorted({self.cell(stack) for stack in stacks}, key=lambda cell: cell.order)

    @cached_property
    def patch_cells(self) -> list[Cell]:
        stacks = (
            {"torch": each.torch, each.distribution: version} for each in self.patches for version in each.versions
        )
        return sorted(set(map(self.cell, stacks)), key=lambda cell: cell.order)

    @cached_property
    def locked_cells(self) -> list[Cell]:
        """Each cell that the matrix keeps a lock for."""
        return sorted({*self.cells, *self.patch_cells}, key=lambda cell: cell.order)

    def cell(self, versions: Mapping[str, str]) -> Cell:
        """The cell with these exact versions, in the matrix or not. Without "python", the rules choose one."""
        libraries = tuple((name, versions[name]) for name in self.distributions if name in versions)
        for name, version in libraries:
            if self.is_compromised(name, version):
                raise BadInput(f"{name} {version} was a compromised release, and is never installed. Choose another.")
        fitting = (python for when, python in self.pythons if self.holds(when, versions))
        python = versions.get("python") or next(fitting, None)
        if python is None:
            raise BadInput(f"No [[python]] rule in matrix.toml fits torch {versions['torch']}. Add one.")
        return Cell(python, versions["torch"], libraries)

    def library_of(self, name: str) -> str:
        """The one name of a package's library. Of another package, its own."""
        return self.distributions[name].name if name in self.distributions else name

    def names_of(self, name: str) -> list[str]:
        """A package's own name, and then the others that its library is published as."""
        library = self.distributions.get(name)
        return [name, *(other for other in (library.imports if library else ()) if other != name)]

    def is_compromised(self, name: str, version: str) -> bool:
        library = self.distributions.get(name)
        return library is not None and Version(version) in map(Version, library.compromised)

    def holds(self, condition: Condition, versions: Mapping[str, str], distribution: str = "") -> bool:
        """Whether these versions meet a `when`, and have the `distribution` if one is named."""
        if distribution and versions.get(distribution, ABSENT) == ABSENT:
            return False
        return all(meets(self.version_in(versions, name), wanted) for name, wanted in condition.items())

    def version_in(self, versions: Mapping[str, str], name: str) -> str | None:
        """A library's name stands for whichever of its distributions is installed."""
        for each in self.libraries[name].imports if name in self.libraries else ():
            if versions.get(each, ABSENT) != ABSENT:
                return versions[each]
        return versions.get(name)

    def pins_for(self, versions: Mapping[str, str]) -> list[Pin]:
        """Those that a user's stack needs too."""
        return [pin for pin in self.pins if not pin.for_scenarios and self.holds(pin.when, versions, pin.distribution)]

    def scenario_pins(self, versions: Mapping[str, str]) -> list[str]:
        """A rule's requirements are chosen to suit each other, so a cell that names one itself takes none of them."""
        rules = (pin for pin in self.pins if pin.for_scenarios and self.holds(pin.when, versions, pin.distribution))
        open_ = (pin for pin in rules if not any(Requirement(text).name in versions for text in pin.add))
        return [text for pin in open_ for text in pin.add]

    def extra_pins(self, versions: Mapping[str, str]) -> list[str]:
        """The requirements of `pins_for`."""
        return list(dict.fromkeys(text for pin in self.pins_for(versions) for text in pin.add))

    def only_scenarios(self, cell: Cell) -> tuple[str, ...]:
        """Empty for a cell that runs all of them."""
        return next((scenarios for when, scenarios in self.only if self.holds(when, cell.versions)), ())

    def title_of(self, name: str) -> str:
        return self.libraries[name].title if name in self.libraries else name

    def built_in_cell(self, cell: Cell) -> tuple[str, ...]:
        """The libraries whose build imports torch."""
        return tuple(n for n, v in cell.libraries if any(self.holds(when, {n: v}) for when in self.builds))


def load_matrix(folder: Path | None = None) -> Matrix:
    folder = folder or paths.requirements()
    with reading(folder / "matrix.toml", FORMAT) as data:
        file = typed(data, _MatrixFile)
        shipped = {} if folder == paths.SHIPPED_REQUIREMENTS else load_matrix(paths.SHIPPED_REQUIREMENTS).libraries
        libraries = {name: _library(name, table, shipped.get(name)) for name, table in file.libraries.items()}
        names = ["python", "torch", *(name for library in libraries.values() for name in library.imports)]
        for condition in (rule.when for rules in (file.python, file.pins, file.builds, file.only) for rule in rules):
            validate_condition(condition, names)
        for each in file.patches:
            validate_condition({each.distribution: ""}, names[2:])
            _versions([each.torch, *each.versions])
        return Matrix(
            folder=folder,
            exclude_newer=str(file.exclude_newer or ""),
            torch=_versions(file.torch),
            libraries=libraries,
            pythons=tuple((rule.when, str(Version(rule.version))) for rule in file.python),
            pins=tuple(replace(pin, add=_requirements(pin.add)) for pin in file.pins),
            builds=tuple(rule.when for rule in file.builds),
            extra_cells=tuple(exact_stack(cell.versions, names) for cell in file.cells),
            default_cells={str(command): cells for command, cells in file.default_cells.items()},
            patches=file.patches,
            only=tuple((rule.when, rule.scenarios) for rule in file.only),
        )


def exact_stack(versions: Mapping[str, str], names: list[str]) -> dict[str, str]:
    """Raises ValueError unless it has an exact version of torch, and of each other package that it names."""
    validate_condition(dict.fromkeys(versions, ""), names)
    if "torch" not in versions:
        raise ValueError(f"the cell {dict(versions)} needs a version of torch.")
    return dict(zip(versions, _versions(versions.values())))


def _library(name: str, table: _LibraryTable, shipped: Library | None) -> Library:
    """A matrix of the user's own need not repeat the title and the time of a library that ours has."""
    return Library(
        name=name,
        versions=_versions(table.versions),
        imports={name: (name.replace("-", "_"),) if table.imports is None else table.imports} | table.also_published_as,
        compromised=_versions(table.compromised),
        scenarios_need=_requirements(table.scenarios_need),
        title=table.title or (shipped.title if shipped else name),
        seconds=table.seconds or (shipped.seconds if shipped else _USUAL_SECONDS),
        sparse=table.sparse,
    )


def _versions(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(str(Version(text)) for text in texts)


def _requirements(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(str(Requirement(text)) for text in texts)
