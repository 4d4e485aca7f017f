"""Which releases PyPI has of the packages that public projects list. It does not say what they require."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path

import msgspec

from torchmatrix.catalogue import files
from torchmatrix.catalogue.releases import Metadata
from torchmatrix.results.record import Word

FILE = "register.json"


class BuildError(Word):
    """Why pip cannot build a source archive today."""

    NEEDS_TORCH = "torch"
    NEEDS_PIP = "pip"
    NEEDS_PKG_RESOURCES = "pkg_resources"
    OUTDATED_SETUP = "outdated-setup"
    PLACEHOLDER = "placeholder"


class AlikeReleases(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """Those of one package that install in the same way. The fields are as in `Metadata`."""

    versions: str  # separated by spaces, each in its shortest form
    python: str
    wheels: str
    marks: str = ""
    build_error: BuildError | None = None

    @property
    def like(self) -> Metadata:
        return Metadata("0", "", self.python, self.wheels, (), self.marks)


class Register(msgspec.Struct):
    date: str
    packages: Mapping[str, msgspec.Raw]

    def releases(self, name: str) -> list[AlikeReleases]:
        """Empty for a package that PyPI lacks."""
        return msgspec.json.decode(self.packages[name], type=list[AlikeReleases])


def load_register() -> Register:
    """Empty where the matrix has no catalogue."""
    if not files.has_catalogue() or not (path := files.own_folder() / FILE).is_file():
        return Register("", {})
    return _register_in(path, path.stat().st_mtime_ns)


@functools.cache
def _register_in(path: Path, changed: int) -> Register:
    return files.read(path, Register)
