"""The current environment as a cell."""

from __future__ import annotations

import importlib.metadata
import platform
from collections.abc import Sequence

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.cell import Cell
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.selectors import parse_selector


def current_cell(matrix: Matrix, selectors: Sequence[str] = ()) -> Cell:
    """Selectors cannot choose here, so they must describe what is installed."""
    torch = _version("torch")
    if torch is None:
        raise BadInput(
            "torch is not installed in this environment. Install it, or leave out --here to use a pinned cell."
        )
    libraries = []
    for library in matrix.libraries.values():
        # lightning installs pytorch-lightning beside itself. The scenarios use the first that is there.
        libraries += [(name, version) for name in library.imports if (version := _version(name))][:1]
    cell = Cell(platform.python_version(), torch, tuple(libraries))
    for selector in (parse_selector(matrix, text) for text in selectors):
        if not selector.admits(cell.versions.get(selector.name)):
            raise BadInput(
                f"This environment ({cell}) does not match {selector.text}. Leave out the selector, or --here."
            )
    return cell


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None
