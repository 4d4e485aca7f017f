"""A library's training surface, as surface.toml in its scenario folder declares it."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torchmatrix import paths
from torchmatrix.matrix.toml_file import checked, reading, texts

FORMAT = 1


@dataclass(frozen=True)
class Surface:
    library: str
    cell: str  # selectors
    parts: tuple[str, ...]  # dotted names of classes and methods
    no_effect: Mapping[str, tuple[str, ...]]  # why it changes no weight, logged value or checkpoint -> patterns
    out_of_reach: Mapping[str, tuple[str, ...]]  # why no scenario can check it here -> patterns


def load_surfaces(folder: Path | None = None) -> list[Surface]:
    surfaces = []
    for path in sorted((folder or paths.scenarios()).glob("*/surface.toml")):
        with reading(path, FORMAT) as data:
            checked(data, "the file", {"cell": str, "parts": list}, {"no-effect": dict, "out-of-reach": dict})
            no_effect, out_of_reach = (
                {why: texts(patterns, f"[{key}]") for why, patterns in data.get(key, {}).items()}
                for key in ("no-effect", "out-of-reach")
            )
            parts = texts(data["parts"], "'parts'")
            surfaces.append(Surface(path.parent.name, data["cell"], parts, no_effect, out_of_reach))
    return surfaces


def reason_for(name: str, reasons: Mapping[str, tuple[str, ...]]) -> str:
    """A pattern fits the end of a dotted name. One for a class takes in its options."""
    candidates = {f".{name}", f".{name.partition('(')[0]}"}
    for why, patterns in reasons.items():
        if any(fnmatch.filter(candidates, f"*.{pattern}") for pattern in patterns):
            return why
    return ""
