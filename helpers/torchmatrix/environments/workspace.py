"""A light copy of the user's folder, in which a command or a build can do as it likes.

The copy stands for the whole file system, so that `../data` still leads somewhere. Along the way to the folder, and
for all that is large in it, it holds only links.
"""

from __future__ import annotations

import fnmatch
import os
import shutil
from collections import deque
from collections.abc import Sequence
from pathlib import Path

_LARGEST_FILE, _MOST_BYTES = 16 * 10**6, 256 * 10**6  # that are copied
_MOST_IN_A_FOLDER, _MOST_IN_ALL = 2_000, 20_000  # entries, beyond which a folder is one link
_NEVER_WRITTEN = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "HEAD")  # an environment, a cache or .git holds one


def place_in(root: Path, path: Path | str) -> Path:
    """Where an absolute path is in the copy."""
    return Path(f"{root}{path}")


def copy_around(folder: Path, root: Path, leave_out: Sequence[str] = ()) -> Path:
    """Fills `root`, and returns the folder's place in it. `leave_out` has patterns for names in the folder itself."""
    for parent, child in zip(folder.parents, [folder, *folder.parents]):
        place_in(root, parent).mkdir(parents=True, exist_ok=True)
        for name in _names_in(parent):
            if name != child.name:
                (place_in(root, parent) / name).symlink_to(parent / name)
    copy_lightly(folder, place_in(root, folder), leave_out)
    return place_in(root, folder)


def copy_lightly(source: Path, target: Path, leave_out: Sequence[str] = ()) -> None:
    """The shallowest files first, since code and settings are seldom deep."""
    waiting, entries, size = deque([(source, target)]), 0, 0
    while waiting:
        folder, copy = waiting.popleft()
        names = _names_in(folder)
        large = len(names) > _MOST_IN_A_FOLDER or entries + len(names) > _MOST_IN_ALL
        if folder != source and (large or {*names} & {*_NEVER_WRITTEN} or folder == target.parent):
            copy.symlink_to(folder)
            continue
        copy.mkdir(parents=True, exist_ok=True)
        entries += len(names)
        for name in names:
            path = folder / name
            if folder == source and any(fnmatch.fnmatch(name, pattern) for pattern in leave_out):
                continue
            if path.is_symlink():
                (copy / name).symlink_to(os.readlink(path))
            elif path.is_dir():
                waiting.append((path, copy / name))
            elif _is_small(path, _MOST_BYTES - size):
                size += os.path.getsize(shutil.copy2(path, copy / name))
            else:
                (copy / name).symlink_to(path)


def _is_small(path: Path, room: int) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and path.stat().st_size <= min(_LARGEST_FILE, room)


def _names_in(folder: Path) -> list[str]:
    return sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else []
