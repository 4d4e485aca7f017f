"""Chooses cells by selectors such as torch=2.1, torch>=2.4, torch=latest and a bare lightning."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchmatrix.base.errors import BadInput, did_you_mean
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix

_SHAPE = re.compile(r"\s*([A-Za-z][\w.-]*)\s*(?:(==?|[<>]=?|[!~]=)(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Selector:
    text: str
    name: str
    ranges: tuple[SpecifierSet, ...]  # any one may hold
    releases: tuple[str, ...] = ()  # where each of the versions that it lists is exact

    @property
    def exact(self) -> str:
        return self.releases[0] if len(self.releases) == 1 else ""

    def admits(self, version: str | None) -> bool:
        if version is None:
            return False
        # A post-release is the same code, so lightning=2.0.9 finds 2.0.9.post0 among other selectors.
        forms = (Version(version).public, Version(version).base_version)
        return any(wanted.contains(form, prereleases=True) for wanted in self.ranges for form in forms)


def select_cells(matrix: Matrix, texts: Sequence[str], patches: bool = False) -> list[Cell]:
    """The cells that meet every selector, in running order. Never empty.

    With `patches`, the releases under [[patches]] too: on the torches that the selectors name, or else each on its own.
    """
    selectors = [parse_selector(matrix, text) for text in texts]
    _refuse_two_distributions(matrix, selectors)
    exact = {selector.name: selector.releases for selector in selectors}
    if "torch" in exact and all(exact.values()) and len(exact) == len(selectors):
        named = {matrix.cell(dict(zip(exact, versions))) for versions in itertools.product(*exact.values())}
        return sorted(named, key=lambda cell: cell.order)
    cells = _under_names(matrix, exact)
    if patches:
        cells = sorted({*cells, *_patch_cells(matrix, exact)}, key=lambda cell: cell.order)
    for selector in itertools.chain.from_iterable(map(_alternatives, selectors)):
        if not any(selector.admits(cell.versions.get(selector.name)) for cell in cells):
            raise BadInput(f"No cell matches {selector.text}. {_nearest(selector, cells)}")
    chosen = [cell for cell in cells if all(s.admits(cell.versions.get(s.name)) for s in selectors)]
    if not chosen:
        raise BadInput(
            f"No cell matches all of: {' '.join(texts)}. `torchmatrix list` shows the cells. "
            "For one outside the matrix, give an exact version of each package, as in torch=2.1.2 lightning=2.0.7."
        )
    return chosen


def default_cells(matrix: Matrix, command: str) -> list[Cell]:
    """Those that matrix.toml lists for a command, or else the newest torch: alone, and with each newest library."""
    torch = f"torch={_latest(matrix, 'torch')}"
    newest = [torch, *(f"{torch} {name}={_latest(matrix, name)}" for name in matrix.libraries)]
    return [cell for line in matrix.default_cells.get(command, newest) for cell in select_cells(matrix, line.split())]


def parse_selector(matrix: Matrix, text: str) -> Selector:
    shape = _SHAPE.fullmatch(text)
    if shape is None:
        raise BadInput(f"{text!r} is not a selector. Write torch=2.1, torch=2.1,2.5, 'torch>=2.4' or lightning.")
    name, operator, value = str(canonicalize_name(shape[1])), shape[2], (shape[3] or "").strip()
    names = ["python", "torch", *matrix.distributions]
    if name not in names:
        glued = re.fullmatch(rf"({'|'.join(names)})[-_]?(\d[\d.]*)", text.strip())
        hint = f"Did you mean {glued[1]}={glued[2]}?" if glued else did_you_mean(name, names)
        if name == "pytorch":
            hint = "Did you mean torch?"
        raise BadInput(f"{text!r} names no package of the matrix. {hint}")
    try:
        if operator is None:
            return Selector(text, name, (SpecifierSet(),))
        if operator not in ("=", "=="):
            return Selector(text, name, (_range(operator + value),))
        parts = [part.strip().removesuffix(".*").removesuffix(".x") for part in value.split(",")]
        versions = [_latest(matrix, name) if part.lower() == "latest" else Version(part) for part in parts]
        exact = [len(version.release) >= (2 if name == "python" else 3) for version in versions]
        ranges = [SpecifierSet(f"=={v}" if whole else f"=={v.base_version}.*") for v, whole in zip(versions, exact)]
        named = all(exact) and "latest" not in value.lower()
        return Selector(text, name, tuple(ranges), tuple(version.public for version in versions) if named else ())
    except (InvalidVersion, InvalidSpecifier):
        newest = ".".join(map(str, _latest(matrix, name).release[:2]))
        raise BadInput(
            f"{text!r} has no valid version. Write {name}={newest}, '{name}>={newest}' or {name}=latest."
        ) from None


def newest_version(matrix: Matrix, text: str) -> tuple[str, str]:
    """A selector's package and version: an exact one as it is given, and otherwise the matrix's newest that fits."""
    selector = parse_selector(matrix, text)
    if selector.exact:
        return selector.name, selector.exact
    name = matrix.distributions[selector.name].name if selector.name in matrix.distributions else selector.name
    fitting = [cell.versions[name] for cell in matrix.cells if selector.admits(cell.versions.get(name))]
    if not fitting:
        raise BadInput(f"No version in the matrix matches {text}. Give an exact one, with all three numbers.")
    return selector.name, max(fitting, key=Version)


def selectors_for(matrix: Matrix, versions: dict[str, str]) -> list[str]:
    """The shortest selectors that mean just the cell with these versions."""
    stack = {name: Version(version).public for name, version in versions.items() if name != "python"}
    python = ".".join(versions.get("python", "").split(".")[:2])
    usual = next((version for when, version in matrix.pythons if matrix.holds(when, stack)), None)
    unusual = {"python": python} if python not in ("", usual) else {}
    return [f"{name}={version}" for name, version in {**stack, **unusual}.items()]


def _alternatives(selector: Selector) -> list[Selector]:
    """torch=2.1,2.5 as torch=2.1 and torch=2.5, so that neither is dropped in silence."""
    if len(selector.ranges) == 1:
        return [selector]
    return [Selector(f"{selector.name}={str(r)[2:].removesuffix('.*')}", selector.name, (r,)) for r in selector.ranges]


def _range(text: str) -> SpecifierSet:
    """A two-part version stands for all its patches: torch<=2.1 admits 2.1.2, and torch>2.1 does not."""
    clauses = []
    for clause in text.split(","):
        minor = re.fullmatch(r"\s*(<=|>|!=)\s*(\d+)\.(\d+)\s*", clause)
        if minor and minor[1] == "!=":
            clause = f"!={minor[2]}.{minor[3]}.*"
        elif minor:
            clause = f"{'<' if minor[1] == '<=' else '>='}{minor[2]}.{int(minor[3]) + 1}"
        clauses.append(clause)
    return SpecifierSet(",".join(clauses))


def _latest(matrix: Matrix, name: str) -> Version:
    name = matrix.library_of(name)
    return max((Version(cell.versions[name]) for cell in matrix.cells if name in cell.versions), default=Version("1.0"))


def _under_names(matrix: Matrix, names: Iterable[str]) -> list[Cell]:
    """The matrix's cells, with each library under the distribution name that the selectors use."""
    renamed = {matrix.distributions[name].name: name for name in names if name in matrix.distributions}
    return [Cell(c.python, c.torch, tuple((renamed.get(n, n), v) for n, v in c.libraries)) for c in matrix.cells]


