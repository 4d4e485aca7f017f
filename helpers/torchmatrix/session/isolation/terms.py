"""What the controller tells the launcher, and what the launcher notes for it in return."""

from __future__ import annotations

from dataclasses import dataclass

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
class Terms:
    mechanism: str
    folder: str  # in which the command starts
    layer: str  # the folder that takes its writes
    layered: list[str]  # with namespaces, the folders that get a private layer
    shared: list[str]  # files and folders that it really writes, all of them ours
    network: bool
    notes: str  # a file, with a line of JSON for each Note
