"""Locks on disk: a short file of pins for each cell, and one shared file with each release's hashes."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from torchmatrix.base.errors import BadInput
from torchmatrix.matrix.text import decoded
from torchmatrix.results.files import write_atomically

FORMAT = 1
_PIN = re.compile(r"[a-z0-9][a-z0-9-]*==[\w.+!]+")
_HASH = re.compile(r"[0-9a-f]{64}")


class DamagedLock(BadInput):
    """Locking its cell again mends it."""


@dataclass(frozen=True)
class Lock:
    inputs: str  # digest of what was asked of the resolver; when it changes, the lock is stale
    hashes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # "name==version" -> SHA-256 of each file
    declared: Mapping[str, str] = field(default_factory=dict)  # library -> the torch range that it declares
    extra_pins: tuple[str, ...] = ()
    uninstallable: str = ""  # the resolver's reason, where it found no solution

    @property
    def versions(self) -> dict[str, str]:
        return {name: version for name, _, version in (pin.partition("==") for pin in self.hashes)}

    @property
    def digest(self) -> str:
        """Of the pins alone: a release's list of hashes can grow when another cell is locked."""
        return digest_of(" ".join(sorted(self.hashes)) + self.uninstallable)

    def added_to(self, earlier: Lock | None) -> Lock:
        """A torch brings its own CUDA libraries, and those of an earlier one would have the same files."""
        moved = (*(f"{name}==" for name in self.versions), *(["nvidia-"] if "torch" in self.versions else []))
        kept = {pin: each for pin, each in (earlier.hashes if earlier else {}).items() if not pin.startswith(moved)}
        return Lock(self.inputs, {**kept, **self.hashes})

    def requirements(self, pins: Iterable[str] | None = None) -> str:
        """The lock, or some of its pins, as a requirements file with hashes."""
        chosen = sorted(self.hashes if pins is None else pins)
        return "".join(f"{pin}{''.join(f' --hash=sha256:{h}' for h in self.hashes[pin])}\n" for pin in chosen)


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class LockFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._hash_file = folder / "hashes.txt"

    def read(self, name: str) -> Lock | None:
        path = self._path(name)
        if not path.exists():
            return None
        try:
            lines = [line.strip() for line in decoded(path.read_bytes()).splitlines() if line.strip()]
            header = json.loads(lines[0].removeprefix("#"))
            if header["format"] > FORMAT:
                raise BadInput(
                    f"{path} has format {header['format']}, newer than this release reads. Upgrade torchmatrix."
                )
            for pin in lines[1:]:
                if not _PIN.fullmatch(pin) or pin not in self._hashes:
                    raise ValueError(f"{self._hash_file.name} has no hashes for {pin!r}")
            if header["pins"] != len(lines) - 1:
                raise ValueError(f"it should hold {header['pins']} pins")
            return Lock(
                inputs=header["inputs"],
                hashes={pin: self._hashes[pin] for pin in lines[1:]},
                declared=dict(header["declared"]),
                extra_pins=tuple(header["extra_pins"]),
                uninstallable=header.get("uninstallable", ""),
            )
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise DamagedLock(f"The lock {path} is damaged: {error}. Restore it, or run `torchmatrix lock`.") from None

    def write(self, name: str, lock: Lock) -> Lock:
        """Stores the lock, and returns it as it will be read."""
        self.folder.mkdir(parents=True, exist_ok=True)
        header = {
            "format": FORMAT,
            "inputs": lock.inputs,
            "pins": len(lock.hashes),
            "declared": lock.declared,
            "extra_pins": lock.extra_pins,
            **({"uninstallable": lock.uninstallable} if lock.uninstallable else {}),
        }
        with self._writing():
            self.__dict__.pop("_hashes", None)  # another run may have added to the file
            # The resolver lists only the files that fit a cell's Python, so a release's hashes grow cell by cell.
            grown = {pin: tuple(sorted({*found, *self._hashes.get(pin, ())})) for pin, found in lock.hashes.items()}
            if any(self._hashes.get(pin) != found for pin, found in grown.items()):
                self._write_hashes({**self._hashes, **grown})
            write_atomically(self._path(name), "\n".join([f"# {json.dumps(header)}", *sorted(lock.hashes), ""]))
        return Lock(lock.inputs, grown, lock.declared, lock.extra_pins, lock.uninstallable)

    def _writing(self) -> AbstractContextManager[object]:
        from filelock import FileLock  # slow to import, and `check` only reads

        return FileLock(self.folder / ".writing")

    def keep_only(self, names: Iterable[str]) -> None:
        """Removes the locks that this release wrote for other cells, and the hashes that no lock uses."""
        wanted = {self._path(name) for name in names}
        with self._writing():
            for path in set(self.folder.glob("cells/*.txt")) - wanted:
                if path.read_bytes().startswith(f'# {{"format": {FORMAT}, "inputs"'.encode()):
                    path.unlink()
            used = {pin for path in self.folder.glob("cells/*.txt") for pin in decoded(path.read_bytes()).split()}
            self._write_hashes({pin: found for pin, found in self._hashes.items() if pin in used})

    def _path(self, name: str) -> Path:
        return self.folder / "cells" / f"{name}.txt"

    @cached_property
    def _hashes(self) -> dict[str, tuple[str, ...]]:
        text = decoded(self._hash_file.read_bytes()) if self._hash_file.exists() else ""
        rows = (line.split() for line in text.splitlines())
        return {row[0]: tuple(row[1:]) for row in rows if len(row) > 1 and all(map(_HASH.fullmatch, row[1:]))}

    def _write_hashes(self, hashes: dict[str, tuple[str, ...]]) -> None:
        write_atomically(self._hash_file, "".join(f"{pin} {' '.join(hashes[pin])}\n" for pin in sorted(hashes)))
        self._hashes = hashes