def _patch_cells(matrix: Matrix, names: Collection[str]) -> list[Cell]:
    for name in (name for name in names if name in matrix.distributions):
        listed = [
            each.distribution for each in matrix.patches if each.distribution in matrix.distributions[name].imports
        ]
        if name not in listed:
            step = f"They are listed as {listed[0]}: select that." if listed else "Add them under [[patches]]."
            raise BadInput(f"matrix.toml lists no patch releases of {name}. {step}")
    if "torch" not in names:
        return matrix.patch_cells
    return [
        matrix.cell({**cell.stack, "torch": torch})
        for cell in matrix.patch_cells
        for torch in {cell.torch, *matrix.torch}
    ]


def _refuse_two_distributions(matrix: Matrix, selectors: Sequence[Selector]) -> None:
    for library in matrix.libraries.values():
        named = sorted({selector.name for selector in selectors} & set(library.imports))
        if len(named) > 1:
            raise BadInput(f"{' and '.join(named)} are one library under two names. Select one of them.")


def _nearest(selector: Selector, cells: Sequence[Cell]) -> str:
    known = sorted({Version(cell.versions[selector.name]) for cell in cells if selector.name in cell.versions})
    if not known:
        return f"The matrix has no version of {selector.name}."
    asked = [*map(int, re.findall(r"\d+", selector.text.partition(",")[0])), 0, 0, 0]
    # After a mistyped major version, the nearest is the first or the last of the range, not the same minor.
    nearest = min(known, key=lambda v: abs(sum((a - b) * w for a, b, w in zip(asked, v.release, (10**6, 10**3, 1)))))
    return f"Did you mean {selector.name}={nearest.major}.{nearest.minor}? The matrix has {', '.join(map(str, known))}."
