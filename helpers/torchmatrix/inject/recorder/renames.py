"""A private layer is a file system of its own, and cannot rename a folder that is older than it. `mv` then copies."""

from __future__ import annotations

import errno
import functools
import os
import shutil
from collections.abc import Callable
from typing import Any


def rename_as_mv_does() -> None:
    # A function would become a method where pathlib keeps it in a class.
    os.rename, os.replace = functools.partial(_move, os.rename), functools.partial(_move, os.replace)


def _move(rename: Callable[..., None], src: Any, dst: Any, **folders: Any) -> None:
    try:
        rename(src, dst, **folders)
    except OSError as error:
        if error.errno != errno.EXDEV or any(folders.values()):
            raise
        draft = f"{os.fsdecode(dst).rstrip('/')}.{os.getpid()}.moving"
        is_folder = os.path.isdir(src) and not os.path.islink(src)
        if is_folder:
            shutil.copytree(src, draft, symlinks=True)
        else:
            shutil.copy2(src, draft, follow_symlinks=False)
        rename(draft, dst)
        shutil.rmtree(src) if is_folder else os.unlink(src)
