"""What the controller tells the launcher, and what the launcher notes for it in return."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.results.record import Word

NOT_ISOLATED = 121  # the launcher's exit status where the kernel refuses. The command was not started
SHARED_MEMORY = "/dev/shm"


class Mechanism(Word):
    NAMESPACES = "user namespaces"
    LANDLOCK = "Landlock"
    NONE = "none"


class Note(Word):
    """The first word of a line in the notes."""

    WRITE = "write"  # was refused
    CONNECTION = "connection"  # was refused
    SHARED_MEMORY = "shared-memory"  # a file that the run made there, which would outlive it


@dataclass(frozen=True)
class Changes:
    """Files that a run sees otherwise than they are, as those of another commit."""

    root: str
    source: str  # the folder that holds them. One that it lacks is removed
    names: tuple[str, ...]

    def apply(self, cleared: Callable[[Path], Path]) -> None:
        """`cleared` frees the run's own place for a real path, and returns it."""
        for name in sorted(self.names, key=lambda name: os.path.lexists(Path(self.source, name))):
            if os.path.lexists(file := Path(self.source, name)) and not (file.is_dir() and not file.is_symlink()):
                (place := cleared(Path(self.root, name))).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, place, follow_symlinks=False)
            elif os.path.lexists(Path(self.root, name)):
                cleared(Path(self.root, name))


@dataclass(frozen=True)
class Terms:
    mechanism: str
    folder: str  # in which the command starts
    layer: str  # the folder that takes its writes
    layered: list[str]  # with namespaces, the folders that get a private layer
    shared: list[str]  # files and folders that it really writes, all of them ours
    network: bool
    notes: str  # a file, with a line of JSON for each Note
    changes: str = ""  # a file with the Changes, for a launcher that has a private layer
