"""A library's training surface, as surface.toml in its scenario folder declares it."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping
from pathlib import Path

from torchmatrix.base import paths
from torchmatrix.matrix.toml_file import Table, reading, typed

FORMAT = 1


class Surface(Table, frozen=True):
    library: str  # the name of its folder
    cell: str  # selectors
    parts: tuple[str, ...]  # dotted names of classes and methods
    # Each maps a reason to the patterns of the names that it holds for.
    no_effect: dict[str, tuple[str, ...]] = {}  # on any weight, logged value or checkpoint  # noqa: RUF012
    out_of_reach: dict[str, tuple[str, ...]] = {}  # of any scenario  # noqa: RUF012


def load_surfaces(folder: Path | None = None) -> list[Surface]:
    surfaces = []
    for path in sorted((folder or paths.scenarios()).glob("*/surface.toml")):
        with reading(path, FORMAT) as data:
            surfaces.append(typed({**data, "library": path.parent.name}, Surface))
    return surfaces


def reason_for(name: str, reasons: Mapping[str, tuple[str, ...]]) -> str:
    """A pattern fits the end of a dotted name. One for a class takes in its options."""
    candidates = {f".{name}", f".{name.partition('(')[0]}"}
    for why, patterns in reasons.items():
        if any(fnmatch.filter(candidates, f"*.{pattern}") for pattern in patterns):
            return why
    return ""
