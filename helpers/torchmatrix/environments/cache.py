"""The cache folder and its disk budget: what it holds, what is in use, and what goes first."""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput, MachineFault
from torchmatrix.results.files import write_atomically

GB = 10**9
DEFAULT_BUDGET = 25 * GB
# Written last, so an environment without it was killed half-way. Its modification time is the last use.
READY = "torchmatrix-ready.json"


class NoRoom(MachineFault):
    """The disk or its budget is full of environments that are in use."""


def parse_size(text: str) -> int:
    """Bytes in "25", "25GB" or "500 MB". A bare number is in GB."""
    size = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?)b?)?\s*", text, re.IGNORECASE)
    if size is None:
        raise BadInput(f"{text!r} is not a disk budget. Write it as 25GB or 500MB.")
    return int(float(size[1]) * (1024 if size[3] else 1000) ** ("kmgt".index((size[2] or "g").lower()) + 1))


def gigabytes(size: int) -> str:
    return f"{size / GB:.1f} GB"


@dataclass(frozen=True)
class Cache:
    root: Path
    budget: int = DEFAULT_BUDGET

    @classmethod
    def from_settings(cls, budget: str | None = None) -> Cache:
        budget = budget or os.environ.get("TORCHMATRIX_DISK_BUDGET")
        return cls(paths.cache(), parse_size(budget) if budget else DEFAULT_BUDGET)

    @property
    def data(self) -> Path:
        return self.root / paths.CACHE_DATA

    def folder(self, name: str) -> Path:
        """The root may hold the user's files too. Only an environment can be told from those by what it holds."""
        path = (self.root if name == "environments" else self.data) / name
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise MachineFault(
                f"Cannot create {path}: {error.strerror}. Set TORCHMATRIX_CACHE to another folder."
            ) from None
        return path

    def environments(self) -> list[Path]:
        """The ready environments, least recently used first."""
        used = {}
        for marker in self.folder("environments").glob(f"*/{READY}"):
            try:
                used[marker.parent] = marker.stat().st_mtime
            except FileNotFoundError:  # evicted by another run just now
                continue
        return sorted(used, key=used.__getitem__)

    def size(self) -> int:
        """Bytes on disk. A file that environments share counts once."""
        return self._size_of(self.data, *self.environments(), *self._discarded())

    @staticmethod
    def _size_of(*roots: Path) -> int:
        inodes: set[int] = set()
        total, folders = 0, list(map(str, roots))
        while folders:
            try:
                for entry in os.scandir(folders.pop()):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    if entry.inode() not in inodes:
                        inodes.add(entry.inode())
                        total += entry.stat(follow_symlinks=False).st_blocks * 512
            except FileNotFoundError:
                continue
        return total

    def known_size(self) -> int:
        """As `size`, from a running total where that still fits: walking hundreds of environments takes seconds."""
        try:
            tally = json.loads((self.data / "size.json").read_text())
            if tally["environments"] == sorted(path.name for path in self.environments()):
                return int(tally["bytes"]) + self._size_of(self.folder("metadata"))
        except (OSError, ValueError, LookupError, TypeError, OverflowError):
            pass
        return self.size()

    def remember_size(self, size: int) -> None:
        names = sorted(path.name for path in self.environments())
        tally = {"environments": names, "bytes": size - self._size_of(self.folder("metadata"))}
        write_atomically(self.data / "size.json", json.dumps(tally))

    def free(self) -> int:
        return shutil.disk_usage(self.folder("environments")).free

    @contextmanager
    def using(self, environment: Path) -> Iterator[None]:
        """Keeps an environment from eviction. Any number of runs can hold it, and a crash lets go."""
        with self._use_file(environment).open("a+") as file:  # NFS gives a shared lock only to a reader
            fcntl.flock(file, fcntl.LOCK_SH)
            yield

    def changing(self) -> FileLock:
        """Held by whoever builds or evicts environments."""
        return FileLock(self.folder("in-use") / "changing")

    def is_changing(self) -> bool:
        try:
            with self.changing().acquire(timeout=0):
                return False
        except Timeout:
            return True

    def clear_leftovers(self, spared: Path | None = None) -> None:
        """Removes what killed or failed installs left. Call it while holding `changing`."""
        for path in {*self.folder("building").iterdir(), *self._discarded()} - {spared}:
            shutil.rmtree(path, ignore_errors=True)

    def evict(self, environment: Path) -> int | None:
        """Removes an environment and returns the bytes freed, or None if a run is using it."""
        with self._use_file(environment).open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            doomed = environment.rename(self.folder("building") / uuid.uuid4().hex)
        freed = unshared_size(doomed)
        shutil.rmtree(doomed, ignore_errors=True)
        return freed

    def make_room(self, needed: int, size: int) -> int:
        """Evicts until `needed` more bytes fit the budget and the disk, given today's size. Returns the new size."""
        if needed > self.budget:
            raise MachineFault(
                f"This cell needs about {gigabytes(needed)}, and the disk budget is {gigabytes(self.budget)}. "
                "Raise it with --disk-budget or TORCHMATRIX_DISK_BUDGET."
            )
        for environment in self.environments():
            if size + needed <= self.budget and needed <= self.free():
                break
            size -= self.evict(environment) or 0
        if needed > self.free():
            raise NoRoom(
                f"This cell needs about {gigabytes(needed)}, and the disk has {gigabytes(self.free())} free. "
                "Free some space, or set TORCHMATRIX_CACHE to a folder on a larger disk."
            )
        if size + needed > self.budget:
            raise NoRoom(
                f"This cell needs about {gigabytes(needed)}, and environments in use fill {gigabytes(size)} of the "
                f"{gigabytes(self.budget)} disk budget. Wait for the other runs, or raise it with --disk-budget."
            )
        return size

    def _discarded(self) -> list[Path]:
        """Environments that lost their mark because they are damaged. Each is named by a digest."""
        found = (each.parent for each in self.folder("environments").glob("[0-9a-f]" * 16 + "/pyvenv.cfg"))
        return [path for path in found if not (path / READY).exists()]

    def _use_file(self, environment: Path) -> Path:
        return self.folder("in-use") / environment.name


def unshared_size(folder: Path) -> int:
    """The bytes that removing this folder would free."""
    total = 0
    for parent, _, names in os.walk(folder):
        files = (os.lstat(os.path.join(parent, name)) for name in names)
        total += 512 * (os.lstat(parent).st_blocks + sum(file.st_blocks for file in files if file.st_nlink == 1))
    return total
