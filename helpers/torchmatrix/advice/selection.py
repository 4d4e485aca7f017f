"""Selectors such as "torch=2.1 lightning", applied to the versions that have results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from torchmatrix.advice.archive import Archive
from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.selectors import Selector, parse_selector


@dataclass(frozen=True)
class Selection:
    selectors: tuple[Selector, ...]
    python: str

    @property
    def names_torch(self) -> bool:
        return any(selector.name == "torch" for selector in self.selectors)

    def among(self, archive: Archive) -> dict[str, list[str]]:
        """For torch and each selected library, the measured versions that the selectors admit."""
        named = {"torch", *(selector.name for selector in self.selectors)}
        return {
            name: [
                version
                for version in archive.measured_versions(name)
                if all(selector.admits(version) for selector in self.selectors if selector.name == name)
            ]
            for name in ("torch", *archive.matrix.distributions)
            if name in named
        }


def parse_selection(matrix: Matrix, words: Sequence[str]) -> Selection:
    selectors = [parse_selector(matrix, word) for word in words]
    for library in matrix.libraries.values():
        if len(named := sorted({selector.name for selector in selectors} & set(library.imports))) > 1:
            raise BadInput(f"{' and '.join(named)} are one library under two names. Select one of them.")
        for selector in selectors:
            if selector.name in library.imports and selector.exact in library.compromised:
                raise BadInput(f"{selector.text} is a compromised release, and is never installed. Choose another.")
    pythons = [selector for selector in selectors if selector.name == "python"]
    if any(not selector.exact for selector in pythons):
        raise BadInput("Give one Python, as in python=3.10.")
    python = ".".join(pythons[0].exact.split(".")[:2]) if pythons else ""
    return Selection(tuple(selector for selector in selectors if selector.name != "python"), python)
