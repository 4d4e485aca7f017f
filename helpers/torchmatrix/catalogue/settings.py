"""What the catalogue holds, as catalogue/settings.toml says."""

from __future__ import annotations

import functools
from pathlib import Path

import msgspec

from torchmatrix.catalogue import files
from torchmatrix.matrix.definition import Matrix
from torchmatrix.matrix.toml_file import Table, reading, typed


class ProbeTorch(Table, frozen=True):
    torch: str
    python: str
    always: bool = False


class FirstUse(Table, frozen=True):
    code: str = ""  # in which {module} stands for the one that the distribution is imported by
    like: str = ""  # another package, whose code it shares
    since: str = "0"
    newest_of_each_series: bool = False
    torches: tuple[str, ...] = ()  # in place of those that it declares
    also: tuple[str, ...] = msgspec.field(default=(), name="with")


class NamedFiles(Table, frozen=True):
    since: str
    files: tuple[str, ...]  # in which * stands for any text
    also_as: dict[str, str] = msgspec.field(default_factory=dict)


class Imports(Table, frozen=True):
    since: str
    modules: tuple[str, ...] = ()  # that any user loads. Without any, it is only imported from
    also: tuple[str, ...] = msgspec.field(default=(), name="with")


class CatalogueSettings(Table, frozen=True):
    companions: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    built_for_torch: tuple[str, ...] = ()
    without_a_local_part: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    not_judged: tuple[str, ...] = ()
    tried_builds: tuple[str, ...] = ()
    misnamed: dict[str, str] = msgspec.field(default_factory=dict)
    probe_torches: tuple[ProbeTorch, ...] = ()
    probes: dict[str, FirstUse] = msgspec.field(default_factory=dict)
    imports: dict[str, Imports] = msgspec.field(default_factory=dict)
    newest_torch_from: str = ""  # a date. Older pairs are imported on the last probe torch but one
    names: dict[str, NamedFiles] = msgspec.field(default_factory=dict)

    def probe_code(self, matrix: Matrix, name: str) -> str:
        module = library.imports[name][0] if (library := matrix.distributions.get(name)) else ""
        return self.probes[self.probes[name].like or name].code.replace("{module}", module)


def load_settings() -> CatalogueSettings:
    return _settings_in(path := files.path_of("settings.toml"), path.stat().st_mtime_ns)


@functools.cache
def _settings_in(path: Path, changed: int) -> CatalogueSettings:
    with reading(path, files.FORMAT) as data:
        return typed(data, CatalogueSettings)
