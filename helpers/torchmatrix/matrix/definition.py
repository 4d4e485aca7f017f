"""The matrix, as requirements/matrix.toml defines it."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchmatrix import paths
from torchmatrix.errors import BadInput, did_you_mean
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.ranges import admits
from torchmatrix.matrix.toml_file import checked, reading, texts

FORMAT = 1
_COMMANDS = {"faults": list, "portability": list, "search": list}
_USUAL_SECONDS = 25
Condition = Mapping[str, SpecifierSet]


@dataclass(frozen=True)
class Library:
    name: str
    versions: tuple[str, ...]
    imports: Mapping[str, tuple[str, ...]]  # each distribution that it is published as -> the modules that must import
    compromised: tuple[str, ...]
    scenarios_need: tuple[str, ...]
    title: str  # as the report writes its name
    seconds: int  # roughly what its scenarios take on two cores, by which shards are balanced


@dataclass(frozen=True)
class Pin:
    when: Condition
    add: tuple[str, ...]
    why: str
    distribution: str = ""  # limits it to one of a library's distributions


@dataclass(frozen=True)
class Patches:
    """Releases of a library that are measured on one torch, and not on all."""

    distribution: str
    torch: str
    versions: tuple[str, ...]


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
    only: tuple[
        tuple[Condition, tuple[str, ...]], ...
    ] = ()  # the scenarios of cells that the others are not written for

    @cached_property
    def distributions(self) -> dict[str, Library]:
        return {name: library for library in self.libraries.values() for name in library.imports}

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
            if Version(version) in map(Version, self.distributions[name].compromised):
                raise BadInput(f"{name} {version} was a compromised release, and is never installed. Choose another.")
        fitting = (python for when, python in self.pythons if self.holds(when, versions))
        python = versions.get("python") or next(fitting, None)
        if python is None:
            raise BadInput(f"No [[python]] rule in matrix.toml fits torch {versions['torch']}. Add one.")
        return Cell(python, versions["torch"], libraries)

    def holds(self, condition: Condition, versions: Mapping[str, str]) -> bool:
        """Whether every package in the condition is there, and in its range. A library answers for its aliases."""
        known = {**versions, **{self.distributions[n].name: v for n, v in versions.items() if n in self.distributions}}
        return all(name in known and admits(str(wanted), known[name]) for name, wanted in condition.items())

    def pins_for(self, versions: Mapping[str, str]) -> list[Pin]:
        return [pin for pin in self.pins if self.holds(pin.when, versions) and pin.distribution in ("", *versions)]

    def extra_pins(self, versions: Mapping[str, str]) -> list[str]:
        """The requirements of those pins."""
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
        optional = {"exclude-newer": datetime.date, "libraries": dict, "cells": list, "pins": list, "builds": list}
        optional |= {"default-cells": dict, "patches": list, "only": list}
        checked(data, "the file", {"torch": list, "python": list}, optional)
        shipped = {} if folder == paths.SHIPPED_REQUIREMENTS else load_matrix(paths.SHIPPED_REQUIREMENTS).libraries
        libraries = {
            name: _library(name, table, shipped.get(name)) for name, table in data.get("libraries", {}).items()
        }
        names = ["python", "torch", *(name for library in libraries.values() for name in library.imports)]

        def rules(key: str, required: Mapping[str, type], optional: Mapping[str, type]) -> list[dict[str, Any]]:
            tables = [checked(t, f"[[{key}]]", {**required, "why": str}, optional) for t in data.get(key, [])]
            return [{**table, "when": parse_condition(table.get("when", {}), names)} for table in tables]

        return Matrix(
            folder=folder,
            exclude_newer=str(data.get("exclude-newer", "")),
            torch=_versions(data["torch"], "torch"),
            libraries=libraries,
            pythons=tuple(
                (rule["when"], _versions([rule["version"]], "[[python]]")[0])
                for rule in rules("python", {"version": str}, {"when": dict})
            ),
            pins=tuple(
                Pin(rule["when"], _requirements(rule["add"], "add"), rule["why"], rule.get("distribution", ""))
                for rule in rules("pins", {"when": dict, "add": list}, {"distribution": str})
            ),
            builds=tuple(rule["when"] for rule in rules("builds", {"when": dict}, {})),
            extra_cells=tuple(_stack(rule["versions"], names) for rule in rules("cells", {"versions": dict}, {})),
            default_cells={
                command: texts(cells, "[default-cells]")
                for command, cells in checked(data.get("default-cells", {}), "[default-cells]", {}, _COMMANDS).items()
            },
            patches=tuple(
                _patches(rule, names[2:])
                for rule in rules("patches", {"distribution": str, "torch": str, "versions": list}, {})
            ),
            only=tuple(
                (rule["when"], texts(rule["scenarios"], "[[only]]"))
                for rule in rules("only", {"when": dict, "scenarios": list}, {})
            ),
        )


def parse_condition(table: Mapping[str, Any], names: list[str]) -> Condition:
    """A table such as { torch = "<2.3", lightning = "" }, where "" is any version."""
    _require_known(table, names)
    return dict(zip(table, map(SpecifierSet, texts(list(table.values()), "a table of version ranges"))))


def _library(name: str, table: Any, shipped: Library | None) -> Library:
    """A matrix of the user's own need not repeat the title and the time of a library that ours has."""
    where = f"[libraries.{name}]"
    optional = {"imports": list, "also-published-as": dict, "compromised": list, "scenarios-need": list}
    checked(table, where, {"versions": list}, {**optional, "title": str, "seconds": int})
    imports = {name: table.get("imports", [name.replace("-", "_")]), **table.get("also-published-as", {})}
    return Library(
        name=name,
        versions=_versions(table["versions"], where),
        imports={distribution: texts(modules, where) for distribution, modules in imports.items()},
        compromised=_versions(table.get("compromised", []), where),
        scenarios_need=_requirements(table.get("scenarios-need", []), where),
        title=table.get("title", shipped.title if shipped else name),
        seconds=table.get("seconds", shipped.seconds if shipped else _USUAL_SECONDS),
    )


def _patches(table: Mapping[str, Any], distributions: list[str]) -> Patches:
    _require_known({table["distribution"]: ""}, distributions)
    torch, *versions = _versions([table["torch"], *table["versions"]], "[[patches]]")
    return Patches(table["distribution"], torch, tuple(versions))


def _stack(table: Mapping[str, Any], names: list[str]) -> dict[str, str]:
    _require_known(table, names)
    if "torch" not in table:
        raise ValueError("each of [[cells]] needs a torch version.")
    return dict(zip(table, _versions(list(table.values()), "[[cells]]")))


def _require_known(table: Mapping[str, Any], names: list[str]) -> None:
    for name in table:
        if name not in names:
            raise ValueError(f"{name!r} is not a package of the matrix. {did_you_mean(name, names)}")


def _versions(values: Any, where: str) -> tuple[str, ...]:
    return tuple(str(Version(text)) for text in texts(values, where))


def _requirements(values: Any, where: str) -> tuple[str, ...]:
    return tuple(str(Requirement(text)) for text in texts(values, where))
