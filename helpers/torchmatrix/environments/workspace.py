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

from torchmatrix.base import paths
from torchmatrix.base.errors import BadInput
from torchmatrix.environments.scratch import remove

_LARGEST_FILE, _MOST_BYTES = 16 * 10**6, 256 * 10**6  # that are copied
_LARGEST_IN_A_CACHE = 10**4
_MOST_IN_A_FOLDER, _MOST_IN_ALL = 2_000, 20_000  # entries, beyond which a folder is one link
_NEVER_WRITTEN = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "HEAD")  # an environment, a cache or .git holds one


def place_in(root: Path, path: Path | str) -> Path:
    """Where an absolute path is in the copy."""
    return Path(f"{root}{path}")


def copy_around(folder: Path, root: Path, leave_out: Sequence[str] = ()) -> Path:
    """Fills `root`, and returns the folder's place in it. `leave_out` has patterns for names in the folder itself."""
    copy_lightly(folder, emptied(folder, root), leave_out)
    return place_in(root, folder)


def open_up(folder: Path, root: Path) -> None:
    """Makes it and each folder above it a real one of the copy, in which new names can be written."""
    for each in [*reversed(folder.parents), folder]:
        if each.is_dir() and ((place := place_in(root, each)).is_symlink() or not place.exists()):
            place.unlink(missing_ok=True)
            place.mkdir(parents=True)
            for name in _names_in(each):
                (place / name).symlink_to(each / name)


def copy_cache(folder: Path, root: Path) -> None:
    """Its folders and its smallest files, which is enough for a library to take its locks there."""
    open_up(folder.parent, root)
    if place_in(root, folder).is_symlink():
        copy_lightly(folder, emptied(folder, root), largest=_LARGEST_IN_A_CACHE)


def copy_whole(path: Path, root: Path) -> None:
    """Whatever its size."""
    place = emptied(path, root)
    if path.is_dir():
        shutil.copytree(path, place, symlinks=True, ignore=lambda _, names: {*names} & {paths.CACHE_DATA})
    elif path.exists():
        shutil.copy2(path, place)


def copy_lightly(source: Path, target: Path, leave_out: Sequence[str] = (), largest: int = _LARGEST_FILE) -> None:
    """The shallowest files first, since code and settings are seldom deep."""
    waiting, entries, size = deque([(source, target)]), 0, 0
    while waiting:
        folder, copy = waiting.popleft()
        names = _names_in(folder)
        large = len(names) > _MOST_IN_A_FOLDER or entries + len(names) > _MOST_IN_ALL
        if folder != source and (large or {*names} & {*_NEVER_WRITTEN} or folder.name == paths.CACHE_DATA):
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
            elif _is_small(path, min(largest, _MOST_BYTES - size)):
                size += os.path.getsize(shutil.copy2(path, copy / name))
            else:
                (copy / name).symlink_to(path)


def emptied(path: Path, root: Path) -> Path:
    """Its place in the copy, which is free, and below no link."""
    open_up(path.parent, root)
    place = place_in(root, path)
    if not place.parent.resolve().is_relative_to(root.resolve()):  # a link that leads nowhere, or to a file
        raise BadInput(f"{path.parent} is not a folder, so {path} cannot be put there. Move it away.")
    remove(place) if place.is_dir() and not place.is_symlink() else place.unlink(missing_ok=True)
    return place


def _is_small(path: Path, room: int) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and path.stat().st_size <= room


def _names_in(folder: Path) -> list[str]:
    return sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else []
