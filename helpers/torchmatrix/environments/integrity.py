"""Checks an environment's files against the records of what was installed."""

from __future__ import annotations

import base64
import csv
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from torchmatrix.environments.cache import READY


@dataclass(frozen=True)
class Marker:
    """What a ready environment says that it holds."""

    python: str
    hashes: Mapping[str, list[str]]  # as in its lock


@dataclass(frozen=True)
class InstalledFile:
    path: str  # relative to site-packages
    digest: str  # such as "sha256=...", or empty
    size: str


def read_marker(environment: Path) -> Marker | None:
    """None where it is missing or damaged."""
    try:
        data = json.loads((environment / READY).read_bytes())
        return Marker(data["python"], dict(data["hashes"]))
    except (OSError, ValueError, LookupError, TypeError):
        return None


def site_packages(environment: Path) -> Path:
    return next(environment.glob("lib/python*/site-packages"), environment / "lib")


class Contents:
    """The packages of one environment."""

    def __init__(self, environment: Path) -> None:
        self.site = str(site_packages(environment))
        infos = Path(self.site).glob("*.dist-info")
        self._infos = {canonicalize_name(info.name.rsplit("-", 2)[0]): info for info in infos}

    def files_of(self, name: str) -> list[InstalledFile]:
        """Empty where the package, or its record, is missing or damaged."""
        try:
            with (self._infos[canonicalize_name(name)] / "RECORD").open(encoding="utf-8", newline="") as record:
                return [InstalledFile(path, digest, size) for path, digest, size in csv.reader(record)]
        except (OSError, ValueError, LookupError):
            return []

    def damaged(self, files: list[InstalledFile], thorough: bool) -> Iterator[str]:
        """Those that are missing or resized. If `thorough`, also those with other bytes, which takes seconds."""
        for file in files:
            # Some wheels carry bytecode of their own, which compiling replaces.
            if not file.path.endswith(".pyc") and not self._fits(file, thorough):
                # Packages of one namespace each list its __init__.py, and the last to be installed wins.
                others = (other for name in self._infos for other in self.files_of(name) if other.path == file.path)
                if not any(self._fits(other, thorough) for other in others):
                    yield file.path

    def correct_record(self, name: str) -> None:
        """For a package that was just installed from a wheel with the locked hash, whose files are therefore right.

        A wheel that was edited after its build, as torch 1.12.1's was, has a record that its own files do not fit.
        """
        files = self.files_of(name)
        if wrong := set(self.damaged(files, thorough=True)):
            rows = [astuple(file) for file in files if file.path not in wrong]
            for path in sorted(wrong):
                if os.path.isfile(full := f"{self.site}/{path}"):
                    rows.append((path, f"sha256={_digest_of(full, 'sha256')}", os.stat(full).st_size))
            with (self._infos[canonicalize_name(name)] / "RECORD").open("w", encoding="utf-8", newline="") as record:
                csv.writer(record).writerows(rows)

    def _fits(self, file: InstalledFile, thorough: bool) -> bool:
        path = f"{self.site}/{file.path}"
        try:
            size = os.stat(path).st_size
            algorithm, _, digest = file.digest.partition("=")
            return file.size in ("", str(size)) and not (thorough and digest and digest != _digest_of(path, algorithm))
        except (OSError, ValueError):
            return False


def first_damage(environment: Path, thorough: bool) -> str:
    """A file that is not as it was installed, relative to site-packages. Empty if all are."""
    marker, contents = read_marker(environment), Contents(environment)
    if marker is None or not (environment / "bin" / "python").exists():
        return READY if marker is None else "bin/python"
    for name in (pin.partition("==")[0] for pin in marker.hashes):
        files = contents.files_of(name)
        if damaged := next(contents.damaged(files, thorough), "") if files else f"the record of {name}":
            return damaged
    return ""


def _digest_of(path: str, algorithm: str) -> str:
    digest = hashlib.new(algorithm)
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
